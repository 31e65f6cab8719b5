"""Named points, searches until out of memory, scaling and prices."""

import csv
import io
from datetime import UTC, datetime

import pytest

from bench_engine.scheduling.cursor import SensorCursor
from bench_engine.scheduling.tick import Launched, Tick
from tests.projects import CELL, NIGHT, benchmark, steps
from tests.troubled_fleet import overview

pytestmark = pytest.mark.long

CONFIG = r"""echo "{\"config\": {\"global_batch\": $BATCH}}" """
FITS = 'echo $BATCH >> tried; [ $BATCH -le $(cat room) ] || { echo "CUDA out of memory"; exit 1; }'
TRAIN = f"{CONFIG}; {steps(5, '$((BATCH / 8 + 2))')}"
SWEEP = {"sweep": {"BATCH": [32, 8, 128, 16, 64]}, "until_oom": "BATCH", "global_batch": None}


def key(batch):
    return f"{CELL}/batch={batch}"


def test_named_points_combine_with_a_sweep(sandbox):
    points = {"tp2": {"TP": 2, "MBS": 1}, "tp4": {"TP": 4}}
    train = {"command": f"echo $TP $MBS $N >> seen; {steps(5)}", "env": {"MBS": 9}}
    sandbox.suite(benchmark(train, variant="v", points=points, sweep={"N": [1]}))
    assert [row["cell"] for row in sandbox.json("run", "s")] == [f"{CELL}/v/tp2/n=1", f"{CELL}/v/tp4/n=1"]
    assert sandbox.lines("seen") == ["2 1 1", "4 9 1"]
    first, _ = csv.DictReader(io.StringIO(sandbox.invoke("results", "--csv").stdout))
    assert [first[name] for name in ("variant", "point", "TP", "N")] == ["v", "tp2", "2", "1"]
    assert sandbox.invoke("report", "--out", sandbox.root / "report.html").exit_code == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sweep": {"BATCH": [1]}, "until_oom": "BACH"}, "Did you mean 'BATCH'"),
        ({"sweep": {"BATCH": [1, "big"]}, "until_oom": "BATCH"}, "needs numbers"),
        ({"sweep": {"N": [1]}, "points": {"a": {"N": 2}}}, "the sweep sets this variable too"),
        ({"points": {"a/b": {"N": 2}}}, "cannot be a name"),
    ],
)
def test_a_search_or_a_point_that_makes_no_sense_is_refused(sandbox, keys, words):
    sandbox.suite(benchmark(**keys))
    assert words in sandbox.invoke("validate").stderr


@pytest.mark.parametrize(
    "stages", [{"train": f"{FITS}; {TRAIN}"}, {"train": TRAIN, "compile": FITS}], ids=["train", "compile"]
)
def test_a_search_ascends_to_its_first_oom_and_a_point_that_no_longer_fits_is_an_incident(sandbox, stages):
    sandbox.configure(max_concurrent=3)
    sandbox.suite(benchmark(**stages, **SWEEP))
    sandbox.write("room", "16")
    first = sandbox.run("run", "s", "--night", NIGHT)
    assert (first.returncode, sandbox.lines("tried"), sandbox.json("incidents")) == (0, ["8", "16", "32"], [])
    assert f"{key(128)}: Skipped, since the smaller {key(32)} ran out of memory" in first.stderr
    assert sandbox.json("run", "s", "--night", NIGHT, "--missing", "--dry-run") == []
    assert [row["cell"] for row in sandbox.json("results", "--best")] == [key(16)]
    assert [each["cell"] for each in sandbox.json("try", "s", "--dry-run")] == [key(8), key(16)]
    page = overview(sandbox)
    assert (page["tonight"]["succeeded"], page["tonight"]["too large, as expected"]) == (2, 1)
    assert page["canShowSlowdowns"] is False

    sandbox.write("room", "8")
    assert sandbox.run("run", "s", "--night", "2026-03-02").returncode == 1
    assert sandbox.lines("tried")[3:] == ["8", "16"]
    (incident,) = sandbox.json("incidents")
    assert (incident["cells"], incident["status"], "used to fit" in incident["summary"]) == ([key(16)], "open", True)
    assert [row["cell"] for row in sandbox.json("results", "--best")] == [key(8)]


def test_an_oom_below_a_point_that_has_fitted_is_never_expected(sandbox):
    sandbox.suite(benchmark(f"{FITS}; {TRAIN}", **SWEEP | {"sweep": {"BATCH": [16]}}))
    sandbox.write("room", "16")
    sandbox.json("run", "s", "--night", NIGHT)
    sandbox.suite(benchmark(f"{FITS}; {TRAIN}", **SWEEP | {"sweep": {"BATCH": [8, 16]}}))
    sandbox.write("room", "0")
    assert sandbox.run("run", "s", "--night", "2026-03-02").returncode == 1
    assert [each["cells"] for each in sandbox.json("incidents")] == [[key(8)]]
    assert "Skipped, since the smaller" in sandbox.invoke("explain", key(16)).stderr
    assert "now skipped" in sandbox.json("scaling", "s")[0]["note"]


def test_a_point_below_its_expectation_is_not_the_best(sandbox):
    points = {"sound": {"T": 3, "L": 7}, "broken": {"T": 2, "L": 55}}
    sandbox.suite(benchmark(steps(5, "$T", "$L"), points=points, expect={"max_loss": 8}))
    sandbox.run("run", "s")
    assert [row["cell"] for row in sandbox.json("results", "--best")] == [f"{CELL}/sound"]
    assert "`max_loss` is 8" in sandbox.invoke("explain", f"{CELL}/broken").stdout


def test_the_table_says_when_the_best_is_unknown(sandbox):
    sandbox.suite(benchmark(steps(5, "$T"), sweep={"T": [2, 3]}, global_batch=None))
    sandbox.run("run", "s")
    assert f"{CELL}/t=2: It has the shortest step." in sandbox.invoke("results", "--best").stdout


def test_another_failure_ends_no_search(sandbox):
    sandbox.suite(benchmark(f"[ $BATCH != 8 ]; {TRAIN}", **SWEEP | {"sweep": {"BATCH": [8, 16]}}))
    assert sandbox.run("run", "s").returncode == 1
    assert ([row["cell"] for row in sandbox.json("results")], len(sandbox.json("incidents"))) == ([key(16)], 1)


def test_a_sensor_launches_a_searchs_points_one_at_a_time(sandbox):
    sandbox.suite(benchmark(TRAIN, **SWEEP), benchmark(variant="other"), schedule="0 1 * * *")

    def due(launched):
        tick = Tick(sandbox.services, "s", datetime(2026, 3, 1, 2, tzinfo=UTC), lambda trigger: launched)
        tick.run(SensorCursor("2026-03-01T00:00:00+00:00"))
        return [request.cell.key for request in tick.due if request.cell.search]

    assert (due({}), due({key(8): Launched(False)}), due({key(8): Launched(True)})) == ([key(8)], [], [key(16)])


@pytest.fixture
def scaled(sandbox):
    sandbox.configure(prices={"H100": 10, "v5p-8": 4})
    command = f"BATCH=$((4 * BENCH_CHIPS)); {CONFIG}; {steps(5, '$((BENCH_CHIPS == 8 ? 4 : 5))')}"
    facts = "echo $BENCH_MODEL $BENCH_HARDWARE $BENCH_CHIPS $BENCH_HOSTS $BENCH_SLICES $BENCH_NIGHT >> facts"
    sandbox.suite(benchmark(f"{facts}; {command}", hardware=["h100-32", "h100-8", "2xv6e-8"], global_batch=None))
    sandbox.json("run", "s", "--night", NIGHT)
    return sandbox


def test_scaling_is_against_the_smallest_of_the_same_chip(scaled):
    assert [line.removeprefix("llama2-7b ").removesuffix(f" {NIGHT}") for line in scaled.lines("facts")] == [
        "h100-32 32 4 1",
        "h100-8 8 1 1",
        "2xv6e-8 16 4 2",
    ]
    found = [(row["chips"], row["tokens_per_s"], row["efficiency"]) for row in scaled.json("scaling", "s")]
    assert found == [(8, 32 * 4096 / 4, 1), (32, 128 * 4096 / 5, pytest.approx(0.8)), (16, 64 * 4096 / 5, 1)]
    compared = scaled.invoke("compare", CELL, "llama2-7b/h100-32/host").stdout
    assert compared.startswith("B trains on 3.2 times A's tokens a second, with 80.0% of A's for each chip\n")


def test_runs_that_are_months_apart_give_no_efficiency(scaled):
    scaled.json("run", CELL, "--night", "2026-09-01")
    _, large = scaled.json("scaling", "*/h100-*")
    assert (large["efficiency"], "2026-09-01" in large["note"]) == (None, True)


def test_no_efficiency_is_given_across_a_change_of_level(story):
    story.sandbox.suite(benchmark(), benchmark(hardware="h100-16", global_batch=64))
    story.store(5, cell="llama2-7b/h100-16/host")
    for night in range(15):
        story.store(night, 2.3 if night >= 10 else 2)
    _, large = story.sandbox.json("scaling", "s")
    assert (large["efficiency"], "changed on 2026-03-11" in large["note"]) == (None, True)
    story.store(12, 2.3, cell="llama2-7b/h100-16/host")
    assert story.sandbox.json("scaling", "s")[1]["efficiency"]


def test_costs_are_shown_where_there_is_a_price_and_unknown_elsewhere(scaled):
    large, small, unpriced = scaled.json("runs")
    assert (large["cost"], unpriced["cost"]) == (pytest.approx(10 * large["chip_hours"]), None)
    costs = [row["cost_per_billion_tokens"] for row in scaled.json("results")]
    assert costs[1:] == [pytest.approx(80 / 3600 * 1e9 / (32 * 4096 / 4)), None]
    words = "That costs 400.00, and more for the 1 with no price or number of chips."
    assert (words in scaled.invoke("plan", "s").stderr, words in scaled.invoke("run", "s", "--dry-run").stderr) == (
        True,
        True,
    )
    assert scaled.json("run", CELL, "--dry-run")[0]["usual_cost"] == pytest.approx(small["cost"])
    scaled.configure(prices={"h1000": 10})
    assert "nothing has this price" in scaled.invoke("validate").stderr


def test_a_suites_own_variable_wins_over_a_new_one_of_ours(sandbox):
    sandbox.suite(benchmark({"command": f"echo $BENCH_MODEL > seen; {steps(5)}", "env": {"BENCH_MODEL": "theirs"}}))
    assert (sandbox.materialize(), sandbox.lines("seen")) == (None, ["theirs"])
