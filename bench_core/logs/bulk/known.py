"""What a training already holds of some steps, as arrays, to compare their repeats with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from bench_core.logs.bulk.figures import Floats, Indices, Mask
from bench_core.logs.model import SAME_PACE, Step, Training

MARGIN = 0.99  # a figure this near to a tolerance is left to the rules, so that our rounding decides nothing

_UNKNOWN = Step(0)
_COPY_AFTER = 1.5  # look-ups for each entry


class _Table:
    """Looks up many steps at once in a dict whose values, once there, stand.

    Where hosts come one after another, each asks for every step again. So it copies the dict into arrays, once the
    look-ups that a copy would have saved have cost more than one.
    """

    def __init__(self) -> None:
        self._copied: Mapping[int, Any] | None = None
        self._numbers: Indices = np.zeros(0, np.intp)
        self._values: Floats = np.zeros(0)
        self._look_ups = 0

    def values(self, held: Mapping[int, Any], field: str | None, numbers: Indices) -> Floats:
        """Give a field of each of these entries, or with no field any number. It is NaN where there is none."""
        values = self._of_copy(numbers) if self._copied is held else np.full(len(numbers), np.nan)
        missing = np.flatnonzero(np.isnan(values))
        if not missing.size:
            return values
        values[missing] = _looked_up(held, field, numbers[missing].tolist())
        self._look_ups += int(np.count_nonzero(~np.isnan(values[missing])))
        if held and self._look_ups > _COPY_AFTER * len(held):
            ordered = sorted(held)
            self._copied = held
            self._numbers = np.array(ordered, np.intp)
            self._values = _looked_up(held, field, ordered)
            self._look_ups = 0
        return values

    def _of_copy(self, numbers: Indices) -> Floats:
        start = np.searchsorted(self._numbers, numbers[0]) if numbers.size else 0
        neighbours = slice(start, start + len(numbers))
        if np.array_equal(self._numbers[neighbours], numbers):  # as is usual, and far cheaper than a search for each
            return self._values[neighbours].copy()
        at = np.minimum(np.searchsorted(self._numbers, numbers), len(self._numbers) - 1)
        return np.where(self._numbers[at] == numbers, self._values[at], np.nan)


def _looked_up(held: Mapping[int, Any], field: str | None, numbers: list[int]) -> Floats:
    if field is None:
        return np.where(np.fromiter(map(held.__contains__, numbers), bool), 0.0, np.nan)
    return np.array([*map(attrgetter(field), [held.get(number, _UNKNOWN) for number in numbers])], np.float64)


class Tables:
    """The tables of one log, which last from span to span."""

    def __init__(self) -> None:
        self.steps = _Table()
        self.ratios = _Table()
        self.fields: dict[str, _Table] = defaultdict(_Table)
        self.scalars: dict[str, _Table] = defaultdict(_Table)


class KnownSteps:
    """Answers for each of some reports what the training holds of its step, at the time of asking."""

    def __init__(self, training: Training, numbers: Indices, tables: Tables) -> None:
        self._training = training
        self._tables = tables
        if (numbers[1:] > numbers[:-1]).all():  # as one host's are
            self._numbers = numbers
            self._first_reports = self._step_of_report = np.arange(len(numbers))
        else:
            self._numbers, self._first_reports, self._step_of_report = np.unique(
                numbers, return_index=True, return_inverse=True
            )

    def is_new(self) -> Mask:
        """Whether it is the first report of a step that the training lacks."""
        is_lacking = np.isnan(self._tables.steps.values(self._training.steps, None, self._numbers))
        is_new = np.zeros(len(self._step_of_report), bool)
        is_new[self._first_reports[is_lacking]] = True
        return is_new

    def is_first(self) -> Mask:
        """Whether it is the first of these reports of its step."""
        is_first = np.zeros(len(self._step_of_report), bool)
        is_first[self._first_reports] = True
        return is_first

    def field(self, name: str) -> Floats:
        """One field of its step, with NaN where that has none."""
        return self._tables.fields[name].values(self._training.steps, name, self._numbers)[self._step_of_report]

    def has_scalars(self, tags: Iterable[str]) -> Mask:
        """Whether its step has all these scalars. A shape does not tell which tag one with digits stands for."""
        has_all = np.ones(len(self._numbers), bool)
        for tag in tags:
            if "1" in tag or tag not in self._training.scalars:
                return np.zeros(len(self._step_of_report), bool)
            has_all &= ~np.isnan(self._tables.scalars[tag].values(self._training.scalars[tag], None, self._numbers))
        return has_all[self._step_of_report]

    def note_same_pace(self, reports: Mask) -> None:
        """Note that the steps of some reports have had a repeat, which took as long to within the tolerance."""
        is_repeated = np.zeros(len(self._numbers), bool)
        is_repeated[self._step_of_report[reports]] = True
        numbers = self._numbers[is_repeated]
        ratios = self._training.repeat_ratios
        unnoted = numbers[np.isnan(self._tables.ratios.values(ratios, None, numbers))]
        ratios.update(dict.fromkeys(unnoted.tolist(), 1.0))


def is_same_pace(reported: Floats, known: Floats) -> Mask:
    """Say of each time or rate whether it is well within the tolerance of the known one."""
    return np.maximum(reported, known) < MARGIN * SAME_PACE * np.minimum(reported, known)
