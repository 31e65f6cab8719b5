"""Backfills, order and caps from the command line."""

import json
import os
import pty

import pytest

from tests.projects import NIGHT, benchmark, steps, wait_for, wait_to_hear

pytestmark = pytest.mark.long


def test_only_what_failed_or_is_missing_runs_with_its_own_nights_image(sandbox):
    sandbox.configure(images={"dated": "example/image:{date}"})
    command = f"echo $BENCH_IMAGE >> seen; [ ! -e broken ]; {steps(5)}"
    sandbox.suite(benchmark(command, images="dated"))
    key, arguments = "llama2-7b/h100-8/dated", ("run", "s", "--night", "2026-03-01..2026-03-03", "--missing")
    assert sandbox.materialize(key, "2026-03-01") is None
    broken = sandbox.write("broken", "")
    assert sandbox.materialize(key, "2026-03-02")
    broken.unlink()
    preview = sandbox.json(*arguments, "--dry-run")
    assert [(each["night"][-2:], each["worst_chip_hours"]) for each in preview] == [("02", 8), ("03", 8)]
    assert (0 < preview[0]["usual_chip_hours"] < 0.1, len(sandbox.lines("seen"))) == (True, 2)
    assert sandbox.run(*arguments).returncode == 0
    assert ([line[-2:] for line in sandbox.lines("seen")], sandbox.json(*arguments)) == (["01", "02", "02", "03"], [])


def test_a_large_launch_shows_its_cost_and_asks_on_a_terminal(sandbox):
    sandbox.configure(ask_above_chip_hours=5)
    sandbox.suite(benchmark())
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    declined = sandbox.run("run", "s", stdin=theirs)
    assert (declined.returncode, "8 chip-hours" in declined.stderr, sandbox.json("runs")) == (1, True, [])
    assert sandbox.run("run", "s", "--yes", stdin=theirs).returncode == 0


def test_hardware_of_unknown_size_is_never_free(sandbox):
    sandbox.suite(benchmark(), benchmark(hardware="h20-64"))
    for command in (["run"], ["try", "--env", "A=1", "--repeat", 1]):
        result = sandbox.invoke(*command, "s", "--dry-run", "--json")
        known, unknown = (each["worst_chip_hours"] for each in json.loads(result.stdout))
        assert (unknown, f"take {known:.3g} chip-hours, and an unknown number" in result.stderr) == (None, True)
    assert "Worst case: an unknown number of chip-hours" in sandbox.invoke("plan", "*/h20-64/*").stderr


def test_a_cap_refuses_hardware_of_unknown_size(sandbox):
    sandbox.suite(benchmark("touch ran", hardware="h20-64"), chip_hours_cap=1000)
    why = "How many chips h20-64 has is unknown"
    assert why in sandbox.invoke("run", "s").stderr
    assert why in sandbox.materialize("llama2-7b/h20-64/host")
    assert not (sandbox.root / "ran").exists()


@pytest.mark.parametrize(("hardware", "words"), [("h100-8", "could take 8. Shorten"), ("h20-8", "is unknown")])
def test_a_stage_that_can_never_fit_under_the_cap_is_told_of_before_any_night(sandbox, hardware, words):
    sandbox.suite(benchmark(hardware=hardware), chip_hours_cap=5)
    for command in (["validate"], ["plan", "s"], ["run", "s", "--dry-run"], ["try", "s", "--env", "A=1", "--dry-run"]):
        assert words in sandbox.invoke(*command).stderr.partition("can never start")[2], command


def test_chip_hours_follow_once_the_catalogue_knows_the_chip(sandbox):
    sandbox.suite(benchmark(hardware="h20-8"))
    assert sandbox.materialize("llama2-7b/h20-8/host") is None
    assert "How many chips h20-8 has is unknown" in " ".join(sandbox.json("results")[0]["warnings"])
    sandbox.write("catalogue.yaml", json.dumps({"chips": {"h20": {"peak_tflops": {"bf16": 14800}}}}))
    sandbox.json("recompute")
    (row,) = sandbox.json("runs")
    assert row["chip_hours"] == pytest.approx(8 * row["run_s"] / 3600)


def test_a_sequential_suite_runs_in_order_past_a_failure(sandbox):
    sandbox.configure(max_concurrent=3)
    command = f"echo start $N >> order; sleep 0.5; echo end $N >> order; [ $N != b ]; {steps(5)}"
    sandbox.suite(benchmark(command, sweep={"N": ["c", "b", "a"]}), sequential=True)
    ran = sandbox.run("run", "s", "--json")
    assert (ran.returncode, len(json.loads(ran.stdout))) == (1, 2)
    assert sandbox.lines("order") == [f"{what} {name}" for name in "cba" for what in ("start", "end")]


def test_a_cap_holds_for_a_night_even_if_every_workload_ran_to_its_timeout(sandbox):
    """3,600 chips spend a chip-hour each second. Two may not run at once, and two of 3 s leave no room for a third."""
    sandbox.configure(max_concurrent=3, ask_above_chip_hours=0)
    train = {"command": f"echo start >> order; sleep 3; echo end >> order; {steps(5)}", "timeout": "20s"}
    sandbox.suite(benchmark(train, hardware="h100-3600", sweep={"N": [1, 2, 3]}), chip_hours_cap=25.9)
    assert sandbox.run("run", "s", "--night", NIGHT).returncode == 1
    runs = sandbox.json("runs")
    assert sorted(row["status"] for row in runs) == ["missed", "succeeded", "succeeded"]
    assert sandbox.lines("order") == ["start", "end"] * 2
    (missed,) = (row for row in runs if row["status"] == "missed")
    assert ("of its 25.9 chip-hours" in missed["message"], missed["log_uri"]) == (True, None)
    assert sandbox.materialize(missed["cell"], "2026-03-02") is None


def test_a_night_that_is_still_running_is_not_run_again(sandbox):
    sandbox.suite(benchmark(f"echo once >> seen; until [ -e go ]; do sleep 0.1; done; {steps(5)}"))
    first = sandbox.start("run", "s")
    wait_for(lambda: sandbox.lines("seen"))
    wait_to_hear(second := sandbox.start("run", "s", "--missing"), "waiting for another launch")
    sandbox.write("go", "")
    assert (first.wait(), second.wait(), sandbox.lines("seen")) == (0, 0, ["once"])
