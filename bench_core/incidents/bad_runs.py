"""Tell a night's lone slow runs from a slowdown, in a fleet so large that some run is bad on every night."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from math import sqrt
from statistics import median, quantiles

from bench_core.incidents.series import Episode, Series

PAST_NIGHTS = 14  # which show how many are usual

_CHANCE = 3  # deviations of a count, by which one night may exceed the usual
_LARGER = 2  # times the upper quartile of the past bad runs, whose sizes have a long tail


def is_lone(episode: Episode) -> bool:
    """Say whether an episode is one slow run, with the recipe and the cluster of the run before it."""
    if episode.status != "suspect" or episode.switches or len(episode.runs) > 1:
        return False
    before, after = episode.last_good, episode.first_slow
    return (before["recipe_hash"], before["cluster"]) == (after["recipe_hash"], after["cluster"])


def usual_count(peers: Sequence[Series], lone: Sequence[Episode]) -> float | None:
    """Give how many of `peers` have a bad run on a usual night, if that explains the `lone` slow runs of one night.

    It explains nothing where a usual night has none, where half of those that ran were slow, or far slower than usual.
    """
    night = lone[0].first_slow["night"]
    ran = [each for each in peers if each.nights[-1] == night]
    past = [size for series in ran for size in _bad_runs_before(series, night)]
    usual = len(past) / PAST_NIGHTS
    if usual < 1 or len(lone) > usual + _CHANCE * sqrt(usual) or 2 * len(lone) >= len(ran):
        return None
    return usual if median(each.size for each in lone) <= _LARGER * quantiles(past)[-1] else None


def _bad_runs_before(series: Series, night: str) -> Iterable[float]:
    """Give how much slower it was on each recent night on which a run was slow enough to have made a suspect."""
    analysis = series.analysis
    if not analysis.level or not (limit_s := analysis.suspect_from) or analysis.switching:
        return ()
    since = str(date.fromisoformat(night) - timedelta(PAST_NIGHTS))
    recent = series.steady_runs[-3 * PAST_NIGHTS :].values("night", "step_time_s")
    slow = {its_night: time_s for its_night, time_s in recent if since <= its_night < night and time_s >= limit_s}
    return [time_s / analysis.level - 1 for time_s in slow.values()]
