"""The report's totals count the runs whose chip-hours are unknown, and never take them for zero."""

from bench_core.columnar import Rows
from bench_core.report.spending import Total, spending

LAST = "2026-03-01"


def attempt(chip_hours, status="succeeded", **values):
    row = {"night": LAST, "status": status, "failure": None, "purpose": "baseline", "cost": None}
    return row | {"chip_hours": chip_hours} | values


def test_each_total_says_how_many_runs_it_leaves_out():
    attempts = [
        attempt(None, night="2026-02-28"),
        attempt(2.0, cost=20.0),
        attempt(None, "running"),
        attempt(None, "missed"),
        attempt(1.0, "failed", failure="oom"),
        attempt(None, "failed", failure="oom"),
        attempt(None, "cancelled", purpose="experiment"),
    ]
    totals = spending(Rows.of(attempts), LAST)
    assert totals["total"] == {"hours": 3, "runs": 6, "unknown": 4}
    assert totals["experiments"] == {"hours": None, "runs": 1, "unknown": 1}
    assert totals["causes"] == [
        ["oom", {"hours": 1, "runs": 2, "unknown": 1}],
        ["cancelled", {"hours": None, "runs": 1, "unknown": 1}],
    ]
    assert totals["used"][-3:] == [0, None, 2]
    assert totals["cost"] == 20
    assert totals["unpriced"] == 1


def test_an_experiment_on_cpus_took_no_chip_hours_and_that_is_known():
    assert Total.of([attempt(0.0), attempt(None)]).shown() == {"hours": 0, "runs": 2, "unknown": 1}
