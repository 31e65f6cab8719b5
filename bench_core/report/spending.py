"""The report's totals of chip-hours and cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from bench_core.report.entry import rounded
from bench_core.rows import AttemptRow, is_baseline

NIGHTS = 30


def spending(attempts: Iterable[AttemptRow], last_night: str) -> dict[str, Any]:
    """Total the chip-hours of the latest nights. Those of attempts that failed or were cancelled count as lost."""
    nights = [str(date.fromisoformat(last_night) - timedelta(days)) for days in reversed(range(NIGHTS))]
    used: dict[str, float] = defaultdict(float)
    lost: dict[str, float] = defaultdict(float)
    causes: dict[str, float] = defaultdict(float)
    counts = Counter[str]()
    measured = set()  # the causes of which some attempt's chip-hours are known
    costs = []
    unpriced = 0.0
    of_experiments = 0.0
    for row in attempts:
        if not nights[0] <= row["night"] <= nights[-1]:
            continue
        hours = row["chip_hours"] or 0
        if row["cost"] is None:
            unpriced += hours
        else:
            costs.append(row["cost"])
        if not is_baseline(row):
            of_experiments += hours
        if row["status"] in ("failed", "cancelled"):
            cause = row["failure"] or row["status"]
            lost[row["night"]] += hours
            causes[cause] += hours
            counts[cause] += 1
            if row["chip_hours"] is not None:
                measured.add(cause)
        else:
            used[row["night"]] += hours
    return {
        "nights": nights,
        "cost": round(sum(costs), 2) if costs else None,
        "unpriced": rounded(unpriced),
        "experiments": rounded(of_experiments),
        "used": [rounded(used[night]) for night in nights],
        "lost": [rounded(lost[night]) for night in nights],
        "causes": [
            [name, counts[name], rounded(hours) if name in measured else None]
            for name, hours in sorted(causes.items(), key=lambda c: -c[1])
        ],
    }
