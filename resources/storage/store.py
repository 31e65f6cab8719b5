"""What every artifact store offers. It holds attempt records, raw logs and checkpoints, under the keys of `keys.py`."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from resources.storage import keys


@dataclass(frozen=True)
class Found:
    """A file that a workload wrote."""

    uri: str
    modified_at: float
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]] = field(compare=False)

    @classmethod
    def on_disk(cls, path: Path) -> "Found":
        """Describe a file of this machine."""
        status = path.stat()
        return cls(str(path), status.st_mtime, status.st_size, lambda: path.open("rb"))


class ClusterStore(Protocol):
    """The files under keys that a cluster's workloads share with us. A key's parts are joined by `/`."""

    def uri(self, key: str) -> str:
        """Give a key's full path or `gs://` address."""

    def push(self, key: str) -> None:
        """Store this machine's copy of a file or folder, if the store works with copies."""

    def pull(self, key: str) -> None:
        """Make this machine's copy of a stored folder, likewise."""

    def make_folder(self, key: str) -> None:
        """Make a folder for a workload to write into."""

    def read(self, key: str) -> bytes | None:
        """Give all that a key holds, or None if it does not exist."""

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        """Replace what a key holds. Readers see the old content or all of the new, even after a power cut."""

    def names(self, key: str) -> list[str]:
        """List what is directly inside a folder, sorted."""

    def has_data(self, key: str) -> bool:
        """Say whether any file in a folder or below it holds a byte."""

    def last_modified(self, key: str) -> float | None:
        """Give the time at which a file in or below a folder was last written, here or in this machine's copy."""

    def delete(self, key: str) -> None:
        """Delete a file, or a folder with all that it holds, if it exists."""


class Store(ClusterStore, Protocol):
    """A folder or a bucket, which can also hold a project's records and logs."""

    def path(self, key: str) -> Path:
        """Give the path where this machine can write a key, and read it while it grows.

        For a bucket that is only a copy, until it is pushed.
        """

    def drop_copy(self, key: str) -> None:
        """Free a folder's `path`, unless that is the stored folder itself."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Open a key for streaming, or raise `FileNotFoundError`."""

    def write_once(self, key: str, data: bytes) -> bytes:
        """Write a key unless it exists, and give what it then holds. Of several writers, the first wins."""


def probe(store: ClusterStore) -> str:
    """Write, list, read and delete a key, to show that the store allows all four. Returns the store's address."""
    key = keys.new_probe()
    store.write(key, [b"ok"])
    store.has_data(key)
    store.read(key)
    store.delete(key)
    return store.uri("")
