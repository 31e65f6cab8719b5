"""The difference between two step times, with its uncertainty."""

import math
from dataclasses import dataclass
from statistics import median, stdev

from bench_core.incidents.series import Series
from bench_core.rows import ResultRow, SeriesRun

_RECENT_RUNS = 14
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


def estimate(series: Series, run: SeriesRun, result: ResultRow, whole_cell: bool) -> Estimate:
    """Estimate the step time of one run, or with `whole_cell` of the series' recent runs since its last change.

    `run` and `result` are the same run, as the series keeps it and in full. The uncertainty comes from the noise
    between the series' runs, or else from the run's own steps.
    """
    times = [each["step_time_s"] for each in series.steady_runs[-_RECENT_RUNS:]] if whole_cell else [run["step_time_s"]]
    count = len(series.runs)
    noise = series.analysis.noise
    if noise is None and count > 1:
        noise = stdev(math.log(each["step_time_s"]) for each in series.runs)
    if noise is not None:
        margin = _student(count - 1) * noise * (_MEDIAN_ERROR if len(times) > 2 else 1) / math.sqrt(len(times))
        return Estimate(median(times), len(times), margin, f"the noise between its {count} runs")
    spread = result["step_time_spread"]
    steps = result["window_steps"]
    if spread is None or steps is None:
        return Estimate(times[0], 1, None, "nothing: it has one run, of too few steps")
    margin = _student(steps - 1) * _MEDIAN_ERROR * spread / _IQR_IN_SIGMAS / math.sqrt(steps)
    return Estimate(times[0], 1, margin, "its own steps alone, which understates the noise between runs")


def change_pct(a: Estimate, b: Estimate) -> tuple[float, list[float] | None]:
    """Give the change in step time from A to B as a percentage, and its 95% interval if that is known."""
    ratio = b.step_time_s / a.step_time_s
    if a.margin is None or b.margin is None:
        return 100 * (ratio - 1), None
    factor = math.exp(math.hypot(a.margin, b.margin))
    return 100 * (ratio - 1), [100 * (ratio / factor - 1), 100 * (ratio * factor - 1)]


def _student(freedom: int) -> float:
    return _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else 1.96 + 2.6 / freedom
