"""Some healthy step lines in a row, whose hosts are all steadily in one training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench_core.logs.bulk.columns import Columns
from bench_core.logs.bulk.figures import Floats, Indices
from bench_core.logs.bulk.known import KnownSteps, Tables
from bench_core.logs.bulk.layouts import Kind
from bench_core.logs.model import Training
from bench_core.logs.plain_text import plain_text
from bench_core.logs.stream import Stream


@dataclass(frozen=True, kw_only=True)
class Source:
    """What reading in bulk needs from the reader of one file."""

    read: Callable[[bytes, int, int], None]  # applies the rules to the lines between two offsets of a text
    decoded: Callable[[bytes], str]  # with its secrets hidden
    wants_every_line: Callable[[], bool]
    # By a host's prefix, a line's markers and whether it reports a step, if that is decided.
    stream_of: Callable[[bytes, Sequence[int], bool], Stream | None]


@dataclass(frozen=True, kw_only=True)
class Span:
    """The healthy step lines between two others that hold a marker. Each is a row, and they are numbered from 0."""

    source: Source
    columns: Columns
    within: slice  # the rows of `columns` that it has
    kinds: dict[int, Kind]  # by their values in `kind`
    training: Training
    streams: list[Stream]
    stream: Indices  # of each row, as its position in `streams`
    tables: Tables

    @property
    def kind(self) -> Indices:
        """The kind of each row."""
        return self.columns.kind[self.within]

    @cached_property
    def last_rows(self) -> Indices:
        """The last row of each stream."""
        last = np.zeros(len(self.streams), np.intp)
        np.maximum.at(last, self.stream, np.arange(len(self.stream)))
        return last

    def figure(self, name: str) -> Floats:
        """One figure of each row, with NaN where it has none."""
        return self.columns.figure(name)[self.within]

    def known(self, numbers: Indices) -> KnownSteps:
        """What the training holds of these steps."""
        return KnownSteps(self.training, numbers, self.tables)

    def text(self, rows: Indices) -> bytes:
        """The lines of some rows, joined."""
        return self.columns.text_of(rows + self.within.start)

    def lines(self, rows: Indices) -> list[str]:
        """The lines of some rows, as a rule would get them."""
        return decoded_lines(self.text(rows), self.source.decoded)


def decoded_lines(text: bytes, decoded: Callable[[bytes], str]) -> list[str]:
    """Split whole lines, and make each what a rule would get."""
    return list(map(decoded, plain_text(text).splitlines(keepends=True)))


def by_stream(stream: Indices) -> Indices:
    """The order that sorts rows by their streams, and keeps that of each stream's rows."""
    return np.argsort(stream.astype(np.uint16), kind="stable")  # so short a type is sorted in linear time
