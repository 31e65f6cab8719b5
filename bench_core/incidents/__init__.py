"""What needs a person. Incidents are derived from the stored rows each time, and never stored themselves."""

from dataclasses import dataclass, field
from typing import Any, Literal

from bench_core.rows import Difference

# The most urgent first. Only a recovery is `resolved`: what is gone without one is `retired`.
Status = Literal["open", "suspect", "accepted", "retired", "resolved"]
LIVE: tuple[Status, ...] = ("open", "suspect")  # those that still need a person

# Later runs and backfills may move an onset. It is known again by these first runs, or within these nights.
FIRST_RUNS = 3
ONSET_NIGHTS = 7


@dataclass(kw_only=True)
class Incident:
    """A slowdown, a failure or a changed loss, of one cell or more. `docs/fields.md` describes each field."""

    id: str
    kind: Literal["slowdown", "failure", "numerics"]
    status: Status
    cells: list[str]
    onset: str
    summary: str
    change_pct: float | None = None
    changed: list[Difference] = field(default_factory=list)
    profile: dict[str, Any] | None = None
    steps_show: list[str] = field(default_factory=list)
    commits: list[dict[str, Any]] | None = None
    commits_summary: str | None = None
    commits_link: str | None = None
    bisection: dict[str, Any] | None = None
    blame: str | None = None
    culprit: str | None = None
    failure: str | None = None
    message: str | None = None
    nights: int = 0
    last_night: str | None = None
    run_id: str | None = None
    last_good_run_id: str | None = None
    dagster_run_id: str | None = None
    owners: list[str] = field(default_factory=list)
    quarantined: bool = False
