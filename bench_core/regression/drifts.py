"""Find the stretches in which a series crept up. All values are logarithms, one for each night."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench_core.regression.likelihood import Floats, noise_of
from bench_core.regression.staircase import Staircase

LEAST_DRIFT = 0.05
LEFT_OVER = 0.25  # of a slowdown, that may remain after its recovery

_BEGUN = 0.01  # a drift begins on the night that it has added up to this
_SHORT_NIGHTS = 21  # in so few, a drift and a step can together fit mere noise
_MEDIAN_NIGHTS = 15
_MEDIAN_NOISES = 3  # that a running median may rise by chance, over a year of noise that lingers
_JUMP_NIGHTS = 5  # what does half its rising within so many is a step


class Drift(NamedTuple):
    """One slow rise."""

    start: int
    end: int | None  # the night on which it had gone again
    before: float
    after: float  # at its worst if it has gone, and else the latest


def added_by_steps(steps: Sequence[tuple[int, float]], nights: int) -> Floats:
    """Give what some steps, each a night and a size, add on each night until later ones have taken that back."""
    sizes = np.zeros(nights)
    for night, size in steps:
        sizes[night] = size
    levels = np.cumsum(sizes)
    return levels - np.minimum.accumulate(levels)


def steady_drifts(fit: Staircase, of_steps: Floats, smallest: float) -> list[Drift]:
    """Give those of a staircase that has a trend. What is `of_steps` is judged as steps, and is no part of them."""
    least = max(LEAST_DRIFT, 4 * fit.noise, smallest)
    if fit.trend[-1] - fit.trend[0] < least or (fit.splits and len(fit.trend) < _SHORT_NIGHTS):
        return []
    levels = np.repeat(fit.levels, np.diff([0, *(split.at for split in fit.splits), len(fit.trend)]))
    return list(_rises(levels + fit.trend - of_steps, of_steps, least))


def partial_drifts(y: Floats, of_steps: Floats, smallest: float) -> list[Drift]:
    """Give those that span only a part of the series, and so fit no one trend. A running median shows them."""
    if len(y) < 3 * _MEDIAN_NIGHTS:
        return []
    half = _MEDIAN_NIGHTS // 2
    medians = np.sort(sliding_window_view(y - of_steps, _MEDIAN_NIGHTS), axis=1)[:, half]
    curve = np.concatenate([np.full(half, medians[0]), medians, np.full(half, medians[-1])])
    least = max(LEAST_DRIFT, smallest) + _MEDIAN_NOISES * noise_of(y, 1e-9)
    return [each for each in _rises(curve, of_steps, least) if _is_gradual(curve, each)]


def _rises(curve: Floats, of_steps: Floats, least: float) -> Iterator[Drift]:
    """Find where a curve rises by `least`, and where it comes back. Its levels lack what is `of_steps`."""
    since = 0
    while True:
        lows = np.minimum.accumulate(curve[since:])
        (risen,) = (curve[since:] - lows >= least).nonzero()
        if not len(risen):
            return
        low = lows[risen[0]]
        reached = since + int(risen[0])
        start = int(np.flatnonzero(curve[:reached] < low + _BEGUN)[-1]) + 1
        peaks = np.maximum.accumulate(curve[reached:])
        (back,) = (curve[reached:] - low <= LEFT_OVER * (peaks - low)).nonzero()
        end = reached + int(back[0]) if len(back) else None
        lasting = of_steps[start:end].min()  # of the steps that were there all along
        yield Drift(start, end, low + lasting, (curve[-1] if end is None else peaks[back[0]]) + lasting)
        if end is None:
            return
        since = end


def _is_gradual(curve: Floats, drift: Drift) -> bool:
    own = curve[max(0, drift.start - _JUMP_NIGHTS) : drift.end]
    jumps = own[_JUMP_NIGHTS:] - own[:-_JUMP_NIGHTS]
    return bool(len(jumps) and jumps.max() < (own.max() - own[0]) / 2)
