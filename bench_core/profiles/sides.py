"""The profiles on the two sides of a comparison, and how a figure of theirs moves and varies."""

from collections.abc import Sequence
from statistics import median, stdev

from bench_core.profiles.matching import Group, identity, matched_ops
from bench_core.profiles.model import Part, Profile

ENOUGH_RUNS = 5
SIGMAS = 3

_LARGE_OP = 0.02  # of compute
_SAME_CALLS = 1.05  # times as many, since one may fall on either side of a step's end


class Sides:
    """The two sides of a comparison. A list of values has one for each profile, with those from before first."""

    def __init__(self, before: Sequence[Profile], after: Sequence[Profile]) -> None:
        self.before = before
        self.after = after
        self.all = [*before, *after]
        self.groups = list(matched_ops(before, after))

    def of_part(self, part: Part) -> list[float]:
        """Give a part's seconds in a typical step."""
        return [each.step.of(part) for each in self.all]

    def levels(self, values: list[float]) -> tuple[float, float]:
        """Give the median of each side."""
        return median(values[: len(self.before)]), median(values[len(self.before) :])

    def moved(self, values: list[float]) -> float:
        """Give how far the median has moved."""
        before, after = self.levels(values)
        return after - before

    def is_beyond_noise(self, values: list[float]) -> bool:
        """Say whether it has moved further than the earlier runs vary."""
        return abs(self.moved(values)) > self.spread(values)

    def spread(self, values: list[float]) -> float:
        """Give how far the earlier runs' values lie apart by chance. Of many, the oddest may have had a bad host."""
        earlier = values[: len(self.before)]
        if len(earlier) > ENOUGH_RUNS:
            usual = median(earlier)
            earlier.remove(max(earlier, key=lambda each: abs(each - usual)))
        return SIGMAS * stdev(earlier) if len(earlier) > 1 else 0.0

    def paces(self) -> list[float]:
        """Give each large computing op's time after, against before. There are none unless they made the same calls."""
        least_s = _LARGE_OP * self.levels(self.of_part("compute"))[1]
        paces = []
        for group in self.groups:
            before_s, after_s = self.levels(times_of(group))
            ops = [op for own in group for op in own]
            if ops[0].part == "compute" and max(before_s, after_s) >= least_s:
                calls = calls_of(group)
                if max(calls) > _SAME_CALLS * min(calls) or len(set(map(identity, ops))) > 1 or not before_s:
                    return []
                paces.append(after_s / before_s)
        return paces


def times_of(group: Group) -> list[float]:
    """Give some ops' share of a typical step, in each profile."""
    return [sum(op.step_s for op in ops) for ops in group]


def calls_of(group: Group) -> list[float]:
    """Give their calls in it."""
    return [sum(op.step_count for op in ops) for ops in group]
