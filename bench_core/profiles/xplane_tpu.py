"""Read a TPU's plane of an XLA trace. Only its line `XLA Ops` counts: the others repeat that or run beside it."""

import re
from collections import defaultdict

import numpy as np

from bench_core.profiles.hlo import tpu_op
from bench_core.profiles.model import Op
from bench_core.profiles.steps import steps_as_marked, steps_by_runs
from bench_core.profiles.timeline import EventList, Events, Mark, Ops, Steps, Times, with_containers
from bench_core.profiles.xplane_host import Host
from bench_core.profiles.xspace import ABSENT, Batch, Line, Plane, text_of

_PROGRAM = re.compile(r".*\((\d{1,20})\)")
_OWN_TIMES = ("device_offset_ps", "device_duration_ps")


class _Clock:
    """Turns some times of the host into the device's, by the ops around them, which have both.

    An op's times on the host's clock are corrected in jumps, which have made one op 13% too long.
    """

    def __init__(self, wanted: Times) -> None:
        self._wanted = np.unique(wanted)
        self._shifts = np.zeros(len(self._wanted))
        self._passed = 0  # how many of those lie before the ops that are still to come
        self._last_shift = 0.0

    def own_times(self, batch: Batch) -> tuple[Times, Times]:
        """Give the starts and ends of some ops on the device's clock, if they have them, and learn from those."""
        offset, duration = (batch.stats[name] for name in _OWN_TIMES)
        if not (has_own := (offset != ABSENT) & (duration != ABSENT)).any():
            return batch.start + self._last_shift, batch.end + self._last_shift
        start = offset.astype(np.float64)
        end = start + duration
        times = np.concatenate([batch.start[has_own], batch.end[has_own]])
        order = np.argsort(times, kind="stable")
        times, shifts = times[order], (np.concatenate([start[has_own], end[has_own]]) - times)[order]
        reached = slice(self._passed, max(self._passed, int(np.searchsorted(self._wanted, times[-1], "right"))))
        self._shifts[reached] = np.interp(self._wanted[reached], times, shifts)
        self._passed, self._last_shift = reached.stop, shifts[-1]
        for own, on_host in ((start, batch.start), (end, batch.end)):
            own[~has_own] = on_host[~has_own] + np.interp(on_host[~has_own], times, shifts)
        return start, end

    def shifted(self, times: Times) -> Times:
        """Give some of the wanted times on the device's clock, once all ops have been seen."""
        self._shifts[self._passed :] = self._last_shift
        return times + self._shifts[np.searchsorted(self._wanted, times)]

    def marks(self, marks: list[Mark]) -> list[Mark]:
        """Do the same for marks, and put them in order."""
        starts, ends = self.shifted(_times_of(marks)).reshape(2, -1).tolist()
        return sorted(map(Mark, starts, ends, (each.number for each in marks)), key=lambda each: each.start)


def read_tpu(plane: Plane, host: Host, ops: Ops) -> tuple[Events, Steps | None]:
    """Give a TPU's events with what the host did, and its steps."""
    runs = _stretches(plane, "XLA Modules", host.origin_ns)
    places = _places(plane, ops, {int(found[1]): name for name in runs if (found := _PROGRAM.fullmatch(name))})
    own_steps = [mark for each in _stretches(plane, "Steps", host.origin_ns).values() for mark in each]
    doings = host.doings()
    wanted = [*map(_times_of, (own_steps, host.marks, *runs.values())), doings.start, doings.end]
    clock = _Clock(np.concatenate(wanted))
    lines = (line for line in plane.lines if line.name == "XLA Ops")
    parts = [Events.joined([_ops_of(plane, line, host.origin_ns, places, clock) for line in lines])]
    marks = clock.marks(host.marks)
    if own_steps := clock.marks(own_steps):
        if len(own_steps) == len(marks):
            own_steps = [step._replace(number=mark.number) for step, mark in zip(own_steps, marks, strict=True)]
        steps = steps_as_marked(own_steps, "the device's line of steps", parts[0])
    else:
        steps = steps_by_runs(marks, {name: clock.marks(runs.pop(name)) for name in list(runs)}, parts[0])
    parts.append(doings._replace(start=clock.shifted(doings.start), end=clock.shifted(doings.end)))
    return Events.joined(parts), steps


def _ops_of(plane: Plane, line: Line, origin_ns: int, places: dict[int, int], clock: _Clock) -> Events:
    events = EventList()
    for batch in plane.batches(line, origin_ns, _OWN_TIMES):
        kinds, kind = np.unique(batch.kind, return_inverse=True)
        events.extend(np.array([places[each] for each in kinds.tolist()], np.int32)[kind], *clock.own_times(batch))
    return with_containers(events.done())


def _times_of(marks: list[Mark]) -> Times:
    """Give all the starts, and then all the ends."""
    return np.array([each.start for each in marks] + [each.end for each in marks], np.float64)


def _places(plane: Plane, ops: Ops, programs: dict[int, str]) -> dict[int, int]:
    """Give the place of the op that each kind of event is."""
    places: dict[int, int] = defaultdict(lambda: ops.place(Op("unnamed", "other", "compute")))
    for key, metadata in plane.event_kinds():
        stats = plane.stats_of(metadata)
        category, source = (str(stats.get(name) or "") or None for name in ("hlo_category", "tf_op"))
        program = programs.get(stats["program_id"] % 2**64) if isinstance(stats.get("program_id"), int) else None
        places[key] = ops.place(
            tpu_op(text_of(metadata.name), text_of(metadata.display_name), category, program, source)
        )
    return places


def _stretches(plane: Plane, line_name: str, origin_ns: int) -> dict[str, list[Mark]]:
    """Give the events of a line by their names."""
    found = defaultdict(list)
    for line in (line for line in plane.lines if line.name == line_name):
        for batch in plane.batches(line, origin_ns):
            for kind, start, end in zip(batch.kind.tolist(), batch.start.tolist(), batch.end.tolist(), strict=True):
                found[plane.event_names.get(kind, "")].append(Mark(start, end))
    return found
