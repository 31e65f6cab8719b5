"""Whole projects on both emulators."""

import json
import shutil
import sqlite3

import pytest
from google.cloud import bigquery as api

from bench_engine.investigation.bisection.unattended import chip_hours_left
from resources.warehouse import RunKey, schema
from resources.warehouse.bigquery.dataset import VERSION_LABEL
from resources.warehouse.bigquery.statements import TYPES
from tests.gcp.emulators import PROJECT, Relay
from tests.jobs.test_bisect import tick
from tests.projects import FIXTURES, REPOSITORY, benchmark, steps, wait_for
from tests.sources import SLOW, Code, store_an_incident, trainer

pytestmark = pytest.mark.gcp

DENIED = (403, "accessDenied", "Access Denied")


def test_smoke_runs_end_to_end_and_another_machine_rebuilds_its_rows(sandbox, bigquery, emulator):
    sandbox.configure(artifacts="gs://bucket/bench", warehouse=bigquery.settings)
    for name in ("suites/smoke.yaml", "catalogue.yaml"):
        sandbox.write(name, (REPOSITORY / name).read_text())
    ran = sandbox.run("run", "smoke", "--json")
    assert ran.returncode == 0, ran.stderr
    rows = json.loads(ran.stdout)
    assert [0 < row["mfu"] < 1 and row["log_uri"].startswith("gs://bucket/bench/") for row in rows] == [True] * 4
    assert bigquery.query("SELECT COUNT(*) FROM run_summary WHERE result_success AND metrics_mfu > 0") == [(4,)]
    table = bigquery.client.get_table(f"{bigquery.name}.results")
    assert (table.time_partitioning.field, table.clustering_fields) == ("night", ["cell"])
    assert all(field.description for field in table.schema)

    shutil.rmtree(sandbox.root / ".bench")
    bigquery.client.delete_dataset(bigquery.name, delete_contents=True)
    assert (sandbox.json("recompute")["rows"], sandbox.json("results")) == (4, rows)
    conversions = bigquery.query("SELECT COUNT(*) FROM attempts WHERE stage = 'convert'")
    assert sandbox.run("run", rows[0]["cell"]).returncode == 0  # from the checkpoint in the bucket
    assert bigquery.query("SELECT COUNT(*) FROM attempts WHERE stage = 'convert'") == conversions != [(0,)]


def test_only_prod_writes_to_the_dataset_itself(sandbox, bigquery):
    name = bigquery.settings["dataset"]
    for environment, dataset in (("dev", f"dev_{name}"), ("prod", name)):
        sandbox.configure(environment=environment, warehouse=bigquery.settings)
        assert sandbox.services.warehouse.name == f"{PROJECT}.{dataset}"
    sandbox.configure(warehouse=bigquery.settings)
    sandbox.json("export", source := sandbox.root / "empty.sqlite")
    assert sandbox.json("export", f"{PROJECT}.{name}", "--from", source)["target"] == bigquery.name
    assert sandbox.invoke("export", source, "--from", f"{PROJECT}.{name}").exit_code == 2
    assert name not in [each.dataset_id for each in bigquery.client.list_datasets()]


def test_metrics_that_reach_the_bucket_late_are_found_and_another_runs_are_not(sandbox, emulator):
    upload = "import sys; from google.cloud import storage; "
    upload += "storage.Client().bucket('bucket').blob(sys.argv[1]).upload_from_string(sys.stdin.read())"
    sandbox.write("upload.py", upload)
    sandbox.services.artifacts.bucket("gs://bucket").write(
        "logs/old/m.json", [b'{"step": 0, "step_time_s": 1, "loss": 1}\n']
    )
    command = (
        f'({steps(2, 3.0)}) | "$BENCH_PYTHON" upload.py "logs/$BENCH_RUN_NAME/m.json"; echo $BENCH_RUN_NAME > name'
    )
    sandbox.suite(benchmark({"command": command, "metrics": "gs://bucket/logs/**/m.json"}))
    launch = sandbox.start("run", "s", "--json")
    (name,) = wait_for(lambda: sandbox.lines("name"))
    wait_for(lambda: list(sandbox.root.glob(".bench/artifacts/attempts/*/*/metrics/*")))  # the half has been read
    whole = (b'{"step": %d, "step_time_s": 3.0, "loss": 2.5}\n' % n for n in range(5))
    sandbox.services.artifacts.bucket("gs://bucket").write(f"logs/{name}/m.json", whole)
    assert [(row["steps"], row["step_time_s"]) for row in json.loads(launch.communicate()[0])] == [(5, 3.0)]

    sandbox.suite(benchmark({"command": "true", "metrics": "gs://bucket/logs/**/m.json", "metrics_wait": "1s"}))
    assert "No file newer than the attempt matches `metrics`: gs://bucket/logs/**/m.json" in sandbox.materialize()


def test_doctor_names_the_missing_permission(sandbox, bigquery, emulator, monkeypatch):
    sandbox.configure(artifacts="gs://bucket", warehouse=bigquery.settings)
    storage = Relay(emulator.port)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
    cases = [
        (bigquery.relay, lambda method, path, body: "/datasets?" in path, "bigquery.datasets.create"),
        (bigquery.relay, lambda method, path, body: method == "POST" and "/tables" in path, "bigquery.tables.create"),
        (bigquery.relay, lambda method, path, body: "MERGE" in body, "bigquery.tables.updateData"),
        (storage, lambda method, path, body: "/upload/" in path, "storage.objects.create"),
        (storage, lambda method, path, body: "/download/" in path, "storage.objects.get"),
        (storage, lambda method, path, body: method == "DELETE", "storage.objects.delete"),
    ]
    for relay, is_denied, permission in cases:
        relay.fault = lambda *request, is_denied=is_denied: DENIED if is_denied(*request) else None
        result = sandbox.invoke("doctor")
        assert (result.exit_code, permission in result.stdout) == (1, True), result.stdout
        relay.fault = lambda *_: None
    assert [each["detail"] for each in sandbox.json("doctor")[:2]] == ["gs://bucket/", bigquery.name]
    storage.close()


def test_the_old_table_is_imported_and_never_touched(sandbox, bigquery):
    bigquery.client.create_dataset(bigquery.name)
    bigquery.query("""
        CREATE TABLE run_summary AS SELECT 'run-1' AS run_id, 'm' AS model_id, 'h' AS hardware_id,
        TRUE AS result_success, 3.437 AS metrics_step_time, 1.0 AS metrics_tokens_per_second,
        TIMESTAMP '2025-03-07 02:41:00' AS update_timestamp
    """)
    sandbox.configure(warehouse=bigquery.settings)
    refusal = sandbox.invoke("results")
    assert (refusal.exit_code, "already has run_summary" in refusal.stderr) == (2, True)
    sandbox.configure(warehouse=bigquery.settings | {"dataset": bigquery.settings["dataset"] + "_new"})
    assert sandbox.json("import", f"{bigquery.name}.run_summary")["added"] == 1
    (row,) = sandbox.json("results")
    assert (row["night"], row["step_time_mean_s"], row["tokens_per_s"]) == ("2025-03-07", 3.437, None)
    assert "refuses" in sandbox.invoke("import", f"{bigquery.name}.absent").stderr


def load_format(version, bigquery):
    """Fills the dataset as that schema version left it. Gives a query for each table, with its rows."""
    old, before = sqlite3.connect(":memory:"), {}
    old.executescript((FIXTURES / f"format-{version}/warehouse.sql").read_text())
    bigquery.client.create_dataset(bigquery.name)
    for table in (table for table in schema.TABLES if table.since <= version):
        columns = [column for column in table.columns if column.since <= version]
        made = api.Table(f"{bigquery.name}.{table.name}", [api.SchemaField(c.name, TYPES[c.kind]) for c in columns])
        made.labels = {VERSION_LABEL: str(version)}
        made = bigquery.client.create_table(made)
        query = f"SELECT {', '.join(f'`{c.name}`' for c in columns)} FROM {table.name} ORDER BY {', '.join(table.key)}"
        if rows := old.execute(query).fetchall():
            assert bigquery.client.insert_rows(made, rows) == []
        before[query] = bigquery.query(query)
    return before


def test_a_dataset_of_version_1_migrates_with_every_row_intact(sandbox, bigquery):
    before = load_format(1, bigquery)
    sandbox.configure(warehouse=bigquery.settings)
    (row,) = sandbox.json("results")
    assert {query: bigquery.query(query) for query in before} == before
    assert [len(rows) for rows in before.values()] == [5, 1, 2]
    assert bigquery.query("SELECT metrics_mfu FROM run_summary") == [(row["mfu"],)]


def test_a_dataset_of_version_3_gains_the_check_with_every_row_intact(sandbox, bigquery):
    before = load_format(3, bigquery)
    sandbox.configure(warehouse=bigquery.settings)
    warehouse = sandbox.services.warehouse
    for table in (schema.RESULTS, schema.EXCLUDED_RESULTS):
        assert {row["flops_check"] for row in warehouse.rows(table)} == {None}
    assert {query: bigquery.query(query) for query in before} == before
    row = warehouse.rows(schema.RESULTS)[0] | {"flops_check": "agrees", "peak_memory_bytes": 2**36, "outdated": True}
    warehouse.replace(schema.RESULTS, {RunKey(row["run_id"], row["night"]): [row]})
    assert warehouse.rows(schema.RESULTS)[0] == row


def test_the_sensor_bisects_an_incident_and_counts_its_chip_hours(sandbox, bigquery, emulator):
    sandbox.configure(
        artifacts="gs://bucket/bench", warehouse=bigquery.settings, environment="prod", bisect_chip_hours=5
    )
    sandbox.suite(trainer(), chip_hours_cap=10)
    commits = Code(sandbox.root / "code").history(2, {2: SLOW})
    store_an_incident(sandbox, commits[0], commits[2])
    assert [len(tick(sandbox).run_requests) for _ in range(2)] == [1, 0]
    answer = sandbox.json("incidents")[0]["bisection"]
    assert (answer["culprit"], 5 - chip_hours_left(sandbox.services)) == (
        commits[2],
        pytest.approx(answer["chip_hours"]),
    )
