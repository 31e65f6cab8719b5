"""Cut a piece of a log into the spans that can be read in bulk, and give the lines between them to the rules."""

from collections.abc import Iterable

import numpy as np

from bench_core.logs.bulk.bar_layouts import RecordKind
from bench_core.logs.bulk.columns import Columns, Shapes, numbered
from bench_core.logs.bulk.consoles import read_consoles
from bench_core.logs.bulk.figures import NUMBER
from bench_core.logs.bulk.known import Tables
from bench_core.logs.bulk.layouts import Kind, StepKind
from bench_core.logs.bulk.span import Source, Span
from bench_core.logs.bulk.steps import read_steps
from bench_core.logs.bulk.timers import read_timers
from bench_core.logs.formats import deepspeed
from bench_core.logs.formats.huggingface.history import TRAINER
from bench_core.logs.stream import COMPARED_STEPS, Stream

_WORTHWHILE_LINES = 64


class BulkReader:
    """Reads the pieces of one log, and keeps what it learns from each for the next."""

    def __init__(self) -> None:
        self._shapes = Shapes()
        self._tables = Tables()

    def read(self, source: Source, text: bytes, start: int, stop: int) -> None:
        """Read the whole lines between two offsets."""
        _Piece(source, text, Columns(text, start, stop, self._shapes), self._tables).read()


class _Piece:
    """Some lines of a log, which are known by their positions."""

    def __init__(self, source: Source, text: bytes, columns: Columns, tables: Tables) -> None:
        self._source = source
        self._text = text
        self._columns = columns
        self._tables = tables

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

    def _read_span(self, first: int, stop: int) -> None:
        """Read a span with no notable line. Where a host is not steady, its first half may make it so."""
        if stop - first < _WORTHWHILE_LINES:
            self._read_in_full(first, stop)
        elif self._source.wants_every_line() or not self._read_in_bulk(first, stop):
            self._read_span(first, (first + stop) // 2)
            self._read_span((first + stop) // 2, stop)

    def _read_in_bulk(self, first: int, stop: int) -> bool:
        """Read a span if all its hosts are steadily in one training, and say whether that was done."""
        rows = slice(*np.searchsorted(self._columns.lines, (first, stop)).tolist())
        if rows.start == rows.stop:
            return True
        span = self._steady_span(rows)
        if span is None:
            return False
        format = span.training.format
        if format is TRAINER:
            return read_consoles(span)
        if not span.streams[0].run.has_many_repeats and _has_repeats(span):
            return False  # the first ones are all compared
        if format is deepspeed.OUTPUT:
            return read_timers(span)
        read_steps(span)
        return True

    def _steady_span(self, rows: slice) -> Span | None:
        """Give some rows as a span, if their hosts are steady and past the start of one training of their format."""
        columns = self._columns
        kinds = {index: columns.kinds[index] for index in np.flatnonzero(np.bincount(columns.kind[rows])).tolist()}
        hosts, host_of_row = numbered(columns.host[rows])
        streams: dict[Stream, int] = {}
        stream_of_host = []
        for host in hosts.tolist():
            stream = self._steady_stream(columns.hosts[host], kinds.values())
            if stream is None:
                return None
            stream_of_host.append(streams.setdefault(stream, len(streams)))
        trainings = {stream.training for stream in streams}
        training = trainings.pop() if len(trainings) == 1 else None
        if training is None or (columns.figure(NUMBER)[rows] < training.first + COMPARED_STEPS).any():
            return None
        formats = {kind.repeated.format if isinstance(kind, StepKind) else TRAINER for kind in kinds.values()}
        if formats != {training.format}:
            return None
        return Span(
            source=self._source,
            columns=columns,
            within=rows,
            kinds=kinds,
            training=training,
            streams=list(streams),
            stream=np.array(stream_of_host)[host_of_row],
            tables=self._tables,
        )

    def _steady_stream(self, prefix: bytes, kinds: Iterable[Kind]) -> Stream | None:
        streams = {self._source.stream_of(prefix, kind.markers, not isinstance(kind, RecordKind)) for kind in kinds}
        stream = streams.pop() if len(streams) == 1 else None
        return stream if stream and stream.is_steady and not stream.counts else None


def _has_repeats(span: Span) -> bool:
    numbers = span.figure(NUMBER)
    return bool((np.diff(numbers, prepend=span.training.last) <= 0).any())
