"""Choose the steps that stand for a device's steady work."""

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.timeline import Role, Timeline, Times

_MADS = 4.5  # three standard deviations of normal noise
_LEAST_TOLERANCE = 0.05
_LONGEST_PERIOD = 64


def typical_steps(timeline: Timeline, bounds: Times) -> tuple[int, NDArray[np.bool_]]:
    """Give how many steps make one round of the work, and which steps are typical.

    Where an optimizer runs only every few steps, whole rounds count, or the answer would depend on the trace's window.
    """
    first = int(timeline.steps.first_lacks_its_gap) if timeline.steps else 0
    starts = np.sort(timeline.events.start[timeline.events.role == Role.WORK])
    ops = np.diff(np.searchsorted(starts, bounds))
    periods = range(1, min(len(ops) // 2, _LONGEST_PERIOD) + 1)
    period = next((each for each in periods if (ops[each:] == ops[:-each]).all()), 1)
    rounds = (len(ops) - first) // period
    is_typical = np.zeros(len(ops), bool)
    counted = slice(len(ops) - rounds * period, None)
    is_typical[counted] = _near_the_median(np.diff(bounds)[counted].reshape(rounds, period).sum(axis=1)).repeat(period)
    return period, is_typical


def _near_the_median(lengths: Times) -> NDArray[np.bool_]:
    """Tell the steps near the median from those that the profiler's start, an evaluation or a stall has stretched."""
    usual = np.median(lengths)
    distances = np.abs(lengths - usual)
    is_near: NDArray[np.bool_] = distances <= max(_MADS * np.median(distances), _LEAST_TOLERANCE * usual)
    return is_near
