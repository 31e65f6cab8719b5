"""Read profiles, whatever their format and packing."""

import gzip
import io
import json
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from bench_core.errors import BadInput
from bench_core.logs.files import opened
from bench_core.profiles.files import KNOWN, head_of, host_in, profile_files, unzipped
from bench_core.profiles.kineto import read_kineto
from bench_core.profiles.model import Profile
from bench_core.profiles.summary import Reading, readings_of, summarise
from bench_core.profiles.timeline import Timeline, Unreadable, require_size
from bench_core.profiles.xplane import read_xplane
from bench_core.profiles.xspace import starts_as_xspace

_CHUNK_BYTES = 4 << 20


def read_profile(paths: Sequence[Path]) -> Profile:
    """Read files and folders that together are the profile of one training."""
    readings = []
    for path in profile_files(paths):
        with opened(path) as file:
            readings += read_file(file, str(path))
    return summarise(readings)


def read_file(file: IO[bytes], name: str) -> list[Reading]:
    """Read the devices of one open file. Raises `BadInput` that names the file and what is wrong with it."""
    try:
        with ExitStack() as scratch:
            return readings_of(_timelines(file, host_in(name), scratch), name)
    except Unreadable as error:
        raise BadInput(f"{name} {error}") from None
    except EOFError:
        raise BadInput(f"{name} is cut short: its gzip stops before its end. It may still be being written.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"{name} is damaged: its gzip cannot be unpacked ({error}).") from None


def _timelines(file: IO[bytes], host: str, scratch: ExitStack) -> Iterator[Timeline]:
    if not file.seekable():
        file = _copied(file, scratch)
    require_size(file.seek(0, 2))
    plain = unzipped(file)
    head = head_of(plain)
    if starts_as_xspace(head):
        return read_xplane(file if plain is file else _copied(plain, scratch), host)  # its reader seeks back and forth
    encoding = json.detect_encoding(head)
    if head.decode(encoding, errors="replace").lstrip().startswith(("{", "[")):
        text = io.TextIOWrapper(plain, encoding, "replace", newline="")
        scratch.callback(text.detach)  # or it would close the caller's file
        return read_kineto(text, host)
    if head.startswith(b"version https://git-lfs"):
        raise Unreadable("is only a pointer of Git LFS. Fetch the file with `git lfs pull`.")
    raise Unreadable(f"is no profile. {KNOWN}" if head else "is empty.")


def _copied(file: IO[bytes], scratch: ExitStack) -> IO[bytes]:
    copy = scratch.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while chunk := file.read(_CHUNK_BYTES):
        copy.write(chunk)
        require_size(copy.tell())
    return copy
