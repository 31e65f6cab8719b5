"""Checkpoints in a folder and in a bucket. The real Google client talks to an emulator on loopback."""

from dataclasses import replace

import pytest

from bench_core.attempt import Attempt, timestamp
from resources.artifacts import FolderStore
from resources.bucket import BucketStore
from resources.checkpoints import Checkpoints
from resources.errors import StoreError
from tests.projects import CELL, NIGHT, benchmark


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    if request.param == "folder":
        return FolderStore(tmp_path / "store")
    request.getfixturevalue("emulator")
    return BucketStore("gs://bucket/some/prefix/")


def test_only_a_marked_checkpoint_with_data_is_used(store, sandbox):
    sandbox.suite(benchmark())
    attempt = replace(Attempt.of(sandbox.services.project.cells[CELL], "train", NIGHT, "run-1"), ended_at=timestamp())
    checkpoints = Checkpoints(store)
    checkpoints.prepare("m/a", "run-1")
    store.write("checkpoints/m/a/run-1/empty", [])
    store.write("checkpoints/m/a/run-10/w", [b"another's"])
    assert not checkpoints.is_written("m/a", "run-1")
    store.write("checkpoints/m/a/run-1/deep/w", [b"w"])
    assert checkpoints.use("m/a") is None
    checkpoints.mark("m/a", attempt)
    assert checkpoints.use("m/a").uri == store.uri("checkpoints/m/a/run-1")
    assert list(checkpoints.folders({"m", "other"})) == [("m/a", "run-1"), ("m/a", "run-10")]
    checkpoints.delete("m/a", "run-1")
    assert (checkpoints.use("m/a"), list(checkpoints.folders({"m"}))) == (None, [("m/a", "run-10")])


def test_a_missing_bucket_is_named(emulator):
    with pytest.raises(StoreError, match="gs://absent/key"):
        BucketStore("gs://absent").names("key")
