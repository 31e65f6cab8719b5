"""Read and write the shared file system."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_OUTPUT_BYTES = 4 << 20  # of one file in one answer; and once an answer has that much, no other file is read


def read(path: str, start: int, size: int) -> bytes:
    """Give some bytes of a file. A size of -1 stands for all."""
    with Path(path).open("rb") as file:
        file.seek(start)
        return file.read(size)


def write(path: str, data: bytes) -> None:
    """Replace what a file holds, so that a reader sees the old content or all of the new."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(target)


def make_folder(path: str, is_private: bool) -> None:
    """Make a folder, unless it exists. Only our user may enter a private one."""
    Path(path).mkdir(0o700 if is_private else 0o777, parents=True, exist_ok=True)


def names(path: str) -> "list[str]":
    """List what is directly inside a folder, if that exists."""
    try:
        return sorted(each.name for each in Path(path).iterdir() if not each.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []


def delete(path: str) -> None:
    """Delete a file or a folder, if it exists."""
    with suppress(FileNotFoundError):
        if Path(path).is_dir() and not Path(path).is_symlink():
            shutil.rmtree(path)
        else:
            Path(path).unlink()


def has_data(path: str) -> bool:
    """Say whether any file in a folder or below it holds a byte."""
    return any(size for _, _, size in _described(path))


def last_modified(path: str) -> "float | None":
    """Give the time at which a file in or below a folder was last written."""
    return max((modified_at for _, modified_at, _ in _described(path)), default=None)


def find(pattern: str, base: str, most: int) -> "list[tuple[str, float, int]]":
    """Give the path, time and size of the files that match a glob, and of those in a folder that does."""
    whole = str(Path(glob.escape(str(Path(base).absolute())), pattern))
    found = (each for match in sorted(glob.glob(whole, recursive=True)) for each in _described(match))  # noqa: PTH207
    return list(islice(found, most))


def _described(path: str) -> "Iterator[tuple[str, float, int]]":
    below = (Path(at, name) for at, _, files in os.walk(path, followlinks=True) for name in sorted(files))
    for file in [Path(path)] if Path(path).is_file() else below:
        with suppress(FileNotFoundError):
            status = file.stat()
            yield str(file), status.st_mtime, status.st_size


def notes(folder: str) -> "dict[str, str] | None":
    """Read the small files that are named `*.note` in a folder, if that exists."""
    if not Path(folder).is_dir():
        return None
    found = {}
    for name in names(folder):  # listed first, since NFS would remember that a file was missing
        if name.endswith(".note"):
            with suppress(FileNotFoundError):
                found[name[: -len(".note")]] = Path(folder, name).read_bytes().decode(errors="replace")
    return found


def new_lines(folder: str, offsets: "dict[str, int]", is_final: bool) -> "dict[str, bytes]":
    """Read the whole lines that the files `*.log` of a folder have after these offsets. Call it until none is left.

    Once the files are final, a last line needs no end.
    """
    unread = {}
    for name in names(folder):
        if name.endswith(".log"):
            with suppress(FileNotFoundError), Path(folder, name).open("rb") as file:  # NFS tells an open file's size
                unread[name[: -len(".log")]] = file.seek(0, 2) - offsets.get(name[: -len(".log")], 0)
    found: dict[str, bytes] = {}
    total = 0
    for label in sorted(unread, key=unread.__getitem__):  # so that one task's flood does not hold up another's steps
        if unread[label] > 0 and total < _OUTPUT_BYTES:
            with suppress(FileNotFoundError):
                data = read(str(Path(folder, f"{label}.log")), offsets.get(label, 0), _OUTPUT_BYTES)
                end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if not end and (is_final or len(data) == _OUTPUT_BYTES):
                    end = len(data)
                if end:
                    found[label] = data[:end]
                    total += end
    return found
