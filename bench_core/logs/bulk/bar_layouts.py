"""Learn where the figures are in the shapes of the Trainer's lines: a frame of its bar, or the record of a step."""

import math
import re
from dataclasses import dataclass

from bench_core.logs.bulk.figures import NUMBER, Figure, figure_after
from bench_core.logs.formats.huggingface.bars import FRAME, frames
from bench_core.logs.formats.huggingface.console import Console
from bench_core.logs.formats.huggingface.records import MEMORY_KEY, Record, printed_records
from bench_core.logs.formats.huggingface.rules import FRAME_MARKERS, RECORD_MARKER
from bench_core.logs.markers import MARKERS
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.stream import Stream

TOTAL = "total"
ELAPSED = "elapsed"
RATE = "rate"
LOSS = "loss"
EPOCH = "epoch"

_EXACT_DIGITS = 15
_EXACT_RATE = re.compile(rb"1{1,7}(?:\.1{1,7})?")


@dataclass(frozen=True, kw_only=True)
class FrameKind:
    """A line that holds one frame of a bar."""

    markers: tuple[int, ...]
    is_per_second: bool  # its rate is in steps a second, and not in seconds a step


@dataclass(frozen=True, kw_only=True)
class RecordKind:
    """A line that holds one plain record, and what that states."""

    markers: tuple[int, ...]
    fields: tuple[str, ...]  # of a `Step`
    tags: tuple[str, ...]  # of its scalars
    memory_keys: tuple[str, ...]  # each is also the name of its figure
    quotes_epoch: bool  # so it is rounded in another way


def is_plain(record: Record) -> bool:
    """Whether a record is of a healthy step, and states nothing that matters beyond that step."""
    if not record.loss or record.is_summary or any(record.position) or record.has_rewards:
        return False
    is_finite = all(math.isfinite(value) for value in record.numbers.values() if value is not None)
    return is_finite and "num_input_tokens_seen" not in record.values


def bar_layout(shape: bytes, marker: int) -> tuple[FrameKind | RecordKind, dict[str, Figure]] | None:
    """Give the kind and the figures of a shape without colours that holds one marker, if it is the Trainer's."""
    if MARKERS[marker] in FRAME_MARKERS:
        return _frame_layout(shape, marker)
    return _record_layout(shape, marker) if MARKERS[marker] == RECORD_MARKER else None


def _frame_layout(shape: bytes, marker: int) -> tuple[FrameKind, dict[str, Figure]] | None:
    matches = list(FRAME.finditer(shape.decode("latin-1")))  # so that its offsets are those of bytes
    if len(matches) != 1 or not list(frames(shape.decode(errors="replace"))):
        return None
    (found,) = matches
    spans = {
        NUMBER: found.span("done"),
        TOTAL: found.span("total"),
        ELAPSED: (found.start("hours" if found["hours"] else "minutes"), found.end("seconds")),
        RATE: found.span("rate"),
    }
    figures = {name: Figure(start, shape[start:end]) for name, (start, end) in spans.items()}
    if not _EXACT_RATE.fullmatch(figures[RATE].form):
        return None
    return FrameKind(markers=(marker,), is_per_second=found["unit"] == "it/s"), figures


def _record_layout(shape: bytes, marker: int) -> tuple[RecordKind, dict[str, Figure]] | None:
    records = printed_records(shape.decode(errors="replace"))
    loss = figure_after(rb"'loss': '?", shape)
    if len(records) != 1 or loss is None or b"," in loss.form or not is_plain(records[0]):
        return None
    (record,) = records
    if record.loss != float(loss.form):
        return None
    figures = {LOSS: loss}
    memory_keys = tuple(key for key, value in record.numbers.items() if value and MEMORY_KEY.search(key))
    for key in memory_keys:
        memory = figure_after(re.escape(f"'{key}': ".encode()) + b"'?", shape)
        if memory is None or b"," in memory.form:
            return None
        figures[key] = memory
    step, _ = Console(Stream(RunFindings())).with_step(record)
    kind = RecordKind(
        markers=(marker,),
        fields=tuple(name for name, value in step._asdict().items() if value is not None and name != NUMBER),
        tags=tuple(tag for tag, value in record.numbers.items() if value is not None),
        memory_keys=memory_keys,
        quotes_epoch=isinstance(record.values["epoch"], str),
    )
    epoch = figure_after(rb"'epoch': '?", shape)
    if epoch and len(epoch.form) <= _EXACT_DIGITS and b"," not in epoch.form:
        figures[EPOCH] = epoch
    return kind, figures
