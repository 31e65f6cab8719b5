"""Read the JSON traces of PyTorch's profiler, Kineto, with the categories of 2021 or those of today."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.categories import LONGEST_NAME, host_op, kernel_op
from bench_core.profiles.json_stream import JsonStream
from bench_core.profiles.model import Op
from bench_core.profiles.steps import steps_by_launch
from bench_core.profiles.timeline import (
    EventList,
    Events,
    Mark,
    Ops,
    Role,
    Timeline,
    Unreadable,
    with_containers,
)
from bench_core.profiles.times_by_id import TimesById

_STEP = re.compile(r"ProfilerStep#(\d{1,15})")
_NO_ID = -1

Event = dict[str, Any]


def read_kineto(file: IO[str], host: str) -> Iterator[Timeline]:
    """Give each device's timeline. `host` names the devices of a trace that states no rank."""
    stream = JsonStream(file)
    trace = _Trace()
    header = {}
    if stream.takes("["):  # as `export_chrome_trace` wrote it before Kineto
        trace.add(stream.items())
    elif stream.takes("{"):
        for key in stream.keys():  # noqa: SIM118
            if key == "traceEvents" and stream.takes("["):
                trace.add(stream.items())
            else:
                header[str(key)] = stream.value()
    rank, ranks = (_id(_entry(header.get("distributedInfo"), key)) for key in ("rank", "world_size"))
    properties = header.get("deviceProperties")
    timelines = trace.timelines(host if rank == _NO_ID else f"rank {rank}", has_accelerator=bool(properties))
    return (replace(each, chip=_chip(properties), ranks=ranks if ranks > 0 else None) for each in timelines)


def _chip(properties: Any) -> str | None:
    """Name the machine's GPUs, if they are all alike."""
    names = {str(_entry(each, "name") or "")[:200] for each in properties} if isinstance(properties, list) else set()
    return (names.pop() or None) if len(names) == 1 else None


def _entry(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


class _Gpu:
    """One device's events, with the ids that tie each to its launch and to its operator."""

    def __init__(self) -> None:
        self.events = EventList()
        self.correlations = array("q")


class _Trace:
    """Gathers the events of a file, which come in no order."""

    def __init__(self) -> None:
        self._ops = Ops()
        self._origin_us: float | None = None
        self._gpus: dict[str, _Gpu] = defaultdict(_Gpu)
        self._launches = TimesById()
        self._marks: dict[int, Mark] = {}
        self._marking_thread: str | None = None
        self._annotations: dict[str, EventList] = defaultdict(EventList)  # by thread
        self._operators: dict[str, EventList] = defaultdict(EventList)
        self._operator_ids = array("q")
        self._operator_places = array("i")
        self._launched_by: dict[int, int] = {}  # the id of an operator, for each kernel's place
        self._places: dict[tuple[str, str], int] = {}
        self._categories = Counter[str]()
        self._malformed = 0

    def add(self, events: Iterator[Any]) -> None:
        """Take in the events that last for some time, and are of a category that we read."""
        takers: dict[str, Callable[[Event, float, float], None]] = {
            **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"), self._device_work),
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), self._launch),
            "user_annotation": self._annotation,
            "cpu_op": self._operator,
            "Operator": self._operator,
        }
        for event in events:
            try:
                if event.get("ph") != "X":
                    continue
                category = event.get("cat", "")
                self._categories[category] += 1
                if take := takers.get(category):
                    take(event, *self._times(event))
            except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
                self._malformed += 1

    def timelines(self, host: str, has_accelerator: bool) -> Iterator[Timeline]:
        """Give the GPUs' timelines, or for a machine with no accelerator, that of its operators."""
        marks = sorted(self._marks.values())
        facts: dict[str, Any] = {"marked_steps": sorted(self._marks), "marks_count_from_start": True}
        warnings = [f"Events that lack a name or a time are left out: {self._malformed:,}."] if self._malformed else []
        waits = self._annotations[self._marking_thread or self._busiest_thread()].done(Role.HOST)
        ops = self._with_sources()
        for number, gpu in sorted(self._gpus.items()):
            events = gpu.events.done()
            steps = steps_by_launch(marks, events, self._launches.times_of(np.asarray(gpu.correlations)))
            device = host if len(self._gpus) == 1 else f"{host} GPU:{number}"
            events = Events.joined([events, waits])
            yield Timeline(
                device=device, platform="gpu", ops=ops, events=events, steps=steps, warnings=warnings, **facts
            )
        if self._gpus:
            return
        self._require_a_cpu_training(has_accelerator)
        events = Events.joined([with_containers(each.done()) for each in self._operators.values()])
        steps = steps_by_launch(marks, events)
        warnings.append("It shows no accelerator, so the host's operators stand for the device's work.")
        events = Events.joined([events, waits])
        yield Timeline(device=host, platform="cpu", ops=ops, events=events, steps=steps, warnings=warnings, **facts)

    def _require_a_cpu_training(self, has_accelerator: bool) -> None:
        if not self._operators:
            raise Unreadable(
                "is JSON with no kernel or operator of PyTorch's profiler. "
                "For JAX, give the .xplane.pb that is beside its .trace.json.gz."
            )
        used = any(str(each).lower().endswith("runtime") for each in self._categories)
        if has_accelerator or used or any(op.name.startswith("nccl:") for op in self._ops.listed):
            raise Unreadable(
                "shows an accelerator, and no CUDA or ROCm kernel on it. Profile with ProfilerActivity.CUDA."
            )

    def _times(self, event: Event) -> tuple[float, float]:
        """Give an event's start and end, in whole nanoseconds so that rounding nests nothing."""
        start_us, length_us = float(event["ts"]), float(event["dur"])
        if not math.isfinite(start_us + length_us):
            raise ValueError
        if self._origin_us is None:
            self._origin_us = start_us
        start = round((start_us - self._origin_us) * 1000) * 1000.0
        return start, start + round(length_us * 1000) * 1000.0

    def _place(self, event: Event, kind: str, describe: Callable[[], Op]) -> int:
        if (place := self._places.get((event["name"], kind))) is None:
            place = self._places[event["name"], kind] = self._ops.place(describe())
        return place

    def _device_work(self, event: Event, start: float, end: float) -> None:
        arguments = event.get("args") or {}
        collective = str(arguments.get("Collective name", ""))

        def describe() -> Op:
            op = kernel_op(event["name"], collective)
            return Op(op.name, "memcpy", "copies") if "emcpy" in event["cat"] else op

        place = self._place(event, f"kernel {collective}", describe)
        gpu = self._gpus[str(arguments.get("device", event.get("pid")))]
        gpu.correlations.append(_id(arguments.get("correlation")))
        gpu.events.add(place, start, end)
        if place not in self._launched_by and (operator := _external_id(arguments)) > 0:
            self._launched_by[place] = operator

    def _launch(self, event: Event, start: float, end: float) -> None:
        if (correlation := _id((event.get("args") or {}).get("correlation"))) != _NO_ID:
            self._launches.add(correlation, start)

    def _annotation(self, event: Event, start: float, end: float) -> None:
        name = event["name"]
        if step := _STEP.fullmatch(name):
            self._marks.setdefault(int(step[1]), Mark(start, end, int(step[1])))
            self._marking_thread = self._marking_thread or _thread(event)
        elif name.startswith("gloo:"):
            self._operators[_thread(event)].add(self._place(event, "operator", lambda: kernel_op(name)), start, end)
        else:
            self._annotations[_thread(event)].add(self._place(event, "annotation", lambda: host_op(name)), start, end)

    def _operator(self, event: Event, start: float, end: float) -> None:
        name = event["name"]
        if "#" in name:  # before annotations had a category of their own
            self._annotation(event, start, end)
            return
        place = self._place(event, "operator", lambda: kernel_op(name))
        self._operator_ids.append(_external_id(event.get("args") or {}))
        self._operator_places.append(place)
        self._operators[_thread(event)].add(place, start, end)

    def _busiest_thread(self) -> str:
        return max(self._operators, key=lambda thread: len(self._operators[thread].op), default="")

    def _with_sources(self) -> list[Op]:
        """Give the ops, each kernel with the operator that first launched it."""
        ids: NDArray[np.int64] = np.asarray(self._operator_ids)
        launching = np.flatnonzero(np.isin(ids, list(self._launched_by.values())))
        ops = list(self._ops.listed)
        names = {int(ids[at]): ops[self._operator_places[at]].name[:LONGEST_NAME] for at in launching}
        for place, operator in self._launched_by.items():
            ops[place] = ops[place]._replace(source=names.get(operator))
        return ops


def _thread(event: Event) -> str:
    return str(event.get("tid"))


def _external_id(arguments: Event) -> int:
    return _id(arguments.get("External id", arguments.get("external id")))


def _id(value: Any) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**63 else _NO_ID
