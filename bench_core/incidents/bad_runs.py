"""Tell a night's lone slow runs from a slowdown, in a fleet so large that some run is bad on every night."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from math import sqrt

from bench_core.incidents.series import Episode, Series

PAST_NIGHTS = 14  # which show how many are usual

_CHANCE = 3  # deviations of a count, by which one night may exceed the usual


def is_lone(episode: Episode) -> bool:
    """Say whether an episode is one slow run, with the recipe and the cluster of the run before it."""
    if episode.status != "suspect" or episode.switches or len(episode.runs) > 1:
        return False
    before, after = episode.last_good, episode.first_slow
    return (before["recipe_hash"], before["cluster"]) == (after["recipe_hash"], after["cluster"])


def usual_count(peers: Sequence[Series], night: str, count: int) -> float | None:
    """Give how many of `peers` have a bad run on a usual night, if that explains the `count` that had one on `night`.

    It explains nothing where a usual night has none, or where half of those that ran were slow.
    """
    ran = [each for each in peers if each.nights[-1] == night]
    since = str(date.fromisoformat(night) - timedelta(PAST_NIGHTS))
    counts = Counter(each for series in ran for each in _nights_with_a_bad_run(series, since) if each < night)
    usual = counts.total() / PAST_NIGHTS
    return usual if usual >= 1 and count <= usual + _CHANCE * sqrt(usual) and 2 * count < len(ran) else None


def _nights_with_a_bad_run(series: Series, since: str) -> Iterable[str]:
    """Give the nights since its last change on which a run was slow enough to have made a suspect."""
    if not (limit_s := series.analysis.suspect_from) or series.analysis.switching:
        return ()
    recent = series.steady_runs[-3 * PAST_NIGHTS :]
    return {night for night, time_s in recent.values("night", "step_time_s") if night >= since and time_s >= limit_s}
