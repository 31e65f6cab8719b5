"""Pass over the step lines that only repeat another host's, without running Python for each.

Where every host prints every step, 63 lines in 64 may say nothing new. The result must be that of reading them all. So
a line is passed over only if its shape is that of a healthy step, its host is steadily in the one training, and its
figures would change nothing. Every other line that holds a marker goes to the rules.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.logs.bulk.columns import Columns, Floats, Indices, Shapes
from bench_core.logs.bulk.layouts import MEMORY, StepKind
from bench_core.logs.fields import LARGEST
from bench_core.logs.model import SAME_PACE, Step, Training
from bench_core.logs.repeats import LOSSES_DIFFER, loss_tolerance
from bench_core.logs.stream import COMPARED_STEPS, Stream

Mask = NDArray[np.bool_]

_WORTHWHILE_LINES = 128
_MARGIN = 0.99  # a figure this near to a tolerance is left to the rules, so that our rounding decides nothing
_UNKNOWN = Step(0)


@dataclass(frozen=True, kw_only=True)
class Source:
    """What passing over repeats needs from the reader of one file."""

    read: Callable[[bytes, int, int], None]  # applies the rules to the lines between two offsets of a text
    wants_every_line: Callable[[], bool]
    stream_of: Callable[[bytes, Sequence[int]], Stream | None]  # by a host's prefix and markers, if that is decided


class _Host(NamedTuple):
    """One host in a span."""

    stream: Stream
    last_row: int


class Repeats:
    """Reads the pieces of a log in which most lines are repeats."""

    def __init__(self) -> None:
        self._shapes = Shapes()

    def read(self, source: Source, text: bytes, start: int, stop: int) -> None:
        """Read the whole lines between two offsets."""
        _Piece(source, text, Columns(text, start, stop, self._shapes)).read()


class _Piece:
    """Some lines of a log. A span of them is given by their positions, and its rows are its healthy step lines."""

    def __init__(self, source: Source, text: bytes, columns: Columns) -> None:
        self._source = source
        self._text = text
        self._columns = columns

    def read(self) -> None:
        """Read the notable lines in full, and the long spans between them in bulk."""
        count = len(self._columns.starts) - 1
        firsts = np.append(0, self._columns.notable + 1)
        stops = np.append(self._columns.notable, count)
        is_long = stops - firsts >= _WORTHWHILE_LINES
        done = 0
        for first, stop in zip(firsts[is_long].tolist(), stops[is_long].tolist(), strict=True):
            self._read_in_full(done, first)
            self._read_span(first, stop)
            done = stop
        self._read_in_full(done, count)

    def _read_in_full(self, first: int, stop: int) -> None:
        if first < stop:
            self._source.read(self._text, int(self._columns.starts[first]), int(self._columns.starts[stop]))

    def _read_rows(self, rows: Indices) -> None:
        lines = self._columns.lines[rows]
        bounds = map(slice, self._columns.starts[lines].tolist(), self._columns.starts[lines + 1].tolist())
        if text := b"".join(map(self._text.__getitem__, bounds)):
            self._source.read(text, 0, len(text))

    def _read_span(self, first: int, stop: int) -> None:
        """Read a span with no notable line. Where a host is not steady, its first half may make it so."""
        if stop - first < _WORTHWHILE_LINES:
            self._read_in_full(first, stop)
        elif self._source.wants_every_line() or not self._read_in_bulk(first, stop):
            self._read_span(first, (first + stop) // 2)
            self._read_span((first + stop) // 2, stop)

    def _read_in_bulk(self, first: int, stop: int) -> bool:
        """Read a span if all its hosts are steadily in one training, and say whether that was done."""
        columns = self._columns
        rows = np.arange(*np.searchsorted(columns.lines, (first, stop)))
        if not rows.size:
            return True
        kinds = {index: columns.kinds[index] for index in np.flatnonzero(np.bincount(columns.kind[rows])).tolist()}
        hosts = self._steady_hosts(rows, list(kinds.values()))
        trainings = {host.stream.training for host in hosts}
        training = trainings.pop() if len(trainings) == 1 else None
        if training is None or columns.number[rows].min() < training.first + COMPARED_STEPS:
            return False
        if any(kind.repeated.format is not training.format for kind in kinds.values()):
            return False
        self._read_steps(rows, kinds, hosts, training)
        for host in hosts:
            host.stream.last_step = int(columns.number[host.last_row])
        return True

    def _steady_hosts(self, rows: Indices, kinds: Sequence[StepKind]) -> list[_Host]:
        """The hosts that have rows, in the order of their last. Empty unless all of them are steady."""
        columns = self._columns
        last = np.full(len(columns.hosts), -1)
        np.maximum.at(last, columns.host[rows], rows)
        hosts = []
        for row in np.sort(last[last >= 0]).tolist():
            streams = {self._source.stream_of(columns.hosts[columns.host[row]], kind.markers) for kind in kinds}
            stream = streams.pop() if len(streams) == 1 else None
            if stream is None or not stream.is_steady or stream.counts:
                return []
            hosts.append(_Host(stream, row))
        return hosts

    def _read_steps(self, rows: Indices, kinds: dict[int, StepKind], hosts: list[_Host], training: Training) -> None:
        """Give the rules each step's first report, and then the repeats that add to it or differ from it."""
        columns = self._columns
        distinct, first_rows, step_of_row = np.unique(columns.number[rows], return_index=True, return_inverse=True)
        numbers = distinct.tolist()
        known = list(map(training.steps.get, numbers))
        is_first = np.zeros(len(rows), bool)
        if not all(known):
            is_first[first_rows[[step is None for step in known]]] = True
            self._read_rows(rows[is_first])
            known = list(map(training.steps.get, numbers))
        keeps_scalars = hosts[0].stream.run.keeps_scalars
        steps = _KnownSteps(training, numbers, [step or _UNKNOWN for step in known], keeps_scalars)
        uncompared = columns.host[[host.last_row for host in hosts if not host.stream.has_been_compared]]
        is_read = self._holds_most_memory(rows) | np.isin(columns.host[rows], uncompared)
        for index, kind in kinds.items():
            of_kind = columns.kind[rows] == index
            figures = {name: values[rows[of_kind]] for name, values in columns.figures.items()}
            is_read[of_kind] |= ~steps.adds_nothing(kind, step_of_row[of_kind], figures)
            if any(name in kind.fields for name in kind.repeated.compared if name != "loss"):
                _note_same_pace(training, distinct[step_of_row[of_kind & ~is_read & ~is_first]])
        self._read_out_of_turn(rows[is_read & ~is_first], rows[is_first], training)

    def _holds_most_memory(self, rows: Indices) -> Mask:
        is_most = np.zeros(len(rows), bool)
        if MEMORY in self._columns.figures:
            memory = self._columns.figures[MEMORY][rows]
            is_most[np.where(memory < LARGEST, memory, 0).argmax()] = True
        return is_most

    def _read_out_of_turn(self, rows: Indices, read_before: Indices, training: Training) -> None:
        """Read rows after others that may follow them. What the latest line states, such as its batch, must stand."""
        stated = training.setup
        self._read_rows(rows)
        if training.setup is not stated and read_before.size and read_before[-1] > rows[-1]:
            training.setup = stated.filled_from(training.setup)


class _KnownSteps:
    """What a training holds of some steps, as arrays, to compare their repeats with."""

    def __init__(self, training: Training, numbers: list[int], steps: list[Step], keeps_scalars: bool) -> None:
        self._training = training
        self._numbers = numbers
        self._steps = steps
        self._keeps_scalars = keeps_scalars

    def adds_nothing(self, kind: StepKind, step_of_row: Indices, figures: dict[str, Floats]) -> Mask:
        """Say of each repeat of one kind whether the rules would learn nothing from it."""
        compared = kind.repeated.compared
        if not compared:  # its rule takes such a repeat by its number alone
            return ~np.isnan(self._field("time_s") + self._field("loss"))[step_of_row]
        is_same = np.full(len(step_of_row), bool(self._training.setup.quantized or not kind.says_quantized))
        for name in kind.fields:
            known = self._field(name)[step_of_row]
            is_same &= ~np.isnan(known)
            if name == "loss" and LOSSES_DIFFER not in self._training.warnings:
                is_same &= abs(figures[name] - known) < _MARGIN * loss_tolerance(known)
            elif name != "loss" and name in compared:
                is_same &= np.maximum(figures[name], known) < _MARGIN * SAME_PACE * np.minimum(figures[name], known)
        for tag in kind.tags if self._keeps_scalars else ():
            noted = self._training.scalars.get(tag, {})
            is_same &= np.fromiter(map(noted.__contains__, self._numbers), bool)[step_of_row]
        return is_same

    def _field(self, name: str) -> Floats:
        """One field of each step, with NaN where it has none."""
        return np.array(list(map(attrgetter(name), self._steps)), np.float64)


def _note_same_pace(training: Training, numbers: Indices) -> None:
    """Note that these steps have had a repeat, which took as long to within the tolerance."""
    changes = np.diff(numbers, prepend=-1) != 0
    unnoted = set(numbers[changes].tolist()).difference(training.repeat_ratios)
    training.repeat_ratios.update(dict.fromkeys(unnoted, 1.0))
