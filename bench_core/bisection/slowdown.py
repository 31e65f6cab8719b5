"""Search for a slowdown. More than one candidate may change the step time, and so may the cluster meanwhile."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low

from bench_core.bisection.levels import Levels
from bench_core.bisection.search import Decision, confirmed, decide

LEAST_SHARE = 1 / 3  # of the whole change, that a culprit must explain

_CLEAR_NOISES = 4  # by which one level differs from another
_CLEAR_SHARE = 1 / 8  # of the slowdown, likewise

Runs = Sequence[tuple[int, float]]  # each a position and a step time, oldest first


def search_slowdown(last: int, runs: Runs, broken: Mapping[int, int], levels: Levels, slots: int = 1) -> Decision:
    """Decide from the runs so far."""
    return _Search(last, current_runs(runs, levels), broken, levels, slots).between(0, last)


def current_runs(runs: Runs, levels: Levels) -> Runs:
    """Leave out the runs from before the cluster changed, which shows when a candidate twice takes another time.

    A lone slow run, followed by two faster ones, was only a bad run.
    """
    least = max(_CLEAR_NOISES * _noise(runs, levels), (levels.step or math.log1p(levels.smallest)) / 2)
    since = 0
    logs: dict[int, list[tuple[int, float]]] = {}  # of each position since then, with the indices of its runs
    for index, (position, seconds) in enumerate(runs):
        own = [each for each in logs.get(position, ()) if each[0] >= since] + [(index, math.log(seconds))]
        logs[position] = own
        earlier, latest = [log for _, log in own[:-2]], [log for _, log in own[-2:]]
        is_slower = earlier and min(latest) - max(earlier) > least
        if is_slower or (len(earlier) > 1 and min(earlier) - max(latest) > least):
            since = own[-2][0]
    return runs[since:]


def time_at(runs: Runs, position: int) -> float:
    """Give the step time of a candidate that has run. Of two runs the faster stands, since a bad one is slow."""
    return median_low(seconds for at, seconds in runs if at == position)


def expected_runs(candidates: int, levels: Levels) -> int:
    """Estimate the runs of a search. Unless the history shows its step and noise, each run is taken to be clear."""
    if levels.step is None or levels.noise is None:
        return math.ceil(math.log2(candidates)) + (6 if candidates > 1 else 4)
    bits_of_a_run = min(1.0, math.log2(1 + (levels.step / 2 / max(levels.noise, 1e-4)) ** 2) / 2)
    return math.ceil((math.log2(candidates) + (4 if candidates > 1 else 3)) / bits_of_a_run)


@dataclass(frozen=True)
class _Search:
    """Takes a stretch of candidates to have two levels, until a run shows a third. That then divides it."""

    last: int
    runs: Runs
    broken: Mapping[int, int]
    levels: Levels
    slots: int

    def between(self, first: int, last: int) -> Decision:
        if (third := self._at_a_third_level(first, last)) is None:
            return self._with_two_levels(first, last, self.runs)
        counts = Counter(position for position, _ in self.runs)
        if unsure := [position for position in (third, last, first) if counts[position] < 2]:
            return self._anywhere(Decision(why="searching", to_run=unsure[: self.slots]))
        if self._rise(third, last) < 0:
            return self._past_a_peak(first, third, last)
        for part in sorted([(first, third), (third, last)], key=lambda part: -self._rise(*part)):
            if (decision := self._in_a_part(*part)).why != "several_changes":
                break
        return decision

    def _past_a_peak(self, first: int, peak: int, last: int) -> Decision:
        """A change that was slower than the bad end has been mended in part, or undone before the culprit came."""
        floor_s = time_at(self.runs, last)
        descent = self._with_two_levels(peak, last, [(at, 1 / max(seconds, floor_s)) for at, seconds in self.runs])
        if descent.to_run:
            return self._anywhere(descent)
        foot = descent.in_doubt[-1] if descent.in_doubt else last
        is_undone = self._rise(foot, last) > self._rise(first, last) / 2
        return self._in_a_part(foot, last) if is_undone else self._in_a_part(first, peak)

    def _in_a_part(self, first: int, last: int) -> Decision:
        if self._rise(first, last) >= LEAST_SHARE * self._rise(0, self.last):
            decision = self.between(first, last)
            if decision.why in ("ends", "searching"):
                return self._anywhere(decision)
            if decision.why in ("found", "broken"):
                return decision
        return self._anywhere(Decision(why="several_changes"))

    def _anywhere(self, decision: Decision) -> Decision:
        """Until a part has shown its culprit, no candidate is cleared."""
        why = "searching" if decision.to_run else decision.why
        return Decision(why=why, to_run=decision.to_run, in_doubt=range(1, self.last + 1))

    def _with_two_levels(self, first: int, last: int, runs: Runs) -> Decision:
        levels = self.levels
        if (first, last) != (0, self.last):
            levels = Levels(noise=levels.noise, strays=levels.strays, smallest=levels.smallest)
        own = [(position - first, seconds) for position, seconds in runs if first <= position <= last]
        broken = {position - first: tries for position, tries in self.broken.items() if first <= position <= last}
        positions = [position for position, _ in own]
        decision = decide(levels.belief(last - first, own), positions, broken, self.slots, 1 if levels.step else 2)
        if decision.has_a_range:
            good = [seconds for position, seconds in own if position < decision.in_doubt[0]]
            bad = [seconds for position, seconds in own if position >= decision.in_doubt[-1]]
            middle_s = math.sqrt(median_low(good) * median_low(bad))
            decision = confirmed(decision, [(position, seconds > middle_s) for position, seconds in own])
        return decision.shifted(first)

    def _at_a_third_level(self, first: int, last: int) -> int | None:
        """Give the candidate that was first seen to be clearly at neither end's level, if those clearly differ."""
        if not {first, last} <= {position for position, _ in self.runs}:
            return None
        least = max(_CLEAR_NOISES * _noise(self.runs, self.levels), _CLEAR_SHARE * self._rise(first, last))
        if self._rise(first, last) <= least:
            return None
        for position in dict.fromkeys(position for position, _ in self.runs if first < position < last):
            if min(abs(self._rise(first, position)), abs(self._rise(position, last))) > least:
                return position
        return None

    def _rise(self, first: int, last: int) -> float:
        return math.log(time_at(self.runs, last) / time_at(self.runs, first))


def _noise(runs: Runs, levels: Levels) -> float:
    """Give the history's noise, or more if most candidates' repeats differ by more."""
    latest: dict[int, float] = {}
    gaps = []
    for position, seconds in runs:
        if position in latest:
            gaps.append(abs(math.log(seconds / latest[position])))
        latest[position] = seconds
    of_repeats = median_low(gaps) if len(gaps) > 1 else 0
    return max(levels.noise or 0, of_repeats, math.log1p(levels.smallest) / 2 / _CLEAR_NOISES)
