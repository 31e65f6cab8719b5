"""Read a span in which each line is a whole step, as most trainers print it."""

import numpy as np

from bench_core.logs.bulk.figures import NUMBER, Indices, Mask
from bench_core.logs.bulk.known import MARGIN, KnownSteps, is_same_pace
from bench_core.logs.bulk.layouts import MEMORY, StepKind
from bench_core.logs.bulk.span import Span
from bench_core.logs.fields import LARGEST
from bench_core.logs.markers import RULES
from bench_core.logs.parser import Rule
from bench_core.logs.repeats import LOSSES_DIFFER, loss_tolerance


def read_steps(span: Span, rule: Rule | None = None) -> None:
    """Read each step's first report, and then the repeats that add to it or differ from it.

    They go to `rule`, or else to the rules of their markers.
    """
    numbers = span.figure(NUMBER).astype(np.intp)
    known = span.known(numbers)
    is_first = known.is_new()
    _read(span, np.flatnonzero(is_first), rule)
    if not is_first.all():
        _read_repeats(span, known, is_first, rule)
    for stream, number in zip(span.streams, numbers[span.last_rows].tolist(), strict=True):
        stream.last_step = number


def _read_repeats(span: Span, known: KnownSteps, is_first: Mask, rule: Rule | None) -> None:
    is_read = np.array([not stream.has_been_compared for stream in span.streams])[span.stream]
    memory = span.figure(MEMORY)
    if (is_plausible := memory < LARGEST).any():
        is_read[np.where(is_plausible, memory, 0).argmax()] = True
    for index, kind in span.kinds.items():
        assert isinstance(kind, StepKind)
        of_kind = span.kind == index
        is_read |= of_kind & ~_adds_nothing(span, kind, known)
        if any(name in kind.fields for name in kind.repeated.compared if name != "loss"):
            known.note_same_pace(of_kind & ~is_read & ~is_first)
    others = np.flatnonzero(is_read & ~is_first)
    stated = span.training.setup
    _read(span, others, rule)
    if span.training.setup is not stated and is_first[others[-1] :].any():
        span.training.setup = stated.filled_from(span.training.setup)  # what the latest line states must stand


def _read(span: Span, rows: Indices, only_rule: Rule | None) -> None:
    rules = {
        index: [only_rule] if only_rule else [rule for marker in kind.markers for rule in RULES[marker]]
        for index, kind in span.kinds.items()
    }
    for line, stream, kind in zip(span.lines(rows), span.stream[rows].tolist(), span.kind[rows].tolist(), strict=True):
        for rule in rules[kind]:
            if rule(line, span.streams[stream]):
                break


def _adds_nothing(span: Span, kind: StepKind, known: KnownSteps) -> Mask:
    """Say of each row whether the rules would learn nothing from it, if it were of this kind."""
    compared = kind.repeated.compared
    if not compared:  # its rule takes such a repeat by its number alone
        return ~np.isnan(known.field("time_s") + known.field("loss"))
    is_same = np.full(len(span.stream), bool(span.training.setup.quantized or not kind.says_quantized))
    for name in kind.fields:
        values = known.field(name)
        is_same &= ~np.isnan(values)
        if name == "loss" and LOSSES_DIFFER not in span.training.warnings:
            is_same &= abs(span.figure(name) - values) < MARGIN * loss_tolerance(values)
        elif name != "loss" and name in compared:
            is_same &= is_same_pace(span.figure(name), values)
    if span.streams[0].run.keeps_scalars:
        is_same &= known.has_scalars(kind.tags)
    return is_same
