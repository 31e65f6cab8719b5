"""What a reader takes from a trace: each device's events, in columns, since there may be ten million."""

from array import array
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.model import Op, Platform

# A time is in picoseconds from a moment in the trace. A float holds those exactly for over two hours.
Times = NDArray[np.float64]
PS_IN_S = 1e12
MAX_BYTES = 16 << 30  # of one file, unpacked
MAX_EVENTS = 50_000_000  # of one device
MAX_OPS = 1_000_000  # of one file


class Unreadable(Exception):
    """A file is no usable profile. The message goes on from the file's name."""


def require_size(size: int) -> None:
    """Refuse a file that is past the limit."""
    if size > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES >> 30} GiB. Profile fewer steps.")


def _require_few(events: int) -> None:
    if events > MAX_EVENTS:
        raise Unreadable(f"has over {MAX_EVENTS:,} events on one device. Profile fewer steps.")


class Role(IntEnum):
    """How an event claims time."""

    WORK = 0
    CONTAINER = 1  # such as a loop. It has only the time in which nothing inside it runs
    UNDER_WAY = 2  # an op that has handed its work to other threads. It counts in the split, and in no op's total
    HOST = 3  # it has only the time in which the device is idle


class Events(NamedTuple):
    """Events, as columns of one length."""

    op: NDArray[np.int32]  # a place in the trace's `Ops`
    start: Times
    end: Times
    role: NDArray[np.int8]

    @classmethod
    def of(cls, op: NDArray[np.int32], start: Times, end: Times, role: Role = Role.WORK) -> "Events":
        """Make events that all have one role."""
        return cls(op, start, end, np.full(len(op), role, np.int8))

    @classmethod
    def joined(cls, parts: list["Events"]) -> "Events":
        """Join events, emptying `parts` as it goes so that they are not held twice."""
        _require_few(sum(len(each.op) for each in parts))
        if len(with_events := [each for each in parts if len(each.op)]) == 1:
            parts.clear()
            return with_events[0]
        columns = [list(each) for each in zip(EventList().done(), *parts, strict=True)]
        with_events.clear()
        parts.clear()
        return cls(*(np.concatenate(columns.pop(0)) for _ in cls._fields))

    def chosen(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> "Events":
        """Give some of them, by a mask or by their places."""
        return Events(self.op[which], self.start[which], self.end[which], self.role[which])


class EventList:
    """Events that are being gathered."""

    def __init__(self) -> None:
        self.op = array("i")
        self.start = array("d")
        self.end = array("d")

    def add(self, op: int, start: float, end: float) -> None:
        """Add an event."""
        self.op.append(op)
        self.start.append(start)
        self.end.append(end)

    def extend(self, op: NDArray[np.int32], start: Times, end: Times) -> None:
        """Add many events."""
        _require_few(len(self.op) + len(op))
        self.op.frombytes(op.tobytes())
        self.start.frombytes(start.tobytes())
        self.end.frombytes(end.tobytes())

    def done(self, role: Role = Role.WORK) -> Events:
        """Give the events, all with one role. None may be added after this."""
        return Events.of(np.asarray(self.op), np.asarray(self.start), np.asarray(self.end), role)


class Ops:
    """The distinct ops of a trace, each with the place by which events name it."""

    def __init__(self) -> None:
        self.listed: list[Op] = []
        self._places: dict[Op, int] = {}

    def place(self, op: Op) -> int:
        """Give an op's place, adding it if it is new."""
        if op not in self._places:
            if len(self.listed) >= MAX_OPS:
                raise Unreadable(f"has over {MAX_OPS:,} distinct ops. Profile fewer steps.")
            self._places[op] = len(self.listed)
            self.listed.append(op)
        return self._places[op]


class Mark(NamedTuple):
    """A stretch of time that stands for a step."""

    start: float
    end: float
    number: int | None = None


@dataclass(frozen=True)
class Steps:
    """A device's steps. Each lasts from one of the bounds to the next, so no time falls between two."""

    marks: list[Mark]
    bounds: Times
    origin: str  # what marks them, in words
    first_lacks_its_gap: bool = False  # the others begin with time between two marks, and nothing comes before it
    shows_gaps: bool = True  # a lone run of a program does not show the time between two


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """One device's part of a trace."""

    device: str
    platform: Platform
    ops: list[Op]
    events: Events
    steps: Steps | None
    marked_steps: list[int]  # the numbers on the host's marks
    marks_count_from_start: bool = False
    chip: str | None = None
    ranks: int | None = None  # of the whole job
    warnings: list[str] = field(default_factory=list)


def with_containers(events: Events) -> Events:
    """Mark, among one thread's or core's events, those that hold another as containers."""
    places = np.flatnonzero(events.end > events.start).astype(np.int32)
    start = events.start[places]
    if not np.all(start[1:] > start[:-1]):
        places = places[np.lexsort((-events.end[places], start))]
        start = events.start[places]
    end = events.end[places]
    events.role[places[:-1][(start[1:] < end[:-1]) & (end[1:] <= end[:-1])]] = Role.CONTAINER
    return events


def has_sound_times(events: Events) -> NDArray[np.bool_]:
    """Tell the events whose times can be true. Profilers give some a negative length, or a start far from the rest."""
    day = 86_400 * PS_IN_S
    starts = np.concatenate([[-np.inf], events.start, [np.inf]])
    starts.sort()
    gaps = np.flatnonzero(starts[1:] - day > starts[:-1])
    middle = len(starts) // 2
    first, last = starts[gaps[gaps < middle][-1] + 1], starts[gaps[gaps >= middle].min(initial=len(starts) - 1)]
    return (events.end >= events.start) & (events.start >= float(first)) & (events.end <= float(last) + day)
