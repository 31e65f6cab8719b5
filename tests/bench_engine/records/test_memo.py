"""Memos must never change an answer. They are kept only for BigQuery, so here SQLite is said to bill."""

import json
import re
from datetime import UTC, date, datetime, timedelta

import pytest

from bench_engine.monitoring.comparison import compare
from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import Report
from bench_engine.records import memo
from resources.errors import StoreError
from resources.warehouse.connections import Warehouses
from resources.warehouse.schema import CONFIG, RESULTS
from tests.projects import CELL
from tests.stories import day

TODAY = (datetime.now(UTC).date() - date(2026, 3, 1)).days


@pytest.fixture(autouse=True)
def billed(monkeypatch):
    monkeypatch.setattr(Warehouses, "bills_queries", True)


def asked(sandbox, questions):
    """Gives the questions that no memo answered."""
    new = []

    def answer(missing):
        new.extend(missing)
        return [each and 2 * each for each in missing]

    assert memo.remembered(sandbox.services, "m", questions, answer) == [each and 2 * each for each in questions]
    return new


def test_an_answer_is_kept_for_the_day_and_no_answer_is_not(sandbox, monkeypatch):
    assert asked(sandbox, [1, 2, 2, None]) == [1, 2, None]
    assert asked(sandbox, [3, 2, None]) == [3, None]
    monkeypatch.setattr(memo, "_today", lambda: datetime.now(UTC).date() + timedelta(1))
    assert asked(sandbox, [2]) == [2]


def test_a_rewrite_that_overtakes_a_reader_leaves_no_memo(sandbox):
    memo.remembered(sandbox.services, "m", [1], lambda _: memo.forget_memos(sandbox.services) or ["old"])
    assert asked(sandbox, [1]) == [1]


@pytest.mark.parametrize("keep", [0, 5, -9])
def test_a_torn_memo_is_made_again(sandbox, keep):
    asked(sandbox, [1])
    (path,) = sandbox.root.glob(".bench/artifacts/memos/*/*.gz")
    path.write_bytes(path.read_bytes()[:keep])
    assert asked(sandbox, [1]) == [1]
    assert asked(sandbox, [1]) == []


def refuse(*arguments):
    raise StoreError("403")


def test_someone_who_may_only_read_gets_the_answers(sandbox, monkeypatch):
    asked(sandbox, [2])
    monkeypatch.setattr("resources.storage.folder.FolderStore.write", refuse)
    assert asked(sandbox, [1, 2]) == [1]


@pytest.mark.parametrize("may_write", [True, False])
@pytest.mark.parametrize("is_emptied", [True, False])
def test_losing_the_token_of_the_last_rewrite_revives_no_memo(sandbox, monkeypatch, may_write, is_emptied):
    asked(sandbox, [1])
    memo.forget_memos(sandbox.services)
    (token,) = sandbox.root.glob(".bench/artifacts/memos/*/last-rewrite")
    token.unlink()
    if is_emptied:
        token.touch()
    if not may_write:
        monkeypatch.setattr("resources.storage.folder.FolderStore.write", refuse)
    assert asked(sandbox, [1]) == [1]
    assert asked(sandbox, [1]) == ([] if may_write else [1])


def test_a_correction_from_a_project_with_another_store_renews_the_memos(story, monkeypatch):
    def old_runs():
        nights = (day(TODAY - 400), day(TODAY))
        return [row["run_id"] for row in memo.rows_of_a_cell(story.sandbox.services, RESULTS, columns, CELL, nights)]

    def elsewhere(*command):
        with monkeypatch.context() as during:
            during.setattr("bench_engine.records.ledger.forget_memos", lambda services: None)
            during.setattr("bench_engine.monitoring.history.note_corrections_followed", lambda services: None)
            assert story.sandbox.invoke(*command).exit_code == 0

    columns = ("run_id", "night")
    runs = [story.store(TODAY - ago) for ago in (41, 40)]
    History.up_to_date(story.sandbox.services, print)
    assert old_runs() == runs
    elsewhere("exclude", runs[0], "--reason", "a bad host")
    assert old_runs() == runs[1:]
    History.up_to_date(story.sandbox.services, print)

    (story.sandbox.root / "excluded.yaml").unlink()  # this time the file changes before the rows do
    assert old_runs() == runs[1:]
    elsewhere("incidents")
    History.up_to_date(story.sandbox.services, print)
    assert old_runs() == runs

    asked(story.sandbox, [1])
    History.up_to_date(story.sandbox.services, print)
    story.sandbox.write("excluded.yaml", "[")
    assert asked(story.sandbox, [1]) == []


def test_a_cells_rows_follow_new_runs_backfills_and_exclusions(story):
    def assert_as_stored():
        services, columns = story.sandbox.services, ("run_id", "night")
        for first, last in ((-400, 0), (-30, -3), (-60, -35), (-5, 0)):
            nights = (day(TODAY + first), day(TODAY + last))
            stored = services.warehouse.rows(RESULTS, nights=nights, columns=columns, cell=CELL)
            assert memo.rows_of_a_cell(services, RESULTS, columns, CELL, nights) == stored

    runs = []
    for ago in (40, 0, *range(12, 30), 50):
        runs.append(story.store(TODAY - ago))
        assert_as_stored()
    assert story.sandbox.invoke("exclude", runs[0], "--reason", "a bad host").exit_code == 0
    assert_as_stored()


def test_incidents_and_details_are_the_same_from_a_memo_as_from_the_rows(story, monkeypatch):
    for night in range(12):
        story.store(night, 2.2 if night >= 8 else 2.0, remat="full" if night >= 8 else "none")
    story.fail(12)

    def read():
        history = History(story.sandbox.services)
        return history.incidents, re.search('id="histories">(.*?)<', Report(history).html())[1]

    first = read()
    with monkeypatch.context() as during:
        during.setattr("bench_engine.monitoring.runs._in_consecutive_nights", None)  # so no run's rows can be read
        assert read() == first
    monkeypatch.setattr(Warehouses, "bills_queries", False)
    assert read() == first
    slowdown, failure = first[0]
    assert [each["name"] for each in slowdown.changed] == ["remat"]
    assert failure.message


@pytest.mark.parametrize("is_counted", [True, False])
@pytest.mark.parametrize("kept", [None, {}, {"remat": "full"}], ids=["whole", "none", "part"])
def test_config_that_a_log_has_lost_comes_from_the_table(story, monkeypatch, kept, is_counted):
    runs = [story.store(n, 2.2 if n >= 8 else 2.0, remat="full" if n >= 8 else "none", scan="on") for n in range(12)]
    (log,) = story.sandbox.root.glob(f".bench/artifacts/attempts/*/{runs[8]}/logs/*")
    if kept is not None:
        log.write_text(json.dumps({"config": kept}) + "\n" + log.read_text().partition("\n")[2])
    if not is_counted:
        for record in story.sandbox.root.glob(".bench/artifacts/attempts/*/*/attempt.json"):
            record.write_text(json.dumps(json.loads(record.read_text()) | {"logged_config_keys": None}))
    services, from_the_table = story.sandbox.services, set()
    rows = services.warehouse.rows

    def watched(table, **options):
        if table is CONFIG:
            from_the_table.update(options["run_id"])
        return rows(table, **options)

    monkeypatch.setattr(services.warehouse, "rows", watched)
    (incident,) = History(services).incidents
    (comparison,) = compare(services, runs[7], runs[8])
    remat = {"kind": "config", "name": "remat", "before": "none", "after": "full"}
    assert incident.changed == comparison.changed == [remat]
    assert from_the_table == (set() if kept is None else {runs[8]})
