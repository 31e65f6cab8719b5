"""A Cloud Storage prefix as the store of a cluster's outputs and checkpoints."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPIError, NotFound
from google.auth.exceptions import GoogleAuthError
from google.cloud import storage

from resources.errors import StoreError


class BucketStore:
    def __init__(self, root: str) -> None:
        self._bucket_name, _, prefix = root.removeprefix("gs://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._clients: dict[int, Any] = {}  # by process, since a forked worker must not share connections

    def uri(self, key: str) -> str:
        return f"gs://{self._bucket_name}/{self._prefix}{key}"

    def make_folder(self, key: str) -> None:
        """A bucket has no folders: a workload can write under any prefix."""

    def read(self, key: str) -> bytes | None:
        with self._bucket(key) as bucket, suppress(NotFound):
            return bytes(bucket.blob(self._prefix + key).download_as_bytes())
        return None

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        with self._bucket(key) as bucket:
            bucket.blob(self._prefix + key).upload_from_string(b"".join(chunks))

    def names(self, key: str) -> list[str]:
        folder = f"{self._prefix}{key}/"
        with self._bucket(key) as bucket:
            listing = bucket.list_blobs(prefix=folder, delimiter="/")
            found = [blob.name for blob in listing] + list(listing.prefixes)  # the prefixes come with the pages
        return sorted({name.removeprefix(folder).partition("/")[0] for name in found} - {""})

    def has_data(self, key: str) -> bool:
        with self._bucket(key) as bucket:
            return any(blob.size for blob in bucket.list_blobs(prefix=f"{self._prefix}{key}/"))

    def delete(self, key: str) -> None:
        with self._bucket(key) as bucket:
            for blob in (bucket.blob(self._prefix + key), *bucket.list_blobs(prefix=f"{self._prefix}{key}/")):
                with suppress(NotFound):
                    blob.delete()

    @contextmanager
    def _bucket(self, key: str) -> Iterator[Any]:
        try:
            if os.getpid() not in self._clients:
                self._clients[os.getpid()] = storage.Client(project=None)
            yield self._clients[os.getpid()].bucket(self._bucket_name)
        except (GoogleAPIError, GoogleAuthError, requests.RequestException) as error:
            raise StoreError(f"{self.uri(key)} cannot be used: {error}") from None
