"""How likely log step times are at a level, when some runs are simply bad, and where a level changes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAST_NOISE = 0.0005

_BAD_RUNS = 0.03  # their share of all runs
_BAD_SCALE = 0.07  # how far off they usually are
_FAST_SHARE = 0.1  # how likely one is to be fast, against slow
_JUMP_SCALE = 0.07  # a lasting change is as often larger as smaller than this
_REACH = 60  # runs on each side that bear on a change
_NEAR = 2


class Split(NamedTuple):
    """The place of one change, and the evidence for it."""

    at: int
    evidence: float  # the log of the odds for a change, over all the places where it could be


def noise_of(y: Floats) -> float:
    """Estimate the noise from the differences between neighbours, which a change of level hardly touches."""
    steps = np.abs(np.diff(y))
    rough = max(float(np.median(steps)) / 0.6745, LEAST_NOISE)
    return max(math.sqrt(np.mean(steps[steps < 3 * rough] ** 2) / 2), LEAST_NOISE)


def densities(residuals: Floats, noise: float) -> tuple[Floats, Floats]:
    """Give each residual's probability density as an ordinary run, and as a bad one."""
    ordinary = (
        (1 - _BAD_RUNS) / (noise * math.sqrt(2 * math.pi)) * np.exp(np.maximum(-0.5 * (residuals / noise) ** 2, -50))
    )
    scale = max(_BAD_SCALE, 3 * noise)
    bad = _BAD_RUNS * 2 / (math.pi * scale) / (1 + (residuals / scale) ** 2)
    return ordinary, np.where(residuals > 0, bad, _FAST_SHARE * bad)


def candidates(y: Floats, noise: float, penalty: float) -> tuple[list[int], Floats]:
    """Fit the likeliest staircase. Return the places where it steps, and its level at each run."""
    levels, scores = _scores(y, noise, 2)
    best = scores[0]
    jumped = np.zeros(scores.shape, bool)
    origins = [0] * len(y)
    for run in range(1, len(y)):
        origins[run] = origin = int(best.argmax())
        floor = best[origin] - penalty
        np.less(best, floor, out=jumped[run])
        best = np.maximum(best, floor) + scores[run]
    places = []
    level = int(best.argmax())
    fitted = np.empty(len(y))
    for run in range(len(y) - 1, -1, -1):
        fitted[run] = levels[level]
        if jumped[run, level]:
            places.append(run)
            level = origins[run]
    return places[::-1], fitted


def best_split(y: Floats, noise: float, start: int, near: int, end: int, least: tuple[int, int]) -> Split | None:
    """Weigh one change between `start` and `end` against none. `least` is the runs that each side must have."""
    start, end = max(start, near - _REACH), min(end, near + _REACH)
    places = np.arange(least[0], end - start - least[1] + 1)
    if not len(places):
        return None
    levels, scores = _scores(y[start:end], noise, 4)
    sums = np.cumsum(scores, axis=0)
    (before, before_top), (after, after_top) = map(_scaled, (sums[places - 1], sums[-1] - sums[places - 1]))
    scale = max(_JUMP_SCALE, 3 * noise)
    jumps = noise / 4 / (math.pi * scale) / (1 + ((levels[:, None] - levels) / scale) ** 2)
    whole, whole_top = _scaled(sums[-1:])
    odds = np.log(((before @ jumps) * after).sum(axis=1) / whole.sum()) + before_top + after_top - whole_top
    weights = np.exp(odds - odds.max())
    # The place with the most probability near it. The small second term settles ties in favour of the likeliest.
    nearby = np.convolve(weights, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR] + 0.1 * weights
    return Split(start + int(places[nearby.argmax()]), float(odds.max() + np.log(weights.sum())))


def _scores(y: Floats, noise: float, fineness: int) -> tuple[Floats, Floats]:
    """The levels that are worth trying, and each run's log-likelihood at each."""
    width = noise / fineness
    levels = np.unique(np.unique(np.round(y / width))[:, None] + np.arange(-fineness, fineness + 1)) * width
    return levels, np.log(np.add(*densities(y[:, None] - levels, noise)))


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    top = logs.max(axis=1)
    return np.exp(np.maximum(logs - top[:, None], -200)), top
