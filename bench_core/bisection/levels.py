"""What a cell's history says of a slowdown, and so how likely the step times of some probes are.

Today's levels and noise may be others than the history's, so each is weighed over a grid. Times are logarithms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from bench_core.bisection.search import Belief
from bench_core.regression.analysis import SMALLEST
from bench_core.regression.likelihood import Floats, densities
from bench_core.regression.tails import departures, tail_density

_NIGHTS = 14  # of each side, that give its level
_TAIL_NIGHTS = 60
_LEAST_NOISE = 0.0005
_TIMES_THE_NOISE = {0.5: 0.2, 1: 0.55, 2: 0.17, 4: 0.05, 8: 0.02, 32: 0.01}  # today's, each with its probability
_ANY_NOISE = [_LEAST_NOISE * 2**power for power in range(10)]
_OF_THE_DAY = 0.15  # of the variance between nights, which all of one day's runs share
_MEDIAN_VARIANCE = 1.57  # against a mean's
_GOOD_LOOKS_BAD = 0.02  # a bad host may slow a run by just as much as the culprit does
_BAD_LOOKS_GOOD = 0.003
_NO_CHANGE = 0.3
_ELSEWHERE = 0.1  # how far today's level may be from the history's, if it is not at that
_LARGEST_STEP = 3.0
_ON_THE_GRID = np.arange(-4, 5)  # around each value, in halves of the noise


@dataclass(frozen=True, kw_only=True)
class Levels:
    """The step times on both sides of a slowdown, and their noise. What the history does not show is None."""

    good_s: float | None = None
    bad_s: float | None = None
    good_nights: int = 0
    bad_nights: int = 0
    noise: float | None = None  # the standard deviation of one run, as a fraction
    strays: list[float] = field(default_factory=list)  # how far past runs were from those around them
    smallest: float = SMALLEST  # the least change that counts

    @classmethod
    def between(cls, good_s: Sequence[float], bad_s: Sequence[float], noise: float | None, smallest: float) -> "Levels":
        """Estimate them from the nights on each side, those nearest to the change first."""
        good, bad = good_s[:_NIGHTS], bad_s[:_NIGHTS]
        sides = [np.log(each[:_TAIL_NIGHTS]) for each in (good_s, bad_s) if len(each) > _NIGHTS / 2]
        strays = [round(float(each), 5) for side in sides for each in departures(side)]
        if noise is None or not good or not bad or median(bad) <= median(good):
            return cls(noise=noise, strays=strays, smallest=smallest)
        return cls(
            good_s=median(good),
            bad_s=median(bad),
            good_nights=len(good),
            bad_nights=len(bad),
            noise=noise,
            strays=strays,
            smallest=smallest,
        )

    @property
    def step(self) -> float | None:
        """The slowdown, as a logarithm."""
        return math.log(self.bad_s / self.good_s) if self.good_s and self.bad_s else None

    def belief(self, last: int, runs: Sequence[tuple[int, float]]) -> Belief:
        """Weigh each candidate by runs that are each a position and a step time."""
        ordered = sorted(runs)
        positions = [position for position, _ in ordered]
        if not runs:
            return Belief.of([], last, np.log([1 - _NO_CHANGE]), math.log(_NO_CHANGE))
        y = np.log([seconds for _, seconds in ordered])
        noises = dict.fromkeys(_ANY_NOISE, 1.0)
        if self.noise is not None:
            noises = {times * max(self.noise, _LEAST_NOISE): prior for times, prior in _TIMES_THE_NOISE.items()}
        weighed = [self._log_weights(y, noise) + math.log(prior) for noise, prior in noises.items()]
        *splits, one_level = np.logaddexp.reduce(weighed)
        no_change = np.logaddexp.reduce([splits[0], splits[-1], one_level]) + math.log(_NO_CHANGE / 3)
        return Belief.of(positions, last, np.array(splits) + math.log(1 - _NO_CHANGE), float(no_change))

    def _log_weights(self, y: Floats, noise: float) -> Floats:
        """Give the log-likelihood for each count of first runs being good, and last that of all sharing one level."""
        width = noise / 2
        centres = np.append(y, np.log([each for each in (self.good_s, self.bad_s) if each]))
        levels = np.unique(np.round(centres / width)[:, None] + _ON_THE_GRID) * width
        residuals = y[:, None] - levels
        at_level = np.add(*densities(residuals, noise))
        if self.noise is not None:
            at_level += tail_density(residuals, np.array(self.strays), max(self.noise, _LEAST_NOISE))
        least_step = math.log1p(self.smallest) / 2 if self.step is None else self.step / 3
        lower, upper = np.nonzero(levels - levels[:, None] >= least_step)
        pair_prior, level_prior = self._priors(levels, levels[lower], levels[upper], noise)
        one_level = _log_sum(np.log(at_level).sum(axis=0) + np.log(level_prior * width))
        if not len(lower):
            return np.append(np.full(len(y) + 1, -np.inf), one_level)
        low, high = at_level[:, lower], at_level[:, upper]
        as_good = np.log((1 - _GOOD_LOOKS_BAD) * low + _GOOD_LOOKS_BAD * high)
        as_bad = np.log((1 - _BAD_LOOKS_GOOD) * high + _BAD_LOOKS_GOOD * low)
        all_bad = as_bad.sum(axis=0) + np.log(pair_prior * width**2)
        return np.append(_log_sum(np.vstack([all_bad, all_bad + np.cumsum(as_good - as_bad, axis=0)])), one_level)

    def _priors(self, levels: Floats, good: Floats, bad: Floats, noise: float) -> tuple[Floats, Floats]:
        """Give the prior density of each pair of levels, and of each level as the only one."""
        steps = bad - good
        any_step = 1 / (steps * math.log(_LARGEST_STEP / self.smallest))
        if not (self.good_s and self.bad_s and self.step and self.noise is not None):
            return any_step, np.ones(len(levels))
        usual_good, usual_bad = math.log(self.good_s), math.log(self.bad_s)
        good_error, bad_error = (
            max(self.noise * math.sqrt(_MEDIAN_VARIANCE / nights + _OF_THE_DAY), noise / 3)
            for nights in (self.good_nights, self.bad_nights)
        )
        as_then = _normal(good - usual_good, good_error) * _normal(bad - usual_bad, bad_error)
        same_step = _normal(steps - self.step, math.hypot(good_error, bad_error, self.step / 7))
        pairs = 0.8 * as_then + _elsewhere(good - usual_good) * (0.13 * same_step + 0.07 * any_step)
        at_either = _normal(levels - usual_good, good_error) + _normal(levels - usual_bad, bad_error)
        return pairs, 0.25 * at_either + 0.5 * _elsewhere(levels - (usual_good + usual_bad) / 2)


def _normal(distances: Floats, deviation: float) -> Floats:
    return np.exp(np.maximum(-0.5 * (distances / deviation) ** 2, -200)) / (deviation * math.sqrt(2 * math.pi))


def _elsewhere(distances: Floats) -> Floats:
    return 1 / (math.pi * _ELSEWHERE * (1 + (distances / _ELSEWHERE) ** 2))


def _log_sum(logs: Floats) -> Floats:
    top = logs.max(axis=-1, keepdims=True)
    total: Floats = np.log(np.exp(np.maximum(logs - top, -200)).sum(axis=-1)) + top[..., 0]
    return total
