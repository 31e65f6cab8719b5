"""The report's totals of chip-hours and cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from bench_core.columnar import Rows
from bench_core.report.entry import rounded
from bench_core.rows import BASELINE_PURPOSES, AttemptRow

NIGHTS = 30


@dataclass
class Total:
    """The chip-hours of some attempts. Those that are unknown, as of an ingested run, are counted and not added."""

    known: float = 0
    runs: int = 0
    unknown_runs: int = 0

    @classmethod
    def of(cls, attempts: Iterable[AttemptRow]) -> "Total":
        """Add up some attempts."""
        total = cls()
        for row in attempts:
            total.add(row["status"], row["chip_hours"])
        return total

    def add(self, status: str, chip_hours: float | None) -> None:
        """Add one attempt. A missed night is no run, and took no chips."""
        if status == "missed":
            return
        self.runs += 1
        if chip_hours is None:
            self.unknown_runs += 1
        else:
            self.known += chip_hours

    def shown(self) -> dict[str, Any]:
        """Give it as the page's script takes it. `hours` is None if those of every run are unknown."""
        is_unknown = self.runs > 0 and self.unknown_runs == self.runs
        return {"hours": None if is_unknown else rounded(self.known), "runs": self.runs, "unknown": self.unknown_runs}


def spending(attempts: Rows[AttemptRow], last_night: str) -> dict[str, Any]:
    """Total the chip-hours of the latest nights. Those of attempts that failed or were cancelled count as lost."""
    nights = [str(date.fromisoformat(last_night) - timedelta(days)) for days in reversed(range(NIGHTS))]
    recent = attempts.having("night", lambda night: nights[0] <= night <= nights[-1])
    total = Total()
    of_experiments = Total()
    used: dict[str, Total] = defaultdict(Total)
    lost: dict[str, Total] = defaultdict(Total)
    causes: dict[str, Total] = defaultdict(Total)
    costs = []
    unpriced = 0.0
    for night, status, failure, purpose, hours, cost in recent.values(
        "night", "status", "failure", "purpose", "chip_hours", "cost"
    ):
        total.add(status, hours)
        if cost is not None:
            costs.append(cost)
        elif hours is not None:
            unpriced += hours
        if purpose not in BASELINE_PURPOSES:
            of_experiments.add(status, hours)
        if status in ("failed", "cancelled"):
            lost[night].add(status, hours)
            causes[failure or status].add(status, hours)
        else:
            used[night].add(status, hours)
    return {
        "nights": nights,
        "total": total.shown(),
        "cost": round(sum(costs), 2) if costs else None,
        "unpriced": rounded(unpriced),
        "experiments": of_experiments.shown(),
        "used": [used[night].shown()["hours"] for night in nights],
        "lost": [lost[night].shown()["hours"] for night in nights],
        "causes": [[name, each.shown()] for name, each in sorted(causes.items(), key=lambda cause: -cause[1].known)],
    }
