"""Reduce runs to one value for each night, since the runs of one night are alike and count as one sample."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

import numpy as np

from bench_core.regression.likelihood import CONFIRMING_RUNS, Floats, Ints

_AGREEING_NOISES = 4.0  # two runs that are further apart are not both ordinary
# In noises. A run that is further from a level says no more against it, and a slow one says less: it may be bad.
_FARTHEST_BELOW = 4.5
_FARTHEST_ABOVE = 3.0
_MID_NIGHT_COST = 3.0  # in log-likelihood. Most changes come between two nights


@dataclass(frozen=True)
class Nights:
    """The log step time of each night, and how many runs stand behind it."""

    y: Floats
    runs: Ints  # of the night's last `CONFIRMING_RUNS`, those that agree with its value
    averaged_out: float  # the variance of single runs that these values no longer show


def night_numbers(labels: Sequence[Hashable]) -> Ints:
    """Number the night of each run, from 0. The runs of one night must be next to each other."""
    is_new = [False, *map(operator.ne, labels[1:], labels)][: len(labels)]
    return np.cumsum(is_new, dtype=np.int64)


def by_night(y: Floats, starts: Ints, noise: float) -> Nights:
    """Average the runs of each night, leaving out its bad ones. `starts` gives each night's first run.

    A night's last runs decide which are bad, so that reruns overrule the run that they repeat. Where two disagree the
    faster stands, since a bad run is nearly always slow. A night that ends on a faster run confirms nothing. Nor
    does one that is faster than the nights on both sides of it, since it takes a second night to show a recovery.
    """
    values = y[starts]
    counts = np.diff(starts, append=len(y))
    runs = np.ones(len(starts), np.int64)
    variance = 0.0
    for night in np.flatnonzero(counts > 1):
        own = y[starts[night] : starts[night] + counts[night]].tolist()
        usual = median_low(own[-CONFIRMING_RUNS:])
        agrees = [abs(value - usual) < _AGREEING_NOISES * noise for value in own]
        ordinary = [value for value, is_ordinary in zip(own, agrees, strict=True) if is_ordinary]
        values[night] = mean = fmean(ordinary)
        is_cleared = not agrees[-1] and own[-1] < usual
        runs[night] = 1 if is_cleared else sum(agrees[-CONFIRMING_RUNS:])
        variance += fmean([(value - mean) ** 2 for value in ordinary])
    lower_neighbour = np.minimum(np.append(values[0], values[:-1]), np.append(values[1:], np.inf))
    runs[values < lower_neighbour - _AGREEING_NOISES * noise] = 1
    return Nights(values, runs, variance / len(starts))


def first_run(y: Floats, near: range, night_start: int, levels: tuple[float, float], noise: float) -> int:
    """Find the run in `near` that began the second of two levels. It is `night_start` unless the runs disagree."""
    if len(near) < 2:
        return near.start
    distances = (y[near.start : near.stop] - np.array(levels)[:, None]) / noise
    before, after = np.clip(distances, -_FARTHEST_BELOW, _FARTHEST_ABOVE) ** 2 / 2
    costs = np.cumsum(before - after) - (before - after)
    costs[np.array(near) != night_start] += _MID_NIGHT_COST
    return near[int(costs.argmin())]
