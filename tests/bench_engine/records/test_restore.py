"""A warehouse that has lost rows, a log that has lost steps, and a store that two environments share."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from bench_core.attempts.attempt import Attempt
from bench_engine.monitoring.report import report_key
from bench_engine.records.ingest import ingest
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import bring_up_to_date
from resources.errors import WarehouseError
from tests.projects import CELL, FIXTURES, Sandbox, benchmark, steps
from tests.stories import day, log_of, lose_the_warehouse


def sql(sandbox, statement):
    with sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite") as db:
        db.execute(statement)
    db.close()


def delete_and_run_on(sandbox, story):
    lose_the_warehouse(sandbox)
    story.fail(3)


def put_an_old_copy_back(sandbox, story):
    copy = sandbox.root / "copy.sqlite"
    sandbox.json("export", copy)
    story.store(3)
    story.fail(4)
    lose_the_warehouse(sandbox)
    shutil.copy(copy, sandbox.root / ".bench/warehouse.sqlite")
    story.fail(5)


LOSSES = {
    "deleted": lambda sandbox, story: lose_the_warehouse(sandbox),
    "deleted, and then written to": delete_and_run_on,
    "an old copy": put_an_old_copy_back,
    "one table emptied": lambda sandbox, story: sql(sandbox, "DELETE FROM results"),
}


@pytest.fixture(params=LOSSES)
def lost(request, sandbox, story):
    story.store(0)
    story.store(1)
    story.fail(2)
    story.tell()
    LOSSES[request.param](sandbox, story)
    return sandbox


def test_incidents_are_those_of_every_attempt(lost):
    assert "bench recompute" in lost.invoke("results").stderr
    listed = lost.invoke("incidents")
    assert "open: " in listed.stdout
    assert "The warehouse lacked rows" in listed.stderr
    assert len(lost.json("runs")) == len(list(lost.root.glob(".bench/artifacts/attempts/*/*")))
    assert lost.invoke("results").stderr == ""


def test_only_nights_with_no_row_are_missing(lost):
    missing = lost.json("run", "s", "--night", f"{day(0)}..{day(2)}", "--missing", "--dry-run")
    assert [each["night"] for each in missing] == [day(2)]


def test_a_loss_that_is_too_large_to_mend_at_once_gives_no_answer(lost):
    with pytest.raises(WarehouseError, match="bench recompute"):
        bring_up_to_date(Ledger(lost.services), print, budget_s=-1)


@pytest.mark.parametrize("torn", ["", '{"2603', "[1]", "\0\0"])
@pytest.mark.parametrize("command", ["incidents", "recompute"])
def test_a_torn_entry_of_the_outbox_loses_no_run(sandbox, story, torn, command):
    story.store(0)
    story.tell()
    ledger = Ledger(sandbox.services)
    ingest(ledger, ledger.project.cells[CELL], [sandbox.write("log", log_of())], day(1), None)
    (entry,) = (sandbox.root / ".bench/artifacts/outbox").iterdir()
    entry.write_text(torn)
    assert sandbox.invoke(command).exit_code == 0
    assert len(sandbox.json("results")) == 2
    assert ledger.pending() == []


CUTS = {
    "emptied": lambda lines: [],
    "its end lost": lambda lines: lines[:-2],
    "its start lost": lambda lines: lines[3:],
    "only its config lost": lambda lines: lines[1:],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("is_old", [False, True], ids=["", "a record that gives no count"])
def test_recompute_keeps_the_row_of_a_log_that_has_been_cut(sandbox, story, cut, is_old):
    sandbox.suite(benchmark(steps=None))
    story.store(0, steps=8, optimizer="adamw")
    (row,) = sandbox.json("results")
    log = Path(row["log_uri"])
    log.write_text("".join(CUTS[cut](log.read_text().splitlines(keepends=True))))
    if is_old:
        record = log.parent.with_name("attempt.json")
        record.write_text(json.dumps(json.loads(record.read_text()) | {"logged_steps": None}))
    result = sandbox.invoke("recompute")
    assert result.exit_code == 1
    assert f"{log} has been emptied or cut" in result.stderr
    assert sandbox.json("results") == [row]


def test_a_cut_log_gives_no_row_and_no_recovery_after_the_warehouse_is_lost(sandbox, story):
    story.fail(0)
    run_id = story.store(1)
    Path(sandbox.json("results")[0]["log_uri"]).write_text("")
    lose_the_warehouse(sandbox)
    assert story.statuses() == ["open"]
    assert sandbox.json("results") == []
    sandbox.json("exclude", run_id, "--reason", "its log is lost")
    assert sandbox.json("recompute")["problems"] == []


def test_recompute_reports_a_row_whose_attempt_is_gone_until_it_is_excluded(sandbox, story):
    run_id = story.store(0)
    shutil.rmtree(next(sandbox.root.glob(f".bench/artifacts/attempts/*/{run_id}")))
    result = sandbox.invoke("recompute")
    assert result.exit_code == 1
    assert f"{run_id}: {CELL} has rows for {day(0)}, but its attempt is gone" in result.stderr
    assert len(sandbox.json("results")) == 1
    sandbox.json("exclude", run_id, "--reason", "deleted")
    assert sandbox.invoke("recompute").exit_code == 0


def test_recompute_clears_an_entry_of_the_outbox_whose_attempt_is_gone(sandbox, story):
    ledger = Ledger(sandbox.services)
    attempt, _ = ingest(ledger, ledger.project.cells[CELL], [sandbox.write("log", log_of())], day(1), None)
    shutil.rmtree(sandbox.root / ".bench/artifacts/attempts")
    assert attempt.run_id in sandbox.invoke("recompute").stderr
    assert ledger.pending() == []


@pytest.fixture
def dev(sandbox, story, tmp_path):
    """A dev project that shares the artifact store of `sandbox`, which is prod."""
    box = Sandbox(tmp_path / "dev")
    box.configure(artifacts=str(sandbox.root / ".bench/artifacts"))
    box.suite(benchmark(steps(5)))
    yield box
    box.close()


def run_ids(sandbox):
    return [row["run_id"] for row in sandbox.json("runs")]


def test_dev_leaves_prods_outbox_alone(sandbox, dev):
    ledger = Ledger(sandbox.services)
    attempt, _ = ingest(ledger, ledger.project.cells[CELL], [sandbox.write("log", log_of())], day(1), None)
    dev.json("incidents")
    dev.json("recompute")
    assert run_ids(dev) == []
    assert dev.invoke("results").stderr == ""
    sandbox.json("incidents")
    assert run_ids(sandbox) == [attempt.run_id]


def test_prod_takes_in_none_of_devs_runs_and_imports(sandbox, story, dev):
    own = story.store(0)
    assert dev.materialize() is None
    dev.json("import", FIXTURES / "run_summary.csv")
    lose_the_warehouse(sandbox)
    assert sandbox.json("recompute")["left_out"] == 1
    assert [row["run_id"] for row in sandbox.json("results")] == [own]
    assert [row["environment"] for row in sandbox.json("runs") + dev.json("runs")] == ["prod", "dev"]


def test_one_log_or_one_missed_night_is_an_attempt_of_each_environment(sandbox, dev):
    log = sandbox.write("log", log_of())
    for box in (sandbox, dev):
        ledger = Ledger(box.services)
        cell = ledger.project.cells[CELL]
        ingest(ledger, cell, [log], day(1), None)
        ledger.record(Attempt.missed(cell, day(2), f"{day(2)}T01:00:00+00:00", "cron", "why", ledger.environment))
    for box in (sandbox, dev):
        box.json("recompute")
    assert len({*run_ids(sandbox), *run_ids(dev)}) == 4


def test_dev_does_not_overwrite_prods_report(sandbox, story, dev):
    assert report_key(dev.services) == "report.html"
    story.store(0)
    assert report_key(dev.services) == "report-dev.html"
    assert report_key(sandbox.services) == "report.html"


def test_an_old_attempt_that_dev_takes_from_the_outbox_still_reaches_prod(sandbox, dev):
    stored = FIXTURES / "format-2"
    shutil.copytree(stored / "artifacts", sandbox.root / ".bench/artifacts")
    sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite").executescript((stored / "warehouse.sql").read_text())
    (waiting,) = Ledger(sandbox.services).pending()
    sql(sandbox, f"DELETE FROM attempts WHERE run_id = '{waiting}'")
    dev.json("incidents")
    sandbox.json("incidents")
    assert waiting in run_ids(sandbox)
    assert Ledger(sandbox.services).pending() == []


def test_runs_stay_up_to_date_after_their_project_moves_from_dev_to_prod(sandbox, story):
    sandbox.configure()
    story.store(0)
    sandbox.configure(environment="prod")
    assert sandbox.json("recompute")["rows"] == 1


def test_an_export_holds_the_runs_that_the_warehouse_had_lost(lost):
    attempts = len(list(lost.services.attempts.stored()))
    assert lost.json("export", lost.root / "backup.sqlite")["rows"]["attempts"] == attempts


def test_a_project_that_has_moved_still_notices_a_lost_warehouse(sandbox, story, tmp_path):
    story.store(0)
    moved = Sandbox(shutil.copytree(sandbox.root, tmp_path / "moved"))
    moved.configure(environment="prod")
    lose_the_warehouse(moved)
    assert "lacks runs" in moved.invoke("results").stderr
