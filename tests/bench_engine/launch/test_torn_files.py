"""Files that a power cut or a careless hand has damaged."""

import pytest

from bench_core.errors import BadInput
from bench_engine.launch.unreported import mark_unreported
from tests.launches import CONVERT, HELD, as_the_last_release_left_it, finish, in_flight, orphan, records, stored
from tests.projects import CELL, benchmark, is_running, steps, wait_for

pytestmark = pytest.mark.long


def tear(sandbox, pattern, content):
    (path,) = sandbox.root.glob(f".bench/{pattern}")
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("content", "is_old"), [(b"", False), (b'{"cell": "llam', False), (b"[1]", False), (b"\0\xff", True), (b"", True)]
)
def test_a_torn_pointer_still_leads_to_its_workload(sandbox, content, is_old):
    sandbox.configure(max_concurrent=2)
    sandbox.suite(benchmark(HELD))
    pid = orphan(sandbox)
    if is_old:
        as_the_last_release_left_it(sandbox)
    tear(sandbox, "artifacts/open/*", content)
    assert sandbox.json("gc") == []
    assert is_running(pid)
    assert sandbox.materialize(say=lambda asset, text: "adopting" in text and sandbox.write("go", "")) is None
    assert sandbox.lines("pids") == [pid]
    assert sandbox.services.artifacts.store.names("open") == []


def test_a_deleted_pointer_costs_no_run(sandbox):
    sandbox.suite(benchmark(HELD))
    pid = orphan(sandbox)
    tear(sandbox, "artifacts/open/*", b"").unlink()
    assert sandbox.json("gc") == []
    assert is_running(pid)
    finish(sandbox)
    assert [each["kind"] for each in sandbox.json("gc")] == ["attempt"]
    assert stored(sandbox, "status") == ["succeeded"]


def test_a_stray_file_among_the_pointers_stops_nothing(sandbox):
    sandbox.suite(benchmark(), chip_hours_cap=1000)
    sandbox.write(".bench/artifacts/open/junk", "{")
    assert sandbox.materialize() is None
    assert sandbox.json("gc") == []


def test_a_workload_whose_record_is_damaged_is_neither_killed_nor_doubled(sandbox):
    sandbox.configure(max_concurrent=2)
    sandbox.suite(benchmark(HELD), benchmark(convert="exit 1", variant="bad"))
    pid = orphan(sandbox)
    (record,) = records(sandbox)
    whole = record.read_bytes()
    record.write_bytes(whole[:50])
    assert "exited with status 1" in sandbox.materialize(f"{CELL}/bad")
    swept = sandbox.invoke("gc")
    assert swept.exit_code == 1
    assert swept.stderr.count(f"{record} is damaged") == 1
    assert "its conversion failed" in swept.stdout
    assert "still runs" in sandbox.materialize()
    assert is_running(pid)
    finish(sandbox)
    assert sandbox.materialize() is None
    record.write_bytes(whole)
    sandbox.json("gc")
    assert [status for status in stored(sandbox, "status") if status != "failed"] == ["succeeded", "succeeded"]


@pytest.mark.parametrize("content", [b"", b'{"started_at": 17', b'{"exit_code": "x"}'])
def test_a_torn_report_of_a_running_shepherd_is_passed_over(sandbox, content):
    sandbox.suite(benchmark(HELD))
    orphan(sandbox)
    tear(sandbox, "clusters/here/workloads/*/report.json", content)
    assert sandbox.materialize(say=lambda asset, text: text.startswith("step") and sandbox.write("go", "")) is None
    assert stored(sandbox, "status") == ["succeeded"]


def test_a_torn_last_report_is_no_success(sandbox):
    sandbox.suite(benchmark(HELD))
    orphan(sandbox)
    finish(sandbox)
    report = tear(sandbox, "clusters/here/workloads/*/report.json", b'{"sta')
    sandbox.json("gc")
    assert stored(sandbox, "failure") == ["lost"]
    assert stored(sandbox, "message") == [f"Its exit status is unknown, since {report} was damaged."]


def test_a_workload_whose_folder_is_deleted_is_lost_and_ended(sandbox):
    sandbox.suite(benchmark(HELD))
    launch, pid = in_flight(sandbox)
    for path in sandbox.root.glob(".bench/clusters/here/workloads/*/*"):
        path.unlink()
    assert launch.wait() == 1
    wait_for(lambda: not is_running(pid))


@pytest.mark.parametrize(
    ("name", "content"),
    [("used_at", b""), ("used_at", b"2026-03-01T10"), ("used_at", b"\xff"), ("marker.json", b'{"run_id": "2')],
)
def test_gc_keeps_a_checkpoint_whose_last_use_is_unknown(sandbox, name, content):
    sandbox.configure(checkpoint_retention="0.001s")
    sandbox.suite(benchmark(convert=CONVERT))
    assert sandbox.materialize() is None
    path = tear(sandbox, f"artifacts/checkpoints/*/*/{name}", content)
    swept = sandbox.invoke("gc")
    assert swept.exit_code == 1
    assert f"{path} is damaged" in swept.stderr
    assert list(path.parent.glob("*/w"))
    assert sandbox.materialize() is None
    assert sandbox.invoke("gc", "--dry-run").exit_code == 0


@pytest.mark.parametrize("figure", ["_-7.99", "_nan", "_", ""])
def test_spending_without_a_possible_figure_is_read_from_the_record(sandbox, figure):
    sandbox.suite(benchmark({"command": steps(5), "timeout": "1h"}), chip_hours_cap=8)
    assert sandbox.materialize() is None
    (entry,) = sandbox.root.glob(".bench/artifacts/spending/*/*/*")
    entry.rename(entry.with_name(entry.name.partition("_")[0] + figure))
    entry.with_name("Thumbs.db").touch()
    assert f"The suite has used {stored(sandbox, 'chip_hours')[0]:.4g} of" in sandbox.materialize()


@pytest.mark.parametrize("content", [b"", b"2612", b"\0\xff"])
def test_a_torn_note_of_an_unreported_run_still_saves_a_training(sandbox, content):
    sandbox.suite(benchmark())
    assert sandbox.materialize() is None
    mark_unreported(sandbox.services, *sandbox.services.attempts.newest_first(CELL))
    note = tear(sandbox, "artifacts/unreported/*", content)
    assert sandbox.materialize() is None
    assert stored(sandbox, "status") == ["succeeded"]
    assert not note.exists()


@pytest.mark.parametrize("content", [b"", b"3fa", b"\0" * 10, b"\xff"])
def test_a_torn_project_id_is_named_and_never_used_as_a_label(sandbox, content):
    sandbox.suite(benchmark())
    path = sandbox.write(".bench/artifacts/project-id", content)
    with pytest.raises(BadInput, match=f"{path} is damaged"):
        _ = sandbox.services.artifacts.project_id
