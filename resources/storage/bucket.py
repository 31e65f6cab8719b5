"""The artifact store as a Cloud Storage prefix. What grows, or what a local command needs, has a copy on disk."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import requests
from google.api_core.exceptions import Forbidden, GoogleAPIError, NotFound, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from resources.errors import StoreError
from resources.storage import keys
from resources.storage.folder import FolderStore
from resources.storage.store import Found

_CHUNK_BYTES = 8 << 20
_WILDCARD = re.compile(r"\[!?\]?[^\]]*\]|[*?]")
_FAULTS = (GoogleAPIError, GoogleAuthError, requests.RequestException, DataCorruption, InvalidResponse)


class BucketStore:
    """A `Store` under a `gs://` prefix, with this machine's copies in the folder `copies`."""

    def __init__(self, root: str, copies: Path) -> None:
        self._bucket_name, _, prefix = root.removeprefix("gs://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._copies = FolderStore(copies)
        self._clients: dict[int, Any] = {}  # by process, since a forked worker must not share connections

    def uri(self, key: str) -> str:
        return f"gs://{self._bucket_name}/{self._prefix}{key}"

    def path(self, key: str) -> Path:
        return self._copies.path(key)

    def push(self, key: str) -> None:
        top = self._copies.root / key
        below = (Path(at, name) for at, _, names in os.walk(top, followlinks=True) for name in names)
        for path in filter(Path.is_file, (top, *below)):
            with path.open("rb") as file:
                self._upload(path.relative_to(self._copies.root).as_posix(), file, path.stat().st_size)

    def pull(self, key: str) -> None:
        if (self._copies.root / key).exists():
            return
        draft = f"{key}.{secrets.token_hex(8)}"
        folder = f"{self._prefix}{key}/"
        try:
            with self._bucket(key, "list and storage.objects.get") as bucket:
                for blob in bucket.list_blobs(prefix=folder):
                    if not blob.name.endswith("/") and ".." not in blob.name.split("/"):
                        blob.download_to_filename(self.path(f"{draft}/{blob.name.removeprefix(folder)}"))
            with suppress(OSError):  # another launch was faster
                self.path(draft).rename(self.path(key))
        finally:
            self._copies.delete(draft)

    def drop_copy(self, key: str) -> None:
        shutil.rmtree(self._copies.root / key, ignore_errors=True)

    def make_folder(self, key: str) -> None:
        """Make the folder among the copies. A bucket itself has no folders."""
        self._copies.make_folder(key)

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with self._bucket(key, "get") as bucket:
            if not (blob := bucket.get_blob(self._prefix + key)):
                raise FileNotFoundError(self.uri(key))
            with blob.open("rb", _CHUNK_BYTES, raw_download=True) as file:
                yield file

    def read(self, key: str) -> bytes | None:
        with self._bucket(key, "get") as bucket, suppress(NotFound):
            return bytes(bucket.blob(self._prefix + key).download_as_bytes())
        return None

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        with SpooledTemporaryFile(_CHUNK_BYTES) as file:  # an upload that is tried again must go back
            for chunk in chunks:
                file.write(chunk)
            self._upload(key, file, file.tell())

    def write_once(self, key: str, data: bytes) -> bytes:
        with self._bucket(key, "create") as bucket, suppress(PreconditionFailed):
            bucket.blob(self._prefix + key).upload_from_string(data, if_generation_match=0)
        return self.read(key) or data

    def names(self, key: str) -> list[str]:
        folder = f"{self._prefix}{key}/"
        with self._bucket(key, "list") as bucket:
            listing = bucket.list_blobs(prefix=folder, delimiter="/")
            found = [blob.name for blob in listing] + list(listing.prefixes)  # the prefixes come with the pages
        return sorted({name.removeprefix(folder).partition("/")[0] for name in found} - {""})

    def find(self, pattern: str) -> Iterator[Found]:
        """Find the objects that match a glob, and those in a folder that does."""
        parts = (self._prefix + pattern.rstrip("/")).split("/")
        parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts]  # as on a disk
        start, *rest = _WILDCARD.split("/".join(parts))
        # The server's globs differ from ours, so it only narrows the listing, by the longest plain word.
        word = max(re.findall(r"[\w-]+", " ".join(rest)), key=len, default="")
        with self._bucket(pattern, "list") as bucket:
            blobs = list(bucket.list_blobs(prefix=start, match_glob=f"**{word}**" if word else None))
        for blob in blobs:
            if not blob.name.endswith("/") and _starts_with_match(blob.name.split("/"), parts):
                key = blob.name.removeprefix(self._prefix)
                yield Found(self.uri(key), blob.updated.timestamp(), blob.size, partial(self.open, key))

    def has_data(self, key: str) -> bool:
        with self._bucket(key, "list") as bucket:
            return any(blob.size for blob in bucket.list_blobs(prefix=f"{self._prefix}{key}/"))

    def last_modified(self, key: str) -> float | None:
        with self._bucket(key, "list") as bucket:
            times = [blob.updated.timestamp() for blob in bucket.list_blobs(prefix=f"{self._prefix}{key}/")]
        return max(filter(None, [*times, self._copies.last_modified(key)]), default=None)  # a download keeps its time

    def delete(self, key: str) -> None:
        self._copies.delete(key)
        with self._bucket(key, "list and storage.objects.delete") as bucket:
            for blob in (bucket.blob(self._prefix + key), *bucket.list_blobs(prefix=f"{self._prefix}{key}/")):
                with suppress(NotFound):
                    blob.delete()

    def _upload(self, key: str, file: IO[bytes], size: int) -> None:
        with self._bucket(key, "create, and to overwrite, storage.objects.delete") as bucket:
            blob = bucket.blob(self._prefix + key, chunk_size=_CHUNK_BYTES)
            blob.upload_from_file(
                file,
                rewind=True,
                size=size,
                content_type="text/html" if key in (keys.REPORT, keys.DEV_REPORT) else "text/plain",
            )

    @contextmanager
    def _bucket(self, key: str, needs: str) -> Iterator[Any]:
        try:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = storage.Client(project=None)
            yield self._clients[os.getpid()].bucket(self._bucket_name)
        except _FAULTS as error:
            fix = f" This needs storage.objects.{needs}." if isinstance(error, Forbidden) else ""
            raise StoreError(f"{self.uri(key)} cannot be used: {error}{fix}") from None


def _starts_with_match(names: list[str], globs: list[str]) -> bool:
    """Say whether a path, or a folder above it, matches a glob. Both are split at `/`."""
    if not globs:
        return True
    glob, *rest = globs
    if glob == "**":  # any number of folders, with something inside them
        return any(_starts_with_match(names[depth:], rest) for depth in range(len(names)))
    if not names or (glob == "*" and not names[0]):  # an object's name may hold `//`, which is no folder
        return False
    return fnmatchcase(names[0], glob) and _starts_with_match(names[1:], rest)
