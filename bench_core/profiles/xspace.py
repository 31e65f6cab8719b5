"""Walk an XSpace, the protobuf of an `.xplane.pb`, a megabyte of events at a time.

The whole file is one message, which a protobuf library would hold at eight times its size.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from bench_core.profiles.timeline import Times, Unreadable
from bench_core.profiles.wire import DAMAGED, DELIMITED, HEADER_BYTES, Numbers, Span, field_at, fields_of, varints
from bench_core.protobuf_messages import message_classes

MAX_FIELDS = 2_000_000  # of a plane: its lines, and the names of its events
ABSENT = np.iinfo(np.int64).min  # the value of a stat that an event lacks

_CHUNK_BYTES = 1 << 20
_PLANES, _NAME, _LINES, _EVENT_KINDS, _STAT_NAMES, _STATS = 1, 2, 3, 4, 5, 6
_TIMESTAMP, _EVENTS = 3, 4
_EVENT_TAG = _STAT_TAG = _EVENTS * 8 + DELIMITED
_KIND_TAG, _OFFSET_TAG, _DURATION_TAG = 1 * 8, 2 * 8, 3 * 8
_STAT_ID_TAG, _UNSIGNED_TAG, _SIGNED_TAG, _REFERENCE_TAG, _TEXT_TAG = 1 * 8, 3 * 8, 4 * 8, 7 * 8, 5 * 8 + DELIMITED
_MESSAGES = message_classes(
    {
        "Line": {"name": (2, "bytes"), "timestamp_ns": (_TIMESTAMP, "int64")},
        "Entry": {"key": (1, "int64"), "value": (2, "Metadata")},
        "Metadata": {"name": (2, "bytes"), "display_name": (4, "bytes"), "stats": (5, "repeated Stat")},
        "Stat": {
            "metadata_id": (1, "int64"),
            "unsigned": (3, "int64"),
            "signed": (4, "int64"),
            "text": (5, "bytes"),
            "data": (6, "bytes"),
            "reference": (7, "int64"),
        },
    }
)


class Batch(NamedTuple):
    """Some events of one line, as columns."""

    kind: Numbers
    start: Times
    end: Times
    stats: dict[str, Numbers]  # those that were asked for. Text is a key of its plane's `texts`


def text_of(data: bytes) -> str:
    """Read a name. A profiler may have cut it in the middle of a letter."""
    return data.decode(errors="replace")


class Line:
    """The events of one thread, stream or kind. Its name and its time come before them."""

    def __init__(self, file: IO[bytes], span: Span) -> None:
        at = span.start
        while at < min(span.end, span.start + _CHUNK_BYTES):
            number, value = _field_in(file, at, span)
            if number >= _EVENTS:
                break
            at = value.end
        head = _MESSAGES["Line"].FromString(_read(file, Span(span.start, at)))
        self.name = text_of(head.name)
        self.timestamp_ns: int = head.timestamp_ns
        self.rest = Span(at, span.end)


class Plane:
    """One device or host, with its lines and the names that their events refer to."""

    def __init__(self, file: IO[bytes], span: Span) -> None:
        self._file = file
        self._fields = _fields(file, span)
        self._keys_of_texts: dict[bytes, int] = {}
        self.name = "".join(text_of(_read(file, each)) for each in self._fields[_NAME][-1:])

    @cached_property
    def lines(self) -> list[Line]:
        """Its lines."""
        return [Line(self._file, span) for span in self._fields[_LINES]]

    @cached_property
    def texts(self) -> dict[int, str]:
        """The names of its stats, and the texts that are their values, by key."""
        return {key: text_of(metadata.name) for key, metadata in self._entries(_STAT_NAMES)}

    @cached_property
    def event_names(self) -> dict[int, str]:
        """The name of each kind of event."""
        return {key: text_of(metadata.name) for key, metadata in self.event_kinds()}

    def event_kinds(self) -> Iterator[tuple[int, Any]]:
        """Give the key and the metadata of each kind of event."""
        return self._entries(_EVENT_KINDS)

    def stats_of(self, metadata: Any) -> dict[str | None, Any]:
        """Give the stats of a kind of event by name, each as text, bytes or a whole number."""
        return {
            self.texts.get(stat.metadata_id): self.texts.get(stat.reference, "")
            if stat.reference
            else text_of(stat.text) or stat.data or stat.unsigned or stat.signed
            for stat in metadata.stats
        }

    def text_stat(self, name: str) -> str | None:
        """Give a stat of the plane itself, if it has it as text."""
        stats = [_MESSAGES["Stat"].FromString(_read(self._file, span)) for span in self._fields[_STATS]]
        value = self.stats_of(_MESSAGES["Metadata"](stats=stats)).get(name)
        return value[:200] if isinstance(value, str) else None

    def batches(self, line: Line, origin_ns: int, stats: Sequence[str] = ()) -> Iterator[Batch]:
        """Give a line's events with some of their stats, and with times from an origin."""
        base = (line.timestamp_ns - origin_ns) * 1000.0
        wanted = {name: self._keys_of_stats.get(name) for name in stats}
        at, end = line.rest
        while at < end:
            data = _read(self._file, Span(at, min(at + _CHUNK_BYTES, end)))
            is_last = at + len(data) == end
            places, size = _events_in(data + bytes(HEADER_BYTES), len(data) - (0 if is_last else HEADER_BYTES))
            if at + size > end:
                raise Unreadable(DAMAGED)
            data = data[:size] + _read(self._file, Span(at + len(data), at + max(size, len(data))))
            yield self._batch(data, places, base, wanted)
            at += size

    @cached_property
    def _keys_of_stats(self) -> dict[str, int]:
        return {name: key for key, name in self.texts.items()}

    def _batch(self, data: bytes, places: Numbers, base: float, wanted: dict[str, int | None]) -> Batch:
        count = len(places)
        padded = np.frombuffer(data + bytes(HEADER_BYTES), np.uint8)
        columns = {tag: np.zeros(count, np.int64) for tag in (_KIND_TAG, _OFFSET_TAG, _DURATION_TAG)}
        stats = {name: np.full(count, ABSENT) for name in wanted}
        by_key = {key: stats[name] for name, key in wanted.items() if key is not None}
        length, first = varints(padded, places + 1)
        for fields in fields_of(padded, first, first + length):
            for tag, column in columns.items():
                if (is_it := fields.tag == tag).any():
                    column[fields.message[is_it]] = fields.value[is_it]
            if by_key and (is_stat := fields.tag == _STAT_TAG).any():
                start = fields.start[is_stat]
                self._fill_in(by_key, data, padded, fields.message[is_stat], start, start + fields.value[is_stat])
        start = base + columns[_OFFSET_TAG].astype(np.float64)
        return Batch(columns[_KIND_TAG], start, start + columns[_DURATION_TAG], stats)

    def _fill_in(
        self, columns: dict[int, Numbers], data: bytes, padded: Any, events: Numbers, start: Numbers, end: Numbers
    ) -> None:
        """Read one stat of each of some events, and put it in its column if it has one."""
        keys = np.zeros(len(events), np.int64)
        values = np.full(len(events), ABSENT)
        for fields in fields_of(padded, start, end):
            is_key = fields.tag == _STAT_ID_TAG
            keys[fields.message[is_key]] = fields.value[is_key]
            is_number = (fields.tag == _UNSIGNED_TAG) | (fields.tag == _SIGNED_TAG) | (fields.tag == _REFERENCE_TAG)
            values[fields.message[is_number]] = fields.value[is_number]
            if len(texts := np.flatnonzero(fields.tag == _TEXT_TAG)):
                texts = texts[np.isin(keys[fields.message[texts]], list(columns))]
                places = zip(fields.start[texts].tolist(), fields.value[texts].tolist(), strict=True)
                values[fields.message[texts]] = [self._key_of(data[at : at + length]) for at, length in places]
        for key, column in columns.items():
            if (is_it := keys == key).any():
                column[events[is_it]] = values[is_it]

    def _key_of(self, text: bytes) -> int:
        """Give a text that an event holds itself a key, as one that it refers to has."""
        if (key := self._keys_of_texts.get(text)) is None:
            key = self._keys_of_texts[text] = ABSENT + 1 + len(self._keys_of_texts)
            self.texts[key] = text_of(text)
        return key

    def _entries(self, number: int) -> Iterator[tuple[int, Any]]:
        for span in self._fields[number]:
            entry = _MESSAGES["Entry"].FromString(_read(self._file, span))
            yield entry.key, entry.value


def alike(*columns: Numbers) -> tuple[list[list[int]], Numbers]:
    """Give the distinct rows of some columns, and each row's place among those."""
    mixed = np.zeros(len(columns[0]), np.int64)
    for column in columns:  # a hash, since sorting whole rows takes ten times as long
        mixed = (mixed ^ (mixed >> 29) ^ column) * 0x2545F4914F6CDD1D
    _, first, places = np.unique(mixed, return_index=True, return_inverse=True)
    return np.stack([column[first] for column in columns], axis=1).tolist(), places


def starts_as_xspace(head: bytes) -> bool:
    """Say whether a file starts with a plane, by that plane's id or name. A text may start with the same byte."""
    try:
        number, value = field_at(head, 0)
        return number == _PLANES and head[value.start] in b"\x08\x12"
    except (Unreadable, IndexError):
        return False


def planes_of(file: IO[bytes]) -> list[Plane]:
    """List a file's planes, reading none of their events."""
    return [Plane(file, span) for span in _fields(file, Span(0, file.seek(0, 2)))[_PLANES]]


def _fields(file: IO[bytes], message: Span) -> dict[int, list[Span]]:
    """Find the values of a message's fields, by their numbers."""
    found: dict[int, list[Span]] = defaultdict(list)
    at = message.start
    for _ in range(MAX_FIELDS):
        if at == message.end:
            return found
        number, value = _field_in(file, at, message)
        found[number].append(value)
        at = value.end
    raise Unreadable(f"has over {MAX_FIELDS:,} lines and names in one plane. Profile fewer steps.")


def _field_in(file: IO[bytes], at: int, message: Span) -> tuple[int, Span]:
    number, value = field_at(_read(file, Span(at, at + HEADER_BYTES)).ljust(HEADER_BYTES, b"\0"), 0)
    if at + value.end > message.end:
        raise Unreadable(DAMAGED if message.start else "is cut short. It may still be being written.")
    return number, Span(at + value.start, at + value.end)


def _events_in(data: bytes, limit: int) -> tuple[Numbers, int]:
    """Give the place of each event that begins before a limit, and where the last field ends."""
    places = array("q")
    add = places.append
    at = 0
    while at < limit:
        if data[at] == _EVENT_TAG and (length := data[at + 1]) < 0x80:  # nearly all, in the loop that takes most time
            add(at)
            at += length + 2
        else:
            if data[at] == _EVENT_TAG:
                add(at)
            at = field_at(data, at)[1].end
    return np.asarray(places), at


def _read(file: IO[bytes], span: Span) -> bytes:
    file.seek(span.start)
    return file.read(span.end - span.start)
