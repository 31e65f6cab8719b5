"""From a series to its changes, each with the evidence for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from bench_core.regression.background import simplest_account
from bench_core.regression.likelihood import Floats, Split, best_split, candidates, densities, noise_of

BASELINE_RUNS = 5
SMALLEST = 0.01
FOUND = 6.25  # the evidence that is enough to report a change

_CANDIDATE = 5.5
_WORTH_KEEPING = 3.0
_DOUBT = 3.5  # between the two scales of evidence below
_EPISODE_RUNS = 3  # a level that has ended counts only if it lasted so long
_CERTAIN = 11.0
_CERTAIN_IF_LASTING = 8.0
_LASTING_RUNS = 21
_DRIFT = 0.05
_SUSPECT_NOISES = 3


@dataclass(frozen=True)
class Change:
    """A move of a series from one level to another, by a step or by a drift."""

    at: int  # the index of its first value
    before: float
    after: float
    evidence: float
    is_drift: bool = False

    @property
    def size(self) -> float:
        """The move as a fraction of the level before it. Positive is slower."""
        return self.after / self.before - 1

    def is_certain(self, values: int) -> bool:
        """Tell whether the evidence is enough to alert a person, in a series of so many values."""
        return self.evidence >= (_CERTAIN_IF_LASTING if values - self.at >= _LASTING_RUNS else _CERTAIN)


@dataclass(frozen=True)
class Analysis:
    """What `analyse` found in one series."""

    changes: list[Change] = field(default_factory=list)  # in both directions, with some below FOUND
    noise: float | None = None  # as a fraction. None while there are too few values
    level: float | None = None  # the latest
    slow_tail: Change | None = None  # if the latest values are all well above that level

    @property
    def slowdowns(self) -> list[Change]:
        """The changes for the slower that are large enough, and have evidence enough, to report."""
        least = max(SMALLEST, min(1.5 * SMALLEST, 2 * (self.noise or 0)))
        return [each for each in self.changes if each.size >= least and each.evidence >= FOUND]

    @property
    def smallest_visible(self) -> float | None:
        """The slowdown that is usually found within a week."""
        return None if self.noise is None else max(SMALLEST, 2 * self.noise)


def find_slowdowns(values: Sequence[float | None]) -> list[int]:
    """Find the index of each slowdown's first night. Larger is slower, and None is a night without a result."""
    return [change.at for change in analyse(values).slowdowns]


def analyse(values: Sequence[float | None]) -> Analysis:
    """Find a series' changes, its noise and its latest level. A series of too few values gives an empty analysis."""
    given = np.array(values, dtype=float)
    nights = np.flatnonzero(np.isfinite(given) & (given > 0))
    if len(nights) <= BASELINE_RUNS:
        return Analysis()
    y = np.log(given[nights])
    noise = noise_of(y)
    places, fitted = candidates(y, noise, _CANDIDATE)
    ordinary = np.flatnonzero(np.greater(*densities(y - fitted, noise)))
    trend: Floats = np.zeros(len(y))
    support: dict[int, float] = {}
    if places and len(ordinary) > BASELINE_RUNS:
        account = simplest_account(y[ordinary], nights[ordinary].astype(float), ordinary.astype(float), places)
        support = account.support
        trend = account.slope * nights.astype(float)
    places = list(support)
    flat = y - trend
    residuals = np.concatenate([part - np.median(part) for part in np.split(flat, places)])
    if len(ordinary) > len(places) + 3:
        spread = math.sqrt(np.sum(residuals[ordinary] ** 2) / (len(ordinary) - len(places) - 3))
        noise = max(min(spread, 3 * noise), 0.8 * noise)
    # A staircase takes the noise and the background as known, so its evidence is capped by a fit that does not.
    splits = [
        Split(at, min(evidence, support[min(support, key=lambda place: abs(place - at))] - _DOUBT))
        for at, evidence in _weighed(flat, noise, places)
    ]
    edges = [0, *(split.at for split in splits), len(y)]
    levels = [_level(flat[start:end], noise) for start, end in pairwise(edges)]
    changes = [
        Change(int(nights[at]), math.exp(before + trend[at]), math.exp(after + trend[at]), evidence)
        for (at, evidence), (before, after) in zip(splits, pairwise(levels), strict=True)
    ]
    if trend[-1] - trend[0] >= max(_DRIFT, 4 * noise):
        at = int(np.searchsorted(trend, trend[0] + SMALLEST))
        level = levels[int(np.searchsorted(edges, at, "right")) - 1]
        changes.append(Change(int(nights[at]), math.exp(level + trend[0]), math.exp(level + trend[-1]), _CERTAIN, True))
    # A last change that is not yet proven must not make its own values look usual.
    level = levels[-2 if splits and splits[-1].evidence < FOUND and levels[-1] > levels[-2] else -1]
    usual = np.flatnonzero(flat - level < max(_SUSPECT_NOISES * noise, 1.5 * SMALLEST))
    tail = None
    if len(usual) and (at := int(usual[-1]) + 1) < len(y):
        tail = Change(int(nights[at]), math.exp(level + trend[at]), math.exp(np.median(y[at:])), 0)
    return Analysis(sorted(changes, key=lambda each: each.at), noise, math.exp(levels[-1] + trend[-1]), tail)


def _weighed(y: Floats, noise: float, places: list[int]) -> list[Split]:
    """Place each change between its neighbours, and drop the weakest until all are worth keeping."""
    splits: list[Split | None] = [None] * len(places)
    places = list(places)
    while True:
        for index in (index for index, split in enumerate(splits) if split is None):
            start = places[index - 1] if index else 0
            end = places[index + 1] if index + 1 < len(places) else len(y)
            least_before = _EPISODE_RUNS if start else BASELINE_RUNS - 1
            least_after = _EPISODE_RUNS if end < len(y) else 2
            slack = 0 if start else 1  # the first change may be one run too early, since `best_split` moves it
            fits = places[index] - start >= least_before - slack and end - places[index] >= least_after
            split = best_split(y, noise, start, places[index], end, (least_before, least_after)) if fits else None
            splits[index] = split = split or Split(places[index], -math.inf)
            places[index] = split.at
        known = [split for split in splits if split]
        weakest = min(range(len(known)), key=lambda index: known[index].evidence, default=None)
        if weakest is None or known[weakest].evidence >= _WORTH_KEEPING:
            return known
        del places[weakest], splits[weakest]
        for index in range(max(0, weakest - 1), min(len(splits), weakest + 1)):
            splits[index] = None


def _level(y: Floats, noise: float) -> float:
    middle = float(np.median(y))
    near = y[np.abs(y - middle) < 3 * noise]
    return float(near.mean()) if len(near) else middle
