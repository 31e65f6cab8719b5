"""One place decides a cell's states, and the report and the commands all follow it."""

import base64
import json
import re
import zlib

import pytest

from bench_engine.monitoring.ui_address import note_ui_address
from tests.projects import CELL, Sandbox, benchmark
from tests.stories import day
from tests.troubled_fleet import CELL_OF, GROUP, SWEPT, night, overview, troubled_fleet


def test_a_troubled_fleets_figures_carry_their_states(tmp_path):
    troubled_fleet(box := Sandbox(tmp_path))
    data = overview(box)
    keys = [each["cell"] for each in data["entries"]]
    states = {each["cell"]: [name for name, _, _ in each["states"]] for each in data["entries"] if each["states"]}
    assert states == {key: ["slower"] for key in GROUP} | {
        CELL_OF("late", "stable"): ["missed"],
        CELL_OF("late", "nightly"): ["missed"],
        SWEPT.format("nightly", 4): ["failing"],
        CELL_OF("sudden", "nightly"): ["suspect"],
        CELL_OF("broken", "nightly"): ["failing"],
        CELL_OF("hopeless", "stable"): ["failing"],
        CELL_OF("hopeless", "nightly"): ["failing"],
        CELL_OF("cancelled", "stable"): ["cancelled"],
        CELL_OF("idle", "stable"): ["never ran"],
        CELL_OF("diverged", "stable"): ["loss changed"],
        CELL_OF("picky", "stable"): ["below expectation"],
    }

    (sweep,) = data["sweeps"]
    best = [keys[group["best"]] for group in sweep["groups"].values()]
    assert best == [SWEPT.format("stable", 4), SWEPT.format("nightly", 2)]
    assert sorted(best) == sorted(row["cell"] for row in box.json("results", "--best"))

    pairs = {keys[pair["other"]]: pair for pair in data["pairs"]}
    broken, sudden = pairs[CELL_OF("broken", "nightly")], pairs[CELL_OF("sudden", "nightly")]
    assert (broken["change"], broken["doubt"]) == (None, "nightly has no figure that stands today.")
    assert (sudden["change"], "Not confirmed" in sudden["doubt"]) == (pytest.approx(0.15, abs=0.01), True)
    for variant, words in (("broken", f"has not passed on 5 nights, since {night(5)}"), ("sudden", "not confirmed")):
        (found,) = box.json("compare", CELL_OF(variant, "stable"), CELL_OF(variant, "nightly"))
        assert words in found["warnings"][0]

    efficiencies = {keys[row["entry"]]: row["efficiency"] for row in data["scaling"]}
    expected = {row["cell"]: row["efficiency"] for row in box.json("scaling", "llama2-13b/*")}
    assert efficiencies == pytest.approx(expected, rel=1e-4)
    assert [(when, len(cells)) for when, _, cells in data["missed"]] == [(night(1), 2), (night(2), 2)]
    counted = {outcome: count for outcome, count in data["tonight"].items() if count}
    assert (counted, data["canShowSlowdowns"]) == ({"succeeded": 15, "failed": 5, "missed": 2, "cancelled": 1}, True)
    assert [each["onset"] for each in data["incidents"][:3]] == [night(1), night(2), night(4)]


def test_a_sweep_whose_every_point_fails_has_no_best(sandbox, story):
    sandbox.suite(benchmark(sweep={"B": [1, 2]}))
    for point in (1, 2):
        story.store(0, cell=f"{CELL}/b={point}")
        story.fail(1, cell=f"{CELL}/b={point}")
    assert overview(sandbox)["sweeps"][0]["groups"] == {"host": {"members": [0, 1], "best": None, "doubt": None}}


def test_a_point_that_its_sweep_has_left_behind_is_not_best(sandbox, story):
    sandbox.suite(benchmark(sweep={"B": [1, 2]}))
    story.store(0, 1.5, f"{CELL}/b=2")
    for night_number, best in ((7, 2), (8, 1)):
        story.store(night_number, 2.0, f"{CELL}/b=1")
        assert [row["cell"] for row in sandbox.json("results", "--best")] == [f"{CELL}/b={best}"]
    assert overview(sandbox)["entries"][1]["states"][0][0] == "stale"


@pytest.mark.parametrize(
    ("times", "change"),
    [([2] * 4 + [3], 0.5), ([2] * 10 + [1.5], -0.25), ([2] * 10 + [2.6] * 2, 0.3), ([2] * 10 + [2.6] * 4 + [2], 0)],
    ids=["young", "faster", "two nights", "recovered"],
)
def test_a_latest_night_that_contradicts_the_others_gives_the_figure_and_no_verdict(sandbox, story, times, change):
    other = "llama2-7b/h100-8/other"
    sandbox.suite(benchmark(images=["host", "other"]))
    for night_number, seconds in enumerate(times):
        story.store(night_number)
        story.store(night_number, seconds, other)
    (pair,), (found,) = overview(sandbox)["pairs"], sandbox.json("compare", CELL, other, "--fail-if-slower", "2%")
    assert [pair["change"], found["change_pct"] / 100] == pytest.approx([change] * 2, abs=0.01)
    assert (pair["significant"], found["significant"], other in found["why_undecided"]) == (None, None, True)
    scaled = {row["cell"]: row for row in sandbox.json("scaling", "s")}
    assert scaled[CELL]["tokens_per_s"] / scaled[other]["tokens_per_s"] == pytest.approx(1 + change, abs=0.01)
    assert "latest night alone" in scaled[other]["note"]


def test_an_odd_latest_night_does_not_get_a_steady_slowdown_past_the_gate(sandbox, story):
    other = "llama2-7b/h100-8/other"
    sandbox.suite(benchmark(images=["host", "other"]))
    for night_number, seconds in enumerate([2.2] * 8 + [2.8]):
        story.store(night_number)
        story.store(night_number, seconds, other)
    limits = ("5%", "15%")
    assert [sandbox.invoke("compare", CELL, other, "--fail-if-slower", each).exit_code for each in limits] == [1, 0]


def test_a_failure_that_takes_another_class_is_new_again(sandbox, story):
    for night_number in range(4):
        story.fail(night_number)
    story.store(4, loss=float("nan"))
    (card,) = overview(sandbox)["incidents"]
    assert (card["onset"], card["began"], card["failure"]) == (day(0), day(4), "nan_loss")


def test_a_cell_whose_runs_are_all_excluded_did_run(sandbox, story):
    sandbox.invoke("exclude", run_id := story.store(0), "--reason", "a trial")
    assert overview(sandbox)["entries"][0]["states"] == [["excluded", "Every one of its runs is excluded.", run_id]]


def test_ingested_runs_are_not_said_to_have_run_on_the_declared_cluster(sandbox, story):
    story.slow_down()
    assert "No image but host ran steadily enough beside its ingested runs" in sandbox.json("incidents")[0]["message"]


def test_links_go_to_the_stated_address_else_to_the_last_ui_else_nowhere(sandbox):
    sandbox.suite(benchmark())
    assert overview(sandbox)["uiUrl"] is None
    note_ui_address(sandbox.services.project, "http://127.0.0.1:4000")
    assert overview(sandbox)["uiUrl"] == "http://127.0.0.1:4000"
    sandbox.configure(ui_url="https://dagster.example.com/")
    assert overview(sandbox)["uiUrl"] == "https://dagster.example.com"


def test_a_long_run_is_drawn_from_steps_all_along_it(either):
    either.suite(benchmark(steps=None))
    numbers = [1, *range(10, 21_010, 10)]
    log = "".join(json.dumps({"step": n, "step_time_s": 2.0, "loss": 1 / n}) + "\n" for n in numbers)
    (row,) = either.json("ingest", CELL, either.write("log", log), "--night", day(0))
    overview(either)
    packed = re.search('id="histories">(.*?)</script>', (either.root / "report.html").read_text())[1]
    shown = json.loads(zlib.decompress(base64.b64decode(packed)))["details"][row["run_id"]]
    drawn = shown["steps"]["numbers"]
    assert (drawn[0], drawn[-1], 100 <= len(drawn) <= 120, shown["isThinned"]) == (1, numbers[-1], True, True)
