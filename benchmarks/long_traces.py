"""Make a long trace from a short real one, by repeating all its events later, with new ids."""

import gzip
import json
from pathlib import Path
from typing import Any

from bench_core.protobuf_messages import message_classes

# Fields that these leave out are kept as they are.
_XSPACE = message_classes(
    {
        "Space": {"planes": (1, "repeated Plane")},
        "Plane": {
            "id": (1, "int64"),
            "name": (2, "bytes"),
            "lines": (3, "repeated Line"),
            "stats": (5, "repeated Entry"),
        },
        "Entry": {"key": (1, "int64"), "value": (2, "Name")},
        "Name": {"name": (2, "string")},
        "Line": {"id": (1, "int64"), "name": (2, "bytes"), "timestamp": (3, "int64"), "events": (4, "repeated Event")},
        "Event": {
            "kind": (1, "int64"),
            "offset": (2, "int64"),
            "duration": (3, "int64"),
            "stats": (4, "repeated Stat"),
        },
        "Stat": {"key": (1, "int64"), "unsigned": (3, "uint64"), "signed": (4, "int64")},
    }
)
_WRAPPER = message_classes({"Wrapper": {"plane": (1, "bytes"), "line": (3, "bytes")}})["Wrapper"]
_IDS = ("correlation_id", "run_id", "step_num", "_p", "_c")
_ID_STRIDE = 10_000


def long_xplane(source: Path, target: Path, size: int, only_ops: bool = False) -> None:
    """Write an XSpace of about `size` bytes. With `only_ops`, they are all the first TPU's ops and programs."""
    space = _XSPACE["Space"].FromString(source.read_bytes())
    planes = [plane for plane in space.planes if not only_ops or plane.name in (b"/device:TPU:0", b"/host:metadata")]
    for line in (line for plane in planes for line in plane.lines):
        if only_ops and line.name not in (b"XLA Ops", b"XLA Modules"):
            del line.events[:]
    events = [event for plane in planes for line in plane.lines for event in line.events]
    period = max(each.offset + each.duration for each in events) - min(each.offset for each in events)
    probe = sum(len(_repeated(line, plane, period, range(100, 101))) for plane in planes for line in plane.lines)
    with target.open("wb") as file:
        for plane in planes:
            parts = [_XSPACE["Plane"](id=plane.id, name=plane.name).SerializeToString()]
            for line in plane.lines:
                head = _XSPACE["Line"](id=line.id, name=line.name, timestamp=line.timestamp).SerializeToString()
                whole = head + _repeated(line, plane, period, range(size // probe + 1))
                parts.append(_WRAPPER(line=whole).SerializeToString())
            del plane.lines[:]
            file.write(_WRAPPER(plane=b"".join([*parts, plane.SerializeToString()])).SerializeToString())


def _repeated(line: Any, plane: Any, period: int, repeats: range) -> bytes:
    strides = dict.fromkeys(_IDS, _ID_STRIDE) | {"device_offset_ps": period}
    by_key = {entry.key: strides[entry.value.name] for entry in plane.stats if entry.value.name in strides}
    copy = _XSPACE["Line"](events=line.events)
    moving = [(event, "offset", event.offset, period) for event in copy.events]
    for stat in (stat for event in copy.events for stat in event.stats if stat.key in by_key):
        field = "unsigned" if stat.HasField("unsigned") else "signed"
        if abs(getattr(stat, field)) < 2**62:
            moving.append((stat, field, getattr(stat, field), by_key[stat.key]))
    parts = []
    for repeat in repeats:
        for message, field, first, stride in moving:
            setattr(message, field, first + repeat * stride)
        parts.append(copy.SerializeToString())
    return b"".join(parts)


def long_kineto(source: Path, target: Path, size: int) -> None:
    """Write a Kineto trace of about `size` bytes, not gzipped, with no indentation."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = trace.pop("traceEvents")
    timed = [each for each in events if each["ph"] in "Xsf" and each.get("cat") != "Trace"]
    steps = [each for each in timed if each["name"].startswith("ProfilerStep#")]
    period = round(max(each["ts"] + each.get("dur", 0) for each in timed) - min(each["ts"] for each in timed)) + 1
    with target.open("w") as file:
        file.write(f'{json.dumps(trace)[:-1]}, "traceEvents": {json.dumps(events)[:-1]}')
        while file.tell() < size:
            for event in timed:
                event["ts"] += period
                for holder, name in (
                    (event, "id"),
                    *((event.get("args", {}), n) for n in ("correlation", "External id")),
                ):
                    if name in holder:
                        holder[name] += 10 * _ID_STRIDE
            for event in steps:
                event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + len(steps)}"
            file.write(f",{json.dumps(timed)[1:-1]}")
        file.write("]}")
