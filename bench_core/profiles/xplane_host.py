"""Read the host's plane of an XLA trace: its marks of steps, its launches, its annotations, and a CPU's own ops."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from bench_core.profiles.categories import host_op, is_loading
from bench_core.profiles.hlo import CONTAINERS, NAMING_STATS, Programs
from bench_core.profiles.model import DATA_LOADER
from bench_core.profiles.steps import steps_by_runs
from bench_core.profiles.timeline import EventList, Events, Mark, Ops, Role, Steps, with_containers
from bench_core.profiles.times_by_id import TimesById
from bench_core.profiles.wire import Numbers
from bench_core.profiles.xspace import ABSENT, Batch, Plane, alike

# An op's event gives an id as `_p`, and the event that notes its end gives the same as `_c`.
_STATS = (*NAMING_STATS, "device_ordinal", "step_num", "correlation_id", "run_id", "_p", "_c")
_PROMPT_PS = 20e6  # its end is noted within 20 µs of its event's, unless other threads go on with it
_NO_OP = -1


@dataclass
class _Cpu:
    """The ops of one of the devices that XLA makes of a CPU, in batches."""

    events: list[Events] = field(default_factory=list)
    threads: list[int] = field(default_factory=list)  # of each batch
    runs: list[Numbers] = field(default_factory=list)
    ids: list[Numbers] = field(default_factory=list)


class Host:
    """What the host's threads did."""

    def __init__(self, ops: Ops, programs: Programs, origin_ns: int) -> None:
        self.origin_ns = origin_ns
        self.launches = TimesById()
        self._ops = ops
        self._programs = programs
        self._marks: dict[str, list[Mark]] = defaultdict(list)  # by name
        self._doings: dict[str, Events] = {}  # on the thread that made the marks of that name
        self._cpus: dict[int, _Cpu] = defaultdict(_Cpu)
        self._ends = TimesById()

    @cached_property
    def marks(self) -> list[Mark]:
        """The marks of the commonest name, so `train` and not `eval`. Ask once all is read."""
        return sorted(self._marks[self._commonest])

    @property
    def cpu_ordinals(self) -> list[int]:
        """The CPU's devices that ran an op."""
        return sorted(self._cpus)

    def doings(self) -> Events:
        """Give what the training's own thread did, such as waiting for a batch."""
        return self._doings.get(self._commonest) or Events.joined([])

    def read(self, plane: Plane) -> None:
        """Take in a plane."""
        names = plane.event_names
        ending_kinds = np.array([kind for kind, name in names.items() if name.startswith("end: ")], np.int64)
        # Python's own tracer, whose names start with $, notes every call. Of those, only the loader's tell much.
        telling = np.array(sorted(k for k, name in names.items() if name[:1] != "$" or is_loading(name)), np.int64)

        @cache
        def place(*naming: int) -> int:
            return self._ops.place(op) if (op := self._programs.op(plane, *naming)) else _NO_OP

        for line in plane.lines:
            others = EventList()  # whose ops are places in `telling`
            marked = set()
            for batch in plane.batches(line, self.origin_ns, _STATS):
                stats = batch.stats
                is_mark = stats["step_num"] != ABSENT
                for at in np.flatnonzero(is_mark):
                    marked.add(name := names.get(int(batch.kind[at]), ""))
                    self._marks[name].append(Mark(batch.start[at], batch.end[at], int(stats["step_num"][at])))
                is_launch = stats["correlation_id"] != ABSENT
                self.launches.extend(stats["correlation_id"][is_launch], batch.start[is_launch])
                is_end = (stats["_c"] != ABSENT) & np.isin(batch.kind, ending_kinds)
                self._ends.extend(stats["_c"][is_end], batch.start[is_end])
                is_op = (stats["hlo_op"] != ABSENT) & ~is_launch
                self._add_ops(batch, np.flatnonzero(is_op), id(line), place)
                tells = (
                    np.isin(batch.kind, telling) & (batch.end > batch.start) & ~(is_op | is_end | is_mark | is_launch)
                )
                kind = np.searchsorted(telling, batch.kind[tells]).astype(np.int32)
                others.extend(kind, batch.start[tells], batch.end[tells])
            for name in marked:
                self._doings[name] = self._outermost(others.done(Role.HOST), [names[k] for k in telling.tolist()], name)

    def _outermost(self, events: Events, names: list[str], marks_name: str) -> Events:
        """Keep a thread's loading, and its annotations that no other holds, which leaves out the runtime's own."""
        starts = sorted(mark.start for mark in self._marks[marks_name])
        events = events.chosen(np.searchsorted(starts, events.end) - np.searchsorted(starts, events.start) < 2)
        events = events.chosen(np.lexsort((-events.end, events.start)))
        kinds, kind = np.unique(events.op, return_inverse=True)
        ops = [host_op(names[each]) for each in kinds.tolist()]
        is_loader = np.array([op.category == DATA_LOADER for op in ops], bool)[kind]
        is_outermost = np.diff(np.maximum.accumulate(events.end), prepend=-np.inf) > 0
        events = events._replace(op=np.array(list(map(self._ops.place, ops)), np.int32)[kind])
        return events.chosen(is_loader | is_outermost)

    def take_cpu(self, ordinal: int) -> tuple[Events, Steps | None]:
        """Give a CPU device's events with what the host did, and its steps. It can be taken once."""
        cpu = self._cpus.pop(ordinal)
        threads = defaultdict(list)
        for thread, batch in zip(cpu.threads, cpu.events, strict=True):
            threads[thread].append(batch)
        whole = Events(*map(np.concatenate, zip(*cpu.events, strict=True)))
        cpu.events.clear()
        events = Events.joined([with_containers(Events.joined(batches)) for batches in threads.values()])
        is_container = np.array([op.category in CONTAINERS for op in self._ops.listed], bool)
        events.role[is_container[events.op]] = Role.CONTAINER  # other threads may run all that they hold
        done = self._ends.times_of(np.concatenate(cpu.ids))
        goes_on = done > whole.end + _PROMPT_PS
        whole.end[goes_on] = done[goes_on]
        whole.role[:] = Role.UNDER_WAY
        runs = self._runs(whole, np.concatenate(cpu.runs))
        events = Events.joined([events, whole.chosen(goes_on)])
        steps = steps_by_runs(self.marks, {name: _in_turn(own) for name, own in runs.items()}, whole)
        return Events.joined([events, self.doings()]), steps

    @property
    def _commonest(self) -> str:
        return max(self._marks, key=lambda name: len(self._marks[name]), default="")

    def _add_ops(self, batch: Batch, chosen: Numbers, thread: int, place: Callable[..., int]) -> None:
        rows, row = alike(*(batch.stats[name][chosen] for name in NAMING_STATS))
        op = np.array([place(*each) for each in rows], np.int32)[row]
        ordinals = batch.stats["device_ordinal"][chosen].clip(min=0)
        for ordinal in np.unique(ordinals[op != _NO_OP]).tolist():
            is_its = (ordinals == ordinal) & (op != _NO_OP)
            at = chosen[is_its]
            cpu = self._cpus[ordinal]
            cpu.events.append(Events.of(op[is_its], batch.start[at], batch.end[at]))
            cpu.threads.append(thread)
            cpu.runs.append(batch.stats["run_id"][at])
            cpu.ids.append(batch.stats["_p"][at])

    def _runs(self, events: Events, run_ids: Numbers) -> dict[str, list[Mark]]:
        """Give when each run of each program began and ended. There are none unless the ops name their runs."""
        ids, first, run = np.unique(run_ids, return_index=True, return_inverse=True)
        starts, ends = np.full(len(ids), np.inf), np.full(len(ids), -np.inf)
        np.minimum.at(starts, run, events.start)
        np.maximum.at(ends, run, events.end)
        runs = defaultdict(list)
        for at in np.flatnonzero(ids != ABSENT):
            runs[self._ops.listed[events.op[first[at]]].program or ""].append(Mark(starts[at], ends[at]))
        return runs


def _in_turn(runs: list[Mark]) -> list[Mark]:
    """Put a program's runs in order, each ending by the next one's start. A busy machine notes an op's end late."""
    runs = sorted(runs)
    limits = [*(run.start for run in runs[1:]), np.inf]
    return [run._replace(end=min(run.end, limit)) for run, limit in zip(runs, limits, strict=False)]
