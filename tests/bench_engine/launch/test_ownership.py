"""Copies, moves, and checkouts or environments that share a store: each acts only on its own work."""

import shutil
from pathlib import Path

import pytest

from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.standing_in import see_through
from bench_engine.launch.unreported import find_unreported, mark_unreported
from resources.clusters.local.cluster import LocalCluster
from tests.launches import CONVERT, HELD, as_the_last_release_left_it, finish, in_flight, orphan, records, stored
from tests.projects import CELL, NIGHT, benchmark, is_running, wait_for, wait_to_hear

pytestmark = pytest.mark.long


@pytest.fixture
def shared_cluster(monkeypatch, tmp_path):
    """In this process, every project reaches the first one's workloads and leases, as copies do on Kubernetes."""

    class Shared(LocalCluster):
        is_shared = True

        def runs_from_this_folder(self, workload_name):
            return None

    def connect(kind, artifacts):
        return Shared(tmp_path / "project/.bench/clusters/here", kind.project.root, 2)

    monkeypatch.setattr("resources.clusters.local.kind.LocalKind.connect", connect)


def sharing(sandbox, neighbours, environments, *benchmarks, **suite):
    boxes = (sandbox, neighbours.new("other"))
    for box, environment in zip(boxes, environments, strict=True):
        box.configure(artifacts=str(sandbox.root.with_name("store")), environment=environment)
        box.suite(*benchmarks, **suite)
    return boxes


@pytest.mark.parametrize("is_old", [False, True], ids=["this release", "the last release"])
def test_nothing_done_in_a_copy_touches_the_originals_training(sandbox, neighbours, is_old):
    sandbox.suite(benchmark(HELD))
    launch, pid = in_flight(sandbox)
    copy = neighbours.copy(sandbox)
    if is_old:
        as_the_last_release_left_it(copy)
    assert copy.json("gc", "--yes") == []
    see_through(copy.services, *copy.services.attempts.open_attempts())  # as the janitor does
    copy.write("go", "")
    assert copy.materialize() is None
    assert is_running(pid)
    assert stored(copy, "status") == ["running", "succeeded"]
    sandbox.write("go", "")
    assert launch.wait() == 0
    assert stored(sandbox, "status") == ["succeeded"]


def test_a_copy_neither_calls_the_originals_finished_run_lost_nor_waits_for_its_chip_hours(sandbox, neighbours):
    sandbox.suite(benchmark({"command": HELD, "timeout": "1h"}), chip_hours_cap=9)
    orphan(sandbox)
    copy = neighbours.copy(sandbox)
    finish(sandbox)
    copy.write("go", "")
    assert copy.materialize() is None
    assert stored(copy, "failure") == [None, None]


def test_gc_does_not_call_a_running_orphan_nothing(sandbox):
    sandbox.suite(benchmark(HELD))
    orphan(sandbox)
    swept = sandbox.invoke("gc")
    assert (swept.stdout, "is still open" in swept.stderr) == ("Nothing to remove.\n", True)
    finish(sandbox)
    assert "is still open" not in sandbox.invoke("gc").stderr
    assert sandbox.invoke("gc").stdout == "Nothing is left behind.\n"


@pytest.mark.parametrize("environments", [("dev", "dev"), ("prod", "dev")], ids="-".join)
def test_a_checkout_that_shares_the_store_leaves_the_others_run_to_it(sandbox, neighbours, environments):
    first, second = sharing(sandbox, neighbours, environments, benchmark(HELD))
    pid = orphan(first)
    assert second.json("gc") == []
    second.write("go", "")
    assert second.materialize() is None
    assert is_running(pid)
    finish(first)
    assert second.json("gc") == []
    assert first.materialize() is None
    assert first.lines("pids") == [pid]
    assert stored(first, "status") == ["succeeded", "succeeded"]
    assert first.services.artifacts.store.names("open") == []


@pytest.mark.parametrize("store", [".bench/artifacts", "../store"])
def test_a_moved_project_adopts_its_workload(sandbox, neighbours, store):
    sandbox.configure(artifacts=store)
    sandbox.suite(benchmark(HELD))
    pid = orphan(sandbox)
    neighbours.move(sandbox)
    finish(sandbox)
    assert sandbox.materialize() is None
    assert sandbox.lines("pids") == [pid]
    assert stored(sandbox, "status") == ["succeeded"]
    assert sandbox.services.cluster("here").workload_names() == set()


def test_a_launch_whose_project_is_moved_under_it_leaves_the_workload_to_the_next(sandbox):
    sandbox.suite(benchmark(HELD))
    launch, pid = in_flight(sandbox)
    sandbox.root = sandbox.root.rename(sandbox.root.with_name("moved"))
    launch.communicate()
    assert is_running(pid)
    finish(sandbox)
    assert sandbox.materialize() is None
    assert stored(sandbox, "status") == ["succeeded"]


def test_an_upgraded_project_adopts_its_workload(sandbox):
    sandbox.suite(benchmark(HELD))
    pid = orphan(sandbox)
    as_the_last_release_left_it(sandbox)
    finish(sandbox)
    assert sandbox.materialize() is None
    assert sandbox.lines("pids") == [pid]
    assert sandbox.services.artifacts.store.names("open") == []


def test_after_an_edit_of_its_environment_a_project_sees_its_workload_through_and_runs_its_own(sandbox):
    sandbox.suite(benchmark(HELD))
    orphan(sandbox)
    sandbox.configure(environment="prod")
    launch = sandbox.start("run", CELL, "--night", NIGHT)
    wait_to_hear(launch, "adopting")
    sandbox.write("go", "")
    assert launch.wait() == 0
    assert stored(sandbox, "environment") == ["dev", "prod"]
    assert stored(sandbox, "status") == ["succeeded", "succeeded"]


@pytest.mark.parametrize("copied", ["before the launch", "in flight"])
def test_on_a_shared_cluster_a_copy_leaves_the_originals_workload(sandbox, neighbours, shared_cluster, copied):
    sandbox.suite(benchmark(HELD))
    if copied == "before the launch":
        copy = neighbours.copy(sandbox)
    pid = orphan(sandbox)
    if copied == "in flight":
        copy = neighbours.copy(sandbox)
    assert copy.json("gc") == []
    assert is_running(pid)
    finish(sandbox)
    assert copy.json("gc") == []
    assert [each["kind"] for each in sandbox.json("gc")] == ["attempt"]


@pytest.mark.parametrize(("environment", "removed"), [("dev", []), ("prod", ["attempt"])])
def test_on_a_shared_cluster_only_its_environment_rescues_an_orphan(
    sandbox, neighbours, shared_cluster, environment, removed
):
    prod, other = sharing(sandbox, neighbours, ("prod", environment), benchmark(HELD))
    orphan(prod)
    finish(prod)
    assert [each["kind"] for each in other.json("gc")] == removed


def test_dev_does_not_use_up_prods_cap(sandbox, neighbours):
    stage = benchmark()["train"] | {"timeout": "1h"}
    prod, dev = sharing(sandbox, neighbours, ("prod", "dev"), benchmark(stage), chip_hours_cap=8)
    assert dev.materialize() is None
    assert prod.materialize() is None
    assert "The suite has used" in prod.materialize()


def test_a_run_that_devs_outage_held_back_is_not_prods_result(sandbox, neighbours):
    prod, dev = sharing(sandbox, neighbours, ("prod", "dev"), benchmark())
    assert dev.materialize() is None
    (attempt,) = dev.services.attempts.newest_first(CELL)
    mark_unreported(dev.services, attempt)
    request = LaunchRequest(cell=dev.services.project.cells[CELL], night=NIGHT)
    assert find_unreported(prod.services, request) is None
    assert find_unreported(dev.services, request) == attempt


@pytest.mark.parametrize("converter", ["prod", "dev"])
def test_devs_gc_keeps_a_checkpoint_that_prod_has_made_or_used(sandbox, neighbours, converter):
    prod, dev = sharing(sandbox, neighbours, ("prod", "dev"), benchmark(convert=CONVERT))
    if converter == "dev":
        assert dev.materialize() is None
    assert prod.materialize() is None
    dev.configure(artifacts=str(sandbox.root.with_name("store")), checkpoint_retention="0.001s")
    assert dev.json("gc") == []


@pytest.mark.parametrize(("is_linked", "removed"), [(True, 0), (False, 1)])
def test_a_copys_gc_never_deletes_the_originals_checkpoint(sandbox, neighbours, is_linked, removed):
    sandbox.suite(benchmark(convert=CONVERT))
    assert sandbox.materialize() is None
    copy = neighbours.copy(sandbox)
    if is_linked:
        shutil.rmtree(link := copy.root / ".bench/artifacts/checkpoints")
        link.symlink_to(sandbox.root / ".bench/artifacts/checkpoints")
    copy.configure(checkpoint_retention="0.001s")
    assert len(copy.json("gc")) == removed
    assert Path(stored(sandbox, "checkpoint_uri")[0], "w").exists()


def test_a_moved_projects_gc_keeps_the_checkpoint_of_its_running_training(sandbox, neighbours):
    sandbox.configure(checkpoint_retention="0.001s")
    sandbox.suite(benchmark(HELD, convert=CONVERT))
    orphan(sandbox)
    neighbours.move(sandbox)
    assert sandbox.json("gc") == []


def test_gc_still_ends_its_own_workload_that_has_no_record(sandbox):
    sandbox.suite(benchmark(HELD))
    pid = orphan(sandbox)
    shutil.rmtree(records(sandbox)[0].parent)
    assert [each["kind"] for each in sandbox.json("gc")] == ["workload"]
    wait_for(lambda: not is_running(pid))
