"""The old tables as views, imports, exports and migration, on both warehouses."""

import csv
import io
import json
import shutil
import sqlite3

import pytest

from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, IMPORTED, RESULTS, TABLES
from resources.warehouse.sqlite import SqliteWarehouse
from tests.projects import CELL, FIXTURES, benchmark

HOSTILE = '=1+1\'); DROP TABLE attempts; -- "x" `y` @first'
EXPORT = FIXTURES / "run_summary.csv"


def ingest(sandbox, key, times, night):
    config = {"optimizer": HOSTILE, "hf_access_token": "hf_abc", "steps": 5}
    lines = [{"config": config}] + [
        {"step": n, "step_time_s": seconds, "loss": 9 - n, "perf/x": n * n, "note": "text"}
        for n, seconds in enumerate(times)
    ]
    log = sandbox.write("log", "".join(json.dumps(line) + "\n" for line in lines))
    return sandbox.invoke("ingest", key, log, "--night", night)


def test_queries_written_for_the_old_tables_run_on_the_views(either):
    history = {"job_name": "old-{hardware}", "aggregation": "last", "include": ["perf/", "loss"], "exclude": "lo"}
    either.suite(benchmark(hardware="2xv5p-16", framework="maxtext", history=history), owner=HOSTILE)
    key = "llama2-7b/2xv5p-16/host"
    assert ingest(either, key, [9, 2, 2, 2, 2], "2026-01-01").exit_code == 0
    assert ingest(either, key, [9, 2], "2026-01-02").exit_code == 1

    assert either.query("""
        SELECT model_id, software_id, hardware_id, hardware_num_chips, hardware_num_nodes, hardware_topology,
               workload_gbs, workload_optimizer, metrics_step_time, metrics_tokens_per_second, metrics_num_steps
        FROM run_summary WHERE result_success AND run_type = 'perf_regression' ORDER BY update_timestamp""") == [
        ("llama2-7b", "jsonl", "v5p", 16, 4, "2x2x2", 32, HOSTILE, 2.0, 65536.0, 5)
    ]
    ((software, error),) = either.query("SELECT software_id, result_error FROM run_summary WHERE NOT result_success")
    assert (software, error.partition(":")[0]) == ("jax_maxtext", "incomplete")
    assert either.query("SELECT job_name, owner, job_status FROM job_history ORDER BY timestamp") == [
        ("old-2xv5p-16", HOSTILE, 0),
        ("old-2xv5p-16", HOSTILE, 1),
    ]
    assert either.query("""
        SELECT j.job_name, m.metric_key, m.metric_value FROM job_history j JOIN metric_history m ON m.job_uuid = j.uuid
        WHERE j.job_status = 0""") == [("old-2xv5p-16", "perf/x", 16.0)]
    metadata = dict(
        either.query("""
        SELECT metadata_key, metadata_value FROM metadata_history
        WHERE job_uuid IN (SELECT uuid FROM job_history WHERE job_status = 0)""")
    )
    wanted = {"multislice_topology": "2xv5p-16", "num_slices": "2", "metric_aggregation_strategy": "LAST"}
    assert metadata.items() >= (wanted | {"optimizer": HOSTILE, "hf_access_token": "[hidden]"}).items()

    assert either.query("SELECT tag, points, last, average, median FROM scalars ORDER BY tag") == [
        ("loss", 5, 5, 7, 7),
        ("perf/x", 5, 16, 6, 4),
        ("step_time_s", 5, 2, 3.4, 2),
    ]
    assert next(csv.DictReader(io.StringIO(either.invoke("results", "--csv").stdout)))["optimizer"] == f"'{HOSTILE}"
    either.suite(benchmark(hardware="2xv5p-16", history={"aggregation": "average", "include": "step"}))
    assert either.json("recompute")["changes"] == []
    assert either.query("SELECT metric_key, metric_value FROM metric_history") == [("step_time_s", 3.4)]


def test_history_is_imported_once_and_rebuilt(either):
    assert either.json("import", EXPORT) == {"added": 3, "changed": 0, "unchanged": 0, "ours": 0}
    moved = either.write("moved.csv", EXPORT.read_text().replace("2025-03-14", "2025-03-15"))
    assert either.json("import", moved) == {"added": 0, "changed": 1, "unchanged": 2, "ours": 0}
    query = "SELECT run_id, metrics_mfu, metrics_tokens_per_second, hardware_topology FROM run_summary WHERE imported"
    before = sorted(either.query(query)), either.json("results")
    assert before[0] == [("run-1", 0.499, None, None), ("run-2", 0.4231, None, None), ("run-3", None, 1290555.5, None)]
    assert [(row["night"], row["imported"]) for row in before[1]] == [("2025-03-07", True), ("2025-03-15", True)]
    assert "49.90%, as recorded" in either.invoke("explain", "*/imported/*").stdout
    for table in (RESULTS, IMPORTED):
        either.services.warehouse.replace(table, {RunKey(f"run-{n}", None): [] for n in (1, 2, 3)})
    assert either.query(query) == []
    either.json("recompute")
    assert (sorted(either.query(query)), either.json("results")) == before


def test_an_export_and_its_way_back_keep_every_row(either):
    either.suite(benchmark())
    ingest(either, CELL, [9, 2, 2, 2, 2], "2026-01-01")
    either.json("import", EXPORT)
    warehouse, copy = either.services.warehouse, either.root / "copy.sqlite"
    before = [warehouse.rows(table) for table in TABLES]
    assert list(either.json("export", copy)["rows"].values()) == [5, 3, 3, 0, 0, 0, 3, 3, 1, 0]
    assert [SqliteWarehouse(copy).rows(table) for table in TABLES] == before
    either.json("export", "--from", copy)
    assert [warehouse.rows(table) for table in TABLES] == before
    assert [either.invoke("export", *names).exit_code for names in ([], ["out.csv"], ["--from", "no.sqlite"])] == [
        2
    ] * 3


def test_a_file_of_version_1_gains_the_views_with_every_row_intact(sandbox):
    shutil.copytree(FIXTURES / "format-1/suites", sandbox.root / "suites")
    (sandbox.root / ".bench").mkdir()
    db = sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite")
    db.executescript((FIXTURES / "format-1/warehouse.sql").read_text())
    old = {table: ", ".join(f'"{c.name}"' for c in table.columns if c.since == 1) for table in (ATTEMPTS, RESULTS)}
    before = [db.execute(f"SELECT {names} FROM {table.name}").fetchall() for table, names in old.items()]
    (row,) = sandbox.json("results")
    assert [db.execute(f"SELECT {names} FROM {table.name}").fetchall() for table, names in old.items()] == before
    assert db.execute("SELECT model_id, metrics_mfu FROM run_summary").fetchall() == [("llama2-7b", row["mfu"])]
    assert db.execute("SELECT job_name, job_status FROM job_history").fetchall() == [(CELL, 0)] * 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"warehouse": {"kind": "bigquery", "project": "p", "dataset": "d`; DROP"}}, "warehouse.dataset"),
        ({"warehouse": {"kind": "bigquery", "project": "My Project", "dataset": "d"}}, "warehouse.project"),
        ({"artifacts": "s3://bucket"}, "gs://bucket/prefix"),
        ({"artifacts": "gs:/bucket"}, "gs://bucket/prefix"),
    ],
)
def test_a_name_that_cannot_be_used_is_refused(sandbox, settings, cause):
    sandbox.configure(**settings)
    result = sandbox.invoke("validate")
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_an_experiment_has_its_own_table_and_is_in_no_view(either):
    either.suite(benchmark())
    ingest(either, CELL, [9, 2, 2, 2, 2], "2026-01-01")
    names = ("run_summary", "job_history", "metric_history", "metadata_history")

    def counts():
        return [len(either.query(f"SELECT * FROM {name}")) for name in names]

    before = counts()
    (finding,) = either.json("try", CELL, "--env", "N=1", "--repeat", 1)
    rows = either.json("results", "--experiments", finding["experiment"])
    assert [(row["arm"], row["losses"]["4"]) for row in rows] == [("candidate", 2.5), ("control", 2.5)]
    assert [each["name"] for each in finding["changed"]] == ["train.env.N"]
    assert (counts(), len(either.json("results")), either.json("results", "--best")) == (before, 1, [])
