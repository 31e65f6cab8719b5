"""Protobuf's wire format, where a library will not do: to find a message's fields unread, and to read many at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.timeline import Unreadable

Numbers = NDArray[np.int64]

DAMAGED = "is damaged: it starts as an .xplane.pb does, and goes on as none can."
HEADER_BYTES = 20  # the most that a field's tag and its length or number take
VARINT, DELIMITED = 0, 2

_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MOST_FIELDS = 200  # of one of the messages that are read at once


class Span(NamedTuple):
    """Where something lies among bytes."""

    start: int
    end: int


class Fields(NamedTuple):
    """One field of each of many messages."""

    message: Numbers  # the place of its message
    tag: Numbers  # its number times 8, plus its wire type
    value: Numbers  # a number, or a length
    start: Numbers  # of what has that length


def field_at(data: bytes, at: int) -> tuple[int, Span]:
    """Give a field's number, and where its value lies. Raises `IndexError` if its header is cut."""
    tag, at = _varint(data, at)
    number, wire_type = divmod(tag, 8)
    if number and wire_type == VARINT:
        return number, Span(at, _varint(data, at)[1])
    if number and wire_type == DELIMITED:
        length, at = _varint(data, at)
        return number, Span(at, at + length)
    if number and wire_type in _FIXED_BYTES:
        return number, Span(at, at + _FIXED_BYTES[wire_type])
    raise Unreadable(DAMAGED)


def fields_of(data: NDArray[np.uint8], start: Numbers, end: Numbers) -> Iterator[Fields]:
    """Give the first field of every message, then the second of those that have one, and so on.

    `data` must go on for `HEADER_BYTES` after the last message. One field for each call of Python is too slow.
    """
    message = np.arange(len(start))
    for _ in range(_MOST_FIELDS):
        if not (goes_on := start < end).all():
            message, start, end = message[goes_on], start[goes_on], end[goes_on]
        if not len(message):
            return
        tag, at = varints(data, start)
        wire_type = tag & 7
        value, after = varints(data, at)
        start = np.where(wire_type == DELIMITED, after + value, after)
        if len(other := np.flatnonzero(wire_type & ~DELIMITED)):
            sizes = np.array([_FIXED_BYTES.get(each, -len(data)) for each in range(8)])
            start[other] = at[other] + sizes[wire_type[other]]
        if ((start <= at) | (start > end)).any():
            raise Unreadable(DAMAGED)
        yield Fields(message, tag, value, after)
    raise Unreadable(DAMAGED)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        byte = data[at + place]
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise Unreadable(DAMAGED)


def varints(data: NDArray[np.uint8], at: Numbers) -> tuple[Numbers, Numbers]:
    """Read a number at each place, and give where each ends."""
    byte = data[at]
    values = (byte & 0x7F).astype(np.int64)
    sizes = np.ones(len(at), np.uint8)
    for place in range(1, 10):
        if not (goes_on := byte >> 7).any():
            break
        byte = data[place:][at] * goes_on
        values |= (byte & 0x7F).astype(np.int64) << 7 * place
        sizes += goes_on
    return values, at + sizes
