"""A night of cells under seeded faults, on the real cluster and daemon. `make soak` runs the long form."""

import os
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle

import dagster as dg
import psutil
import pytest
import yaml

from bench_core.manifests.objects import WORKLOAD_LABEL
from bench_engine.records.ledger import Ledger
from jobs.instance import SETTINGS
from resources.clusters.kubernetes.api import PODS
from tests.daemons import Daemon
from tests.kubernetes.cluster import on_cpu
from tests.projects import steps, wait_for

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(3600)]

CELLS, SEED = int(os.environ.get("BENCH_SOAK_CELLS", 8)), int(os.environ.get("BENCH_SOAK_SEED", 1))
STAGE = "echo $BENCH_RUN_NAME $HOSTNAME >> started; {work}; echo $BENCH_RUN_NAME >> finished"
STARTS = "$(grep -c $BENCH_RUN_NAME started)"  # as the step time, it shows which start of a workload was measured
CRASH = 'echo "Traceback (most recent call last):"; echo "RuntimeError: broken"; exit 0'


class Faults:
    """Each returns whether it found something to break."""

    def __init__(self, sandbox, namespace, proxy, daemon, controllers):
        self.sandbox, self.namespace, self.proxy, self.daemon = sandbox, namespace, proxy, daemon
        self.controllers, self.evicted = controllers, Counter()
        self.rng, self.deleted, self.threads = random.Random(SEED), set(), []

    def worker(self):
        started = self.sandbox.instance.get_runs(
            dg.RunsFilter(job_name="benchmark", statuses=[dg.DagsterRunStatus.STARTED])
        )
        tags = [run.tags.get(".dagster/bench_worker", "").split() for run in started]
        ours = {child.pid: child for child in psutil.Process().children(recursive=True)}
        workers = [ours[int(tag[2])] for tag in tags if tag and int(tag[2]) in ours]
        with suppress(psutil.NoSuchProcess, IndexError):
            self.rng.choice(workers).kill()
            return True
        return False

    def whole_daemon(self):
        self.daemon.kill()
        self.daemon.start()
        return True

    def _running_pod(self):
        running = [pod["metadata"] for pod in self.namespace.pods() if pod["status"].get("phase") == "Running"]
        return self.rng.choice(running) if running else None

    def pod(self):
        if chosen := self._running_pod():
            self.deleted.add(chosen["labels"][WORKLOAD_LABEL])
            self.namespace.api.unless(404)("DELETE", self.namespace.api.path(PODS, chosen["name"]))
        return bool(chosen)

    def eviction(self):
        """Kueue admits it again at once. Half of the time, the launches cannot see any of it."""
        if chosen := self._running_pod():
            if self.rng.random() < 0.5:
                self.api_server()
            self.evicted[chosen["labels"][WORKLOAD_LABEL]] += 1
            self.controllers.to_preempt.add(chosen["labels"][WORKLOAD_LABEL])
        return bool(chosen)

    def api_server(self):
        until = time.monotonic() + self.rng.uniform(2, 8)
        self.proxy.fault = lambda method, path: "refuse" if time.monotonic() < until else None
        self.proxy.cut()
        return True

    def warehouse(self):
        """Locked for longer than a writer waits."""

        def lock():
            with closing(sqlite3.connect(self.sandbox.root / ".bench/warehouse.sqlite", timeout=60)) as db:
                db.execute("BEGIN EXCLUSIVE")
                time.sleep(35)

        if is_free := not any(thread.is_alive() for thread in self.threads):
            self.threads.append(threading.Thread(target=lock))
            self.threads[-1].start()
        return is_free


def test_no_fault_loses_doubles_or_leaves_anything(sandbox, namespace, proxy, controllers):
    settings = yaml.safe_load(SETTINGS.read_text())
    settings["run_retries"]["max_retries"] = 20  # a run may be killed more often here than three retries allow for
    settings["run_monitoring"] |= {"start_timeout_seconds": 45, "poll_interval_seconds": 5}
    sandbox.write(".bench/dagster/dagster.yaml", yaml.safe_dump(settings))
    cluster = {"workload": "jobset", "queue": "main", "max_concurrent": 4, "lease_timeout": "6s", "retries": 10}
    namespace.configure(**cluster, start_grace="45s", project={"environment": "prod"})
    work = f"{steps(4, STARTS)}; sleep 4; if (( N % 7 == 3 )); then {CRASH}; fi; {steps(1, STARTS, start=4)}"
    printing = STAGE.format(work=work)
    writing = {"command": f'({printing}) >> "$BENCH_OUTPUT/m.jsonl"', "metrics": "{output}/m.jsonl"}
    cells = [
        on_cpu(train, compile=STAGE.format(work="sleep 1"), sweep={"N": list(range(first, CELLS, 2))}, global_batch=1)
        for first, train in enumerate([printing, writing])
    ]
    due = datetime.now(UTC) - timedelta(minutes=1)
    sandbox.suite(*cells, schedule=f"{due.minute} {due.hour} * * *")
    daemon, made = Daemon(sandbox, since=due - timedelta(minutes=1)), Counter()
    faults = Faults(sandbox, namespace, proxy, daemon, controllers)
    kinds = [faults.worker, faults.pod, faults.api_server, faults.warehouse, faults.whole_daemon, faults.eviction]
    faults.rng.shuffle(order := [faults.worker, faults.pod, faults.api_server, faults.eviction, faults.eviction] * 2)

    def has_settled():
        runs = sandbox.instance.get_runs(dg.RunsFilter(job_name="benchmark"), ascending=True)
        latest = {run.tags["dagster/partition"]: run for run in runs}.values()
        return len(latest) == CELLS and all(r.is_success or r.tags.get("dagster/will_retry") == "false" for r in latest)

    try:
        wait_for(lambda: sandbox.lines("started"), 180)
        for fault in cycle(kinds + order):
            if (CELLS < 20 and len(made) == len(kinds)) or has_settled():
                break
            deadline = time.monotonic() + 20
            while not (is_made := fault()) and time.monotonic() < deadline:
                time.sleep(0.3)
            made.update([fault.__name__] * is_made)
            time.sleep(faults.rng.uniform(1, 4) if CELLS < 20 else faults.rng.uniform(4, 12))
        wait_for(lambda: has_settled() or time.sleep(1), 600)
        wait_for(lambda: not Ledger(sandbox.services).pending() or time.sleep(1), 300)
    finally:
        daemon.kill()
        for thread in faults.threads:
            thread.join()
        for run in sandbox.instance.get_runs(ascending=True):  # a failure shows these
            if not run.is_finished or run.is_complete_and_waiting_to_retry:
                print("left:", run.run_id, run.job_name, run.status.name, run.tags.get("dagster/partition"))

    attempts, results = sandbox.json("runs"), sandbox.json("results")
    print(
        f"\nseed {SEED}: faults {dict(made)}, attempts {dict(Counter(a['failure'] or a['status'] for a in attempts))}"
    )
    assert (len(made), len(attempts) >= 2 * CELLS) == (len(kinds), True)
    name_of = {attempt["run_id"]: f"llama2-7b-{attempt['run_id']}" for attempt in attempts}
    started, finished = Counter(line.split()[0] for line in sandbox.lines("started")), set(sandbox.lines("finished"))
    succeeded = [attempt for attempt in attempts if attempt["status"] == "succeeded"]
    sound = sorted(key for key, cell in sandbox.services.project.cells.items() if int(cell.sweep["N"]) % 7 != 3)
    assert sorted(row["cell"] for row in results) == sound, "a result was lost or doubled, or a crash gave one"
    assert [name for name, count in started.items() if count > 1 + faults.evicted[name]] == [], "we started it twice"
    assert set(started) <= set(name_of.values())
    assert [row for row in results if row["step_time_s"] != started[name_of[row["run_id"]]]] == [], "starts were mixed"
    assert set(Counter((attempt["cell"], attempt["stage"]) for attempt in succeeded).values()) == {1}
    assert {name_of[attempt["run_id"]] for attempt in succeeded} <= finished, "a failed run was shown as a success"
    undisturbed = finished - faults.deleted - set(faults.evicted)
    assert undisturbed <= {name_of[attempt["run_id"]] for attempt in succeeded}, "finished work was lost"
    assert [attempt for attempt in attempts if attempt["status"] in ("running", "missed")] == []
    assert {a["failure"] for a in attempts if name_of[a["run_id"]] in faults.evicted and a["cell"] in sound} <= {
        None,
        "preempted",
        "lost",
    }, "an eviction was blamed on the benchmark"
    with suppress(AssertionError):  # the garbage collector takes a moment
        wait_for(lambda: not [name for name in namespace.leftovers() if "leases" not in name], 20)
    assert [name for name in namespace.leftovers() if "leases" not in name] == []
    assert [attempt.run_id for attempt in sandbox.services.attempts.open_attempts()] == [], "a pointer was left"
