"""The difference between two step times, with its uncertainty."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from bench_core.columnar import Rows
from bench_core.incidents.series import Series
from bench_core.rows import ResultRow, SeriesRun

_RECENT_NIGHTS = 14
_UNUSUAL_SIGMAS = 4
_MEDIAN_ERROR = 1.253  # a median's standard error, against a mean's
_IQR_IN_SIGMAS = 1.349
_STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # at 95%, from one degree of freedom on


@dataclass(frozen=True)
class Estimate:
    """A step time with its uncertainty. `basis` says in words where the uncertainty comes from."""

    step_time_s: float
    runs: int
    margin: float | None  # at 95%, of its logarithm
    basis: str
    knows_noise: bool = False  # its margin holds the noise between runs
    usual: "Estimate | None" = None  # that of the recent nights, if this is of a latest night that contradicts them


def recent_runs(series: Series) -> Rows[SeriesRun]:
    """Give the runs that stand for a series now: those of its last nights since its last change."""
    runs = series.steady_runs
    nights = series.nights[-len(runs) :]
    since = list(dict.fromkeys(nights))[-_RECENT_NIGHTS:][0]
    return runs[nights.index(since) :]


def nightly_times(runs: Sequence[SeriesRun]) -> list[float]:
    """Give one step time for each night of some runs: their median."""
    by_night = defaultdict(list)
    for run in runs:
        by_night[run["night"]].append(run["step_time_s"])
    return [median(each) for each in by_night.values()]


def estimate(series: Series | None, runs: Sequence[SeriesRun]) -> Estimate:
    """Estimate the step time of some runs. The noise comes from their series, if that has nights enough to show it.

    Runs of one night are alike, so each night counts once.
    """
    times = nightly_times(runs)
    if series is None or series.analysis.noise is None:
        return Estimate(median(times), len(runs), None, "an unknown noise, which its nights are too few to show")
    nights = len(set(series.nights))
    error = series.analysis.noise * (_MEDIAN_ERROR if len(times) > 2 else 1) / math.sqrt(len(times))
    basis = f"the noise between its {len(series.runs)} runs"
    return Estimate(median(times), len(runs), _student(max(nights - 1, 1)) * error, basis, knows_noise=True)


def estimate_today(series: Series) -> tuple[Estimate, Rows[SeriesRun]]:
    """Estimate a series' step time as it stands, and give the runs that were used.

    Those are its recent runs, unless the latest night contradicts them. Their median would hide that, and one night
    cannot tell a change from a bad host, so that night then stands alone, with no margin.
    """
    runs = recent_runs(series)
    usual = estimate(series, runs.with_only(("night", "step_time_s")))
    latest = runs[runs.column("night").index(series.nights[-1]) :]
    (latest_s,) = nightly_times(latest)
    limit = max(series.smallest, _UNUSUAL_SIGMAS * (series.analysis.noise or 0))
    if series.analysis.switching or abs(math.log(latest_s / usual.step_time_s)) <= limit:
        return usual, runs
    basis = f"its latest night alone, whose steps differ by {latest_s / usual.step_time_s - 1:+.1%} from the usual"
    return Estimate(latest_s, len(latest), None, basis, usual=usual), latest


def with_margin_from_steps(unsure: Estimate, result: ResultRow) -> Estimate:
    """Give the estimate of one run the uncertainty that its own steps show, if it has enough of them."""
    spread = result["step_time_spread"]
    steps = result["window_steps"]
    if spread is None or steps is None:
        return unsure
    margin = _student(steps - 1) * _MEDIAN_ERROR * spread / _IQR_IN_SIGMAS / math.sqrt(steps)
    return replace(unsure, margin=margin, basis="its own steps alone, which understates the noise between runs")


def is_beyond_noise(a: Estimate, b: Estimate) -> bool | None:
    """Say whether A and B differ by more than the noise between runs. None if that noise is unknown."""
    _, interval = change_pct(a, b)
    if interval is None or not (a.knows_noise and b.knows_noise):
        return None
    return not interval[0] <= 0 <= interval[1]


def change_pct(a: Estimate, b: Estimate) -> tuple[float, list[float] | None]:
    """Give the change in step time from A to B as a percentage, and its 95% interval if that is known."""
    ratio = b.step_time_s / a.step_time_s
    if a.margin is None or b.margin is None:
        return 100 * (ratio - 1), None
    factor = math.exp(math.hypot(a.margin, b.margin))
    return 100 * (ratio - 1), [100 * (ratio / factor - 1), 100 * (ratio * factor - 1)]


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 1.96 + 2.6 / freedom
