"""The real client against the emulator, through a relay that fails."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, pairwise

import pytest

from bench_engine.records.ledger import Ledger
from resources.warehouse import RunKey
from resources.warehouse.bigquery import connection, statements
from resources.warehouse.schema import RESULTS, STEPS, TABLES
from tests.projects import NIGHT, benchmark, steps

pytestmark = pytest.mark.gcp

TRAIN = f"echo once >> trainings; {steps(5)}"
TOO_MANY = "Resources exceeded during query execution: Too many DML statements outstanding against table, limit is 20."


def assert_stored_once(sandbox, bigquery):
    counts = [
        bigquery.query(f"SELECT COUNT(*) FROM {name}")[0][0] for name in ("attempts", "results", "steps", "scalars")
    ]
    assert (counts, bigquery.query("SELECT status FROM attempts")) == ([1, 1, 5, 2], [("succeeded",)])
    assert (sandbox.lines("trainings"), Ledger(sandbox.services).pending()) == (["once"], [])


@pytest.mark.parametrize(
    "fault",
    ["lose the reply", "refuse", (429, "rateLimitExceeded", "slow"), (503, "backendError", "down")],
    ids=["replies dropped after the commit", "connections dropped", "429", "503"],
)
def test_when_each_new_request_fails_once_every_row_is_stored_once(sandbox, bigquery, fault):
    sandbox.configure(warehouse=bigquery.settings)
    sandbox.suite(benchmark(TRAIN))
    seen = Counter()

    def fail(method, path, body):
        seen[request := (method, path, body)] += 1
        return fault if seen[request] == 1 else None

    bigquery.relay.fault = fail
    assert sandbox.materialize() is None
    assert min(count for (_, _, body), count in seen.items() if "MERGE" in body) >= 2
    assert_stored_once(sandbox, bigquery)


def test_after_a_stopped_emulator_the_next_run_stores_the_rows_and_runs_nothing(sandbox, bigquery):
    sandbox.configure(warehouse=bigquery.settings | {"patience": "1s"})
    sandbox.suite(benchmark(TRAIN))
    bigquery.server.stop()
    try:
        failed = sandbox.run("run", "s")
    finally:
        bigquery.server.start()
    assert (failed.returncode, "is down" in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)
    assert "the rows of 1 attempts are not stored yet" in sandbox.invoke("results").stderr
    sandbox.configure(warehouse=bigquery.settings)
    again = sandbox.run("run", "s", "--json")
    assert (again.returncode, len(json.loads(again.stdout))) == (0, 1)
    assert_stored_once(sandbox, bigquery)
    assert (sandbox.run("run", "s").returncode, sandbox.lines("trainings")) == (0, ["once", "once"])


def test_rows_that_were_refused_are_stored_by_a_run_of_another_cell(sandbox, bigquery):
    sandbox.configure(warehouse=bigquery.settings)
    sandbox.suite(benchmark(TRAIN), benchmark(model="llama3-8b"))
    refusal = (403, "accessDenied", "Access Denied")
    bigquery.relay.fault = lambda method, path, body: refusal if "MERGE" in body and ".results`" in body else None
    assert "refuses: Access Denied. This needs bigquery.jobs.create" in sandbox.materialize()
    bigquery.relay.fault = lambda *_: None
    assert sandbox.materialize("llama3-8b/h100-8/host") is None
    assert sorted(row["model"] for row in sandbox.json("results")) == ["llama2-7b", "llama3-8b"]
    assert (len(bigquery.query("SELECT 1 FROM steps")), sandbox.lines("trainings")) == (10, ["once"])


def test_a_job_that_fails_for_a_full_queue_is_sent_again_under_the_next_id(sandbox, bigquery):
    sandbox.configure(warehouse=bigquery.settings)
    warehouse, sent = sandbox.services.warehouse, []
    failed = {"state": "DONE", "errorResult": {"reason": "resourcesExceeded", "message": TOO_MANY}}

    def fail_the_first(method, path, body):
        if "MERGE" in body:
            sent.append(json.loads(body)["jobReference"]["jobId"])
        return (lambda job: job | {"status": failed}) if len(sent) == 1 else None

    bigquery.relay.fault = fail_the_first
    warehouse.replace(RESULTS, {RunKey("a", NIGHT): [{"run_id": "a", "night": NIGHT}]})
    assert ([job_id[-2:] for job_id in sent], len(warehouse.rows(RESULTS))) == (["_0", "_1"], 1)


def test_writers_of_one_run_take_turns(sandbox, bigquery):
    """BigQuery would let MERGEs that overlap both insert."""
    sandbox.configure(warehouse=bigquery.settings)
    sandbox.services.warehouse.check()
    start, rows = threading.Barrier(3), {RunKey("a", NIGHT): [{"run_id": "a", "night": NIGHT}]}

    def write(warehouse):
        start.wait()
        warehouse.replace(RESULTS, rows)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [sandbox.services.warehouse for _ in range(3)]))
    jobs = [job for job in bigquery.client.list_jobs() if f"{bigquery.name}.results" in job.query]
    jobs.sort(key=lambda job: job.job_id)
    assert [job.job_id[-1] for job in jobs] == ["0", "1", "2"]
    assert all(one.ended <= other.created for one, other in pairwise(jobs))
    assert len(bigquery.query("SELECT 1 FROM results")) == 1


def test_a_run_too_large_for_one_request_is_stored_in_several(sandbox, bigquery, monkeypatch):
    sandbox.configure(warehouse=bigquery.settings)
    monkeypatch.setattr(statements, "MAX_REQUEST_BYTES", 5_000)
    rows = {
        RunKey(name, NIGHT): [{"run_id": name, "night": NIGHT, "training": "main", "step": n} for n in range(count)]
        for name, count in (("a", 2), ("b", 50), ("c", 2))
    }
    faults = cycle(["lose the reply", None])
    bigquery.relay.fault = lambda method, path, body: next(faults) if "MERGE" in body else None
    for _ in range(2):
        sandbox.services.warehouse.replace(STEPS, rows)
    stored = [(row["run_id"], row["step"]) for row in sandbox.services.warehouse.rows(STEPS)]
    assert stored == [(row["run_id"], row["step"]) for own in rows.values() for row in own]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_no_request_passes_bigquerys_limits(table):
    row = {column.name: "é" * 20 for column in table.columns if column.kind == "text"}
    rows = {RunKey(f"run-{n}", f"{2000 + n % 26}-01-01"): [row] for n in range(4_500)}
    rows[RunKey("long", NIGHT)] = [row] * (30_000 if table is STEPS else 1)
    sent = list(statements.merges("t", table, rows))
    requests = [connection._config(each).to_api_repr() | {"sql": each.sql} for each in sent]
    assert max(len(json.dumps(request)) for request in requests) < 10_000_000
    assert max(len(each.parameters[2].values) for each in sent) <= 4_000
    counts = [len(each.parameters[3].values) for each in sent]
    assert sum(counts) == sum(map(len, rows.values()))


def test_another_accounts_job_that_we_may_not_see_is_passed(sandbox, bigquery, monkeypatch):
    sandbox.configure(warehouse=bigquery.settings)
    monkeypatch.setattr(connection, "_UNSEEN_JOB_S", 0)
    for mfu in (0.1, 0.2):
        sandbox.services.warehouse.replace(RESULTS, {RunKey("a", NIGHT): [{"run_id": "a", "night": NIGHT, "mfu": mfu}]})
        bigquery.relay.fault = lambda method, path, body: (403, "accessDenied", "No") if "_0?" in path else None
    assert bigquery.query("SELECT mfu FROM results") == [(0.2,)]
