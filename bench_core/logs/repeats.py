"""Join a step's first report to a repeat of it, by another host or after a restart, and note how they differ."""

from typing import TYPE_CHECKING, TypeVar

from bench_core.logs.model import Format, Step, Training

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Loss = TypeVar("Loss", float, "NDArray[np.float64]")

OTHER_RUNS = "If these logs are of different runs, give each on its own."
LOSSES_DIFFER = f"Repeats of one step show different losses. {OTHER_RUNS}"


def merge_repeat(training: Training, format: Format, known: Step, repeat: Step) -> Step:
    """Join two reports of one step, and note in the training how they differ."""
    if ratio := _time_ratio(known, repeat, max(format.time_resolution_s, training.format.time_resolution_s)):
        furthest = training.repeat_ratios.get(known.number, 1.0)
        if max(ratio, 1 / ratio) >= max(furthest, 1 / furthest):
            training.repeat_ratios[known.number] = ratio
    known = known.filled_from(repeat)
    if (
        not repeat.diverged
        and known.loss
        and repeat.loss
        and abs(repeat.loss - known.loss) > loss_tolerance(known.loss)
    ):
        training.warn_if_few(LOSSES_DIFFER)
    return known


def loss_tolerance(loss: Loss) -> Loss:
    """By how much another report of a step may differ from its loss."""
    return 0.05 * abs(loss) + 0.01


def _time_ratio(known: Step, repeat: Step, resolution_s: float) -> float | None:
    """How many times as long a step took by its repeat. Times that differ only in their last digit are the same."""
    if known.time_s and repeat.time_s:
        return repeat.time_s / known.time_s if abs(repeat.time_s - known.time_s) > 1.5 * resolution_s else 1.0
    if known.rate and repeat.rate:
        return known.rate / repeat.rate
    return None
