"""`status`, `logs`, `cancel` and `explain`, on workloads that other processes have launched."""

import gzip
import os
import pty
import signal
from pathlib import Path

import psutil
import pytest

from bench_engine.launch.cancel_requests import request_cancel
from resources.clusters.__init__ import Glance
from tests.launches import CONVERT, HELD, Neighbours, finish, in_flight, orphan, records, stored
from tests.projects import CELL, NIGHT, benchmark, is_running, steps, wait_for, wait_to_hear

pytestmark = pytest.mark.long


@pytest.fixture
def held(sandbox):
    sandbox.suite(benchmark(HELD))
    yield sandbox
    sandbox.write("go", "")


def at_step(box, step):
    return wait_for(lambda: [each for each in box.json("status") if each["step"] == step])[0]


def test_status_follows_a_workload_from_its_launch_to_its_end(held):
    assert (held.json("status"), held.invoke("status").stdout) == ([], "No workload is queued or running.\n")
    launch, _ = in_flight(held)
    now = at_step(held, 1)
    assert (now["cell"], now["stage"], now["state"], now["supervised"]) == (CELL, "train", "running", True)
    assert (0 < now["elapsed_s"] < 90, now["run_id"] in held.invoke("status", "s").stdout) == (True, True)
    held.write("go", "")
    assert (launch.wait(), held.json("status"), stored(held, "status")) == (0, [], ["succeeded"])


def test_status_tells_an_orphan_that_runs_from_one_that_has_ended(held):
    orphan(held)
    assert (at_step(held, 1)["state"], held.json("status")[0]["supervised"]) == ("running", False)
    finish(held)
    (now,) = held.json("status")
    assert (now["state"], now["step"], "`bench gc`" in now["note"]) == ("ended", 4, True)
    assert stored(held, "status") == ["running"], "looking changed something"


@pytest.mark.parametrize(("is_leased", "state"), [(True, "queued"), (False, "gone"), (None, None)])
def test_a_workload_that_is_absent_is_gone_only_if_its_launch_is(held, monkeypatch, is_leased, state):
    orphan(held)
    cluster = type(held.services.cluster("here"))
    monkeypatch.setattr(cluster, "glance", lambda *_: Glance("absent"))
    monkeypatch.setattr(cluster, "is_leased", lambda *_: is_leased)
    assert held.json("status")[0]["state"] == state


def test_a_cell_that_has_left_its_suite_is_still_seen_and_stopped(held):
    pid = orphan(held)
    held.suite(benchmark(variant="other"))
    assert [each["cell"] for each in held.json("status", CELL)] == [CELL]
    assert ([each["stopped"] for each in held.json("cancel", CELL)], is_running(pid)) == ([True], False)
    assert '"step": 1' in held.invoke("logs", CELL).stdout


def test_status_names_a_damaged_record_and_does_not_say_that_nothing_runs(held):
    orphan(held)
    records(held)[0].write_text("{")
    result = held.invoke("status")
    assert (result.exit_code, result.stdout, "is damaged" in result.stderr) == (1, "", True)


def test_cancel_ends_a_launchs_workload_and_pages_nobody(held, monkeypatch):
    monkeypatch.setenv("USER", "kim")
    launch, pid = in_flight(held)
    (outcome,) = held.json("cancel", at_step(held, 1)["run_id"])
    assert (outcome["status"], outcome["stopped"], is_running(pid)) == ("cancelled", True, False)
    assert ("train was cancelled. kim@" in launch.communicate()[1], launch.returncode) == (True, 1)
    (run,) = held.json("runs")
    assert (run["status"], run["failure"], run["run_s"] > 0, run["retried"]) == ("cancelled", None, True, False)
    assert (held.json("incidents"), held.json("results"), held.json("gc", "--dry-run")) == ([], [], [])


def test_after_an_orphan_is_cancelled_the_next_launch_starts_afresh(held):
    pid = orphan(held)
    assert ([each["status"] for each in held.json("cancel", "s")], is_running(pid)) == (["cancelled"], False)
    assert '"step": 1' in held.invoke("logs", CELL).stdout
    held.write("go", "")
    assert (held.materialize(), stored(held, "status")) == (None, ["cancelled", "succeeded"])


def test_a_request_outlives_the_cancel_that_made_it_and_spares_the_next_launch(held):
    orphan(held)
    services = held.services
    request_cancel(services.attempts.store, services.attempts.open_attempts()[0], "kim")
    launch = held.start("run", CELL, "--night", NIGHT)
    wait_for(lambda: len(held.lines("pids")) == 2)
    held.write("go", "")
    assert (launch.wait(), stored(held, "status")) == (0, ["cancelled", "succeeded"])


def test_a_launch_that_has_adopted_a_workload_starts_no_other_when_that_is_cancelled(held):
    orphan(held)
    launch = held.start("run", CELL, "--night", NIGHT)
    wait_to_hear(launch, "step 1")
    held.json("cancel", CELL)
    assert (launch.wait(), stored(held, "status"), len(held.lines("pids"))) == (1, ["cancelled"], 1)


def test_cancel_keeps_the_result_of_an_orphan_that_has_finished(held):
    orphan(held)
    finish(held)
    (outcome,) = held.json("cancel", CELL)
    assert (outcome["status"], "already ended" in outcome["message"]) == ("succeeded", True)
    assert (len(held.json("results")), held.json("cancel", outcome["run_id"])) == (1, [outcome])


def test_cancel_frees_the_chips_of_a_launch_that_is_frozen(held, monkeypatch):
    monkeypatch.setattr("bench_engine.operating.cancel._ANSWER_S", 1)
    launch, pid = in_flight(held)
    (worker,) = psutil.Process(launch.pid).children()
    wait_to_hear(launch, "step 1")
    worker.send_signal(signal.SIGSTOP)
    try:
        (outcome,) = held.json("cancel", CELL)
    finally:
        worker.send_signal(signal.SIGCONT)
    assert (outcome["stopped"], outcome["status"], is_running(pid)) == (True, "running", False)
    assert (launch.wait(), stored(held, "status"), held.json("incidents")) == (1, ["cancelled"], [])


def test_a_cancelled_conversion_leaves_no_checkpoint_and_starts_no_training(held):
    held.suite(benchmark("touch trained", convert=f"{CONVERT}; {HELD}"))
    launch, _ = in_flight(held)
    assert [(each["stage"], each["step"]) for each in held.json("status")] == [("convert", None)]
    held.json("cancel", CELL)
    assert (launch.wait(), list(held.root.rglob("marker.json")), (held.root / "trained").exists()) == (1, [], False)


def test_cancel_ends_only_what_it_names(held):
    held.configure(max_concurrent=3)
    held.suite(benchmark(HELD, sweep={"N": [1, 2, 10]}))
    launch = held.start("run", "s")
    wait_for(lambda: len(held.lines("pids")) == 3)
    assert "names 3 attempts that are running" in held.invoke("logs", "s").stderr
    assert sorted(each["cell"][-1] for each in held.json("cancel", "*=1*")) == ["0", "1"]
    held.write("go", "")
    assert (launch.wait(), [row["cell"] for row in held.json("results")]) == (1, [f"{CELL}/n=2"])


@pytest.mark.parametrize(("answer", "status"), [("n", "running"), ("y", "cancelled")])
def test_on_a_terminal_cancel_asks_first(held, answer, status):
    orphan(held)
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    result = held.run("cancel", CELL, stdin=theirs)
    assert ("Cancel it?" in result.stderr, stored(held, "status")) == (True, [status])


def test_a_copy_of_the_project_leaves_the_originals_workload_alone(held):
    pid = orphan(held)
    neighbours = Neighbours(held)
    copy = neighbours.copy(held)
    (now,) = copy.json("status")
    assert (now["state"], now["supervised"], str(held.root) in now["note"]) == (None, None, True)
    result = copy.invoke("cancel", CELL)
    assert (result.exit_code, "left alone" in result.stdout, is_running(pid)) == (1, True, True)
    neighbours.close()


@pytest.mark.parametrize("command", ["logs", "cancel", "explain", "runs", "results"])
@pytest.mark.parametrize(("name", "words"), [("260301-000000-0000000", "no attempt"), ("llama", "No suite or cell")])
def test_a_name_that_means_nothing_is_refused(held, command, name, words):
    result = held.invoke(command, name)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_logs_follows_from_another_process_to_the_end(held):
    launch, _ = in_flight(held)
    follower = held.start("logs", CELL, "-f")
    first = [follower.stdout.readline() for _ in range(2)]
    held.write("go", "")
    printed = "".join([*first, follower.stdout.read()])
    assert (launch.wait(), follower.wait(), "ended as succeeded" in follower.stderr.read()) == (0, 0, True)
    assert printed == Path(held.json("runs")[0]["log_uri"]).read_text() == held.invoke("logs", "s").stdout
    assert len(printed.splitlines()) == 5


def test_following_an_orphan_ends_with_it(held):
    orphan(held)
    follower = held.start("logs", CELL, "-f")
    follower.stdout.readline()
    held.write("go", "")
    assert ('"step": 4' in follower.stdout.read(), follower.wait()) == (True, 0)
    assert "no launch has judged it" in follower.stderr.read()


def test_a_log_holds_no_secret_and_no_terminal_code(sandbox, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789abc")
    sandbox.suite(benchmark(r"""printf '1%%\r2%%\r\n\033[31mred\033[0m \033]0;title\007 \377 %s' $HF_TOKEN; exit 1"""))
    assert sandbox.materialize()
    monkeypatch.delenv("HF_TOKEN")
    assert sandbox.invoke("logs", CELL).stdout == "1%\n2%\nred ]0;title \ufffd [hidden]"


def test_an_ingested_log_is_printed_as_text_however_it_was_saved(sandbox):
    sandbox.suite(benchmark())
    text = "".join(f'{{"step": {step}, "step_time_s": 2.0, "loss": 2.5}}\n' for step in range(5))
    path = sandbox.write("log.gz", gzip.compress(text.replace("\n", "\r\n").encode("utf-16")))
    (row,) = sandbox.json("ingest", CELL, path, "--night", NIGHT)
    assert sandbox.invoke("logs", CELL).stdout == sandbox.invoke("logs", row["run_id"]).stdout == text


def test_explain_says_why_the_latest_attempt_failed_beside_the_last_row(sandbox):
    sandbox.suite(benchmark(f"[ ! -e broken ] || {{ echo CUDA out of memory; exit 3; }}; {steps(5)}"))
    assert sandbox.materialize() is None
    sandbox.write("broken", "")
    assert sandbox.materialize(night="2026-03-02")
    good, bad = (run["run_id"] for run in sandbox.json("runs"))
    text = sandbox.invoke("explain", CELL).stdout
    parts = ("35.50%", "train: failed (oom)", "exit status   3", f"bench logs {bad}", "    CUDA out of memory")
    assert [part for part in parts if part not in text] == []
    assert [row["run_id"] for row in sandbox.json("explain", CELL)] == [good]
    assert bad in sandbox.invoke("explain", CELL, "--json").stderr
    (account,) = sandbox.json("explain", bad)
    assert (account["failure"], account["last_lines"]) == ("oom", ["CUDA out of memory"])
    assert "failed" not in sandbox.invoke("explain", CELL, "--night", NIGHT).stdout


def test_explain_shows_how_far_a_running_attempt_has_come(held):
    orphan(held)
    run_id = at_step(held, 1)["run_id"]
    (account,) = held.json("explain", CELL)
    assert (account["run_id"], account["status"], account["step"], len(account["last_lines"])) == (
        run_id,
        "running",
        1,
        2,
    )
    assert "running, not supervised" in held.invoke("explain", run_id).stdout


def test_explain_says_why_a_success_has_no_row(sandbox):
    sandbox.suite(benchmark(steps(5, time_s=0.001), compile="true"))
    assert sandbox.materialize()
    compiled, _ = sandbox.json("runs")
    assert "succeeded (impossible_mfu)" in sandbox.invoke("explain", CELL).stdout
    assert "A compile stage before a training gives none" in sandbox.invoke("explain", compiled["run_id"]).stdout
