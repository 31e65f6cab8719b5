"""A clock that is set while a workload runs. It is faked, in the shepherd and in this process."""

import json
import time
from datetime import datetime

import pytest

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from resources.clusters import State
from resources.clusters.local import shepherd
from tests.launches import HELD, finish, orphan, stored
from tests.projects import CELL, NIGHT, benchmark, steps

pytestmark = pytest.mark.long

HOUR_S = 3600


def set_clock(sandbox, monkeypatch, by_s):
    """The clock jumps when the file `jump` appears."""
    jump = sandbox.root / "jump"
    script = f"""
import os, runpy, time
real = time.time
time.time = lambda: real() + ({by_s} if os.path.exists({str(jump)!r}) else 0)
runpy.run_path({shepherd.__file__!r}, run_name="__main__")
"""
    monkeypatch.setattr(shepherd, "__file__", str(sandbox.write("shepherd.py", script)))
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + (by_s if jump.exists() else 0))


@pytest.mark.parametrize("by_s", [-HOUR_S, HOUR_S])
def test_a_clock_that_is_set_changes_no_figure(sandbox, monkeypatch, by_s):
    sandbox.suite(benchmark(f"touch jump; {steps(5)}"))
    set_clock(sandbox, monkeypatch, by_s)
    assert sandbox.materialize() is None
    (run,) = sandbox.json("runs")
    lasted = datetime.fromisoformat(run["ended_at"]) - datetime.fromisoformat(run["created_at"])
    assert 0 < run["run_s"] < HOUR_S / 2
    assert 0 <= run["queue_s"] < HOUR_S / 2
    assert run["run_s"] <= lasted.total_seconds() < HOUR_S / 2
    assert run["chip_hours"] == pytest.approx(8 * run["run_s"] / HOUR_S)


@pytest.mark.parametrize("run_s", [-HOUR_S, 2 * HOUR_S])
def test_impossible_times_from_an_old_shepherd_are_unknown_and_count_at_the_timeout(sandbox, run_s):
    sandbox.suite(benchmark({"command": HELD, "timeout": "1h"}), chip_hours_cap=9)
    orphan(sandbox)
    finish(sandbox)
    (path,) = sandbox.root.glob(".bench/clusters/here/workloads/*/report.json")
    began = json.loads(path.read_text())["started_at"]
    path.write_text(json.dumps({"started_at": began, "ended_at": began + run_s, "exit_code": 0, "timed_out": False}))
    assert sandbox.materialize() is None
    assert stored(sandbox, "run_s") == [None]
    assert stored(sandbox, "chip_hours") == [None]
    assert "since a clock was set" in stored(sandbox, "warnings")[0][0]
    assert "has used 8 of its 9" in sandbox.materialize()


@pytest.mark.parametrize(
    ("started_s", "ended_s", "run_s", "expected"),
    [
        (10, 70, 60, {"queue_s": 10, "run_s": 60}),
        (-1, 59, 60, {"queue_s": 0, "run_s": 60}),
        (-HOUR_S, 60 - HOUR_S, 60, {"queue_s": None, "run_s": 60, "ended_at": None}),
        (HOUR_S, 60 + HOUR_S, 60, {"queue_s": None, "run_s": 60, "ended_at": None}),
        (10, HOUR_S, HOUR_S - 10, {"queue_s": 10, "run_s": None, "chip_hours": None, "ended_at": None}),
    ],
)
def test_a_clusters_times_are_held_against_how_long_the_attempt_was_open(sandbox, started_s, ended_s, run_s, expected):
    from bench_engine.launch.timing import record_times

    sandbox.suite(benchmark())
    project = sandbox.services.project
    attempt = Attempt.of(project.cells[CELL], "train", NIGHT)
    attempt.created_at = "1970-01-02T00:00:00+00:00"
    state = State(started_at=86400 + started_s, ended_at=86400 + ended_s, run_s=run_s)
    record_times(Workload.of(attempt, project.catalogue), state, open_for_s=75)
    assert {name: getattr(attempt, name) for name in expected} == expected


@pytest.mark.parametrize("folder", ["$BENCH_OUTPUT", "."])
def test_metrics_written_after_the_clock_is_set_back_are_the_attempts_own(sandbox, monkeypatch, folder):
    command = f'touch jump; ({steps(5)}) > "{folder}/m.json"; touch -d "1 hour ago" "{folder}/m.json"'
    sandbox.suite(benchmark({"command": command, "metrics": f"{folder.replace('$BENCH_OUTPUT', '{output}')}/m.json"}))
    set_clock(sandbox, monkeypatch, -HOUR_S)
    assert sandbox.materialize() is None


def test_an_earlier_runs_metrics_are_not_taken_when_the_clock_is_set_back_between_the_runs(sandbox):
    write = f'({steps(5)}) > m.json; touch -d "1 hour" m.json'
    sandbox.suite(benchmark({"command": f"[ -e m.json ] || {{ {write}; }}", "metrics": "m.json"}))
    assert sandbox.materialize() is None
    assert "No file newer than the attempt" in sandbox.materialize()


def test_an_old_file_that_the_command_restores_is_still_not_its_own(sandbox):
    command = f'({steps(5)}) > m.json; touch -d "1 hour ago" m.json'
    sandbox.suite(benchmark({"command": command, "metrics": "m.json"}))
    assert "No file newer than the attempt" in sandbox.materialize()
