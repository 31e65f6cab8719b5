"""`bench run` as a real process: together with others, interrupted and killed."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.projects import CELL, benchmark, invoke, is_running, kill, steps, strict_json, wait_for, wait_to_hear

pytestmark = pytest.mark.long

HELD = f"echo $$ >> pids; {steps(2)}; until [ -e go ]; do sleep 0.05; done; {steps(3, start=2)}"


def test_a_new_project_runs_its_smoke_suite(sandbox):
    (sandbox.root / "bench.yaml").unlink()
    assert invoke("init", sandbox.root).exit_code == 0
    assert invoke("init", sandbox.root).exit_code == 2
    for name in ("jobs.py", "resources.py"):
        sandbox.write(name, "raise SystemExit('a file of the user was imported')")
    done = sandbox.run("run", "smoke", "--json")
    rows = strict_json(done.stdout)
    assert (done.returncode, len(rows), len({row["checkpoint_uri"] for row in rows})) == (0, 4, 2), done.stderr
    for row in rows:
        assert (0 < row["mfu"] < 1, row["peak_measured"], row["mismatches"]) == (True, True, [])
        assert row["last_loss"] < 4  # it starts at ln 256, which is 5.5
    assert [run.status.value for run in sandbox.instance.get_runs()] == ["SUCCESS"] * 4


def test_other_cells_and_nights_run_after_a_failure(sandbox):
    sandbox.suite(benchmark("echo oops; exit 1", variant="bad"), benchmark())
    done = sandbox.run("run", "s", "--night", "2026-02-28..2026-03-01", "--verbose")
    assert (done.returncode, "2 of 4 failed" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert "35.5%" in done.stdout
    assert "Dependencies for step" not in done.stderr
    assert "training_log: starting" in done.stderr
    assert [row["night"] for row in sandbox.json("results")] == ["2026-02-28", "2026-03-01"]


@pytest.mark.parametrize(
    "night", ["yesterday", "2026-02-30", "2026-03-02..2026-03-01", "2020-01-01..2026-01-01", "2026-03-01.."]
)
def test_a_bad_night(sandbox, night):
    sandbox.suite(benchmark())
    assert (sandbox.invoke("run", "s", "--night", night).exit_code, sandbox.json("runs")) == (2, [])


def test_eight_launches_at_once_convert_once_keep_to_the_slots_and_lose_no_row(sandbox):
    sandbox.configure(max_concurrent=2)
    convert = 'echo once >> conversions; sleep 1; echo w > "$BENCH_CHECKPOINT/w"'
    sandbox.suite(
        benchmark(f"echo 1 >> load; sleep 1; {steps(5)}; echo -1 >> load", convert=convert, sweep={"N": list(range(4))})
    )
    launches = [sandbox.start("run", f"{CELL}/n={n % 4}") for n in range(8)]
    assert [(launch.communicate()[1], launch.returncode)[1] for launch in launches] == [0] * 8
    load = [int(change) for change in sandbox.lines("load")]
    assert max(sum(load[:end]) for end in range(len(load))) <= 2
    assert (sandbox.lines("conversions"), len({row["run_id"] for row in sandbox.json("results")})) == (["once"], 8)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_and_leaves_no_process(sandbox, number):
    sandbox.suite(benchmark(f"(setsid sleep 600 & echo $! >> pids); {HELD}", sweep={"N": [1, 2]}))
    launch = sandbox.start("run", "s")
    wait_for(lambda: len(sandbox.lines("pids")) == 2)
    family = [process.pid for process in psutil.Process(launch.pid).children(recursive=True)]
    os.killpg(launch.pid, number)  # as a terminal does
    assert ("Traceback" in launch.communicate()[1], launch.returncode) == (False, 130)
    assert not [pid for pid in (*sandbox.lines("pids"), *family) if is_running(pid)]
    assert [run["status"] for run in sandbox.json("runs")] == ["cancelled"]
    assert [run.status.value for run in sandbox.instance.get_runs()] == ["CANCELED"]


def test_every_cell_runs_when_nobody_reads_the_progress(sandbox):
    sandbox.suite(benchmark(sweep={"N": [1, 2]}))
    (launch := sandbox.start("run", "s")).stderr.close()
    launch.stderr = None
    launch.wait()
    assert len(sandbox.json("results")) == 2


def kill_mid_run(sandbox, *arguments):
    launch = sandbox.start("run", *arguments)
    wait_for(lambda: sandbox.lines("pids"))
    kill(launch)


@pytest.mark.parametrize("finished_meanwhile", [False, True])
def test_the_next_launch_adopts_the_workload_of_one_that_was_killed(sandbox, finished_meanwhile):
    sandbox.suite(benchmark(HELD))
    kill_mid_run(sandbox, "s")
    assert (is_running(sandbox.lines("pids")[0]), sandbox.json("runs")[0]["status"]) == (True, "running")
    if finished_meanwhile:
        sandbox.write("go", "")
        wait_for(lambda: not is_running(sandbox.lines("pids")[0]))
    launch = sandbox.start("run", "s")
    wait_to_hear(launch, "adopting")
    sandbox.write("go", "")
    assert launch.wait() == 0
    (row,) = sandbox.json("results")
    assert (len(sandbox.lines("pids")), len(Path(row["log_uri"]).read_text().splitlines())) == (1, 5)
    assert [run.status.value for run in sandbox.instance.get_runs()] == ["SUCCESS", "FAILURE"]


def test_an_orphan_keeps_its_slot_and_another_nights_launch_stores_its_row(sandbox):
    sandbox.suite(benchmark(HELD), benchmark(variant="other"))
    kill_mid_run(sandbox, CELL, "--night", "2026-03-01")
    other = sandbox.start("run", f"{CELL}/other", "--night", "2026-03-03")
    wait_to_hear(other, "waiting for a free slot")
    sandbox.write("go", "")
    assert (other.wait(), sandbox.run("run", CELL, "--night", "2026-03-02").returncode) == (0, 0)
    assert [row["night"] for row in sandbox.json("results")] == ["2026-03-01", "2026-03-02", "2026-03-03"]


def test_running_a_suite_again_rescues_the_orphan_in_its_way_and_does_not_run_that_twice(sandbox):
    sandbox.suite(benchmark(variant="first"), benchmark({"command": f"{HELD}; sleep 600", "stall_timeout": "1s"}))
    kill_mid_run(sandbox, "s")
    sandbox.write("go", "")
    done = sandbox.run("run", "s", "--json")
    assert (done.returncode, f"for {CELL}: adopting" in done.stderr, len(sandbox.lines("pids"))) == (0, True, 1)
    assert sorted(row["cell"] for row in strict_json(done.stdout)) == [CELL, f"{CELL}/first"]
    assert all(run.is_finished for run in sandbox.instance.get_runs())


def test_gc_stores_the_rows_of_an_orphan_that_has_ended_and_leaves_one_that_runs(sandbox):
    sandbox.suite(benchmark(HELD))
    kill_mid_run(sandbox, "s")
    assert sandbox.json("gc") == []
    sandbox.write("go", "")
    assert [each["kind"] for each in wait_for(lambda: sandbox.json("gc"))] == ["attempt"]
    assert (len(sandbox.json("results")), sandbox.json("gc")) == (1, [])


def test_a_workload_whose_shepherd_is_killed_is_lost_and_ended(sandbox):
    sandbox.suite(benchmark(HELD))
    launch = sandbox.start("run", "s")
    (pid,) = wait_for(lambda: sandbox.lines("pids"))
    psutil.Process(int(pid)).parent().kill()
    assert (launch.wait(), sandbox.json("runs")[0]["failure"], is_running(pid)) == (1, "lost", False)
