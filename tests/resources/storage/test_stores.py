"""The contract of both artifact stores. The real Google client talks to an emulator on loopback."""

import hashlib
import tracemalloc
from dataclasses import replace

import pytest

from bench_core.attempts.attempt import Attempt, timestamp
from resources.errors import StoreError
from resources.storage.bucket import BucketStore
from resources.storage.checkpoints import Checkpoints
from resources.storage.folder import FolderStore
from tests.projects import CELL, NIGHT, benchmark, steps, wait_for


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    if request.param == "folder":
        return FolderStore(tmp_path / "store")
    request.getfixturevalue("emulator")
    return BucketStore("gs://bucket/some/prefix/", tmp_path / "copies")


def test_keys_are_written_listed_and_deleted(store):
    for key in ("a/b c=1/é", "a/d", "ab/e"):
        store.write(key, [b"one ", key.encode()])
    store.write("a/d", [])
    assert (store.read("a/b c=1/é"), store.read("a/d"), store.read("a/x")) == ("one a/b c=1/é".encode(), b"", None)
    assert (store.names("a"), store.names("x")) == (["b c=1", "d"], [])
    with store.open("a/d") as empty:
        assert (empty.read(), empty.seek(0, 2)) == (b"", 0)
    store.delete("a")
    assert (store.names("a"), store.names("ab"), store.write_once("once", b"1")) == ([], ["e"], b"1")
    with pytest.raises(FileNotFoundError), store.open("a/d"):
        pass


def test_what_grows_on_disk_is_stored_when_pushed(store):
    store.path("run/output/deep/file").write_text("weights")
    store.push("run/output")
    store.drop_copy("run")
    assert store.read("run/output/deep/file") == b"weights"
    store.pull("run/output")
    assert store.path("run/output/deep/file").read_text() == "weights"


def test_a_large_log_is_streamed_both_ways(store):
    written, read = hashlib.sha256(), hashlib.sha256()

    def chunks():
        for number in range(100):
            written.update(chunk := bytes([number]) * 2**20)
            yield chunk

    tracemalloc.start()
    store.write("log", chunks())
    with store.open("log") as file:
        while chunk := file.read(2**20):
            read.update(chunk)
        file.seek(-2, 2)
        assert file.read() == b"cc"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (read.digest(), peak < 50 * 2**20) == (written.digest(), True)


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
    assert checkpoints.models() == ["m"]
    assert list(checkpoints.folders("m")) == [("m/a", "run-1"), ("m/a", "run-10")]
    assert list(checkpoints.folders("other")) == []
    checkpoints.delete("m/a", "run-1")
    assert (checkpoints.use("m/a"), list(checkpoints.folders("m"))) == (None, [("m/a", "run-10")])


def test_a_missing_bucket_is_named(emulator, tmp_path):
    with pytest.raises(StoreError, match="gs://absent/key"):
        BucketStore("gs://absent", tmp_path).names("key")


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("runs/**/r1*/log.json", ["runs/deep/er/r1-b/log.json", "runs/r1-a/log.json"]),
        ("runs/*/log.json", ["runs/r1-a/log.json", "runs/r2/log.json"]),
        ("runs/r[2-3]", ["runs/r2/log.json"]),
        ("runs/r2**/**.json", ["runs/r2/log.json"]),
        ("runs/r2/log.jso", []),
    ],
)
def test_a_glob_finds_objects_as_it_would_files(emulator, tmp_path, pattern, found):
    store = BucketStore("gs://bucket", tmp_path)
    for key in ("runs/r1-a/log.json", "runs/deep/er/r1-b/log.json", "runs/r2/log.json", "other/r1-c/log.json"):
        store.write(key, [b"x"])
    assert sorted(each.uri for each in store.find(pattern)) == [store.uri(key) for key in found]


def test_a_training_that_hangs_at_its_end_is_judged_by_the_file_that_comes_after(sandbox):
    late = f"trap '{{ {steps(5, 3.0)}; }} > m.json' EXIT; {steps(5)}; sleep 60"
    sandbox.suite(benchmark({"command": late, "metrics": "late.json", "metrics_wait": "60s", "stall_timeout": "1s"}))
    launch = sandbox.start("run", "s")
    wait_for(lambda: len(sandbox.lines("m.json")) == 5 and not sandbox.services.cluster("here").workload_names())
    sandbox.write("late.json", (sandbox.root / "m.json").read_text())
    assert (launch.wait(), sandbox.json("results")[0]["step_time_s"]) == (0, 3.0)
