"""Read the traces of XLA's profiler, as JAX writes them for TPUs, GPUs and CPUs."""

import re
from collections.abc import Iterator
from functools import cache
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError

from bench_core.profiles.categories import kernel_op
from bench_core.profiles.hlo import NAMING_STATS, Programs
from bench_core.profiles.model import Op, Platform
from bench_core.profiles.steps import steps_by_launch
from bench_core.profiles.timeline import EventList, Events, Ops, Steps, Timeline, Unreadable
from bench_core.profiles.xplane_host import Host
from bench_core.profiles.xplane_tpu import read_tpu
from bench_core.profiles.xspace import Plane, alike, planes_of

_DEVICE = re.compile(r"/device:((TPU|GPU):\d+)(?!\d| SparseCore)")


def read_xplane(file: IO[bytes], host_name: str) -> Iterator[Timeline]:
    """Give each accelerator's timeline in turn, or where there is none, those of the CPU's devices."""
    try:
        yield from _timelines(planes_of(file), host_name)
    except DecodeError:
        raise Unreadable("is damaged: some of its names cannot be read.") from None


def _timelines(planes: list[Plane], host_name: str) -> Iterator[Timeline]:
    ops = Ops()
    programs = Programs(planes)
    host = Host(ops, programs, origin_ns=next((line.timestamp_ns for plane in planes for line in plane.lines), 0))
    for plane in planes:  # the host's first, since they tell which step launched what
        if plane.name.startswith("/host:") and plane.lines:
            host.read(plane)

    def timeline(
        device: str, platform: Platform, events: Events, steps: Steps | None, chip: str | None = None
    ) -> Timeline:
        marked = [mark.number for mark in host.marks if mark.number is not None]
        name = f"{host_name} {device}"
        return Timeline(
            device=name, platform=platform, ops=ops.listed, events=events, steps=steps, marked_steps=marked, chip=chip
        )

    devices = [(found, plane) for plane in planes if (found := _DEVICE.match(plane.name))]
    for found, plane in devices:
        if found[2] == "TPU":
            yield timeline(found[1], "tpu", *read_tpu(plane, host, ops), plane.text_stat("device_type_string"))
        else:
            yield timeline(found[1], "gpu", *_read_gpu(plane, host, ops, programs), plane.text_stat("gpu_device_name"))
    for ordinal in [] if devices else host.cpu_ordinals:
        yield timeline(f"CPU:{ordinal}", "cpu", *host.take_cpu(ordinal))


def _read_gpu(plane: Plane, host: Host, ops: Ops, programs: Programs) -> tuple[Events, Steps | None]:
    """Give a GPU's events with what the host did, and its steps. Tools add lines that only repeat its streams."""

    @cache
    def place(kind: int, *naming: int) -> int:
        return ops.place(_gpu_op(kernel_op(plane.event_names.get(kind, "unnamed")), programs.op(plane, *naming)))

    gathered = EventList()
    correlations = [np.empty(0, np.int64)]
    for line in (line for line in plane.lines if line.name.startswith("Stream")):
        for batch in plane.batches(line, host.origin_ns, (*NAMING_STATS, "correlation_id")):
            rows, row = alike(batch.kind, *(batch.stats[name] for name in NAMING_STATS))
            gathered.extend(np.array([place(*each) for each in rows], np.int32)[row], batch.start, batch.end)
            correlations.append(batch.stats["correlation_id"])
    events = gathered.done()
    steps = steps_by_launch(host.marks, events, host.launches.times_of(np.concatenate(correlations)))
    return Events.joined([events, host.doings()]), steps


def _gpu_op(kernel: Op, op: Op | None) -> Op:
    """Name a kernel after its op. In a command buffer, which is one op for many kernels, its own name is better."""
    if not op or op.name.startswith("command_buffer"):
        return kernel
    if op.part in ("communication", kernel.part):
        return op
    if kernel.part == "compute":  # a copy that a kernel makes keeps the cores busy
        return op._replace(part="compute")
    return op._replace(part=kernel.part, category=kernel.category)
