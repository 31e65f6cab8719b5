"""Tell whether a loss curve is the same as others, given how much those differ among themselves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

MARKS = 6
LEAST_LOSS_SHARE = 0.005  # another order of summation moves a loss by less

_LEAST_SHARE_OF_THE_TOP = 0.001  # of the curve's largest loss, for the steps at which it is near zero
_LEAST = 1e-4
_UNREPEATABLE_SHARE = 0.1  # a step whose standard deviation is more of its loss is not watched
_WIDEST_SHARE = 0.25  # of an allowance that a loss can stay within and be called the same
_GROSS_SHARE = 0.1

Curve = Mapping[str, float]  # the loss at some steps, by their numbers, in order


def marks_of(losses: Mapping[int, float | None]) -> dict[str, float]:
    """Reduce a training's losses to a curve of a few steps, evenly spaced from the first to the last."""
    steps = sorted(step for step, loss in losses.items() if loss is not None and math.isfinite(loss))
    chosen = {steps[round(mark * (len(steps) - 1) / (MARKS - 1))] for mark in range(MARKS)} if steps else set()
    return {str(step): losses[step] or 0.0 for step in sorted(chosen)}


def last_step(curve: Curve) -> str:
    """Give the step at which a curve ends. Curves that end at different steps may follow other schedules."""
    return list(curve)[-1]


def are_all_alike(curves: Sequence[Curve]) -> bool:
    """Say whether curves have the same steps, and are so close that none can leave a band around any of the others."""
    distinct = dict(zip(map(id, curves), curves, strict=True)).values()  # runs whose losses are equal may share them
    if len(set(map(tuple, distinct))) > 1:
        return False
    for losses in zip(*(curve.values() for curve in distinct), strict=True):
        lowest, highest = min(losses), max(losses)
        if highest - lowest > max(_LEAST, LEAST_LOSS_SHARE * min(abs(lowest), abs(highest))):
            return False
    return True


class Departure(NamedTuple):
    """The step at which a curve is furthest outside a band."""

    step: str
    usual: float
    loss: float

    @property
    def size(self) -> float:
        """How far it is, as a fraction of the usual loss."""
        return abs(self.loss - self.usual) / max(abs(self.usual), _LEAST)

    @property
    def is_gross(self) -> bool:
        """Whether it is too far for any change of rounding to explain."""
        return self.size > _GROSS_SHARE

    def describe(self) -> str:
        """Give the two losses and their step."""
        return f"{self.loss:.5g} at step {self.step}, in place of {self.usual:.5g}"


@dataclass(frozen=True)
class Band:
    """The usual loss and the allowance around it, at those steps at which the loss repeats."""

    usual: dict[str, float]
    allowance: dict[str, float]
    narrow: set[str]  # the steps at which staying inside shows that the loss is the same

    @classmethod
    def around(cls, curves: Sequence[Curve], *alike: Sequence[Curve]) -> "Band":
        """Learn the band of curves that end at one step. Each further group of like curves adds only to the spread.

        The allowance is a multiple of the standard deviation, which is larger the fewer curves have shown it. Chance
        passes it about once in ten thousand. With no two curves alike, it is the least that counts.
        """
        usual = {}
        allowance = {}
        narrow = set()
        least_of_all = max(_LEAST, _LEAST_SHARE_OF_THE_TOP * max(map(abs, curves[-1].values())))
        for step in curves[-1]:
            groups = [[curve[step] for curve in group if step in curve] for group in (curves, *alike)]
            freedom = sum(len(group) - 1 for group in groups if group)
            if 2 * len(groups[0]) < len(curves):  # too few of them have this step
                continue
            squares = sum(map(_sum_of_squares, filter(None, groups)))
            deviation = math.sqrt(squares / freedom) if freedom else 0.0
            spread = (5 + 50 / freedom + 50 / freedom**2) * deviation if freedom else 0.0
            middle = median(groups[0])
            least = max(LEAST_LOSS_SHARE * abs(middle), least_of_all)
            if spread <= least or deviation <= _UNREPEATABLE_SHARE * abs(middle):
                usual[step] = middle
                allowance[step] = max(spread, least)
                if spread <= max(_WIDEST_SHARE * abs(middle), least):
                    narrow.add(step)
        return cls(usual, allowance, narrow)

    def departure(self, curve: Curve) -> Departure | None:
        """Find where a curve leaves the band, if it does."""
        outside = []
        for step, usual in self.usual.items():
            if (distance := abs(curve.get(step, usual) - usual)) > self.allowance[step]:
                outside.append((distance, step))
        if not outside:
            return None
        _, step = max(outside)
        return Departure(step, self.usual[step], curve[step])


def _sum_of_squares(values: Sequence[float]) -> float:
    mean = sum(values) / len(values)
    return sum([(value - mean) * (value - mean) for value in values])


class LossChange(NamedTuple):
    """Whether the loss differs between two groups of runs. None stands for unknown."""

    changed: bool | None
    reason: str


def loss_change(before: Sequence[Curve], after: Sequence[Curve], like_before: Sequence[Curve] = ()) -> LossChange:
    """Compare the loss of two groups of runs. `like_before` are further runs that show how well it repeats."""
    if not before or not after:
        return LossChange(None, "A log gives no loss.")
    end = last_step(before[-1])
    if ends := {last_step(curve) for curve in after} - {end}:
        first = next(iter(before[-1]))  # which no schedule has affected yet
        starts = [
            [{first: curve[first]} for curve in group if first in curve] for group in (before, after, like_before)
        ]
        if starts[1] and (at_the_start := loss_change(starts[0], starts[1], starts[2])).changed:
            return at_the_start
        return LossChange(None, f"Their losses end at the steps {end} and {min(ends)}.")
    before = [curve for curve in before if last_step(curve) == end]
    like_before = [curve for curve in like_before if last_step(curve) == end]
    typical = {step: median(curve[step] for curve in after if step in curve) for step in after[-1]}
    band = Band.around(before, after, like_before)
    was_repeated = max(len(before), len(after), len(like_before)) > 1
    if departure := band.departure(typical):
        if was_repeated or departure.is_gross:
            return LossChange(True, f"It is {departure.describe()}.")
        return LossChange(None, f"It is {departure.describe()}, but no run was repeated to show its spread.")
    figures = f"{typical[end]:.5g} at step {end}, against {median(curve[end] for curve in before):.5g}"
    if end not in band.narrow:
        return LossChange(None, f"It is {figures}, but it varies too much between runs to tell.")
    return LossChange(False, f"It is {figures}.")
