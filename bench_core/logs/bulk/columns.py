"""Turn a piece of a log into arrays of its step lines' hosts and figures, without running Python for each line."""

import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from bench_core.logs.bulk.figures import Figure, Floats, Indices, bytes_at, values_at
from bench_core.logs.bulk.layouts import TO_SHAPE, Kind, Layout, layout_of, markers_of

_CHATTER = -1  # in place of a layout, for a line that holds no marker
_NOTABLE = -2  # and for one that the rules must see
_UNSEEN = -3
_LENGTHS = 1 << 32  # more than any line has
_NO_FIGURE = Figure(0, b"")
_PART_BYTES = 1 << 17  # so that a part's copies stay in the processor's cache
_NINES = np.full(2 * _PART_BYTES, 9, np.uint8)  # a maximum with an array is faster than with one number
_MOST_SHAPE_BYTES = 8 << 20
_LINES_FOR_EACH_TRIAL = 8  # trying the rules on a shape costs as much as reading several lines


def _entry(key: bytes, code: int) -> int:
    """A shape's length and code as one number, so that one look-up for each line gives both."""
    return code * _LENGTHS + len(key)


class _Entries(dict[bytes, int]):
    def __missing__(self, key: bytes) -> int:
        return _entry(key, _UNSEEN)


class Shapes:
    """The shapes of line that a log has shown, each with its layout's position in `layouts`, or what it is instead."""

    def __init__(self) -> None:
        self.layouts: list[Layout] = []
        self._entries = _Entries()
        self._bytes = 0

    def of_lines(self, text: bytes, start: int, stop: int) -> tuple[Indices, Indices]:
        """Give the bytes and the code of each whole line between two offsets, and learn the shapes that are new."""
        if self._bytes > _MOST_SHAPE_BYTES:
            self.layouts = []
            self._entries.clear()
            self._bytes = 0
        parts = []
        while start < stop:
            end = text.find(b"\n", start + _PART_BYTES, stop) + 1 or stop
            parts.append(self._entries_of(_shape_keys(np.frombuffer(text, np.uint8, end - start, start))))
            start = end
        entries = np.concatenate(parts)
        codes = entries // _LENGTHS
        return entries - codes * _LENGTHS, codes

    def _entries_of(self, keys: Sequence[bytes]) -> Indices:
        entries = np.fromiter(map(self._entries.__getitem__, keys), np.intp, len(keys))
        unseen = np.flatnonzero(entries // _LENGTHS == _UNSEEN)
        if unseen.size:
            new = [keys[index] for index in unseen.tolist()]
            self._learn(list(dict.fromkeys(new)), trials=len(keys) // _LINES_FOR_EACH_TRIAL)
            entries[unseen] = [self._entries.get(key) or _entry(key, _NOTABLE) for key in new]
        return entries

    def _learn(self, keys: Sequence[bytes], trials: int) -> None:
        self._bytes += sum(map(len, keys))
        shapes = [key[:-1].translate(TO_SHAPE) for key in keys]
        marked = markers_of(shapes)
        self._entries.update((key, _entry(key, _CHATTER)) for index, key in enumerate(keys) if index not in marked)
        for index, markers in islice(marked.items(), trials):
            key = keys[index]
            if layout := layout_of(shapes[index], markers):
                self._entries[key] = _entry(key, len(self.layouts))
                self.layouts.append(layout)
            else:
                self._entries[key] = _entry(key, _NOTABLE)


class Columns:
    """The whole lines between two offsets of a text.

    `starts` has each line's offset, and then the end's. `notable` lists the lines that the rules must see. `lines`
    lists the healthy step lines, and the other arrays have one row for each of those.
    """

    def __init__(self, text: bytes, start: int, stop: int, shapes: Shapes) -> None:
        self._text = text
        lengths, codes = shapes.of_lines(text, start, stop)
        self.starts = np.cumsum(np.append(start, lengths))
        self.notable = np.flatnonzero(codes == _NOTABLE)
        self.lines = np.flatnonzero(codes >= 0)
        self._offsets = self.starts[self.lines]
        used, self._layout = numbered(codes[self.lines])
        self._layouts = [shapes.layouts[code] for code in used.tolist()]
        kinds: dict[Kind, int] = defaultdict(count().__next__)
        self.kind = self._of_layout([kinds[layout.kind] for layout in self._layouts])
        self.kinds = list(kinds)
        self.hosts, self.host = self._hosts()
        self._figures: dict[str, Floats] = {}

    def figure(self, name: str) -> Floats:
        """One figure of each row, with NaN where it has none."""
        if name not in self._figures:
            self._figures[name] = self._read_figure(name)
        return self._figures[name]

    def text_of(self, rows: Indices) -> bytes:
        """The lines of some rows, joined. Neighbours are copied together."""
        lines = self.lines[rows]
        starts = self.starts[lines[np.diff(lines, prepend=-2) != 1]]
        ends = self.starts[lines[np.diff(lines, append=-2) != 1] + 1]
        return b"".join(map(self._text.__getitem__, map(slice, starts.tolist(), ends.tolist())))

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
                prefixes, prefix_of_row = _distinct(bytes_at(self._text, self._offsets[rows], length))
                host[rows] = np.fromiter(map(hosts.__getitem__, prefixes.tolist()), np.intp)[prefix_of_row]
            else:
                host[rows] = hosts[b""]
        return list(hosts), host

    def _read_figure(self, name: str) -> Floats:
        figures = [layout.figures.get(name, _NO_FIGURE) for layout in self._layouts]
        if not any(figure.form for figure in figures):
            return np.full(len(self.lines), np.nan)
        forms: dict[bytes, int] = defaultdict(count().__next__)
        form_of_row = self._of_layout([forms[figure.form] for figure in figures])
        offsets = self._offsets + self._of_layout([figure.offset for figure in figures])
        values = np.full(len(self.lines), np.nan)
        for form, index in forms.items():
            if form:
                rows = np.flatnonzero(form_of_row == index)
                values[rows] = values_at(self._text, offsets[rows], form)
        return values


def _shape_keys(text: NDArray[np.uint8]) -> list[bytes]:
    """Give each line with every digit turned into a 9. This is several times as fast as `translate` and `split`."""
    shifted = text - np.uint8(ord("0"))  # the digits are now the lowest bytes
    np.maximum(shifted, _NINES[: len(text)] if len(text) <= len(_NINES) else 9, out=shifted)
    shifted += np.uint8(ord("0"))
    return io.BytesIO(shifted.tobytes()).readlines()


def _distinct(prefixes: NDArray[np.bytes_]) -> tuple[NDArray[np.bytes_], Indices]:
    """Drop repeated prefixes where that is cheap, and give each one's position among the rest."""
    if prefixes.tobytes() == prefixes[:1].tobytes() * len(prefixes):
        return prefixes[:1], np.zeros(len(prefixes), np.intp)
    if prefixes.itemsize > 8:  # only a task's label can be sorted as a number
        return prefixes, np.arange(len(prefixes))
    distinct, positions = np.unique(prefixes.astype("S8").view(np.uint64), return_inverse=True)
    return distinct.view("S8"), positions


def numbered(codes: Indices) -> tuple[Indices, Indices]:
    """The distinct codes, and each code's position among them. Unlike `np.unique`, this sorts nothing."""
    is_used = np.bincount(codes) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]
