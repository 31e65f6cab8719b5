"""How likely log step times are at a level, when some runs are simply bad, and where a level changes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

BAD_RUNS = 0.03  # their share of all runs
CONFIRMING_RUNS = 3  # so many slow runs of one night rule out a bad run

_BAD_SCALE = 0.07  # how far off they usually are
_FAST_SHARE = 0.1  # how likely one is to be fast, against slow
_BAD_AGAIN = 0.005  # how likely the rerun of a bad run is to be bad too, and by as much
_JUMP_SCALE = 0.07  # a lasting change is as often larger as smaller than this
_NEAR = 2  # nights by which a change may be misplaced
_PLACE_DOUBT = 2.0
_PRODUCTS_IN_ONE_THREAD = 2**18  # in OpenBLAS


class Split(NamedTuple):
    """The place of one change, and the evidence for it."""

    at: int
    evidence: float  # the log of the odds for a change, over all the places where it could be
    doubt: float = 0  # what it lacks of that evidence while its place is unsure, or its past is short or unruly


def median_of(values: Floats) -> float:
    """Give what `np.median` does for finite values, of which there is one at least, in a fifth of its time."""
    ordered = np.sort(values)
    middle = len(ordered) // 2
    return ordered.item(middle) if len(ordered) % 2 else (ordered.item(middle - 1) + ordered.item(middle)) / 2


def noise_of(y: Floats, least: float) -> float:
    """Estimate the noise from the differences between neighbours, which a change of level hardly touches."""
    steps = np.abs(y[1:] - y[:-1])
    rough = max(median_of(steps) / 0.6745, least)
    return max(math.sqrt(np.mean(steps[steps < 3 * rough] ** 2) / 2), least)


def densities(residuals: Floats, noise: float, runs: Ints | int = 1) -> tuple[Floats, Floats]:
    """Give each residual's probability density as an ordinary night, and as one whose `runs` were all bad."""
    # In place, since a table of a year's nights by levels is too large to be copied for each operation.
    ordinary = np.square(residuals / noise)
    ordinary *= -0.5
    np.exp(np.maximum(ordinary, -50, out=ordinary), out=ordinary)
    ordinary *= (1 - BAD_RUNS) / (noise * math.sqrt(2 * math.pi))
    scale = max(_BAD_SCALE, 3 * noise)
    bad = np.square(residuals / scale)
    bad += 1
    np.divide(BAD_RUNS * _BAD_AGAIN ** (runs - 1) * 2 / (math.pi * scale), bad, out=bad)
    np.multiply(bad, _FAST_SHARE, out=bad, where=residuals <= 0)
    return ordinary, bad


def levels_near(y: Floats, noise: float, fineness: int) -> Floats:
    """List the levels that are worth trying: those within one noise of a value, `fineness` to a noise."""
    width = noise / fineness
    return _distinct(_distinct(np.rint(y / width))[:, None] + np.arange(-fineness, fineness + 1)) * width


def _distinct(values: Floats) -> Floats:
    """Give what `np.unique` does, without its overhead."""
    ordered = np.sort(values, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def best_split(scores: Floats, levels: Floats, noise: float, places: range) -> Split:
    """Weigh one change at any of `places` against none. `scores` has each night's log-likelihood at each level."""
    sums = np.cumsum(scores, axis=0)
    heads = sums[places.start - 1 : places.stop - 1]
    before, before_top = _scaled(heads)
    after, after_top = _scaled(sums[-1] - heads)
    scale = max(_JUMP_SCALE, 3 * noise)
    jumps = noise / 4 / (math.pi * scale) / (1 + ((levels[:, None] - levels) / scale) ** 2)
    whole, whole_top = _scaled(sums[-1:])
    odds = np.log((_product(before, jumps) * after).sum(axis=1) / whole.sum()) + before_top + after_top - whole_top
    weights = np.exp(odds - odds.max())
    # The place with the most probability near it. The small second term settles ties in favour of the likeliest.
    nearby = np.convolve(weights, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR]
    best = int((nearby + 0.1 * weights).argmax())
    total = float(weights.sum())
    return Split(places[best], float(odds.max()) + math.log(total), _PLACE_DOUBT * math.log(total / nearby[best]))


def _product(left: Floats, right: Floats) -> Floats:
    """Multiply two matrices a few rows at a time. BLAS would give a larger product to threads, which then spin."""
    rows = max(1, _PRODUCTS_IN_ONE_THREAD // right.size)
    return np.concatenate([left[start : start + rows] @ right for start in range(0, len(left), rows)])


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    top = logs.max(axis=1)
    return np.exp(np.maximum(logs - top[:, None], -200)), top
