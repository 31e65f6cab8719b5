"""Search for a slowdown, which may be the work of more than one candidate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from bench_core.bisection.levels import Levels
from bench_core.bisection.search import Decision, decide

_MOST_SEARCHES = 3
_LEAST_SHARE = 1 / 3  # of the slowdown, that a culprit must explain
_CLEAR = 4  # noises, by which a level differs from another

Runs = Sequence[tuple[int, float]]  # each a position and a step time


def search_slowdown(last: int, runs: Runs, broken: Mapping[int, int], levels: Levels, slots: int = 1) -> Decision:
    """Decide from the runs so far. If the change that they find is a small part, search where the most is left."""
    decision = _search(0, last, runs, broken, levels, slots)
    first, end = 0, last
    for searches in range(1, _MOST_SEARCHES + 1):
        if decision.why not in ("found", "broken"):
            return decision
        marks = [first, decision.in_doubt.start - 1, decision.in_doubt[-1], end]
        times = [math.log(time_at(runs, mark)) for mark in marks]
        earlier, own, later = (after - before for before, after in pairwise(times))
        whole = math.log(time_at(runs, last) / time_at(runs, 0))
        is_clear = whole - own > _CLEAR * _scatter(runs, levels)
        if not is_clear or own >= max(earlier, later, _LEAST_SHARE * whole):
            return decision
        if searches == _MOST_SEARCHES or max(earlier, later) < _LEAST_SHARE * whole:
            break
        first, end = marks[:2] if earlier > later else marks[2:]
        unknown_levels = Levels(noise=levels.noise, strays=levels.strays, smallest=levels.smallest)
        part = _search(first, end, runs, broken, unknown_levels, slots)
        if part.why in ("same", "too_noisy"):  # an end's run was a bad one, and its reruns have not mended that
            break
        decision = replace(part, in_doubt=range(1, last + 1), confidence=None) if part.to_run else part
    return Decision(why="several_changes", in_doubt=range(1, last + 1))


def time_at(runs: Runs, position: int) -> float:
    """Give the step time of a candidate that has run. Of two runs the faster stands, since a bad one is slow."""
    return median_low(seconds for at, seconds in runs if at == position)


def expected_runs(candidates: int, levels: Levels) -> int:
    """Estimate the runs of a search. Unless the history shows its step and noise, each run is taken to be clear."""
    if levels.step is None or levels.noise is None:
        return math.ceil(math.log2(candidates)) + (6 if candidates > 1 else 4)
    bits_of_a_run = min(1.0, math.log2(1 + (levels.step / 2 / max(levels.noise, 1e-4)) ** 2) / 2)
    return math.ceil((math.log2(candidates) + (4 if candidates > 1 else 2)) / bits_of_a_run)


def _search(first: int, last: int, runs: Runs, broken: Mapping[int, int], levels: Levels, slots: int) -> Decision:
    """Search between two positions, as if there were no others."""
    own = [(position - first, seconds) for position, seconds in runs if first <= position <= last]
    own_broken = {position - first: tries for position, tries in broken.items() if first <= position <= last}
    positions = [position for position, _ in own]
    found = decide(levels.belief(last - first, own), positions, own_broken, slots, 1 if levels.step else 2)
    in_doubt = range(found.in_doubt.start + first, found.in_doubt.stop + first)
    return replace(found, to_run=[position + first for position in found.to_run], in_doubt=in_doubt)


def _scatter(runs: Runs, levels: Levels) -> float:
    """Give the noise: the history's, or more if the candidates that have run twice show more."""
    logs = [sorted(math.log(seconds) for at, seconds in runs if at == position) for position in {at for at, _ in runs}]
    gaps = [(each[-1] - each[0]) / math.sqrt(len(each)) for each in logs if len(each) > 1]
    return max(levels.noise or 0, median_low(gaps) if gaps else 0, math.log1p(levels.smallest) / 2 / _CLEAR)
