"""TensorBoard event files, read without TensorFlow or TensorBoard."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError

from bench_core.logs.fields import number, positive, whole
from bench_core.logs.model import Setup, Step
from bench_core.logs.parser import Events, EventTags
from bench_core.logs.registry import PARSERS
from bench_core.logs.stream import MAX_CONFIG_KEYS, MAX_STEPS, MAX_TAGS, Stream, too_many_steps
from bench_core.protobuf_messages import message_classes
from bench_core.secrecy import Hide

MAX_RECORD_BYTES = 64 << 20
_HEADER = struct.Struct("<QI")  # a record is its length, that length's checksum, its data and the data's checksum
_PACKED = {1: "<f", 2: "<d"}  # TensorFlow's DT_FLOAT and DT_DOUBLE
_BATCH_TAG = "batch-size"
_FRAMEWORK_TAGS = [parser.event_tags for parser in PARSERS if parser.event_tags]
_READERS = [parser.event_reader for parser in PARSERS if parser.event_reader]


def read_events(chunks: Iterable[bytes], stream: Stream, hide: Hide, damaged: Callable[[str], None]) -> None:
    """Give a stream the steps of an event file, as those of the first framework whose tags it has.

    `damaged` is told what was lost, unless the file is only cut short.
    """
    events = _summaries(chunks, hide, damaged, keeps_all=stream.run.keeps_scalars)
    if _read_by_tags(events, stream) or any(reader.read(events, stream) for reader in _READERS):
        for tag, series in events.scalars.items() if stream.run.keeps_scalars else ():
            for step, scalar in series.items():
                stream.note(step, {tag: scalar})


def _read_by_tags(events: Events, stream: Stream) -> bool:
    for tags in _FRAMEWORK_TAGS:
        if events.scalars.get(tags.step_time_s) or (events.scalars.get(tags.loss) and tags.loss_tag_is_unique):
            stream.configure(tags.format.setup, events.texts)
            _add_steps(stream, tags, events)
            return True
    return False


def _step_tags(tags: EventTags) -> tuple[str, ...]:
    return tags.step_time_s, tags.loss, tags.tflops_per_device, tags.tokens_per_s_per_device


def _summaries(chunks: Iterable[bytes], hide: Hide, damaged: Callable[[str], None], keeps_all: bool) -> Events:
    """A file's scalars and its texts. Without `keeps_all`, only the scalars that make a step are kept."""
    scalars: dict[str, dict[int, float]] = {tag: {} for tags in _FRAMEWORK_TAGS for tag in _step_tags(tags) if tag}
    losses = {tags.loss for tags in _FRAMEWORK_TAGS} | {reader.loss for reader in _READERS}
    written_at: dict[str, dict[int, float]] = {tag: {} for tag in losses}
    times = {tags.step_time_s for tags in _FRAMEWORK_TAGS}
    scalars[_BATCH_TAG] = {}
    tag_text = lru_cache(MAX_TAGS)(lambda tag: hide(tag.decode(errors="replace")))
    is_wanted = lru_cache(MAX_TAGS)(lambda tag: any(reader.wants(tag) for reader in _READERS))
    config: dict[str, str] = {}
    event = _event_class()()
    for data in _records(iter(chunks), damaged):
        try:
            event.ParseFromString(data)
        except DecodeError:
            damaged("a record that is no event was left out")
            continue
        for value in event.summary.value:
            tag = tag_text(value.tag)
            if (tag in scalars or keeps_all or is_wanted(tag)) and (scalar := _scalar(value)) is not None:
                series = scalars.setdefault(tag, {}) if len(scalars) < MAX_TAGS else scalars.get(tag, {})
                if event.step >= 0 and len(series) <= MAX_STEPS:
                    series.setdefault(event.step, scalar)
                    if tag in losses:
                        written_at[tag].setdefault(event.step, event.wall_time)
                        if not math.isfinite(scalar):  # whatever was reported first
                            series[event.step] = scalar
                if tag in times and len(series) > MAX_STEPS:
                    raise too_many_steps()
            elif (texts := value.tensor.string_val) and len(config) < MAX_CONFIG_KEYS:
                config[tag.removesuffix("/text_summary")] = hide(texts[0].decode(errors="replace")).strip()
    return Events(scalars=scalars, written_at=written_at, texts=config)


def _add_steps(stream: Stream, tags: EventTags, events: Events) -> None:
    scalars = events.scalars
    seconds, losses, tflops, tokens = (scalars.get(tag, {}) for tag in _step_tags(tags))
    ends = {} if seconds else events.written_at[tags.loss]
    for step in sorted(seconds.keys() | losses.keys()):
        found = Step(
            number=step,
            time_s=positive(seconds.get(step)),
            loss=number(losses.get(step)),
            tflops_per_device=positive(tflops.get(step)),
            tokens_per_s_per_device=positive(tokens.get(step)),
            ended_at=positive(ends.get(step)),
            batch=whole(scalars[_BATCH_TAG].get(step)) or None,
        )
        stream.step(tags.format, found)
    if batches := [int(batch) for batch in scalars[_BATCH_TAG].values() if positive(batch)]:
        stream.observe(Setup(global_batch=batches[-1] or None))


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if listed := tensor.float_val or tensor.double_val:
        return float(listed[0])
    layout = _PACKED.get(tensor.dtype)
    if layout and len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return None


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _records(chunks: Iterator[bytes], damaged: Callable[[str], None]) -> Iterator[bytes]:
    """Split an event file into its records.

    Skips a record whose data is damaged. Stops at one that is cut short, or whose length is damaged.
    """
    buffer = b""
    offset = 0  # of the buffer, in the file
    for chunk in chunks:
        buffer += chunk
        at = 0
        while at + _HEADER.size <= len(buffer):
            length, checksum = _HEADER.unpack_from(buffer, at)
            start = at + _HEADER.size
            end = start + length
            complete = end + 4 <= len(buffer)
            data = buffer[start:end] if complete else b""
            if complete and _checksum(data) == int.from_bytes(buffer[end : end + 4], "little"):
                yield data
            elif length > MAX_RECORD_BYTES or _checksum(buffer[at : at + 8]) != checksum:
                if _holds_data(chain([buffer[start:]], chunks)):
                    damaged(f"all after its first {offset + at:,} bytes was left out")
                return
            elif not complete:
                break
            else:
                damaged("a record with a wrong checksum was left out")
            at = end + 4
        buffer = buffer[at:]
        offset += at


def _holds_data(chunks: Iterable[bytes]) -> bool:
    """Whether the rest of a file is more than the zeros that a crash may leave at its end."""
    return any(chunk.strip(b"\0") for chunk in chunks)


@cache
def _event_class() -> Any:
    """The few fields that we read of TensorFlow's `Event`, by their numbers on the wire."""
    messages = {
        "Event": {"wall_time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary")},
        "Summary": {"value": (1, "repeated Value")},
        "Value": {"tag": (1, "bytes"), "simple_value": (2, "float"), "tensor": (8, "Tensor")},
        "Tensor": {
            "dtype": (1, "int32"),
            "tensor_content": (4, "bytes"),
            "float_val": (5, "repeated float"),
            "double_val": (6, "repeated double"),
            "string_val": (8, "repeated bytes"),
        },
    }
    return message_classes(messages)["Event"]
