"""Notice when the hosts or the restarts of one training report different times for the same steps."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import median

from bench_core.logs.model import SAME_PACE, Training
from bench_core.mfu.window import ENOUGH_STEPS

_LASTING_STEPS = 5  # a host may be late for one step and early for the next, and a restart warms up again


def time_disagreement(training: Training, window: Sequence[int], times: Mapping[int, float]) -> list[str]:
    """Warn if another report is over 10% slower, or faster, for five steps of the window in a row or for all."""
    ratios = training.repeat_ratios
    compared = [number for number in window if number in ratios]
    needed = max(min(_LASTING_STEPS, len(compared)), min(ENOUGH_STEPS, len(window)))
    for side, group in groupby(compared, key=lambda number: _side(ratios[number])):
        numbers = list(group)
        if side and len(numbers) >= needed:
            ratio = median(ratios[number] for number in numbers)
            difference = f"another's steps take {ratio:.2f} times as long as the first's"
            if timed := [times[number] for number in numbers if number in times]:
                difference = f"the first reports {median(timed):.4g} s and another {median(timed) * ratio:.4g} s"
            return [
                f"Hosts or restarts disagree on the step time from step {numbers[0]}: {difference}. The first is used."
            ]
    return []


def _side(ratio: float) -> str | None:
    if ratio > SAME_PACE:
        return "slower"
    return "faster" if ratio < 1 / SAME_PACE else None
