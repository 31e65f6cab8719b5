"""Find the files of a profile among others."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, cast

from bench_core.errors import BadInput
from bench_core.logs.files import log_files, opened

KNOWN = "Give XLA's .xplane.pb or the JSON of PyTorch's profiler, gzipped or not."

_HEAD_BYTES = 1 << 16
_XPLANE = re.compile(r"\.xplane\.pb(?:\.gz)?$")
_TRACE_JSON = re.compile(r"(?:^|[._])trace\.json(?:\.gz)?$")
_JSON = re.compile(r"\.json(?:\.gz)?$")
_TRACE_KEY = re.compile(r'\s*\{.*"(?:traceEvents|deviceProperties)"\s*:', re.DOTALL)


def profile_files(paths: Sequence[Path]) -> list[Path]:
    """List each named file once, and of a folder's files those that are profiles."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [each for each in log_files([path]) if is_profile(each)] if path.is_dir() else [path]
        if not found:
            raise BadInput(f"{path} holds no profile. {KNOWN}")
        for each in found:
            files.setdefault(each.resolve(), each)
    kept = without_companions(map(str, files.values()))
    return [each for each in files.values() if str(each) in kept]


def without_companions(names: Iterable[str]) -> set[str]:
    """Leave out the JSON that JAX writes beside each `.xplane.pb`, which repeats a part of it for a viewer."""
    names = set(names)
    folders = {name.rpartition("/")[0] for name in names if _XPLANE.search(name)}
    companions = (name for name in names if _TRACE_JSON.search(name) and ".pt.trace." not in name)
    return names - {name for name in companions if name.rpartition("/")[0] in folders}


def is_profile(path: Path) -> bool:
    """Tell a profile from a log or any other file: by its name, or if that is only `.json`, by its start."""
    if _XPLANE.search(path.name) or ".pt.trace.json" in path.name:
        return True
    if not _JSON.search(path.name) or not path.is_file():
        return False
    try:
        with opened(path) as file:
            head = head_of(unzipped(file))
    except (BadInput, EOFError, zlib.error):
        return False
    return bool(_TRACE_KEY.match(head.decode(json.detect_encoding(head), errors="replace")))


def host_in(name: str) -> str:
    """Give the part of a profile's address that names its host or its worker."""
    stem = _JSON.sub("", _XPLANE.sub("", name.rpartition("/")[2]))
    return re.sub(r"(?:\.\d{10,20})?(?:\.pt)?(?:\.trace)?$", "", stem)


def unzipped(file: IO[bytes]) -> IO[bytes]:
    """Give a file that can seek as it is, or unzipping if it is gzipped."""
    return cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if head_of(file).startswith(b"\x1f\x8b") else file


def head_of(file: IO[bytes]) -> bytes:
    """Give a file's first bytes, and leave it at its start."""
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head
