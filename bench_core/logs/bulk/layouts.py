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
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from bench_core.logs.markers import MARKERS, RULES, find_markers
from bench_core.logs.model import Step, Training
from bench_core.logs.parser import RepeatedStep
from bench_core.logs.plain_text import plain_text
from bench_core.logs.registry import PARSERS
from bench_core.logs.stream import RunFindings, Stream
from bench_core.logs.tasks import host_prefix

TO_SHAPE = bytes.maketrans(b"0123456789", b"1" * 10)
NUMBER = "number"  # the name of the figure that is the step's number
MEMORY = "memory_bytes"

_REPEATED = [parser.repeated_step for parser in PARSERS if parser.repeated_step]
# A shape cannot show whether its lines hold these markers, or these escaped colours.
_WITH_DIGITS = [*(marker for marker in MARKERS if re.search(rb"\d", marker)), b"\\u001b", b"#033"]
_IN_DOUBT = BytesAhoCorasick([text.translate(TO_SHAPE) for text in _WITH_DIGITS])
_DOUBT = -1  # stands for any of those, among the markers of a shape
# A figure that is not finite or that other digits would make so, and the suffix that Ray adds to a line.
_UNSAFE = re.compile(rb"""(?i)[:=] *["']?[-+]?(?:nan|inf(?!o))|1\.?e[-+]?111|1{40}|across cluster\]""")
_FIGURE = rb"(-?1+(?:,111)*(?:\.1+)?(?:[eE][-+]11)?)(?![\d.eE]|,1)"
_LONGEST_STEP_LINE = 4000


class Figure(NamedTuple):
    """Where a number is in the lines of a shape, and its own shape, such as `1,111.11`."""

    offset: int
    form: bytes


@dataclass(frozen=True, kw_only=True)
class StepKind:
    """What a step line states, whatever its host and its figures."""

    repeated: RepeatedStep
    markers: tuple[int, ...]  # the last is the one whose rule read the step
    fields: tuple[str, ...]  # of a `Step`
    tags: tuple[str, ...]  # of its scalars
    says_quantized: bool


@dataclass(frozen=True, kw_only=True)
class StepLayout:
    """How to read the lines of a shape that holds one healthy step and nothing else."""

    kind: StepKind
    host_bytes: int  # the length of the prefix that names its pod or task
    figures: Mapping[str, Figure]  # by the field of a `Step`


def markers_of(shapes: Sequence[bytes]) -> dict[int, list[int]]:
    """Find the markers that the lines of each shape may hold, by the shape's position. One with none is left out."""
    text = plain_text(b"\n".join(shapes))
    starts = list(accumulate((len(line) + 1 for line in text.split(b"\n")), initial=0))
    doubts = [(_DOUBT, start, end) for _, start, end in _IN_DOUBT.find_matches_as_indexes(text)]
    markers: dict[int, list[int]] = defaultdict(list)
    for marker, at, _ in find_markers(text) + doubts:
        markers[bisect_right(starts, at) - 1].append(marker)
    return markers


def step_layout(shape: bytes, markers: Sequence[int]) -> StepLayout | None:
    """Give the layout of a shape, or None unless its lines are sure to be healthy steps that may be passed over."""
    if _DOUBT in markers or len(shape) > _LONGEST_STEP_LINE:
        return None
    held = {MARKERS[marker] for marker in markers}
    repeated = next((each for each in _REPEATED if held <= each.markers), None)
    line = plain_text(shape) + b"\n"
    host = host_prefix(shape)
    if repeated is None or host != host_prefix(line) or _UNSAFE.search(line, len(host)):
        return None
    tried, training = _try_rules(line.decode(errors="replace"), markers)
    if training is None or training.format is not repeated.format:
        return None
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
    return StepLayout(kind=kind, host_bytes=len(host), figures=figures)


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
        labels = list(re.finditer(label, shape)) if label else []
        found = re.compile(_FIGURE).match(shape, labels[0].end()) if len(labels) == 1 else None
        if not found or (name == NUMBER and not re.fullmatch(rb"1{1,15}", found[1])):
            return None
        unit = repeated.memory_unit if name == MEMORY else 1
        if not math.isclose(float(found[1].replace(b",", b"")) * unit, value):
            return None
        figures[name] = Figure(found.start(), found[1])
    return figures
