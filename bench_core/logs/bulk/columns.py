"""Turn a piece of a log into arrays of its step lines' hosts and figures, without running Python for each line."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench_core.logs.bulk.layouts import NUMBER, TO_SHAPE, Figure, StepKind, StepLayout, markers_of, step_layout

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]

_CHATTER = -1  # in place of a layout, for a line that holds no marker
_NOTABLE = -2  # and for one that the rules must see
_UNSEEN = -3
# A shape's key has each byte less this, which makes the digits the lowest bytes, so that one maximum makes them alike.
_SHIFT = ord("0")
_SHIFTED_NEWLINE = bytes([(ord("\n") - _SHIFT) % 256])
_KEY_TO_SHAPE = bytes((byte + _SHIFT) % 256 for byte in range(256)).translate(TO_SHAPE)
_PART_BYTES = 1 << 17  # so that a part's copies stay in the processor's cache
_MOST_SHAPE_BYTES = 8 << 20
_LINES_FOR_EACH_TRIAL = 8  # trying the rules on a shape costs as much as reading several lines


class _Codes(dict[bytes, int]):
    def __missing__(self, key: bytes) -> int:
        return _UNSEEN


class Shapes:
    """The shapes of line that a log has shown, each with its layout's position in `layouts`, or what it is instead."""

    def __init__(self) -> None:
        self.layouts: list[StepLayout] = []
        self._codes = _Codes()
        self._bytes = 0

    def of_lines(self, text: bytes, start: int, stop: int) -> tuple[Indices, Indices]:
        """Give the length and the code of each whole line between two offsets, and learn the shapes that are new."""
        if self._bytes > _MOST_SHAPE_BYTES:
            self.layouts = []
            self._codes.clear()
            self._bytes = 0
        lengths = []
        codes = []
        while start < stop:
            end = text.find(b"\n", start + _PART_BYTES, stop) + 1 or stop
            keys = _shape_keys(np.frombuffer(text, np.uint8, end - start, start))
            lengths.append(np.fromiter(map(len, keys), np.intp, len(keys)))
            codes.append(self._codes_of(keys))
            start = end
        return np.concatenate(lengths), np.concatenate(codes)

    def _codes_of(self, keys: Sequence[bytes]) -> Indices:
        codes = np.fromiter(map(self._codes.__getitem__, keys), np.intp, len(keys))
        unseen = np.flatnonzero(codes == _UNSEEN)
        if unseen.size:
            new = [keys[index] for index in unseen.tolist()]
            self._learn(list(dict.fromkeys(new)), trials=len(keys) // _LINES_FOR_EACH_TRIAL)
            codes[unseen] = [self._codes.get(key, _NOTABLE) for key in new]
        return codes

    def _learn(self, keys: Sequence[bytes], trials: int) -> None:
        self._bytes += sum(map(len, keys))
        shapes = [key.translate(_KEY_TO_SHAPE) for key in keys]
        marked = markers_of(shapes)
        self._codes.update((key, _CHATTER) for index, key in enumerate(keys) if index not in marked)
        for index, markers in islice(marked.items(), trials):
            if layout := step_layout(shapes[index], markers):
                self._codes[keys[index]] = len(self.layouts)
                self.layouts.append(layout)
            else:
                self._codes[keys[index]] = _NOTABLE


class Columns:
    """The whole lines between two offsets of a text.

    `starts` has each line's offset, and then the end's. `notable` lists the lines that the rules must see. `lines`
    lists the healthy step lines, and the other arrays have one row for each of those.
    """

    def __init__(self, text: bytes, start: int, stop: int, shapes: Shapes) -> None:
        self._bytes = np.frombuffer(text, np.uint8)
        lengths, codes = shapes.of_lines(text, start, stop)
        self.starts = np.cumsum(np.append(start, lengths + 1))
        self.notable = np.flatnonzero(codes == _NOTABLE)
        self.lines = np.flatnonzero(codes >= 0)
        self._offsets = self.starts[self.lines]
        used, self._layout = _numbered(codes[self.lines])
        self._layouts = [shapes.layouts[code] for code in used.tolist()]
        kinds: dict[StepKind, int] = defaultdict(count().__next__)
        self.kind = self._of_layout([kinds[layout.kind] for layout in self._layouts])
        self.kinds = list(kinds)
        self.hosts, self.host = self._hosts()
        names = {NUMBER, *(name for layout in self._layouts for name in layout.figures)}
        self.figures = {name: self._figure(name) for name in names}  # NaN where a line has none
        self.number = self.figures[NUMBER].astype(np.intp)

    def _of_layout(self, values: Sequence[int]) -> Indices:
        """Spread a value of each layout over the rows."""
        return np.array(values, np.intp)[self._layout]

    def _hosts(self) -> tuple[list[bytes], Indices]:
        """The prefixes that name a host, and which of them each row has."""
        hosts: dict[bytes, int] = defaultdict(count().__next__)
        lengths = [layout.host_bytes for layout in self._layouts]
        length_of_row = self._of_layout(lengths)
        host = np.empty(len(self.lines), np.intp)
        for length in set(lengths):
            rows = np.flatnonzero(length_of_row == length)
            if length:
                prefixes = sliding_window_view(self._bytes, length)[self._offsets[rows]].view(f"S{length}").ravel()
                host[rows] = np.fromiter(map(hosts.__getitem__, prefixes.tolist()), np.intp, len(rows))
            else:
                host[rows] = hosts[b""]
        return list(hosts), host

    def _figure(self, name: str) -> Floats:
        figures = [layout.figures.get(name) or Figure(0, b"") for layout in self._layouts]
        forms: dict[bytes, int] = defaultdict(count().__next__)
        form_of_row = self._of_layout([forms[figure.form] for figure in figures])
        offsets = self._offsets + self._of_layout([figure.offset for figure in figures])
        values = np.full(len(self.lines), np.nan)
        for form, index in forms.items():
            if form:
                rows = np.flatnonzero(form_of_row == index)
                values[rows] = _values(sliding_window_view(self._bytes, len(form))[offsets[rows]], form)
        return values


def _shape_keys(text: NDArray[np.uint8]) -> list[bytes]:
    """Give a key for the shape of each line. This is several times as fast as `bytes.translate`."""
    shifted = text - np.uint8(_SHIFT)
    np.maximum(shifted, np.full(len(text), 9, np.uint8), out=shifted)
    return shifted.tobytes().split(_SHIFTED_NEWLINE)[:-1]


def _numbered(codes: Indices) -> tuple[Indices, Indices]:
    """The distinct codes, and each code's position among them. Unlike `np.unique`, this sorts nothing."""
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]


def _values(texts: NDArray[np.uint8], form: bytes) -> Floats:
    """Read numbers that are all written in one form, from a row of bytes for each."""
    mantissa, _, exponent = form.lower().partition(b"e")
    values = _digits(texts[:, : len(mantissa)], mantissa) / 10.0 ** len(mantissa.partition(b".")[2])
    if exponent:
        values *= 10.0 ** _digits(texts[:, -len(exponent) :], exponent)
    return values


def _digits(texts: NDArray[np.uint8], form: bytes) -> Floats:
    """Read each row's digits as one whole number, with the form's sign."""
    values = np.zeros(len(texts))
    for column, byte in enumerate(form):
        if byte == ord("1"):
            values *= 10
            values += texts[:, column] - ord("0")
    return -values if form.startswith(b"-") else values
