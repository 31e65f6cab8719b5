"""From where an incident began, to the runs between which to search and the symptom to look for."""

import math
from collections.abc import Sequence

from bench_core.bisection.levels import Levels
from bench_core.bisection.symptom import Symptom
from bench_core.incidents.comparison import nightly_times
from bench_core.incidents.numerics import LossEpisode
from bench_core.incidents.onsets import Onset
from bench_core.incidents.series import Episode
from bench_core.rows import RunRow, SeriesRun

_MOST_WIDENING = 4  # runs
_SURE_LOG_ODDS = math.log(100)


def symptom_at(onset: Onset, failure: str | None) -> Symptom:
    """Describe what went wrong at an onset. `failure` is its incident's class, if it has one."""
    episode = onset.episode
    if isinstance(episode, Episode):
        series = episode.series
        slow = [] if episode.change.is_drift else episode.slow_runs  # a drift has no one slow level
        times = nightly_times(episode.good_runs), nightly_times(slow)
        return Symptom(
            kind="slowdown",
            training=series.training,
            levels=Levels.between(*times, series.analysis.noise, series.smallest),
            sizes={"global_batch": series.runs[0]["global_batch"], "seq_len": series.runs[0]["seq_len"]},
        )
    if isinstance(episode, LossEpisode):
        return Symptom(kind="numerics", training=episode.series.training, curves=episode.usual_curves)
    return Symptom(kind="failure", failure=failure)


def ends_at(onset: Onset, levels: Levels) -> tuple[RunRow, RunRow]:
    """Choose the good run and the bad one. In noise an onset may be some runs off, so they then lie further apart."""
    episode = onset.episode
    if not isinstance(episode, Episode) or not levels.good_s or not levels.bad_s or not levels.noise:
        return onset.good, onset.bad
    return (
        _surely_at(levels.good_s, levels.bad_s, levels.noise, episode.good_runs),
        _surely_at(levels.bad_s, levels.good_s, levels.noise, episode.slow_runs),
    )


def _surely_at(own_s: float, other_s: float, noise: float, runs: Sequence[SeriesRun]) -> SeriesRun:
    """Go away from an onset until the runs so far show that one of them is on their own side of it."""
    log_odds = 0.0
    for run in runs[:_MOST_WIDENING]:
        own, other = (math.log(run["step_time_s"] / level) / noise for level in (own_s, other_s))
        log_odds = max(0, log_odds) + (other**2 - own**2) / 2
        if log_odds >= _SURE_LOG_ODDS:
            break
    return run
