"""The contract that both warehouses keep, and then what only SQLite has."""

import multiprocessing
import sqlite3
from dataclasses import replace

import pytest
from filelock import FileLock

from resources.errors import WarehouseError
from resources.warehouse import RunKey, schema
from resources.warehouse.schema import RESULTS, Column, Table
from resources.warehouse.sqlite import SqliteWarehouse
from tests.projects import NIGHT


def result(run_id, training="main", **values):
    row = {"run_id": run_id, "training": training, "night": NIGHT}
    return dict.fromkeys(column.name for column in RESULTS.columns) | row | values


def store(warehouse, *rows, table=RESULTS):
    runs = {RunKey(row["run_id"], row["night"]) for row in rows}
    warehouse.replace(table, {run: [row for row in rows if row["run_id"] == run.run_id] for run in sorted(runs)})


@pytest.fixture
def warehouse(either):
    return either.services.warehouse


@pytest.fixture
def sqlite(tmp_path):
    return SqliteWarehouse(tmp_path / "warehouse.sqlite")


def test_values_come_back_as_they_went_in(warehouse):
    row = result(
        "r'); DROP TABLE results; --",
        cell='`a` "b" \\ @first ? é\n=1+1',
        mfu=0.1 + 0.2,
        flops_per_sample=3.39698e14,
        steps=2**40,
        peak_measured=False,
        warnings=['a "b"'],
        optimizer="",
        created_at="2026-01-05T01:02:03.000004+00:00",
    )
    store(warehouse, row)
    assert warehouse.rows(RESULTS) == warehouse.rows(RESULTS, run_id=row["run_id"]) == [row]


def test_reading_by_columns_gives_the_same_rows_in_the_same_order(warehouse):
    early = "2026-01-05T01:02:03.000004+00:00"
    store(
        warehouse,
        result("a", "second", position=2, created_at=early, cell='"é" \\ \n', mfu=0.1 + 0.2, losses={"0": 9.5}),
        result("a", "the first", position=1, created_at=early, steps=2**62 + 1, losses={"0": 9.5}, outdated=False),
        result("b", cell="c", optimizer="[1]", outdated=True),
        result("c", cell="c", night="2025-12-31", created_at=early, optimizer=""),
    )
    for options in (
        {"nights": None, "columns": ()},
        {"nights": None, "columns": ["mfu"]},
        {"nights": (NIGHT, NIGHT), "columns": ["run_id", "outdated"], "cell": "c"},
        {"nights": None, "columns": ["run_id"], "cell": "another"},
    ):
        assert repr(list(warehouse.columnar(RESULTS, **options))) == repr(warehouse.rows(RESULTS, **options))


def test_what_no_warehouse_can_hold_is_stored_alike(warehouse):
    store(warehouse, result("a", mfu=float("nan"), last_loss=float("inf"), optimizer="\ud800"))
    assert warehouse.rows(RESULTS) == [result("a", optimizer="?")]


def test_rows_that_are_alike_share_nothing_that_can_be_changed(warehouse):
    stored = [result("a", warnings=[]), result("b", warnings=[]), result("c", cell="c", warnings=["\ud800"])]
    store(warehouse, *stored)
    assert warehouse.rows(RESULTS) == stored
    first, second = warehouse.rows(RESULTS, run_id=["a", "b"])
    first["warnings"].append("changed")
    assert second == stored[1]


def test_distinct_values_and_the_newest_run(warehouse):
    assert warehouse.distinct(RESULTS, "cell") == set()
    assert warehouse.newest(RESULTS) is None
    earlier = "2026-01-01"
    store(
        warehouse,
        result("a", cell="x", suite="s", created_at="2026-03-01T00:00:00.000000+00:00"),
        result("backfill", cell="y", suite="t", created_at="2026-03-02T00:00:00.000000+00:00", night=earlier),
        result("imported", cell="x", created_at="2026-03-03T00:00:00.000000+00:00"),
    )
    assert warehouse.distinct(RESULTS, "cell") == {"x", "y"}
    assert warehouse.distinct(RESULTS, "cell", nights=(earlier, earlier)) == {"y"}
    assert warehouse.distinct(RESULTS, "cell", suite="s") == {"x"}
    assert warehouse.distinct(RESULTS, "suite") == {"s", "t", ""}
    assert warehouse.newest(RESULTS) == ("backfill", earlier)
    assert warehouse.newest(RESULTS, cell="x") == ("a", NIGHT)


def test_storing_a_run_again_replaces_its_rows_and_no_others(warehouse):
    store(warehouse, result("a", "x"), result("a", "y"), result("b"))
    for mfu in (0.5, 0.5, 0.6, 0.5):  # back to an earlier content, which an earlier job has already stored
        store(warehouse, result("a", "x", mfu=mfu))
        assert warehouse.rows(RESULTS) == [result("a", "x", mfu=mfu), result("b")]
    warehouse.replace(RESULTS, {RunKey("a", NIGHT): []})
    assert warehouse.rows(RESULTS) == [result("b")]


def test_a_run_of_unknown_night_is_replaced_in_any(warehouse):
    store(warehouse, result("a", night="2025-01-01"))
    warehouse.replace(RESULTS, {RunKey("a", None): [result("a")]})
    assert warehouse.rows(RESULTS) == [result("a")]


def test_rows_can_be_chosen_by_night_and_column(warehouse):
    store(warehouse, *(result(str(9 - day), night=f"2026-01-0{day}") for day in (3, 1, 4, 2)))
    chosen = warehouse.rows(RESULTS, nights=("2026-01-02", "2026-01-03"), columns=["run_id"])
    assert chosen == warehouse.rows(RESULTS, columns=["run_id"], run_id=["6", "7", "x"], training="main")
    assert chosen == [{"run_id": "7"}, {"run_id": "6"}]


def test_a_later_schema_migrates_it_and_an_earlier_one_then_refuses_it(either, monkeypatch):
    store(either.services.warehouse, result("a", mfu=0.5))
    version = schema.VERSION + 1
    wider = replace(RESULTS, columns=(*RESULTS.columns, Column("added", "float", "", since=version)))
    new = Table("later", ("run_id",), ("run_id",), RESULTS.columns[:3], since=version)
    with monkeypatch.context() as later:
        later.setattr(schema, "VERSION", version)
        later.setattr(schema, "TABLES", (*(wider if table is RESULTS else table for table in schema.TABLES), new))
        migrated = either.services.warehouse
        assert (migrated.rows(wider), migrated.rows(new)) == ([result("a", mfu=0.5, added=None)], [])
        store(migrated, row := result("b", added=1.5), table=wider)
        assert migrated.rows(wider)[1] == row
    refusal = either.invoke("results")
    assert (refusal.exit_code, f"schema version {version}" in refusal.stderr, "Upgrade" in refusal.stderr) == (2, 1, 1)


def test_a_write_that_fails_changes_nothing(sqlite):
    store(sqlite, result("a"))
    with pytest.raises(WarehouseError):
        store(sqlite, result("a", "x"), result("a", "x"))
    assert sqlite.rows(RESULTS) == [result("a")]


def write(path, writer, start):
    start.wait()
    for batch in range(25):
        run_id = f"{writer}-{batch}"
        store(SqliteWarehouse(path), *(result(run_id, str(n)) for n in range(30)))


def test_eight_writers_at_once_on_a_new_file_lose_nothing(sqlite):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(8)
    writers = [context.Process(target=write, args=(sqlite.path, writer, start)) for writer in range(8)]
    for process in writers:
        process.start()
    for process in writers:
        process.join()
    assert [process.exitcode for process in writers] == [0] * 8
    assert len(sqlite.rows(RESULTS)) == 8 * 25 * 30


def test_it_is_in_wal_mode(sqlite):
    sqlite.rows(RESULTS)
    assert sqlite3.connect(sqlite.path).execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.timeout(20)
def test_a_warehouse_that_is_up_to_date_does_not_wait_for_the_migration_lock(sqlite):
    store(sqlite, result("a"))
    with FileLock(sqlite.path.with_suffix(".lock")):
        assert SqliteWarehouse(sqlite.path).rows(RESULTS) == [result("a")]
