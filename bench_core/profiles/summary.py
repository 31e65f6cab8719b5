"""Join the devices of one or more files into one profile."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from statistics import median, median_low

from bench_core.errors import BadInput
from bench_core.profiles.accounting import OpSums, account
from bench_core.profiles.model import (
    PARTS,
    Category,
    Device,
    Op,
    OpTime,
    Part,
    Platform,
    Profile,
    Straggler,
    mean_split,
)
from bench_core.profiles.timeline import Role, Timeline, Unreadable, has_sound_times

LISTED_OPS = 2_000

_LISTED_IDLE = 50
_BARELY_USED = 0.01  # of the busiest device's work
_IN_STEP = 1.25  # times the shortest step. The ranks of one run wait for each other, so theirs are alike
_BEGUN_LATE = 1.1  # times the device's own step, that its mark may take
_LEAST_WAIT = 0.01  # of a step


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One device in one file, once its events have been added up."""

    file: str
    platform: Platform
    device: Device
    ops: dict[Op, OpSums]
    chip: str | None
    ranks: int | None
    steps_from: str | None
    shows_gaps: bool
    marked_steps: list[int]
    marks_count_from_start: bool
    warnings: list[str] = field(default_factory=list)


def readings_of(timelines: Iterable[Timeline], file: str) -> list[Reading]:
    """Add up the devices of a file that did some work. Each one's events are dropped before the next is read."""
    readings = []
    for timeline in timelines:
        warnings = list(timeline.warnings)
        if not (is_sound := has_sound_times(timeline.events)).all():
            warnings.append(f"Events with impossible times are left out: {(~is_sound).sum():,}.")
            timeline = replace(timeline, events=timeline.events.chosen(is_sound))
        if ((timeline.events.role != Role.HOST) & (timeline.events.end > timeline.events.start)).any():
            device, ops = account(timeline)
            reading = Reading(
                file=file,
                platform=timeline.platform,
                device=device,
                ops=ops,
                chip=timeline.chip,
                ranks=timeline.ranks,
                shows_gaps=not timeline.steps or timeline.steps.shows_gaps,
                steps_from=timeline.steps.origin if timeline.steps else None,
                marked_steps=timeline.marked_steps,
                marks_count_from_start=timeline.marks_count_from_start,
                warnings=warnings,
            )
            readings.append(reading)
        del timeline
    if not readings:
        raise Unreadable("shows no op on any device. The profiler may have traced only the host, or no step.")
    busiest_s = max(map(_work_s, readings))
    used = [each for each in readings if _work_s(each) >= _BARELY_USED * busiest_s]
    if len(used) < len(readings):
        used[0].warnings.append(f"Devices that did next to nothing are left out: {len(readings) - len(used)}.")
    return used


def summarise(readings: list[Reading]) -> Profile:
    """Make the profile of some devices. Raises `BadInput` if they cannot be of one run."""
    if other := next((each for each in readings if each.platform != readings[0].platform), None):
        kinds = [f"{each.file} is of a {each.platform.upper()}" for each in (readings[0], other)]
        raise BadInput(f"{' and '.join(kinds)}. Give the files of one run.")
    warnings = [warning for each in readings for warning in each.warnings]
    stepped = [each for each in readings if each.device.steps]
    if not stepped:
        warnings.append("It marks no steps, so the step time is unknown. `docs/profiles.md` says how to mark them.")
    elif len(stepped) < len(readings):
        warnings.append(f"Devices that show no step are left out: {len(readings) - len(stepped)}.")
    files = list(dict.fromkeys(each.file for each in readings))
    readings = _told_apart(stepped or readings)
    devices = [each.device for each in readings]
    steps = Counter[str]()
    for device in devices:
        steps[device.name] += device.steps
    if len(steps) < len(devices):
        warnings.append("Several files show the same device. Its figures are their mean.")
    if not (shows_gaps := all(each.shows_gaps for each in readings)):
        warnings.append("It holds one whole run of its program, so the idle time between two is unknown.")
    step = mean_split([each.step for each in devices])
    step_time_s = median(each.step_time_s or 0 for each in devices)
    if devices[0].period == 1 and step_time_s > _BEGUN_LATE * max(each.step.total_s for each in devices):
        warnings.append("The device began its step late, on work from before the profiler. The parts leave that out.")
    fastest = min(readings, key=_step_s)
    slowest = max(readings, key=_step_s)
    if fastest.file != slowest.file and _step_s(slowest) > _IN_STEP * _step_s(fastest):
        warnings.append(
            f"{slowest.file} takes far longer for a step than {fastest.file}, so they may not be ranks of one run. "
            "To compare two runs, give one with --against."
        )
    ops = _op_times(readings)
    work = [op for op in ops if op.part != "idle"]
    span = mean_split([each.span for each in devices])
    return Profile(
        files=files,
        platform=readings[0].platform,
        chip=readings[0].chip,
        devices=len(steps),
        ranks=readings[0].ranks,
        steps=median_low(steps.values()),
        steps_from=readings[0].steps_from,
        shows_gaps=shows_gaps,
        step_time_s=step_time_s or None,
        span_s=span.total_s,
        **vars(span),
        step=step,
        straggler=_straggler(devices) if stepped and len(steps) == len(devices) else None,
        categories=_categories(ops),
        ops=_largest(work),
        ops_left_out=max(0, len(work) - LISTED_OPS),
        idle_in=[op for op in ops if op.part == "idle" and (op.total_s or op.step_s)][:_LISTED_IDLE],
        each_device=devices,
        marked_steps=sorted({number for each in readings for number in each.marked_steps}),
        marks_count_from_start=readings[0].marks_count_from_start,
        warnings=list(dict.fromkeys(warnings)),
    )


def _told_apart(readings: list[Reading]) -> list[Reading]:
    """Put its folder before the name of a device that another file has for the same steps. They are two ranks."""
    alike = Counter((each.device.name, *each.marked_steps) for each in readings if each.marked_steps)
    return [
        replace(each, device=replace(each.device, name=f"{PurePath(each.file).parent.name} {each.device.name}".strip()))
        if alike[each.device.name, *each.marked_steps] > 1 and not each.device.name.startswith("rank ")
        else each
        for each in readings
    ]


def _step_s(reading: Reading) -> float:
    return reading.device.step_time_s or 0


def _work_s(reading: Reading) -> float:
    return reading.device.span.total_s - reading.device.span.idle_s


def _op_times(readings: list[Reading]) -> list[OpTime]:
    sums: dict[Op, list[OpSums]] = defaultdict(list)
    for reading in readings:
        for op, own in reading.ops.items():
            sums[op].append(own)
    times = [
        OpTime(
            **op._asdict(),
            total_s=sum(each.total_s for each in own),
            count=sum(each.events for each in own),
            step_s=sum(each.step_s for each in own) / len(readings),
            step_count=sum(each.step_count for each in own) / len(readings),
            step_own_s=sum(each.step_own_s for each in own) / len(readings),
        )
        for op, own in sums.items()
    ]
    return sorted(times, key=lambda op: -op.total_s)


def _largest(ops: list[OpTime]) -> list[OpTime]:
    """Keep the order by total, and the ops that count most there or in a step."""
    totals_s = sum(op.total_s for op in ops) or 1
    steps_s = sum(op.step_s for op in ops) or 1
    kept = sorted(ops, key=lambda op: -max(op.total_s / totals_s, op.step_s / steps_s))[:LISTED_OPS]
    return sorted(kept, key=lambda op: -op.total_s)


def _categories(ops: list[OpTime]) -> list[Category]:
    members: dict[tuple[Part, str], list[OpTime]] = defaultdict(list)
    for op in ops:
        members[op.part, op.category].append(op)
    found = [
        Category(name=name, part=part, total_s=sum(op.total_s for op in own), step_s=sum(op.step_s for op in own))
        for (part, name), own in members.items()
    ]
    return sorted((each for each in found if each.total_s or each.step_s), key=lambda each: -each.total_s)[:LISTED_OPS]


def _straggler(devices: list[Device]) -> Straggler | None:
    """Find the device that the others wait for. A collective ends for all at once, so the last to come waits least."""
    last = min(devices, key=lambda each: each.step.communication_s)
    others = [each for each in devices if each is not last]
    if not others:
        return None
    wait_s = median(each.step.communication_s for each in others) - last.step.communication_s
    steps = list(zip(last.each_step, *(each.each_step for each in others), strict=False))
    wins = sum(own.split.communication_s < median(each.split.communication_s for each in rest) for own, *rest in steps)
    if wait_s < _LEAST_WAIT * last.step.total_s or 2 * wins < len(steps):
        return None
    usual = mean_split([each.step for each in others])
    part = max(PARTS, key=lambda part: last.step.of(part) - usual.of(part))
    return Straggler(device=last.name, wait_s=wait_s, part=part)
