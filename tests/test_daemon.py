"""Dagster's real daemon, on the wall clock."""

import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import dagster as dg
import pytest

from bench_engine.scheduling.cursor import SensorCursor
from tests.daemons import Daemon, ask
from tests.projects import CELL, REPOSITORY, Sandbox, benchmark, free_port, is_running, steps, wait_for
from tests.servers import Server
from tests.sources import SOURCE, Code, days_ago

pytestmark = [pytest.mark.daemon, pytest.mark.timeout(600)]


def runs_of(sandbox, job="benchmark"):
    return sandbox.instance.get_runs(dg.RunsFilter(job_name=job))


def test_each_cell_runs_once_for_each_cron_time_across_a_killed_daemon(sandbox, tmp_path):
    command = f"echo $BENCH_RUN_NAME >> started; until [ -e go ]; do sleep 0.2; done; [ $N = 1 ]; {steps(5)}"
    dev = Sandbox(tmp_path / "dev")
    with Server() as slack:
        sandbox.configure(
            2, environment="prod", notifiers={"chat": {"kind": "slack", "url": f"http://{slack.host}/hook"}}
        )
        for each in (sandbox, dev):
            each.suite(benchmark(command, sweep={"N": [1, 2]}), schedule="* * * * *")
        daemon, idle = Daemon(sandbox), Daemon(dev)
        try:
            wait_for(lambda: len(sandbox.lines("started")) == 2, 180)
            daemon.kill()
            daemon.start()
            wait_for(lambda: sum(bool(run.parent_run_id) for run in runs_of(sandbox)) == 2, 180)
            sandbox.write("go", "")
            wait_for(lambda: sum(row["status"] != "running" for row in sandbox.json("runs")) >= 4 or time.sleep(1), 180)
            wait_for(lambda: slack.requests, 120)
            assert (dev.instance.get_runs(), bool(dev.instance.get_daemon_heartbeats())) == ([], True)
        finally:
            sandbox.write("go", "")
            daemon.kill()
            idle.kill()
            dev.close()
    first = datetime.fromisoformat(min(run.tags["bench/trigger"] for run in runs_of(sandbox)))
    times = [(first + timedelta(minutes=n)).isoformat() for n in (0, 1)]
    expected = {(f"{CELL}/n={n}", at): 1 for n in (1, 2) for at in times}
    launches = Counter(
        (r.tags["dagster/partition"], r.tags["bench/trigger"]) for r in runs_of(sandbox) if not r.parent_run_id
    )
    attempts = Counter((row["cell"], row["trigger"]) for row in sandbox.json("runs") if row["status"] != "missed")
    for counted in (launches, attempts):
        assert (counted.items() >= expected.items(), set(counted.values())) == (True, {1})
    assert len(set(sandbox.lines("started"))) == len(sandbox.lines("started")) <= len(attempts)
    assert [f"{CELL}/n=2 fails" in body["text"] for _, _, body in slack.requests] == [True]
    assert any(run.is_success for run in sandbox.instance.get_runs(dg.RunsFilter(job_name="tidy_up")))


def test_the_ui_a_backfill_and_a_sensor_share_one_clusters_limit(sandbox):
    command = f"date +%s.%N >> times; until [ -e go ]; do sleep 0.2; done; sleep 4; {steps(5)}; date +%s.%N >> times"
    due = datetime.now(UTC) - timedelta(minutes=1)
    sandbox.configure(environment="prod")
    sandbox.suite(benchmark(command, sweep={"N": [1, 2, 3]}))
    sandbox.suite(benchmark(command, variant="nightly"), name="t", schedule=f"{due.minute} {due.hour} * * *")
    sandbox.start("ui", "--port", port := free_port(), stdout=None, stderr=None)
    url = f"http://127.0.0.1:{port}"
    wait_for(lambda: (ask(url, "{assetNodes {id}}") or {}).get("assetNodes"))
    assets = [{"path": node["assetKey"]["path"]} for node in ask(url, "{assetNodes {assetKey {path}}}")["assetNodes"]]
    location = {"repositoryLocationName": "bench", "repositoryName": "__repository__"}
    selector = location | {"jobName": "__ASSET_JOB"}
    tags = [{"key": "dagster/partition", "value": f"{CELL}/n=1"}]
    launch = {"selector": selector | {"assetSelection": assets}, "executionMetadata": {"tags": tags}}
    ask(url, "mutation($p: ExecutionParams!) {launchRun(executionParams: $p) {__typename}}", p=launch)
    backfill = {"assetSelection": assets, "partitionNames": [f"{CELL}/n=2", f"{CELL}/n=3"]}
    ask(
        url,
        "mutation($p: LaunchBackfillParams!) {launchPartitionBackfill(backfillParams: $p) {__typename}}",
        p=backfill,
    )

    def set_the_sensor_back():
        """To before the cron time. A tick that is under way overwrites the cursor, so once may not do."""
        ask(
            url,
            "mutation($s: SensorSelector!, $c: String) {setSensorCursor(sensorSelector: $s, cursor: $c) {__typename}}",
            s=location | {"sensorName": "suite_t"},
            c=SensorCursor((due - timedelta(minutes=1)).isoformat()).dump(),
        )
        time.sleep(3)

    def statuses():
        time.sleep(0.5)
        return Counter(
            run.status.name for run in sandbox.instance.get_runs() if run.tags.get("bench/cluster") == "here"
        )

    try:
        wait_for(lambda: runs_of(sandbox) or set_the_sensor_back(), 180)
        wait_for(lambda: statuses() == {"STARTED": 2, "QUEUED": 2}, 180)
    finally:
        sandbox.write("go", "")
    wait_for(lambda: statuses() == {"SUCCESS": 4}, 180)
    runs = sorted(sandbox.json("runs"), key=lambda row: row["created_at"])
    assert sorted(bool(row["trigger"]) for row in runs) == [False, False, False, True]
    # The workloads write their starts and ends to one file. Had two overlapped, a pair would be under 4 s apart.
    times = [float(line) for line in sandbox.lines("times")]
    assert [end - start >= 4 for start, end in zip(times[::2], times[1::2], strict=True)] == [True] * 4
    assert all(one["ended_at"] <= other["created_at"] for one, other in pairwise(runs))


FAULTY_DEFINITIONS = """
import os
from pathlib import Path

from bench_core.attempts.progress import Progress
from jobs.definitions import defs

root, healthy = Path(os.environ["BENCH_PROJECT"]), Progress.describe


def describe(self):
    faults = root / "faults"
    if (root / "pids").exists() and (left := int(faults.read_text())):
        faults.write_text(str(left - 1))
        raise RuntimeError("an ordinary exception")
    return healthy(self)


Progress.describe = describe
"""


@pytest.mark.parametrize(("faults", "outcome"), [(1, ("succeeded", None)), (99, ("failed", "lost"))])
def test_after_an_ordinary_exception_the_workload_is_adopted_or_else_ended(sandbox, faults, outcome):
    due = datetime.now(UTC) - timedelta(minutes=1)
    command = f"echo $$ >> pids; until [ $(cat faults) = 0 ]; do sleep 0.2; done; {steps(5)}"
    sandbox.suite(benchmark(command), schedule=f"{due.minute} * * * *")
    sandbox.write("faults", str(faults))
    daemon = Daemon(sandbox, due - timedelta(minutes=1), sandbox.write("code/faulty.py", FAULTY_DEFINITIONS))
    try:
        wait_for(lambda: [run for run in runs_of(sandbox) if run.is_finished] or time.sleep(0.5), 240)
        (pid,) = sandbox.lines("pids")
        assert not is_running(pid)
    finally:
        sandbox.write("faults", "0")
        daemon.kill()
    assert [(row["status"], row["failure"]) for row in sandbox.json("runs")] == [outcome]
    assert [run.is_success for run in runs_of(sandbox)] == [faults == 1]


@pytest.mark.timeout(1800)
def test_a_commit_that_really_slows_a_trainer_is_named_with_no_command_and_across_a_killed_daemon(story):
    sandbox = story.sandbox
    code = Code(sandbox.root / "code")
    text = (REPOSITORY / "bench_cli/demo_project/train.py").read_text()
    text = text.replace("STEPS = 800", "STEPS = 60").replace("STEPS = 380", "STEPS = 25")
    for number in range(9):
        if number == 6:
            again = "        until = time.thread_time() + 0.02\n        while time.thread_time() < until:\n    "
            text = text.replace("        gate = ", f"{again}        gate = ")
        code.commit(text, "Repeat the activation" if number == 6 else None, "train.py")
    command = """
        echo "$COMMIT" >> probed
        if [ "$(grep -c . probed)" = 4 ]; then touch held; until [ -e go ]; do sleep 0.2; done; fi
        commit=${COMMIT:-$(git -C code rev-parse main)}
        git -C code show "$commit:train.py" > "$BENCH_OUTPUT/train.py"
        "$BENCH_PYTHON" "$BENCH_OUTPUT/train.py" "$commit" "$BENCH_OUTPUT/trace.json"
    """
    due = datetime.now(UTC) - timedelta(minutes=1)
    cell = {"model": "tiny-mlp", "hardware": "cpu", "images": "host", "source": SOURCE}
    cell["train"] = {"command": command, "profile": "{output}/trace.json"}
    sandbox.suite(cell, schedule=f"{due.minute} {due.hour} * * *", smallest_slowdown_pct=100)
    sandbox.configure(environment="prod", notifiers=story.notifiers, bisect_chip_hours=1)
    good = sandbox.write("good.py", code.git("show", f"{code.commits[0]}:train.py"))
    for ago in range(31, 1, -1):
        trace = sandbox.root / "trace.json"
        log = sandbox.write("log", subprocess.check_output([sys.executable, good, code.commits[0], trace]))
        sandbox.json("ingest", "tiny-mlp/cpu/host", log, "--night", days_ago(ago), "--profile", trace)
    daemon = Daemon(sandbox, due - timedelta(minutes=1))
    try:
        wait_for((sandbox.root / "held").exists, 900)
        daemon.kill()
        daemon.start()
        wait_for(lambda: len(runs_of(sandbox, "benchmark_bisect")) == 2 or time.sleep(1), 300)
        sandbox.write("go", "")
        wait_for(lambda: len(story.slack.requests) == 2, 400)
    finally:
        sandbox.write("go", "")
        daemon.kill()
    page, follow_up = (body["text"] for _, _, body in story.slack.requests)
    print(page, follow_up, sep="\n")
    assert ("slower" in page, "8 commits came with it" in page, "in gelu" in page) == (True, True, True)
    assert f'The first bad commit is {code.commits[6][:7]} "Repeat the activation"' in follow_up
    assert "Repeat the activation" in story.github.issues[0]["body"]
    probes = [row for row in sandbox.json("runs") if row["purpose"] == "probe"]
    assert {row["status"] for row in probes} == {"succeeded"}
    assert [row["arm"] for row in probes] == [f"commit {each}" for each in sandbox.lines("probed") if each]
    assert sum(not run.parent_run_id for run in runs_of(sandbox, "benchmark_bisect")) == 1
