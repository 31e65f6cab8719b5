"""Give each moment of a device's time to one op, and add the moments up by step, part and op."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.model import DATA_LOADER, PARTS, Device, DeviceStep, Op, Split
from bench_core.profiles.timeline import PS_IN_S, EventList, Events, Role, Steps, Timeline, Times
from bench_core.profiles.typical import typical_steps

LISTED_STEPS = 100  # of a device

_EVENTS_AT_ONCE = 200_000
_IDLE = PARTS.index("idle")


class OpSums(NamedTuple):
    """An op's time on one device, as `OpTime` has it."""

    total_s: float
    events: int
    step_s: float
    step_count: float
    step_own_s: float


class _Sums:
    """The running totals of one device. The last place of an op's array is for idle time with no known reason."""

    def __init__(self, timeline: Timeline, span: tuple[float, float], bounds: Times) -> None:
        self._span = span
        self._bounds = bounds
        self.part_of_op = np.array([*(PARTS.index(op.part) for op in timeline.ops), _IDLE], np.int8)
        self.period, self.is_typical = typical_steps(timeline, bounds)
        self.in_span = np.zeros(len(PARTS))
        self.by_step = np.zeros((len(bounds) - 1, len(PARTS)))
        self.in_typical_steps = np.zeros(len(self.part_of_op))
        self.in_total = np.zeros(len(self.part_of_op))  # only of containers and of the host's events

    def add(self, edges: Times, op: NDArray[np.int32], role: NDArray[np.int8]) -> None:
        """Count the stretches between some edges, each of which has one op and lies in one step."""
        start, length = edges[:-1], np.diff(edges)
        part = self.part_of_op[op]
        length_in_span = length * ((start >= self._span[0]) & (start < self._span[1]))
        self.in_span += np.bincount(part, length_in_span, len(PARTS))
        is_counted_so = (role == Role.CONTAINER) | (role == Role.HOST)
        self.in_total += np.bincount(op, length_in_span * is_counted_so, len(self.in_total))
        step = np.searchsorted(self._bounds, start, "right") - 1
        inside = (step >= 0) & (step < len(self.by_step))
        step, length = step[inside], length[inside]
        np.add.at(self.by_step, (step, part[inside]), length)
        self.in_typical_steps += np.bincount(op[inside], length * self.is_typical[step], len(self.in_total))


def account(timeline: Timeline) -> tuple[Device, dict[Op, OpSums]]:
    """Say where one device's time went. It must have an event of its own."""
    events = timeline.events
    is_own = events.role != Role.HOST
    span = (events.start.min(where=is_own, initial=np.inf), events.end.max(where=is_own, initial=-np.inf))
    bounds = timeline.steps.bounds if timeline.steps else np.array(span)
    sums = _Sums(timeline, span, bounds)
    layers = list(_layers(events, timeline.ops, sums.part_of_op))
    cuts = np.unique(np.concatenate([span, bounds[[0, -1]], *(each.start[::_EVENTS_AT_ONCE] for each in layers)]))
    for first, last in pairwise(cuts):
        sums.add(*_owners(layers, bounds, first, last, nobody=len(timeline.ops)))
    del layers  # they are as large as the events
    places = len(sums.in_total)
    totals = sums.in_total + np.bincount(events.op, (events.end - events.start) * (events.role == Role.WORK), places)
    counts = np.bincount(events.op[events.role != Role.UNDER_WAY], minlength=places)
    is_typical = np.concatenate([[False], sums.is_typical, [False]])[np.searchsorted(bounds, events.start, "right")]
    calls = np.bincount(events.op[is_typical & (events.role != Role.UNDER_WAY)], minlength=places)
    own = np.bincount(events.op, (events.end - events.start) * is_typical, places)
    steps = sums.is_typical.sum()
    ops = {
        timeline.ops[at]: OpSums(
            total_s=float(totals[at] / PS_IN_S),
            events=int(counts[at]),
            step_s=float(sums.in_typical_steps[at] / steps / PS_IN_S),
            step_count=float(calls[at] / steps),
            step_own_s=float(own[at] / steps / PS_IN_S),
        )
        for at in np.flatnonzero(counts)
    }
    return _device(timeline, sums), ops


def _layers(events: Events, ops: list[Op], part_of_op: NDArray[np.int8]) -> Iterator[Events]:
    """Give the events in layers, each in order and with no overlap. A later layer hides the earlier ones."""
    is_host = events.role == Role.HOST
    is_loading = is_host & np.array([op.category == DATA_LOADER for op in ops])[events.op]
    yield _innermost(events.chosen(is_host & ~is_loading))
    yield _last_to_end(events, is_loading)
    yield _innermost(events.chosen((events.role == Role.CONTAINER) | (events.role == Role.UNDER_WAY)))
    part = part_of_op[events.op]
    for name in ("copies", "communication", "compute"):
        yield _last_to_end(events, (events.role == Role.WORK) & (part == PARTS.index(name)))


def _last_to_end(among: Events, which: NDArray[np.bool_]) -> Events:
    """Give some events, leaving the time that they share to the one that ends last, since that is waited for."""
    events = among.chosen(np.flatnonzero(which)[np.argsort(among.end[which], kind="stable")])
    np.minimum.accumulate(events.start[::-1], out=events.start[::-1])
    np.minimum(events.end[:-1], events.start[1:], out=events.end[:-1])
    return events


def _innermost(events: Events) -> Events:
    """Cut events into pieces, leaving the time that they share to the one that began last."""
    events = events.chosen(np.lexsort((events.role, -events.end, events.start)))
    pieces = EventList()  # whose ops are places in `events`
    running: list[tuple[int, float]] = []
    now = -np.inf
    starts = [*events.start.tolist(), np.inf]
    for place, (start, end) in enumerate(zip(starts, [*events.end.tolist(), np.inf], strict=True)):
        while running and now < start:
            latest, its_end = running[-1]
            if its_end > now:
                pieces.add(latest, now, now := min(its_end, start))
            if its_end <= now:
                running.pop()
        now = start
        running.append((place, end))
    cut = pieces.done()
    return Events(events.op[cut.op], cut.start, cut.end, events.role[cut.op])


def _owners(
    layers: list[Events], bounds: Times, first: float, last: float, nobody: int
) -> tuple[Times, NDArray[np.int32], NDArray[np.int8]]:
    """Cut a stretch of time wherever an event or a step begins or ends. Give the edges, and each piece's owner."""
    ranges = [slice(np.searchsorted(each.end, first, "right"), np.searchsorted(each.start, last)) for each in layers]
    layers = [Events(*(column[at] for column in each)) for each, at in zip(layers, ranges, strict=True)]  # type: ignore[arg-type]
    bounds = bounds[np.searchsorted(bounds, first) : np.searchsorted(bounds, last)]
    times = [np.array([first, last]), bounds, *(each.start for each in layers), *(each.end for each in layers)]
    edges = np.sort(np.clip(np.concatenate(times), first, last), kind="stable")
    edges = edges[np.diff(edges, prepend=-np.inf) > 0]
    op = np.full(len(edges) - 1, nobody, np.int32)
    role = np.full(len(op), Role.WORK, np.int8)
    for layer in layers:
        if len(layer.op):
            at = np.searchsorted(layer.start, edges[:-1], "right") - 1
            covers = (at >= 0) & (edges[:-1] < layer.end[at])
            op[covers] = layer.op[at[covers]]
            role[covers] = layer.role[at[covers]]
    return edges, op, role


def _device(timeline: Timeline, sums: _Sums) -> Device:
    typical = sums.by_step[sums.is_typical]
    marks = timeline.steps.marks if timeline.steps else []
    lengths = typical.sum(axis=1).reshape(-1, sums.period).mean(axis=1)
    error = lengths.std(ddof=1) / np.sqrt(len(lengths)) if len(lengths) > 1 else 0
    return Device(
        name=timeline.device,
        span=_split(sums.in_span),
        step=_split(typical.mean(axis=0)),
        steps=len(marks),
        period=sums.period,
        step_time_s=_step_time_s(timeline.steps) if timeline.steps else None,
        step_error_s=float(error / PS_IN_S),
        each_step=[
            DeviceStep(number=mark.number, is_typical=bool(sums.is_typical[at]), split=_split(sums.by_step[at]))
            for at, mark in enumerate(marks[:LISTED_STEPS])
        ],
    )


def _step_time_s(steps: Steps) -> float:
    """Give the median step. A mark may cover only its launch, and the device may begin it late, so take the longer."""
    marked = np.median([mark.end - mark.start for mark in steps.marks])
    on_device = np.median(np.diff(steps.bounds)[int(steps.first_lacks_its_gap) :])
    return float(max(marked, on_device) / PS_IN_S)


def _split(picoseconds: Times) -> Split:
    return Split(*(picoseconds / PS_IN_S).tolist())
