"""The artifact store: attempt records, raw logs and checkpoints, under keys such as `attempts/x/log.txt`."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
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


class Store(Protocol):
    """A key's parts are joined by `/`."""

    def uri(self, key: str) -> str: ...

    def path(self, key: str) -> Path:
        """Where this machine can write it, and read it while it grows. In a bucket that is only a copy."""

    def push(self, key: str) -> None:
        """Store the file or folder at `path`."""

    def pull(self, key: str) -> None:
        """Have a stored folder at `path`."""

    def drop_copy(self, key: str) -> None:
        """Free a folder's `path`, unless that is the stored folder itself."""

    def make_folder(self, key: str) -> None: ...

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """For streaming. Raises `FileNotFoundError`."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        """Readers see the old content or all of the new, even after a power cut."""

    def write_once(self, key: str, data: bytes) -> bytes:
        """Of several writers, the first wins. Returns what it wrote."""

    def names(self, key: str) -> list[str]:
        """What is directly inside a folder, sorted."""

    def has_data(self, key: str) -> bool:
        """Whether any file in this folder or below it holds a byte."""

    def delete(self, key: str) -> None: ...


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def uri(self, key: str) -> str:
        return str(self.root / key)

    def path(self, key: str) -> Path:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def push(self, key: str) -> None: ...

    def pull(self, key: str) -> None: ...

    def drop_copy(self, key: str) -> None: ...

    def make_folder(self, key: str) -> None:
        (self.root / key).mkdir(parents=True, exist_ok=True)

    def open(self, key: str) -> IO[bytes]:
        return (self.root / key).open("rb")

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        path = self.path(key)
        draft = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with draft.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def write_once(self, key: str, data: bytes) -> bytes:
        draft = f"{key}.{secrets.token_hex(8)}"
        self.write(draft, [data])
        with suppress(FileExistsError):
            (self.root / key).hardlink_to(self.root / draft)
        self.delete(draft)
        return (self.root / key).read_bytes()

    def names(self, key: str) -> list[str]:
        folder = self.root / key
        return sorted(path.name for path in folder.iterdir() if path.name[0] != ".") if folder.is_dir() else []

    def has_data(self, key: str) -> bool:
        walk = os.walk(self.root / key, followlinks=True)
        return any(
            path.is_file() and path.stat().st_size for at, _, names in walk for path in map(Path(at).joinpath, names)
        )

    def delete(self, key: str) -> None:
        path = self.root / key
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def probe(store: Store) -> str:
    """Write, list, read and delete a key, to show that the store allows all four. Returns the store's address."""
    key = keys.new_probe()
    store.write(key, [b"ok"])
    store.has_data(key)
    store.read(key)
    store.delete(key)
    return store.uri("")
