"""Read a TPU's plane of an XLA trace. Only its line `XLA Ops` counts: the others repeat that or run beside it."""

import re
from collections import defaultdict

import numpy as np

from bench_core.profiles.hlo import tpu_op
from bench_core.profiles.model import Op
from bench_core.profiles.steps import main_program, steps_as_marked, steps_by_runs
from bench_core.profiles.timeline import Events, Mark, Ops, Steps, Times, with_containers
from bench_core.profiles.xplane_host import Host
from bench_core.profiles.xspace import ABSENT, Batch, Plane, text_of

_PROGRAM = re.compile(r".*\((\d{1,20})\)")
_OWN_TIMES = ("device_offset_ps", "device_duration_ps")
_GRAIN_PS = 1e6


class _Clock:
    """Turns the host's times into the device's.

    An op has both. Those on the host's clock are corrected in jumps, which have made one op 12% too long.
    """

    def __init__(self) -> None:
        self._times: list[Times] = []
        self._shifts: list[Times] = []

    def own_times(self, batch: Batch) -> tuple[Times, Times]:
        """Give the starts and ends of some ops on the device's clock, if they have them, and learn from those."""
        offset, duration = (batch.stats[name] for name in _OWN_TIMES)
        if not (has_own := (offset != ABSENT) & (duration != ABSENT)).any():
            return self.shifted(batch.start), self.shifted(batch.end)
        start = offset.astype(np.float64)
        end = start + duration
        times = np.concatenate([batch.start[has_own], batch.end[has_own]])
        order = np.argsort(times, kind="stable")
        shifts = (np.concatenate([start[has_own], end[has_own]]) - times)[order]
        moves = np.diff(shifts // _GRAIN_PS, prepend=np.nan, append=np.nan) != 0
        beside_a_move = moves[:-1] | moves[1:]
        self._times.append(times[order][beside_a_move])
        self._shifts.append(shifts[beside_a_move])
        for own, on_host in ((start, batch.start), (end, batch.end)):
            own[~has_own] = on_host[~has_own] + np.interp(on_host[~has_own], self._times[-1], self._shifts[-1])
        return start, end

    def shifted(self, times: Times) -> Times:
        """Give some times of the host on the device's clock."""
        if not self._times or not len(times):
            return times
        known = np.concatenate(self._times)
        order = np.argsort(known, kind="stable")
        shifted: Times = times + np.interp(times, known[order], np.concatenate(self._shifts)[order])
        return shifted

    def marks(self, marks: list[Mark]) -> list[Mark]:
        """Give some marks on the device's clock, in order."""
        times = self.shifted(np.array([[each.start, each.end] for each in marks])).tolist()
        shifted = (Mark(start, end, each.number) for (start, end), each in zip(times, marks, strict=True))
        return sorted(shifted, key=lambda each: each.start)


def read_tpu(plane: Plane, host: Host, ops: Ops) -> tuple[Events, Steps | None]:
    """Give a TPU's events with the host's loading, and its steps."""
    runs = _stretches(plane, "XLA Modules", host.origin_ns)
    places = _places(plane, ops, {int(found[1]): name for name in runs if (found := _PROGRAM.fullmatch(name))})
    clock = _Clock()
    lines = []
    for line in (line for line in plane.lines if line.name == "XLA Ops"):
        batches = []
        for batch in plane.batches(line, host.origin_ns, _OWN_TIMES):
            kinds, kind = np.unique(batch.kind, return_inverse=True)
            op = np.array([places[each] for each in kinds.tolist()], np.int32)[kind]
            batches.append(Events.of(op, *clock.own_times(batch)))
        lines.append(with_containers(Events.joined(batches)))
    events = Events.joined(lines)
    marks = clock.marks(host.marks)
    if own := clock.marks([mark for each in _stretches(plane, "Steps", host.origin_ns).values() for mark in each]):
        if len(own) == len(marks):
            own = [step._replace(number=mark.number) for step, mark in zip(own, marks, strict=True)]
        steps = steps_as_marked(own, "the device's line of steps")
    else:
        program = main_program(runs)
        steps = steps_by_runs(marks, clock.marks(runs[program]), program, events)
    loading = host.loading()
    lines = [events, loading._replace(start=clock.shifted(loading.start), end=clock.shifted(loading.end))]
    del events
    return Events.joined(lines), steps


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
