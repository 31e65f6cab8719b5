import multiprocessing
import sqlite3
from dataclasses import replace

import pytest

from bench_core.errors import BadInput
from resources.errors import WarehouseError
from resources.warehouse import schema
from resources.warehouse.schema import RESULTS, Column, Table
from resources.warehouse.sqlite import SqliteWarehouse


def result(run_id, training="main", **values):
    return dict.fromkeys(column.name for column in RESULTS.columns) | {"run_id": run_id, "training": training} | values


@pytest.fixture
def warehouse(tmp_path):
    return SqliteWarehouse(tmp_path / "warehouse.sqlite")


def test_values_come_back_as_they_went_in(warehouse):
    row = result(
        "r'); DROP TABLE results; --",
        mfu=0.1 + 0.2,
        steps=3,
        peak_measured=False,
        warnings=['a "b"'],
        night="2026-01-05",
    )
    warehouse.replace(RESULTS, {row["run_id"]: [row]})
    assert warehouse.rows(RESULTS) == warehouse.rows(RESULTS, run_id=row["run_id"]) == [row]


def test_storing_a_run_again_replaces_its_rows_and_no_others(warehouse):
    warehouse.replace(RESULTS, {"a": [result("a", "x"), result("a", "y")], "b": [result("b")]})
    for _ in range(2):
        warehouse.replace(RESULTS, {"a": [result("a", "x", mfu=0.5)]})
    assert warehouse.rows(RESULTS) == [result("a", "x", mfu=0.5), result("b")]


def test_a_write_that_fails_changes_nothing(warehouse):
    warehouse.replace(RESULTS, {"a": [result("a")]})
    with pytest.raises(WarehouseError):
        warehouse.replace(RESULTS, {"a": [result("a", "x"), result("a", "x")]})
    assert warehouse.rows(RESULTS) == [result("a")]


def write(path, writer, start):
    start.wait()
    for batch in range(25):
        run_id = f"{writer}-{batch}"
        SqliteWarehouse(path).replace(RESULTS, {run_id: [result(run_id, str(n)) for n in range(30)]})


def test_eight_writers_at_once_on_a_new_file_lose_nothing(warehouse):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(8)
    writers = [context.Process(target=write, args=(warehouse.path, writer, start)) for writer in range(8)]
    for process in writers:
        process.start()
    for process in writers:
        process.join()
    assert [process.exitcode for process in writers] == [0] * 8
    assert len(warehouse.rows(RESULTS)) == 8 * 25 * 30


def test_a_later_schema_migrates_the_file_and_an_earlier_one_then_refuses_it(warehouse, monkeypatch):
    warehouse.replace(RESULTS, {"a": [result("a", mfu=0.5)]})
    version = schema.VERSION + 1
    wider = replace(RESULTS, columns=(*RESULTS.columns, Column("added", "float", "", since=version)))
    new = Table("new", ("run_id",), ("run_id",), RESULTS.columns[:3], since=version)
    with monkeypatch.context() as later:
        later.setattr(schema, "VERSION", version)
        later.setattr(schema, "TABLES", (wider, new))
        migrated = SqliteWarehouse(warehouse.path)
        assert (migrated.rows(wider), migrated.rows(new)) == ([result("a", mfu=0.5, added=None)], [])
    with pytest.raises(BadInput, match="Upgrade"):
        SqliteWarehouse(warehouse.path).rows(RESULTS)


def test_it_is_in_wal_mode(warehouse):
    warehouse.rows(RESULTS)
    assert sqlite3.connect(warehouse.path).execute("PRAGMA journal_mode").fetchone() == ("wal",)
