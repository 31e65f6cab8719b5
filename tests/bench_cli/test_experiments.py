"""`bench try`, and the gate that it shares with `run` and `compare`."""

import json
import re
import signal
import sqlite3
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from bench_core.incidents.findings import Finding, fill_in
from bench_core.incidents.gate import Gate
from jobs.build import project_definitions
from tests.launches import CONVERT, finish, orphan, stored
from tests.projects import CELL, benchmark, is_running, steps, strict_json, wait_for, wait_to_hear
from tests.servers import GitHub
from tests.stories import lose_the_warehouse, nights

pytestmark = pytest.mark.long

TRAIN = f'echo "${{T:-2}} $BENCH_IMAGE" >> ran; {steps(5, "${T:-2}", "${L:-2.5}")}'
HELD = f"echo $$ >> pids; [ $(wc -l < pids) != ${{HOLD:-1}} ] || until [ -e go ]; do sleep 0.05; done; {TRAIN}"
VIEWS = ("run_summary", "job_history", "metric_history", "metadata_history")


@pytest.fixture
def known(sandbox):
    sandbox.suite(benchmark(TRAIN))
    nights(sandbox)
    return sandbox


def tried(box, *arguments):
    result = box.invoke("try", *arguments, "--json")
    (finding,) = strict_json(result.stdout)
    return result.exit_code, finding


@pytest.mark.parametrize(
    ("change", "verdict", "runs", "status"),
    [("T=2.17", "slower", 2, 1), ("T=2.03", "slower", 2, 0), ("T=1.8", "faster", 2, 0), ("X=1", "same", 1, 0)],
)
def test_against_the_history_it_runs_only_until_the_answer_is_clear(known, change, verdict, runs, status):
    exit_code, found = tried(known, CELL, "--env", change, "--fail-if-slower", "3%")
    assert (found["against"], found["verdict"], len(found["run_ids"]), exit_code) == ("history", verdict, runs, status)
    true_pct = (float(change[2:]) / 2 - 1) * 100 if change[0] == "T" else 0
    assert found["interval_pct"][0] < true_pct < found["interval_pct"][1]
    assert (found["change_pct"], found["loss_changed"]) == (pytest.approx(true_pct, abs=0.01), False)


def test_one_bad_run_is_no_slowdown(sandbox):
    sandbox.suite(benchmark(f"[ -e once ] || T=3; touch once; {TRAIN}"))
    nights(sandbox)
    exit_code, found = tried(sandbox, CELL, "--fail-if-slower", "2%")
    assert (exit_code, found["verdict"], len(found["run_ids"])) == (0, "same", 4)


def test_what_the_steps_show_is_not_that_of_one_bad_run(known):
    known.suite(benchmark(f'[ -z "${{T:-}}" ] || [ $(grep -c 2.2 ran) != 2 ] || T=5; {TRAIN}'))
    known.write("ran", "")
    _, found = tried(known, CELL, "--env", "T=2.2", "--repeat", 3, "--against", "control", "--image", "host")
    assert (known.lines("ran").count("5 local"), "(10.0%)" in found["steps_show"][0]) == (1, True)
    assert any("starts no container" in each for each in found["warnings"])


def test_with_no_history_a_control_takes_turns_with_it_and_both_share_one_checkpoint(sandbox):
    sandbox.suite(benchmark(TRAIN, convert=f"echo once >> converted; {CONVERT}", compile="echo ${T:-2} >> compiled"))
    _, found = tried(sandbox, "s", "--env", "T=2.2")
    assert (found["against"], found["verdict"], found["change_pct"]) == ("control", "slower", pytest.approx(10))
    assert [line.split()[0] for line in sandbox.lines("ran")] == ["2.2", "2", "2", "2.2"]
    assert (sandbox.lines("converted"), sandbox.lines("compiled")) == (["once"], ["2.2", "2"])
    assert found["changed"] == [
        {"kind": "recipe", "name": f"{stage}.env.T", "before": None, "after": "2.2"} for stage in ("compile", "train")
    ]
    assert "has not compiled" in sandbox.materialize(assets=["training_log"]), "a baseline took an experiment's stage"


def test_what_a_candidate_writes_into_the_checkpoint_reaches_no_other_run(sandbox):
    tune = '[ -z "$TUNE" ] || echo $TUNE > $BENCH_CHECKPOINT/tune; T=$(cat $BENCH_CHECKPOINT/tune || echo 2)'
    sandbox.suite(benchmark(f"{tune}; {TRAIN}", convert=f"echo once >> converted; {CONVERT}"))
    assert sandbox.materialize() is None
    _, found = tried(sandbox, CELL, "--env", "TUNE=2.6")
    assert (found["change_pct"], len(sandbox.lines("converted"))) == (pytest.approx(30), 2)
    tried(sandbox, CELL, "--env", "TUNE=2.6", "--against", "history", "--repeat", 1)
    assert sandbox.materialize(night="2026-03-02", assets=["recipe", "training_log", "step_metrics", "mfu_row"]) is None
    assert ([row["step_time_s"] for row in sandbox.json("results")], len(sandbox.lines("converted"))) == ([2, 2], 3)


def test_a_gate_does_not_vouch_for_what_it_could_not_check(sandbox):
    sandbox.suite(
        benchmark(
            steps(24, "$((i % 4 == 3 ? ${SPIKE:-2} : 2))", "${L:-2.5}").replace("-lt 24", "-lt ${N:-24}"), steps=None
        )
    )
    assert "Some steps are far slower" in tried(sandbox, CELL, "--env", "SPIKE=6")[1]["warnings"][0]
    gate = ("try", CELL, "--fail-if-slower", "2%")
    assert "cannot rule one out" in sandbox.invoke(*gate, "--env", "SPIKE=6").stderr
    assert "The loss of 1 could not be checked" in sandbox.invoke(*gate, "--env", "N=12").stderr
    assert "its loss has changed" in sandbox.invoke(*gate, "--env", "N=12", "--env", "L=5").stderr


def test_a_training_that_disappears_fails(sandbox):
    first, second = (f"""echo '{{"config": {{"run_name": "{name}"}}}}'; {steps(5)}""" for name in "ab")
    sandbox.suite(benchmark(f'{first}; [ -n "$ONE" ] || {{ {second}; }}'))
    result = sandbox.invoke("try", CELL, "--env", "ONE=1", "--json")
    assert (result.exit_code, "failed" in [each["verdict"] for each in strict_json(result.stdout)]) == (1, True)


def test_an_old_history_is_not_the_default(sandbox):
    sandbox.suite(benchmark(TRAIN))
    nights(sandbox, ending_ago=100)
    assert sandbox.json("try", CELL, "--dry-run")[0]["against"] == "control"
    assert "The history ends on" in sandbox.invoke("try", CELL, "--dry-run", "--against", "history").stderr


def test_a_nightly_launch_gets_its_turn_between_two_runs(sandbox):
    sandbox.suite(benchmark(f"sleep 1.3; {HELD}"))
    experiment = sandbox.start("try", CELL, "--repeat", 2)
    wait_for(lambda: sandbox.lines("pids"))
    nightly = sandbox.start("run", CELL)
    wait_to_hear(nightly, "waiting for")
    sandbox.write("go", "")
    assert (nightly.wait(), experiment.wait(), stored(sandbox, "purpose")[-1]) == (0, 0, "experiment")


def test_after_a_crash_other_values_of_its_variables_make_another_experiment(sandbox, monkeypatch):
    sandbox.suite(benchmark(HELD))
    monkeypatch.setenv("V", "3")
    crashed = sandbox.start("try", CELL, "--env", "T=${env:V}")
    wait_for(lambda: sandbox.lines("pids"))
    crashed.kill()
    finish(sandbox)
    monkeypatch.setenv("V", "2")
    assert tried(sandbox, CELL, "--env", "T=${env:V}")[1]["verdict"] == "same"


def test_another_image_gets_a_checkpoint_of_its_own(sandbox):
    sandbox.suite(benchmark(TRAIN, convert=f"echo $BENCH_IMAGE >> converted; {CONVERT}"))
    tried(sandbox, "s", "--image", "example.com/pr:12", "--repeat", 2)
    assert sandbox.lines("converted") == ["example.com/pr:12", "local"]
    assert sorted(sandbox.lines("ran")) == ["2 example.com/pr:12"] * 2 + ["2 local"] * 2


def test_variables_are_set_appended_and_stay_text(sandbox):
    train = {"command": f'echo "$FLAGS|$P|$N|$V" >> seen; {TRAIN}', "env": {"FLAGS": "--a", "P": "/a"}}
    sandbox.suite(benchmark(train, sweep={"N": [1]}))
    changes = ("FLAGS+=--b=1", "P+=:/b", "N=7", "V=$(touch x) `y`")
    tried(sandbox, "s", "--repeat", 1, *(word for each in changes for word in ("--env", each)))
    assert sandbox.lines("seen") == ["--a --b=1|/a:/b|7|$(touch x) `y`", "--a|/a|1|"]


def test_an_edited_recipe_is_not_held_against_its_history(known):
    known.suite(benchmark(f"T=3; {TRAIN}"))
    assert known.json("try", CELL, "--dry-run")[0]["against"] == "control"
    assert "has been edited" in known.invoke("try", CELL, "--dry-run", "--against", "history").stderr
    assert "sets T itself" in known.invoke("try", CELL, "--dry-run", "--env", "T=1").stderr
    assert known.lines("ran") == []


def test_a_larger_batch_is_judged_by_the_time_for_a_token(sandbox):
    sandbox.suite(benchmark(f'echo "{{\\"config\\": {{\\"global_batch\\": ${{B:-32}}}}}}"; {TRAIN}'))
    _, found = tried(sandbox, CELL, "--env", "B=64", "--env", "T=3.6")
    assert (found["verdict"], found["change_pct"]) == ("faster", pytest.approx(-10))


def test_a_faster_run_with_another_loss_does_not_pass(known):
    change = (CELL, "--env", "T=1.8", "--env", "L=2.6")
    exit_code, found = tried(known, *change, "--fail-if-slower", "2%")
    assert (exit_code, found["verdict"], found["loss_changed"]) == (1, "faster", True)
    assert (tried(known, *change)[0], tried(known, *change, "--fail-if-slower", "2%", "--allow-loss-change")[0]) == (
        0,
        0,
    )


@pytest.mark.parametrize("change", ["L=NaN", "T=0.001"])
def test_a_failure_ends_it_at_once(known, change):
    exit_code, found = tried(known, CELL, "--env", change)
    assert (exit_code, found["verdict"], len(known.lines("ran"))) == (1, "failed", 1)
    assert found["run_ids"][0] in found["warnings"][0]


def test_experiments_leave_the_history_as_it_was(known):
    assert known.materialize(night=str(datetime.now(UTC).date() - timedelta(1))) is None

    def all_that_is_shown():
        db = sqlite3.connect(known.root / ".bench/warehouse.sqlite")
        tables = [
            sorted(db.execute(f"SELECT * FROM {name}"), key=str) for name in (*VIEWS, "results", "steps", "config")
        ]
        known.invoke("report", "--out", known.root / "report.html")
        page = (known.root / "report.html").read_text()
        headline = re.search(r'"lastNight": ?"[^"]*", ?"tonight": ?\{.*?\}', page)[0]
        events = known.instance.fetch_materializations(dg.AssetKey("mfu_row"), limit=9).records
        missing = known.json("run", "s", "--missing", "--dry-run")
        return tables, headline, len(events), missing, known.json("incidents"), known.json("explain", CELL)

    before = all_that_is_shown()
    assert len(before[3]) == 1
    for change in (["--env", "T=2.5", "--repeat", 3], ["--env", "L=NaN"], ["--env", "L=9", "--against", "control"]):
        tried(known, CELL, *change)
    assert all_that_is_shown() == before
    rows = known.json("results", "--experiments")
    assert [row["arm"] for row in rows].count("control") == 2
    lose_the_warehouse(known)
    known.json("recompute")
    assert (all_that_is_shown(), known.json("results", "--experiments")) == (before, rows)


def test_it_is_explained_compared_renamed_and_excluded_later(known):
    _, found = tried(known, CELL, "--env", "T=2.2", "--env", "L=3")
    run_id = found["run_ids"][0]
    assert known.json("explain", found["experiment"]) == [found]
    assert f"{found['experiment']}, as its candidate" in known.invoke("explain", run_id).stdout
    assert [run["purpose"] for run in known.json("runs", found["experiment"])] == ["experiment"] * 2
    (compared,) = known.json("compare", CELL, run_id)
    assert (compared["change_pct"], compared["significant"], compared["loss_changed"]) == (
        pytest.approx(10, abs=0.01),
        True,
        True,
    )
    assert known.invoke("compare", CELL, run_id, "--fail-if-slower", "2%").exit_code == 1
    assert known.invoke("compare", CELL, run_id, "--fail-if-slower", "20%", "--allow-loss-change").exit_code == 0
    known.suite(benchmark(TRAIN, variant="new"))
    known.json("rename", CELL, f"{CELL}/new")
    known.json("exclude", run_id, "--reason", "a bad host")
    assert [(row["cell"], row["run_id"]) for row in known.json("results", "--experiments")] == [
        (f"{CELL}/new", found["run_ids"][1])
    ]


def test_after_a_crash_the_same_command_adopts_the_workload_and_keeps_the_runs(sandbox):
    command = ("try", CELL, "--env", "T=2.2", "--json")
    sandbox.suite(benchmark({"command": HELD, "env": {"HOLD": 4}}))
    crashed = sandbox.start(*command)
    wait_for(lambda: len(sandbox.lines("pids")) == 4)
    crashed.kill()
    crashed.wait()
    again = sandbox.start(*command)
    assert any("adopting" in line for line in again.stderr)
    sandbox.write("go", "")
    (found,) = strict_json(again.communicate()[0])
    assert (found["verdict"], len(sandbox.lines("pids")), set(stored(sandbox, "experiment"))) == (
        "slower",
        4,
        {found["experiment"]},
    )
    assert tried(sandbox, *command[1:-1])[1]["experiment"] != found["experiment"]


def test_it_sees_a_baselines_orphan_through_and_leaves_it_to_that_launch(sandbox):
    sandbox.suite(benchmark(HELD))
    orphan(sandbox)
    finish(sandbox)
    _, found = tried(sandbox, CELL, "--repeat", 1)
    assert (len(sandbox.lines("pids")), stored(sandbox, "purpose")) == (3, ["baseline", "experiment", "experiment"])
    assert (found["verdict"], sandbox.materialize(), len(sandbox.lines("pids"))) == ("undecided", None, 3)


def test_a_nightly_launch_never_takes_an_experiments_orphan_for_its_own(sandbox):
    sandbox.suite(benchmark(HELD))
    crashed = sandbox.start("try", CELL)
    wait_for(lambda: sandbox.lines("pids"))
    crashed.kill()
    finish(sandbox)
    (row,) = sandbox.json("run", CELL)
    assert (stored(sandbox, "purpose"), row["run_id"]) == (["experiment", "baseline"], stored(sandbox, "run_id")[1])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, "cancel"])
def test_ending_it_ends_its_workload_and_passes_no_gate(sandbox, how):
    sandbox.suite(benchmark(HELD, sweep={"N": [1, 2]}))
    launch = sandbox.start("try", "s", "--fail-if-slower", "2%")
    (pid,) = wait_for(lambda: sandbox.lines("pids"))
    if how == "cancel":
        sandbox.json("cancel", stored(sandbox, "experiment")[0])
    else:
        launch.send_signal(how)
    assert (launch.wait(), is_running(pid), stored(sandbox, "status")) == (
        1 if how == "cancel" else 130,
        False,
        ["cancelled"],
    )


def test_it_obeys_the_cap_and_pages_nobody_for_that(sandbox):
    sandbox.suite(benchmark({"command": TRAIN, "timeout": "1h"}), chip_hours_cap=4)
    exit_code, found = tried(sandbox, CELL)
    assert (exit_code, "chip-hours" in found["warnings"][0], sandbox.lines("ran")) == (1, True, [])
    assert sandbox.json("incidents") == []


def test_the_cost_comes_first(sandbox):
    sandbox.configure(prices={"h100": 10})
    sandbox.suite(benchmark({"command": TRAIN, "timeout": "30m"}))
    stderr = sandbox.invoke("try", CELL).stderr
    assert stderr.startswith(
        "Runs: up to 16. With every stage running to its timeout, they take 64 chip-hours. That costs 640.00."
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--env", "T"], "has no value"),
        (["--env", "1T=2"], "cannot name an environment variable"),
        (["--env", "BENCH_OUTPUT=x"], "is set for each attempt"),
        (["--env", "T=${env:NOT_SET_ANYWHERE}"], "is not set"),
        (["--image", "Not An Image"], "not an image reference"),
        (["--set", "a=b"], "would change nothing"),
        (["--ref", "main"], "would change nothing"),
        (["--repeat", 0], "from 1 to 100"),
        (["--against", "history"], "no history"),
        (["--fail-if-slower", "0.02"], "with its sign"),
        (["--markdown", "--json"], "not both"),
        (["--comment", 1], "needs a notifier"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(sandbox, arguments, words):
    sandbox.suite(benchmark(TRAIN))
    result = sandbox.invoke("try", CELL, *arguments)
    assert (result.exit_code, words in result.stderr, sandbox.lines("ran")) == (2, True, [])


def test_the_comment_is_posted_once_and_edited_on_the_next_push(known):
    with GitHub() as github:
        known.configure(
            notifiers={"hub": {"kind": "github", "repo": "o/r", "token": "t", "api": f"http://{github.host}"}}
        )
        gate = ("try", "s", "--fail-if-slower", "2%", "--markdown", "--comment")
        first = known.invoke(
            *gate, 7, "--env", "T=2.2", "--env", "V=`@all` | <b>\n# x", "--env", "HF_TOKEN=hf_0123456789"
        )
        (comment,) = github.comments
        assert (first.exit_code, comment["body"].partition("\n")[2]) == (1, first.stdout)
        assert first.stdout.startswith("### Benchmarks: 1 of 1 failed the 2% gate\n")
        assert f"| `{CELL}` | **slower** ❌ | +10.0% (" in first.stdout
        assert not re.search("@all|<b>|hf_0123|# x", re.sub("`.*?`", "", first.stdout))
        assert "hf_0123" not in first.stdout
        assert known.invoke(*gate, 7).exit_code == 0
        known.invoke(*gate, 8)
    assert ["1 of 1 passed the 2% gate" in each["body"] for each in github.comments] == [True, True]


def test_run_shows_each_row_against_its_baseline_and_what_its_checks_found(known, monkeypatch):
    monkeypatch.setenv("T", "2.17")
    plain = known.run("run", CELL)
    assert (plain.returncode, bool(re.search(r"against its baseline to \S+: \+8.5% \(", plain.stdout))) == (0, True)
    assert "fails the check not_slower: main: 8.5% slower" in plain.stderr
    gated = known.run("run", CELL, "--fail-if-slower", "2%", "--markdown")
    assert (gated.returncode, gated.stdout.startswith("### Benchmarks: 1 of 1 failed")) == (1, True)
    assert known.run("run", CELL, "--fail-if-slower", "10%").returncode == 0


def test_two_lone_runs_cannot_rule_a_slowdown_out(sandbox):
    sandbox.suite(benchmark(steps(20, "2.00$((i % 3))")))
    a, b = (sandbox.json("run", CELL, "--night", night)[0]["run_id"] for night in ("2026-01-01", "2026-01-02"))
    assert sandbox.json("compare", a, b)[0]["interval_pct"][1] < 2
    result = sandbox.invoke("compare", a, b, "--fail-if-slower", "2%")
    assert (result.exit_code, "1 of 1 cannot rule one out" in result.stderr) == (0, True)


@pytest.mark.parametrize(("limit_pct", "is_in_doubt"), [(0.5, True), (1, False)])
def test_an_interval_past_a_small_limit_is_in_doubt(limit_pct, is_in_doubt):
    finding = Finding(cell=CELL, against="history", change_pct=0.2, interval_pct=[-0.5, 0.9])
    assert Gate(limit_pct).is_in_doubt(finding) == is_in_doubt


def test_a_batch_that_one_side_leaves_unknown_is_named():
    run = {"step_time_s": 2.0, "global_batch": 32, "seq_len": 4096, "losses": None}
    finding = Finding(cell=CELL, against="control")
    fill_in(finding, [run | {"global_batch": None}], [run], None, 1, None)
    assert "One side's global_batch is unknown, so a step may not be the same work." in finding.warnings


def test_a_gate_that_cannot_tell_says_so(sandbox):
    sandbox.suite(benchmark(TRAIN))
    result = sandbox.run("run", CELL, "--fail-if-slower", "2%")
    assert (result.returncode, "1 of 1 cannot rule one out" in result.stderr) == (0, True)


@pytest.mark.parametrize(("limit", "success"), [("", True), ("2%", False)])
def test_the_job_gives_the_verdict_and_materialises_nothing(known, limit, success):
    job = project_definitions(known.root).resolve_job_def("benchmark_experiment")
    config = {"selectors": ["s"], "env": ["T=2.2"], "fail_if_slower": limit}
    result = job.execute_in_process({"ops": {"try_a_change": {"config": config}}}, known.instance, raise_on_error=False)
    said = [entry.user_message for entry in known.instance.all_logs(result.run_id)]
    assert (result.success, any(line.startswith(f"{CELL}: slower, +10.0%") for line in said)) == (success, True)
    assert (result.get_asset_materialization_events(), set(stored(known, "dagster_run_id")[-2:])) == (
        [],
        {result.run_id},
    )


def test_a_release_that_knows_no_purposes_cannot_read_an_experiments_record(known):
    tried(known, CELL)
    formats = {
        (record["purpose"], record["format"])
        for path in known.root.rglob("attempt.json")
        if (record := json.loads(path.read_text()))
    }
    assert formats == {("baseline", 1), ("experiment", 2)}
