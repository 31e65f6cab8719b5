"""The shared file system of a cluster that we reach only through ssh."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Any, TypeVar, TypeVarTuple

from bench_core.errors import BadInput
from bench_core.logs.files import CHUNK_BYTES, MAX_FILES
from resources.clusters.slurm.login_node import FileFault, LoginNode
from resources.clusters.slurm.remote import files
from resources.errors import ClusterError, StoreError
from resources.storage.store import Found

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class RemoteFolder:
    """A `ClusterStore` in a folder of a login node. Workloads use it in place, so there are no copies."""

    def __init__(self, node: LoginNode, root: str) -> None:
        self._node = node
        self._root = root

    def uri(self, key: str) -> str:
        return f"{self._root}/{key}".rstrip("/")

    def push(self, key: str) -> None: ...

    def pull(self, key: str) -> None: ...

    def make_folder(self, key: str) -> None:
        self._call(files.make_folder, self.uri(key), False)

    def read(self, key: str) -> bytes | None:
        try:
            return self._call(files.read, self.uri(key), 0, -1)
        except FileNotFoundError:
            return None

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        self._call(files.write, self.uri(key), b"".join(chunks))

    def names(self, key: str) -> list[str]:
        return self._call(files.names, self.uri(key))

    def has_data(self, key: str) -> bool:
        return self._call(files.has_data, self.uri(key))

    def last_modified(self, key: str) -> float | None:
        return self._call(files.last_modified, self.uri(key))

    def delete(self, key: str) -> None:
        self._call(files.delete, self.uri(key))

    def find(self, pattern: str, base: str) -> list[Found]:
        """Find the files that match a glob anywhere on the login node, event files first."""
        listed = self._call(files.find, pattern, base, MAX_FILES + 1)
        if len(listed) > MAX_FILES:
            raise BadInput(f"More than {MAX_FILES:,} files match {pattern}. Narrow it.")
        found = {path: Found(path, at, size, partial(self._open, path, size)) for path, at, size in listed}
        return sorted(found.values(), key=lambda each: "tfevents" not in each.uri)

    def _open(self, path: str, size: int) -> IO[bytes]:
        ranges = _Ranges(lambda start, length: self._call(files.read, path, start, length), size)
        return io.BufferedReader(ranges, CHUNK_BYTES)

    def _call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        try:
            return self._node.call(function, *arguments)
        except ClusterError as error:
            is_missing = isinstance(error, FileFault) and error.is_missing and function.__name__ == files.read.__name__
            raise (FileNotFoundError if is_missing else StoreError)(str(error)) from None


class _Ranges(io.RawIOBase):
    """A file of a known size that is read a range at a time."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        self._size = size
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._at, min(len(buffer), CHUNK_BYTES))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
