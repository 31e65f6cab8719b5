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


class Store(Protocol):
    """Files under keys, in a folder or a bucket. A key's parts are joined by `/`."""

    def uri(self, key: str) -> str:
        """Give a key's full path or `gs://` address."""

    def path(self, key: str) -> Path:
        """Give the path where this machine can write a key, and read it while it grows.

        For a bucket that is only a copy, until it is pushed.
        """

    def push(self, key: str) -> None:
        """Store the file or folder that is at the key's `path`."""

    def pull(self, key: str) -> None:
        """Make a stored folder available at its `path`."""

    def drop_copy(self, key: str) -> None:
        """Free a folder's `path`, unless that is the stored folder itself."""

    def make_folder(self, key: str) -> None:
        """Make a folder at the key's `path`, for a workload to write into."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Open a key for streaming, or raise `FileNotFoundError`."""

    def read(self, key: str) -> bytes | None:
        """Give all that a key holds, or None if it does not exist."""

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        """Replace what a key holds. Readers see the old content or all of the new, even after a power cut."""

    def write_once(self, key: str, data: bytes) -> bytes:
        """Write a key unless it exists, and give what it then holds. Of several writers, the first wins."""

    def names(self, key: str) -> list[str]:
        """List what is directly inside a folder, sorted."""

    def has_data(self, key: str) -> bool:
        """Say whether any file in a folder or below it holds a byte."""

    def last_modified(self, key: str) -> float | None:
        """Give the time at which a file in or below a folder was last written, here or in this machine's copy."""

    def delete(self, key: str) -> None:
        """Delete a file, or a folder with all that it holds, if it exists."""


def probe(store: Store) -> str:
    """Write, list, read and delete a key, to show that the store allows all four. Returns the store's address."""
    key = keys.new_probe()
    store.write(key, [b"ok"])
    store.has_data(key)
    store.read(key)
    store.delete(key)
    return store.uri("")
