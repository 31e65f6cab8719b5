"""Keep a probability for each candidate, and choose the next runs, or end with an answer.

Candidates are positions: 0 is the good end, and the last is the bad one. The culprit is the first that is bad.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Literal

import numpy as np

from bench_core.regression.likelihood import Floats

SURE = 0.99
TRIES = 2  # after which a candidate that gives no result is broken for good
MOST_RUNS = 40  # that one go at a search makes
MOST_AT_ONCE = 3  # more runs side by side would tell little more

_SURE_OF_NO_CHANGE = 0.98
_WORTH_SEARCHING = 0.9  # the probability of a change, below which only the ends are run
_MOST_RUNS_OF_AN_END = 8
_FEW = 3  # candidates, among which one that broke is worth a second try
_SHORT_STRETCH = 2  # candidates, by which a stretch of broken builds is taken to reach beyond the known ones

Why = Literal[
    "ends", "searching", "found", "broken", "several_changes", "same", "too_noisy", "good_end_broken", "bad_end_broken"
]


@dataclass(frozen=True)
class Belief:
    """What the runs so far show. Its probabilities add up to one."""

    first_bad: Floats  # that each position is the culprit. That of the good end is 0
    no_change: float  # that both ends are alike

    @classmethod
    def of(cls, positions: Sequence[int], last: int, log_weights: Floats, log_no_change: float) -> "Belief":
        """Share a change evenly among the candidates, and then weigh each by the runs.

        `positions` are those of the runs, ascending. `log_weights[i]` is for the first `i` of them being good.
        """
        logs = log_weights[np.searchsorted(positions, np.arange(1, last + 1))] - math.log(last)
        weights = np.exp(np.append(logs, log_no_change) - max(logs.max(), log_no_change))
        weights /= weights.sum()
        return cls(np.append(0, weights[:-1]), float(weights[-1]))


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Where a search stands. It has ended if there is nothing to run."""

    why: Why
    to_run: list[int] = field(default_factory=list)
    in_doubt: range = range(0)  # the positions that may be the culprit
    confidence: float | None = None  # that it is among those; with `same`, that there is none

    @property
    def has_a_range(self) -> bool:
        """Whether it has ended at one candidate, or at as few as the broken ones allow."""
        return self.why in ("found", "broken")

    def shifted(self, by: int) -> "Decision":
        """Give the decision about some later candidates in the positions of all."""
        in_doubt = range(self.in_doubt.start + by, self.in_doubt.stop + by)
        return replace(self, to_run=[position + by for position in self.to_run], in_doubt=in_doubt)


def decide(
    belief: Belief, positions: Sequence[int], broken: Mapping[int, int], slots: int = 1, runs_of_an_end: int = 1
) -> Decision:
    """Decide what to do, after runs at `positions` that gave results.

    `broken` counts each candidate's tries that gave none. Each end is first run `runs_of_an_end` times.
    """
    last = len(belief.first_bad) - 1
    runs = Counter(positions)
    broken = {position: tries for position, tries in broken.items() if not runs[position]}
    if decision := _about_the_ends(belief, runs, broken, slots, runs_of_an_end):
        return decision
    usable = [position for position in range(last + 1) if position not in broken]
    below = np.cumsum(belief.first_bad)  # that each position is bad
    before, after = max(pairwise(usable), key=lambda pair: below[pair[1]] - below[pair[0]])
    confidence = float(below[after] - below[before])
    in_doubt = range(before + 1, after + 1)
    if confidence < SURE:
        if belief.no_change > (1 - confidence) / 2:  # the main doubt is whether the side with fewer runs is a fluke
            to_run = [before if 2 * sum(each <= before for each in positions) < len(positions) else after]
        else:
            to_run = _most_telling(belief, usable, runs, broken, slots)
        in_doubt = _likely_range(belief)
        confidence = float(belief.first_bad[in_doubt.start : in_doubt.stop].sum())
        return Decision(why="searching", to_run=to_run, in_doubt=in_doubt, confidence=confidence)
    to_run = [position for position in (after, before) if not runs[position]]
    if len(in_doubt) <= _FEW:
        to_run += [position for position in in_doubt[:-1] if broken[position] < TRIES]
    if to_run:
        return Decision(why="searching", to_run=to_run[:slots], in_doubt=in_doubt, confidence=confidence)
    return Decision(why="found" if len(in_doubt) == 1 else "broken", in_doubt=in_doubt, confidence=confidence)


def confirmed(decision: Decision, runs: Sequence[tuple[int, bool]]) -> Decision:
    """Hold an answer back until its two sides have taken turns, which no one change of the cluster can fake.

    `runs` are each a position and whether it looked bad, oldest first.
    """
    before, after = decision.in_doubt[0] - 1, decision.in_doubt[-1]
    as_expected = [
        position for position, looks_bad in runs if (position, looks_bad) in ((before, False), (after, True))
    ]
    turns = [position for position, _ in groupby(as_expected)]
    if len(turns) > 2:
        return decision
    return replace(decision, why="searching", to_run=[after if turns[-1:] == [before] else before])


def _about_the_ends(
    belief: Belief, runs: Counter[int], broken: Mapping[int, int], slots: int, least_runs: int
) -> Decision | None:
    """Decide while it is in doubt whether the ends differ at all."""
    last = len(belief.first_bad) - 1
    everything = range(1, last + 1)
    if broken.get(0, 0) >= TRIES:
        return Decision(why="good_end_broken", in_doubt=everything)
    if broken.get(last, 0) >= TRIES:
        return Decision(why="bad_end_broken", in_doubt=everything)
    ends = sorted((last, 0), key=lambda end: runs[end])
    if lacking := [end for end in ends if runs[end] < least_runs]:
        return Decision(why="ends", to_run=lacking[:slots], in_doubt=everything)
    if belief.no_change <= 1 - _WORTH_SEARCHING:
        return None
    if belief.no_change >= _SURE_OF_NO_CHANGE and runs[ends[0]] > 1:
        return Decision(why="same", confidence=belief.no_change)
    if runs[ends[0]] >= _MOST_RUNS_OF_AN_END:
        return Decision(why="too_noisy", in_doubt=everything)
    return Decision(why="ends", to_run=ends[:slots], in_doubt=everything)


def _likely_range(belief: Belief) -> range:
    """Give the range that holds the culprit with the probability `SURE`, if there is one at all."""
    below = np.cumsum(belief.first_bad) / belief.first_bad.sum()
    first, last = np.searchsorted(below, [(1 - SURE) / 2, (1 + SURE) / 2])
    return range(int(first), int(last) + 1)


def _most_telling(
    belief: Belief, usable: Sequence[int], runs: Counter[int], broken: Mapping[int, int], slots: int
) -> list[int]:
    """Choose candidates that cut the probability into equal parts, and that are likely to run."""
    below = np.cumsum(belief.first_bad / belief.first_bad.sum())[usable]
    works = _chances_of_working(len(belief.first_bad), runs, broken)[usable]
    count = min(slots, MOST_AT_ONCE) if belief.first_bad.max() < 1 / 2 else 1
    chosen = []
    for part in range(1, count + 1):
        aim = part / (count + 1)
        nearness = np.minimum(below / aim, (1 - below) / (1 - aim))
        chosen.append(usable[int((nearness * works).argmax())])
    return list(dict.fromkeys(chosen))


def _chances_of_working(count: int, runs: Counter[int], broken: Mapping[int, int]) -> Floats:
    """Builds break in stretches. So one seldom runs between two broken ones, or near them, the more so if many are."""
    chances = np.ones(count)
    positions = np.arange(count)
    for is_broken, group in groupby(sorted({*+runs, *broken}), key=lambda position: position in broken):
        stretch = list(group)
        if is_broken:
            distances = np.maximum(stretch[0] - positions, positions - stretch[-1])
            outside = 1 - np.exp(-np.maximum(distances, 0) / max(_SHORT_STRETCH, stretch[-1] - stretch[0]))
            chances *= np.where(distances > 0, outside, 1 / (len(stretch) + 1) ** 3)
    chances[list(+runs)] = 1
    return chances
