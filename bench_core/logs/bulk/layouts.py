"""Learn what all the lines of one shape say, and where their figures are.

A line's shape is the line with every digit turned into a 1. A long log has few shapes, and a NaN, a failure's
message or a torn line has a shape of its own. So the rules need to see each shape only once to tell whether it is a
healthy step.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick

from bench_core.logs.bulk.bar_layouts import FrameKind, RecordKind, bar_layout
from bench_core.logs.bulk.figures import NUMBER, UNSAFE, Figure, figure_after
from bench_core.logs.glued import may_be_glued
from bench_core.logs.markers import MARKERS, RULES, find_markers
from bench_core.logs.model import Step, Training
from bench_core.logs.parser import RepeatedStep
from bench_core.logs.plain_text import plain_text
from bench_core.logs.registry import PARSERS
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.stream import Stream
from bench_core.logs.tasks import host_prefix
from bench_core.logs.timestamps import ISO_STAMP, PREFIX_CHARS

TO_SHAPE = bytes.maketrans(b"0123456789", b"1" * 10)
MEMORY = "memory_bytes"
DATE = "date"
TIME_OF_DAY = "time_of_day"

_REPEATED = [parser.repeated_step for parser in PARSERS if parser.repeated_step]
# A shape cannot show whether its lines hold these markers, or these escaped colours.
_WITH_DIGITS = [*(marker for marker in MARKERS if re.search(rb"\d", marker)), b"\\u001b", b"#033"]
_IN_DOUBT = BytesAhoCorasick([text.translate(TO_SHAPE) for text in _WITH_DIGITS])
_DOUBT = -1  # stands for any of those, among the markers of a shape
_LONGEST_STEP_LINE = 4000


@dataclass(frozen=True, kw_only=True)
class StepKind:
    """What a step line states, whatever its host and its figures."""

    repeated: RepeatedStep
    markers: tuple[int, ...]  # the last is the one whose rule read the step
    fields: tuple[str, ...]  # of a `Step`
    tags: tuple[str, ...]  # of its scalars
    says_quantized: bool


Kind = StepKind | FrameKind | RecordKind


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read the lines of a shape that holds one healthy step, or a part of one, and nothing else."""

    kind: Kind
    host_bytes: int  # the length of the prefix that names its pod or task
    figures: Mapping[str, Figure]  # by name, which for a whole step is the field of a `Step`


def markers_of(shapes: Sequence[bytes]) -> dict[int, list[int]]:
    """Find the markers that the lines of each shape may hold, by the shape's position. One with none is left out."""
    text = plain_text(b"\n".join(shapes))
    starts = list(accumulate((len(line) + 1 for line in text.split(b"\n")), initial=0))
    doubts = [(_DOUBT, start, end) for _, start, end in _IN_DOUBT.find_matches_as_indexes(text)]
    markers: dict[int, list[int]] = defaultdict(list)
    for marker, at, _ in find_markers(text) + doubts:
        markers[bisect_right(starts, at) - 1].append(marker)
    return markers


def layout_of(shape: bytes, markers: Sequence[int]) -> Layout | None:
    """Give the layout of a shape, or None unless its lines are sure to be of healthy steps and may be passed over."""
    if _DOUBT in markers or len(shape) > _LONGEST_STEP_LINE:
        return None
    line = plain_text(shape) + b"\n"
    host = host_prefix(shape)
    if host != host_prefix(line) or UNSAFE.search(line, len(host)):
        return None
    found: tuple[Kind, dict[str, Figure]] | None = _step_layout(shape, line, markers)
    if found is None and len(markers) == 1 and line[:-1] == shape:
        found = bar_layout(shape, markers[0])
    return Layout(kind=found[0], host_bytes=len(host), figures=found[1]) if found else None


def _step_layout(shape: bytes, line: bytes, markers: Sequence[int]) -> tuple[StepKind, dict[str, Figure]] | None:
    held = {MARKERS[marker] for marker in markers}
    repeated = next((each for each in _REPEATED if held <= each.markers), None)
    if repeated is None or may_be_glued(markers):
        return None
    tried, training = _try_rules(line.decode(errors="replace"), markers)
    if training is None or training.format is not repeated.format:
        return None
    if any(RULES[marker] != RULES[tried[-1]] for marker in markers if marker not in tried):
        return None  # another rule might understand a line whose digits that one refuses
    (step,) = training.steps.values()
    figures = _figures(shape, repeated, step._replace(memory_bytes=training.memory_bytes or None))
    if figures is None:
        return None
    kind = StepKind(
        repeated=repeated,
        markers=tried,
        fields=tuple(name for name, value in step._asdict().items() if value is not None and name != NUMBER),
        tags=tuple(training.scalars),
        says_quantized=training.setup.quantized is not None,
    )
    return kind, figures


def _try_rules(line: str, markers: Sequence[int]) -> tuple[tuple[int, ...], Training | None]:
    """Read a line as a log of its own. Give the markers tried, and its training if it is only a healthy step."""
    stream = Stream(RunFindings(keeps_scalars=True))
    tried = []
    for marker in dict.fromkeys(markers):
        tried.append(marker)
        if any(rule(line, stream) for rule in RULES[marker]):
            break
    training = stream.training
    if training is None or len(training.steps) != 1 or stream.run.repeats_compared or training.stated_config:
        return (), None
    if training.failure or training.null_losses or stream.evidence or stream.blocks or stream.run.unreadable_lines:
        return (), None
    return tuple(tried), training


def _figures(shape: bytes, repeated: RepeatedStep, step: Step) -> dict[str, Figure] | None:
    """Find the figures that the rules read as `step`. None if there is any doubt which they are."""
    figures = {}
    for name, label in {NUMBER: repeated.number, MEMORY: repeated.memory, **repeated.compared}.items():
        value = getattr(step, name)
        if value is None:
            continue
        figure = figure_after(label, shape)
        if not figure or (name == NUMBER and not re.fullmatch(rb"1{1,15}", figure.form)):
            return None
        unit = repeated.memory_unit if name == MEMORY else 1
        if not math.isclose(float(figure.form.replace(b",", b"")) * unit, value):
            return None
        figures[name] = figure
    if step.ended_at is not None and repeated.needs_clock:
        stamp = _stamp(shape)
        return figures | stamp if stamp else None
    return figures


def _stamp(shape: bytes) -> dict[str, Figure] | None:
    """Find the date and the time that `clock_of` reads, if they are written as in ISO 8601 and no colour moves them."""
    found = ISO_STAMP.search(shape.decode("latin-1"), 0, PREFIX_CHARS)
    if not found or not shape.isascii() or plain_text(shape) != shape:
        return None
    date, time = found[0].replace("T", " ").replace(",", ".").encode().split()
    return {DATE: Figure(found.start(), date), TIME_OF_DAY: Figure(found.end() - len(time), time)}
