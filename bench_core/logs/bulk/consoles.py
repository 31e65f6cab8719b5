"""Read a span of the Trainer's output: the frames of each host's bar, and the records that are printed between them.

This is what `Console` does while its bar is drawn for every step.
"""

from collections.abc import Sequence

import numpy as np

from bench_core.logs.bulk.bar_layouts import EPOCH, LOSS, RecordKind, is_plain
from bench_core.logs.bulk.figures import Indices, Mask
from bench_core.logs.bulk.frames import Frames
from bench_core.logs.bulk.known import KnownSteps, is_same_pace
from bench_core.logs.bulk.span import Span, by_stream
from bench_core.logs.fields import LARGEST
from bench_core.logs.formats.huggingface.console import Console, Standing, console_of
from bench_core.logs.formats.huggingface.history import TRAINER
from bench_core.logs.formats.huggingface.records import Record, printed_records
from bench_core.logs.model import Step


def read_consoles(span: Span) -> bool:
    """Read the span unless something in it is irregular, and say whether that was done."""
    consoles = [console_of(stream) for stream in span.streams]
    standings = [standing for console in consoles if (standing := console.standing())]
    if len(standings) < len(consoles) or not all(is_plain(each.waiting[1]) for each in standings if each.waiting):
        return False
    loss = span.figure(LOSS)
    is_record = ~np.isnan(loss)
    frames = Frames(span, np.flatnonzero(~is_record), [each.pace for each in standings])
    if (loss == 0).any() or not frames.are_regular():
        return False
    rows = np.flatnonzero(is_record)
    rows = rows[by_stream(span.stream[rows])]
    rows = rows[~_are_echoes(span, rows, standings)]
    is_held = np.array([each.holds_back for each in standings])[span.stream[rows]]
    records = _Records(span, rows[~is_held], standings, frames)
    if not records.are_regular():
        return False
    _report_times(span, frames)
    for console, pace in zip(consoles, frames.last_paces(), strict=True):
        console.pass_over_frames(pace)
    records.report(consoles)
    _hold(span, rows[is_held], consoles)
    _report_memory(span)
    return True


def _report_memory(span: Span) -> None:
    """Read the records that state the most memory, which may otherwise add nothing to their steps."""
    keys = {key for kind in span.kinds.values() if isinstance(kind, RecordKind) for key in kind.memory_keys}
    for key in keys:
        memory = span.figure(key)
        row = np.where(memory < LARGEST, memory, -np.inf).argmax()
        (record,) = _records(span, np.array([row]))
        span.streams[0].hold(record.memory_bytes)


def _report_times(span: Span, frames: Frames) -> None:
    """Report each step's first time, and then the repeats that differ from it."""
    in_order = np.argsort(frames.row[frames.updates], kind="stable")
    updates, seconds = frames.updates[in_order], frames.seconds[in_order]
    numbers = frames.done[updates].astype(np.intp)

    def report(chosen: Mask) -> None:
        steps = map(Step, numbers[chosen].tolist(), seconds[chosen].tolist())
        for index, step in zip(frames.stream[updates[chosen]].tolist(), steps, strict=True):
            span.streams[index].step(TRAINER, step)

    known = span.known(numbers)
    is_first = known.is_new()
    report(is_first)
    is_same = is_same_pace(seconds, known.field("time_s")) & ~is_first
    known.note_same_pace(is_same)
    span.streams[0].run.repeats_compared += int(np.count_nonzero(is_same))
    report(~is_same & ~is_first)


class _Records:
    """The records that take their numbers from the frames under them, sorted by stream.

    One that was already waiting for its frame has the row -1.
    """

    def __init__(self, span: Span, rows: Indices, standings: Sequence[Standing], frames: Frames) -> None:
        self._span = span
        self._standings = standings
        self._frames = frames
        waiting = np.flatnonzero([each.waiting is not None for each in standings])
        stream = np.append(waiting, span.stream[rows])
        order = by_stream(stream)
        self._stream = stream[order]
        self._row = np.append(np.full(len(waiting), -1), rows)[order]
        self._frame = frames.after(self._stream, self._row)
        self._is_placed = np.append(frames.stream, -1)[self._frame] == self._stream

    def are_regular(self) -> bool:
        """Whether the bar is drawn again under each record, before any other record or step."""
        is_alone = np.diff(self._frame) > 0
        return bool(is_alone.all() and not self._frames.is_update[self._frame[self._is_placed]].any())

    def report(self, consoles: Sequence[Console]) -> None:
        """Report the records that add to their steps, and leave each console as its last record would."""
        placed = np.flatnonzero(self._is_placed)
        last_recorded = dict(self._last_of_each_stream(placed, self._numbers(placed)))
        placed = placed[np.argsort(self._frames.row[self._frame[placed]], kind="stable")]
        known = self._span.known(self._numbers(placed))
        is_first = known.is_first()
        self._place(placed[is_first & ~self._adds_nothing(placed, known)], consoles)
        self._place(placed[~is_first & ~self._adds_nothing(placed, known)], consoles)
        for index, number in last_recorded.items():
            consoles[index].pass_over_placing(number)
        printed = np.flatnonzero(self._row >= 0)
        lasts = [at for _, at in self._last_of_each_stream(printed, printed)]
        for at, record in zip(lasts, _records(self._span, self._row[lasts]), strict=True):
            consoles[self._stream[at]].pass_over_records(record, waiting=0 if self._is_placed[at] else 1)

    def _numbers(self, chosen: Indices) -> Indices:
        return self._frames.done[self._frame[chosen]].astype(np.intp)

    def _last_of_each_stream(self, chosen: Indices, values: Indices) -> list[tuple[int, int]]:
        stream = self._stream[chosen]
        is_last = np.diff(stream, append=-1) != 0
        return list(zip(stream[is_last].tolist(), values[is_last].tolist(), strict=True))

    def _adds_nothing(self, placed: Indices, known: KnownSteps) -> Mask:
        span = self._span
        rows = self._row[placed]
        adds_nothing = np.zeros(len(placed), bool)
        for index, kind in span.kinds.items():
            if isinstance(kind, RecordKind):
                is_known = (rows >= 0) & (span.kind[rows] == index)
                for name in kind.fields:
                    is_known &= ~np.isnan(known.field(name))
                if span.streams[0].run.keeps_scalars:
                    is_known &= known.has_scalars(kind.tags)
                adds_nothing |= is_known
        return adds_nothing

    def _place(self, chosen: Indices, consoles: Sequence[Console]) -> None:
        rows = self._row[chosen]
        printed = iter(_records(self._span, rows[rows >= 0]))
        for row, index, number in zip(
            rows.tolist(), self._stream[chosen].tolist(), self._numbers(chosen).tolist(), strict=True
        ):
            console = consoles[index]
            waiting = self._standings[index].waiting if row < 0 else None
            step, record = waiting or console.with_step(next(printed))
            console.place(step, record, number)


def _hold(span: Span, rows: Indices, consoles: Sequence[Console]) -> None:
    """Give the consoles the records that they hold back. Of those in a row with one epoch, only the last is read."""
    stream = span.stream[rows]
    is_last = np.diff(span.figure(EPOCH)[rows], append=np.nan) != 0
    is_last |= (np.diff(stream, append=-1) != 0) | (np.diff(span.kind[rows], append=-1) != 0)
    lasts = np.flatnonzero(is_last)
    counts = np.diff(lasts, prepend=-1).tolist()
    for index, record, count in zip(stream[lasts].tolist(), _records(span, rows[lasts]), counts, strict=True):
        consoles[index].pass_over_records(record, waiting=count)


def _are_echoes(span: Span, rows: Indices, standings: Sequence[Standing]) -> Mask:
    """Say of each record whether it has the values of its stream's last one, as another host's has."""
    stream = span.stream[rows]
    loss = span.figure(LOSS)[rows]
    is_first = np.diff(stream, prepend=-1) != 0
    latest = [each.latest and each.latest.loss for each in standings]
    loss_before = np.where(is_first, np.array(latest, np.float64)[stream], np.roll(loss, 1))
    is_echo = np.isclose(loss, loss_before, rtol=1e-9, atol=0)
    firsts = np.flatnonzero(is_echo & is_first)
    for at, record in zip(firsts.tolist(), _records(span, rows[firsts]), strict=True):
        before = standings[stream[at]].latest
        is_echo[at] = before is not None and before.values == record.values
    others = np.flatnonzero(is_echo & ~is_first)
    is_echo[others] = list(map(_have_same_values, span.lines(rows[others]), span.lines(rows[others - 1])))
    return is_echo


def _have_same_values(line: str, other: str) -> bool:
    if line.partition("{")[2] == other.partition("{")[2]:
        return True
    return _record_in(line).values == _record_in(other).values


def _records(span: Span, rows: Indices) -> list[Record]:
    return list(map(_record_in, span.lines(rows)))


def _record_in(line: str) -> Record:
    """The record that a line's shape shows. It is empty if hiding a secret has broken it."""
    return next(iter(printed_records(line)), Record({}, line))
