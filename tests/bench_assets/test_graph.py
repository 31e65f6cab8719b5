"""The real graph, in a real Dagster instance, on real subprocesses."""

import json
import shutil
from pathlib import Path

import dagster as dg
import pytest

from jobs.build import build_definitions
from tests.projects import CELL, GRAPH, NIGHT, benchmark, is_running, steps
from tests.releases import CUT_DOWN, DISAGREES, measure_with
from tests.sources import days_ago
from tests.stories import nights

CONVERT = 'echo once >> conversions; echo weights > "$BENCH_CHECKPOINT/w"'
TRAIN = f"echo once >> trainings; {steps(5)}"


def events(sandbox):
    return [entry.dagster_event for entry in sandbox.instance.all_logs(sandbox.dagster_run_id) if entry.dagster_event]


def materialized(sandbox):
    made = (
        event.step_materialization_data.materialization for event in events(sandbox) if event.is_step_materialization
    )
    return {each.asset_key.path[0]: {key: value.value for key, value in each.metadata.items()} for each in made}


def evaluations(sandbox):
    kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION
    return [event.event_specific_data for event in events(sandbox) if event.event_type == kind]


def checks(sandbox):
    return {check.check_name: check.passed for check in evaluations(sandbox)}


def unchecked(sandbox):
    said = {check.check_name: check.description or "" for check in evaluations(sandbox)}
    return {name: text.removeprefix("Unchecked. ") for name, text in said.items() if text.startswith("Unchecked.")}


def test_a_check_that_lacks_evidence_says_so(sandbox):
    sandbox.suite(benchmark(steps(5, loss="null")))
    assert sandbox.materialize(night=days_ago(20)) is None
    assert unchecked(sandbox) == {
        "finite_loss": "The log gives no loss.",
        "loss_as_before": "main: The log gives no loss.",
        "not_slower": "main: Its nights, 1 so far, are too few to show the noise.",
        "meets_expectations": "It has no `expect`.",
    }
    sandbox.suite(benchmark(expect={"min_mfu": 0.1}))
    nights(sandbox)
    assert sandbox.materialize(night=days_ago(8)) is None
    assert unchecked(sandbox)["loss_as_before"] == "main: It has 2 of the 5 earlier nights needed."
    assert (sandbox.materialize(night=days_ago(0)), unchecked(sandbox)) == (None, {})


def test_the_shape_of_the_graph(sandbox):
    sandbox.suite(benchmark())
    definitions = build_definitions(sandbox.services)
    dg.Definitions.validate_loadable(definitions)
    graph = {
        spec.key.path[0]: {dep.asset_key.path[0] for dep in spec.deps} for spec in definitions.resolve_all_asset_specs()
    }
    assert graph == GRAPH


def test_a_cell_goes_from_recipe_to_row(sandbox):
    sandbox.suite(benchmark(f"cat \"$BENCH_CHECKPOINT/w\"; echo '```'; {steps(5)}", convert=CONVERT, compile="true"))
    assert sandbox.materialize() is None
    (row,) = sandbox.json("results")
    assert row["mfu"] == pytest.approx(175569673125888 * 32 / 2 / 8 / 989e12)
    assert (row["night"], row["dagster_run_id"], row["image_ref"]) == (NIGHT, sandbox.dagster_run_id, "local")
    assert Path(row["log_uri"]).read_text().startswith(Path(row["checkpoint_uri"], "w").read_text())
    runs = {run["stage"]: run for run in sandbox.json("runs")}
    assert (runs["train"]["chip_hours"], runs["convert"]["chip_hours"]) == (
        pytest.approx(8 * runs["train"]["run_s"] / 3600),
        0,
    )
    shown = materialized(sandbox)
    assert shown["training_log"]["log_tail"].startswith("````\nweights\n```\n")
    assert (len(shown["step_metrics"]["table"].records), "image/svg+xml" in shown["step_metrics"]["chart"]) == (5, True)
    assert (shown["mfu_row"]["mfu"], "35.50% = " in shown["mfu_row"]["arithmetic"]) == (row["mfu"], True)
    assert checks(sandbox) == dict.fromkeys(
        [
            "finite_loss",
            "not_slower",
            "steps_reached",
            "mfu_below_one",
            "declared_matches_log",
            "flops_agree",
            "loss_as_before",
            "meets_expectations",
            "profile_read",
        ],
        True,
    )


def test_a_cell_that_only_compiles_ends_in_a_row_without_an_mfu(sandbox):
    sandbox.suite(benchmark(False, compile="echo 'CompiledMemoryStats(temp_size_in_bytes=7)'"))
    assert sandbox.materialize() is None
    (row,) = sandbox.json("results")
    assert (row["mfu"], row["steps"], row["compile"]["temp_bytes"]) == (None, 0, 7)
    assert [name for name, shown in materialized(sandbox).items() if "skipped" in shown] == [
        "converted_checkpoint",
        "training_log",
        "step_metrics",
        "training_profile",
    ]


@pytest.mark.parametrize(
    ("train", "failure", "failed_checks"),
    [
        ({"command": f"{steps(5)}; exit 3"}, "crashed", set()),
        ({"command": f"false | cat; {steps(5)}"}, "crashed", {"steps_reached"}),
        ({"command": "kill -9 $$"}, "crashed", {"steps_reached"}),
        ({"command": "echo 'CUDA out of memory'; exit 1"}, "oom", {"steps_reached"}),
        ({"command": f"{steps(2)}; sleep 600", "timeout": "1s"}, "time_limit", {"steps_reached"}),
        ({"command": f"{steps(4)}; sleep 600", "stall_timeout": "1s"}, "stalled", {"steps_reached"}),
        ({"command": steps(5, loss="NaN")}, "nan_loss", {"finite_loss"}),
        ({"command": f"{steps(2, loss='NaN')}; sleep 600"}, "nan_loss", {"finite_loss", "steps_reached"}),
        ({"command": steps(4)}, "incomplete", {"steps_reached"}),
    ],
)
def test_a_failed_training_leaves_an_attempt_and_its_log_and_no_result(sandbox, train, failure, failed_checks):
    sandbox.suite(benchmark(train | {"command": f"echo begun; {train['command']}"}))
    assert f"train failed ({failure})" in sandbox.materialize()
    (attempt,) = sandbox.json("runs")
    assert (attempt["status"], attempt["failure"], sandbox.json("results")) == ("failed", failure, [])
    assert Path(attempt["log_uri"]).read_text().startswith("begun")
    assert "training_log" not in materialized(sandbox)
    assert {name for name, passed in checks(sandbox).items() if not passed} == failed_checks


@pytest.mark.parametrize(
    ("stage", "command", "failure"),
    [
        ("convert", "exit 1", "crashed"),
        ("convert", 'touch "$BENCH_CHECKPOINT/empty"', "incomplete"),
        ("compile", "echo 'Ran out of memory'", "oom"),
    ],
)
def test_a_failed_preparation_starts_no_training_even_when_that_is_launched_alone(sandbox, stage, command, failure):
    sandbox.suite(benchmark(TRAIN, **{stage: command}))
    assert f"{stage} failed ({failure})" in sandbox.materialize()
    assert "first" in sandbox.materialize(assets=["training_log"])
    assert ([run["stage"] for run in sandbox.json("runs")], sandbox.lines("trainings")) == ([stage], [])


def test_a_compilation_gates_only_the_recipe_that_it_compiled(sandbox):
    sandbox.suite(benchmark(TRAIN, compile="true"))
    assert sandbox.materialize() is sandbox.materialize(assets=["training_log"]) is None
    sandbox.suite(benchmark(TRAIN, compile="true", seq_len=2048))
    assert "has not compiled with this recipe" in sandbox.materialize(assets=["training_log"])


@pytest.mark.parametrize("limit", ["timeout", "stall_timeout"])
def test_a_training_that_finishes_and_then_hangs_succeeds_with_a_warning(sandbox, limit):
    sandbox.suite(benchmark({"command": f"{steps(5)}; sleep 600", limit: "2s"}))
    assert sandbox.materialize() is None
    assert "did not exit" in sandbox.json("results")[0]["warnings"][0]


@pytest.mark.parametrize("ending", ["sleep 600", "true"])
def test_no_child_outlives_its_workload(sandbox, ending):
    children = """
        sleep 600 & echo $! >> pids
        (setsid sleep 600 & echo $! >> pids)
        (trap '' TERM; exec sleep 600) & echo $! >> pids
    """
    sandbox.suite(benchmark({"command": children + ending, "timeout": "2s"}))
    sandbox.materialize()
    assert [is_running(pid) for pid in sandbox.lines("pids")] == [False] * 3


def test_an_impossible_mfu_fails_and_gives_no_row(sandbox):
    sandbox.suite(benchmark(steps(5, time_s=0.01)))
    assert "impossible" in sandbox.materialize()
    assert (sandbox.json("results"), checks(sandbox)["mfu_below_one"]) == ([], False)


def test_a_difference_from_what_was_declared_only_warns(sandbox):
    sandbox.suite(benchmark(f"echo '{json.dumps({'config': {'global_batch': 16}})}'; {steps(5)}"))
    assert sandbox.materialize() is None
    assert (sandbox.json("results")[0]["global_batch"], checks(sandbox)["declared_matches_log"]) == (16, False)


def test_a_count_that_the_log_contradicts_only_warns(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    measure_with(monkeypatch, peak_memory_bytes=2**36, **DISAGREES)
    assert sandbox.materialize() is None
    assert [name for name, passed in checks(sandbox).items() if not passed] == ["flops_agree"]
    shown = materialized(sandbox)["mfu_row"]
    assert "mfu" not in shown
    assert shown["flops_check"] == "disagrees"
    assert shown["flops_check_reason"] == CUT_DOWN
    assert shown["peak_memory_bytes"] == 2**36
    assert shown["step_time_s"] == 2


def test_each_training_of_a_script_is_a_row_with_a_name_that_lasts(sandbox):
    script = "; ".join(
        f'echo "{{\\"config\\": {{\\"run_name\\": \\"$BENCH_RUN_NAME-{name}\\"}}}}"; {steps(5)}' for name in "ba"
    )
    sandbox.suite(benchmark(script, trainings=2))
    assert sandbox.materialize() is None
    assert [row["training"] for row in sandbox.json("results")] == ["b", "a"]


def test_a_checkpoint_is_reused_until_what_made_it_changes(sandbox):
    def conversions(night=NIGHT, **convert):
        sandbox.suite(benchmark(convert={"command": CONVERT} | convert))
        assert sandbox.materialize(night=night, assets=["converted_checkpoint"]) is None
        return len(sandbox.lines("conversions"))

    assert [conversions(), conversions("2026-03-02"), conversions(env={"A": "b"})] == [1, 1, 2]
    assert [conversions(reuse=False), conversions(reuse=False), conversions("2026-03-02", reuse=False)] == [3, 3, 4]
    assert len(sandbox.json("runs")) == 4
    shutil.rmtree(sandbox.json("runs")[0]["checkpoint_uri"])
    assert conversions() == 5


def test_a_half_written_checkpoint_is_never_used(sandbox):
    convert = 'cd "$BENCH_CHECKPOINT"; test ! -e w; echo half > w; test -e "$OLDPWD/mended"; echo whole > w'
    sandbox.suite(benchmark(f'grep whole "$BENCH_CHECKPOINT/w"; {steps(5)}', convert=convert))
    assert "convert failed" in sandbox.materialize()
    sandbox.write("mended", "")
    assert sandbox.materialize() is None
    assert [run["status"] for run in sandbox.json("runs")] == ["failed", "succeeded", "succeeded"]


def test_running_again_adds_to_the_history_and_repeating_a_step_does_not(sandbox):
    sandbox.suite(benchmark(TRAIN))
    assert sandbox.materialize() is sandbox.materialize() is None
    first, second = rows = sandbox.json("results")
    assert sandbox.materialize(assets=["step_metrics", "mfu_row"]) is None
    assert materialized(sandbox)["mfu_row"]["run_id"] == second["run_id"]
    # An automatic retry inherits the tags of the run that crashed.
    assert sandbox.materialize(tags={"dagster/retry_number": "1", "bench/train_attempt": first["run_id"]}) is None
    assert (sandbox.json("results"), len(sandbox.lines("trainings"))) == (rows, 2)
    assert sandbox.materialize(tags={"bench/train_attempt": first["run_id"]}) is None
    assert len(sandbox.json("results")) == 3


def test_values_reach_the_command_unchanged_and_run_nothing(sandbox, monkeypatch):
    value = "a b\"; touch x; $(id) `touch y` ${env:HOME}\n'é"
    monkeypatch.setenv("TOKEN", "s3cret")
    train = {
        "command": f'printf %s "$V" > seen; echo "$T" \'${{env:TOKEN}}\' > token; {steps(5)}',
        "env": {"T": "${env:TOKEN}"},
    }
    sandbox.suite(benchmark(train, sweep={"V": [value]}, convert=f'test -z "${{V:-}}"; {CONVERT}'))
    assert sandbox.materialize(sandbox.json("ls")[0]["cell"]) is None
    assert ((sandbox.root / "seen").read_text(), sandbox.lines("token")) == (value, ["s3cret ${env:TOKEN}"])
    assert not [*sandbox.root.rglob("x"), *sandbox.root.rglob("y")]
    assert not [
        path for path in (sandbox.root / ".bench").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()
    ]


def test_an_unset_variable_stops_the_cell_before_its_first_stage(sandbox):
    sandbox.suite(benchmark({"command": TRAIN, "env": {"T": "${env:NOT_SET_ANYWHERE}"}}, convert=CONVERT))
    assert "train.env.T: the variable NOT_SET_ANYWHERE is not set" in sandbox.materialize()
    assert (sandbox.invoke("run", CELL).exit_code, sandbox.json("runs")) == (2, [])


def test_metrics_come_from_the_named_files_and_never_from_an_earlier_run(sandbox):
    command = f"{steps(9, time_s=7)}; if [ ! -e out ]; then mkdir -p out/a; ({steps(5)}) > out/a/m.jsonl; fi"
    sandbox.suite(benchmark({"command": command, "metrics": "out/**/*.jsonl"}))
    assert sandbox.materialize() is None
    assert "matches `metrics`: out/**/*.jsonl" in sandbox.materialize()
    shutil.rmtree(sandbox.root / "out")
    assert sandbox.json("recompute")["changes"] == []
    assert [(row["steps"], row["step_time_s"]) for row in sandbox.json("results")] == [(5, 2.0)]
