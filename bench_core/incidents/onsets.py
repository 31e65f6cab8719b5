"""Where an incident began in each of its cells: between a run that was good, and one that was not."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench_core.columnar import Rows
from bench_core.incidents import FIRST_RUNS
from bench_core.incidents.blame import Cause
from bench_core.incidents.failures import Streak
from bench_core.incidents.numerics import LossEpisode
from bench_core.incidents.series import Episode
from bench_core.incidents.slowdowns import leading
from bench_core.rows import AttemptRow, RunRow


@dataclass(frozen=True, kw_only=True)
class Onset:
    """The beginning of one incident in one cell."""

    good: RunRow
    bad: RunRow  # the first, or a drift's latest
    first_run_ids: list[str]  # of its bad runs. They outlast a change of the incident's id
    episode: Episode | LossEpisode | None = None  # None for a failure


def of_a_slowdown(cause: Cause) -> list[Onset]:
    """List a slowdown's onsets, its leading episode's first. A series that switches between two levels has none."""
    lead = leading(cause)
    return [
        Onset(
            good=each.last_good,
            bad=each.runs[-1] if each.change.is_drift else each.first_slow,
            first_run_ids=_first_ids(each.slow_runs[:: -1 if each.change.is_drift else 1]),
            episode=each,
        )
        for each in sorted(cause.episodes, key=lambda each: each is not lead)
        if not each.switches
    ]


def of_a_changed_loss(episodes: Sequence[LossEpisode]) -> list[Onset]:
    """List the onsets of a numerics incident."""
    return [
        Onset(good=each.last_good, bad=each.runs[0], first_run_ids=_first_ids(each.runs), episode=each)
        for each in episodes
    ]


def of_a_failure(streak: Streak, outcomes: Rows[AttemptRow]) -> list[Onset]:
    """Give the onset of a streak among its cell's outcomes. Missed nights, and a cell that never passed, have none.

    The streak may have begun with another class of failure than its latest, which is the incident's.
    """
    earlier = outcomes[: outcomes.column("run_id").index(streak[0]["run_id"])]
    passed = earlier.having("status", lambda status: status == "succeeded")
    if not passed or passed[-1]["failure"] or streak[0]["status"] == "missed":
        return []
    first = next(row for row in streak if row["failure"] == streak[-1]["failure"])
    return [Onset(good=passed[-1], bad=first, first_run_ids=_first_ids(streak))]


def _first_ids(runs: Sequence[RunRow]) -> list[str]:
    return [run["run_id"] for run in runs[:FIRST_RUNS]]
