"""From logs to incidents, for series with two levels, several runs a night, or a lower floor."""

from types import SimpleNamespace

import pytest

from bench_assets.checks import check_history
from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import Report
from tests.bench_core.regression.test_real_noise import noisy, two_levels
from tests.bench_engine.monitoring.test_slowdowns import IMAGES, NIGHTLY, STABLE, store
from tests.projects import benchmark

LEVELS = two_levels(60, stay=2)


def declare(sandbox, images, **keys):
    sandbox.configure(images=IMAGES)
    sandbox.suite(benchmark("true", images=images), **keys)


def test_each_switching_series_is_one_incident_that_keeps_its_id(sandbox):
    declare(sandbox, [*IMAGES])
    store(sandbox, range(26), lambda cell, night: LEVELS[night], noise=0)
    earlier = {each["id"]: each["onset"] for each in sandbox.json("incidents")}
    store(sandbox, range(26, 34), lambda cell, night: LEVELS[night], noise=0)
    incidents = sorted(sandbox.json("incidents"), key=lambda each: each["cells"])
    assert {each["id"]: each["onset"] for each in incidents} == earlier
    assert [each["cells"] for each in incidents] == [[NIGHTLY], [STABLE]]
    assert incidents[0]["status"] == "suspect"
    assert incidents[0]["onset"] == "2026-03-05"
    assert incidents[0]["summary"] == (
        f"{NIGHTLY} switches between two levels, 2 s and 2.1 s a step, with 33% of its runs at the slow one"
    )


def test_neither_level_warns_and_accepting_them_covers_no_slowdown(sandbox):
    declare(sandbox, "nightly")
    store(sandbox, range(26), lambda cell, night: LEVELS[night], noise=0.001)
    for row in sandbox.json("results")[-3:]:
        run = SimpleNamespace(cell=NIGHTLY, night=row["night"], run_id=row["run_id"])
        assert all(each.passed for each in check_history(sandbox.services, run))
    (incident,) = sandbox.json("incidents")
    sandbox.json("accept", incident["id"], "--reason", "Two kinds of host.")
    store(sandbox, range(26, 38), lambda cell, night: 1.03 * LEVELS[night], noise=0.001)
    switching, slowdown = sandbox.json("incidents")
    assert switching["id"] == incident["id"]
    assert switching["status"] == "accepted"
    assert slowdown["status"] == "open"
    assert slowdown["change_pct"] == pytest.approx(3, abs=0.3)


def test_four_runs_a_night_of_an_unchanged_cell_are_no_incident(sandbox):
    declare(sandbox, "nightly")
    levels = noisy([1] * 15, 0.01)
    store(sandbox, [night for night in range(15) for _ in range(4)], lambda cell, night: levels[night], noise=0.001)
    assert sandbox.json("incidents") == []


def test_a_suite_sets_the_smallest_slowdown(sandbox):
    declare(sandbox, "nightly")
    store(sandbox, range(20), lambda cell, night: 1.004 if night >= 15 else 1, noise=0.0005)
    assert sandbox.json("incidents") == []
    declare(sandbox, "nightly", smallest_slowdown_pct=0.2)
    (incident,) = sandbox.json("incidents")
    assert incident["status"] == "open"
    assert incident["change_pct"] == pytest.approx(0.4, abs=0.1)


def test_every_view_of_a_switching_series_says_so_and_no_rerun_is_wanted(sandbox):
    declare(sandbox, "nightly")
    store(sandbox, range(25), lambda cell, night: LEVELS[night], noise=0.001)
    listed = sandbox.invoke("incidents").stdout
    assert "switches between two levels" in listed
    assert "does not decide" not in listed

    fast, slow = (row["run_id"] for row in sandbox.json("results")[-2:])
    (comparison,) = sandbox.json("compare", fast, slow)
    assert comparison["change_pct"] == pytest.approx(5, abs=0.5)
    assert comparison["significant"] is False
    assert "switches between two levels" in comparison["warnings"][0]

    history = History(sandbox.services)
    assert '"states":[["switching",' in Report(history).html()
    assert [episode.wants_a_rerun for episode in history.series[0].episodes] == [False]
