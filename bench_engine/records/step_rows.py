"""A run's rows of `steps`, kept in a form that stays small for a run of a million steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, overload

from bench_core.logs.model import Training
from bench_core.mfu.measurement import Measurement
from bench_core.rows import StepRow, TrainingRow


class _Columns(NamedTuple):
    """The steps of one training, in order."""

    key: TrainingRow
    numbers: list[int]
    times_s: list[float | None]
    losses: list[float | None]
    in_window: list[bool]

    def row(self, index: int) -> StepRow:
        return {
            **self.key,
            "step": self.numbers[index],
            "step_time_s": self.times_s[index],
            "loss": self.losses[index],
            "in_window": self.in_window[index],
        }


class StepRows(Sequence[StepRow]):
    """The rows of a run's steps. Each is made when it is asked for, so changing one changes nothing here."""

    def __init__(self) -> None:
        self._trainings: list[_Columns] = []

    def add(self, key: TrainingRow, training: Training, measurement: Measurement, times_s: Mapping[int, float]) -> None:
        """Add a training's steps. `times_s` has the time of each that has one, by its number."""
        numbers = sorted(training.steps)
        losses = [training.steps[number].loss for number in numbers]
        times = [times_s.get(number) for number in numbers]
        self._trainings.append(_Columns(key, numbers, times, losses, _in_window(numbers, measurement)))

    def __len__(self) -> int:
        return sum(len(columns.numbers) for columns in self._trainings)

    def __iter__(self) -> Iterator[StepRow]:
        for columns in self._trainings:
            yield from map(columns.row, range(len(columns.numbers)))

    @overload
    def __getitem__(self, index: int) -> StepRow: ...

    @overload
    def __getitem__(self, index: slice) -> list[StepRow]: ...

    def __getitem__(self, index: int | slice) -> StepRow | list[StepRow]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        position = range(len(self))[index]
        for columns in self._trainings:
            if position < len(columns.numbers):
                break
            position -= len(columns.numbers)
        return columns.row(position)


def _in_window(numbers: list[int], measurement: Measurement) -> list[bool]:
    """Tell which steps are in the steady window. The profiled ones are not, unless it has no others."""
    first, last = measurement.window_first, measurement.window_last
    if first is None or last is None:
        return [False] * len(numbers)
    profiled = set(measurement.profiled_steps or ())
    unprofiled = [first <= number <= last and number not in profiled for number in numbers]
    return unprofiled if any(unprofiled) else [first <= number <= last for number in numbers]
