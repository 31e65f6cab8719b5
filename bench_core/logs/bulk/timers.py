"""Read a span of DeepSpeed's timer lines. Each is a step, and is also held against its own host's clock."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np

from bench_core.logs import libraries
from bench_core.logs.bulk.figures import NUMBER, Floats, Indices, Mask, seconds_of
from bench_core.logs.bulk.layouts import DATE, TIME_OF_DAY
from bench_core.logs.bulk.span import Span, by_stream, decoded_lines
from bench_core.logs.bulk.steps import read_steps
from bench_core.logs.fields import LARGEST
from bench_core.logs.formats.deepspeed import MOST_UNTIMED, OUTPUT, Timer, timer_step
from bench_core.logs.model import Step
from bench_core.logs.stream import MAX_STEPS, Stream

_RATE = "samples_per_s"
_CLOCK_ERROR_S = 2e-6  # a step this near to its limit is left to the rules, so that our rounding decides nothing
_EPOCH = date(1970, 1, 1)


def read_timers(span: Span) -> bool:
    """Read the span unless something in it is irregular, and say whether that was done."""
    run = span.streams[0].run
    timers = [stream.state(Timer) for stream in span.streams]
    rates = span.figure(_RATE)
    if not libraries.has_way(OUTPUT, run) or any(timer.is_pipeline for timer in timers):
        return False
    if not (rates.min() > 10 / LARGEST and rates.max() < LARGEST / 10):
        return False
    if len(run.library_steps) + len(rates) > MAX_STEPS:
        return False
    if (batch := span.training.setup.global_batch) and not _compare_with_clocks(span, timers, batch):
        return False
    read_steps(span, _report)
    _keep_for_a_trainer(span)
    for timer, line in zip(timers, span.lines(span.last_rows), strict=True):
        timer.last = timer_step(line)
    return True


def _report(line: str, stream: Stream) -> bool:
    if step := timer_step(line):
        stream.step(OUTPUT, step, line)
    return True


def _compare_with_clocks(span: Span, timers: list[Timer], batch: int) -> bool:
    """Tell each timer which of its reports left out much time. If any is in doubt, do nothing and give false."""
    order = by_stream(span.stream)
    starts = np.searchsorted(span.stream[order], np.arange(len(timers)))
    lasts = [timer.last or Step(0) for timer in timers]
    steps = _differences(span.figure(NUMBER)[order], starts, [last.number for last in lasts])
    seconds = _differences(_clocks(span)[order], starts, [last.ended_at or np.nan for last in lasts])
    is_compared = (steps > 0) & ~np.isnan(seconds)
    limits = MOST_UNTIMED * batch / span.figure(_RATE)[order]
    excess = seconds / np.maximum(steps, 1) - limits
    if _has_odd_stamp(span) or (is_compared & (abs(excess) < _CLOCK_ERROR_S * (1 + limits))).any():
        return False
    of_streams = np.split((excess > 0)[is_compared], np.cumsum(is_compared, dtype=np.intp)[starts[1:] - 1].tolist())
    for timer, are_untimed in zip(timers, of_streams, strict=True):
        for is_untimed in _telling(are_untimed):
            timer.count(is_untimed, span.training)
    return True


def _telling(are_untimed: Mask) -> list[bool]:
    """Keep the reports that can change a timer's count: the untimed ones, and the first of each row of others."""
    is_telling = are_untimed.copy()
    is_telling[1:] |= are_untimed[:-1]
    is_telling[:1] = True
    return list(are_untimed[is_telling].tolist())


def _differences(values: Floats, starts: Indices, before_starts: list[float]) -> Floats:
    """Each value less the one before it in its stream."""
    before = np.roll(values, 1)
    before[starts] = before_starts
    return values - before


def _clocks(span: Span) -> Floats:
    """When each row was printed, as `clock_of` gives it, with NaN where it has no stamp."""
    dates, date_of_row = np.unique(span.figure(DATE), return_inverse=True)
    midnights = np.array([_midnight(each) for each in dates.tolist()])
    clocks: Floats = midnights[date_of_row] + seconds_of(span.figure(TIME_OF_DAY))
    return clocks


def _has_odd_stamp(span: Span) -> bool:
    """Whether some digits in the form of a stamp are no time after 1970."""
    clock = span.figure(TIME_OF_DAY)
    is_stamped = ~np.isnan(clock)
    digits = clock[is_stamped].astype(np.intp)
    if ((digits >= 240_000) | (digits % 10_000 >= 6000) | (digits % 100 >= 60)).any():
        return True
    return not all(_midnight(each) > 0 for each in np.unique(span.figure(DATE)[is_stamped]).tolist())


def _midnight(digits: float) -> float:
    """The seconds from 1970 to a date such as 20260105, or NaN if it is none."""
    with suppress(ValueError):
        whole = int(digits)
        return (date(whole // 10_000, whole // 100 % 100, whole % 100) - _EPOCH).total_seconds()
    return np.nan


def _keep_for_a_trainer(span: Span) -> None:
    """Give `LibrarySteps` the rows that it would have kept, as text."""
    kept = span.streams[0].run.library_steps
    numbers, step_of_row = np.unique(span.figure(NUMBER).astype(np.intp), return_inverse=True)
    positions = np.array([stream.position for stream in span.streams])[span.stream]
    last_positions = np.zeros(len(numbers), np.intp)
    np.maximum.at(last_positions, step_of_row, positions)
    is_later = last_positions > np.fromiter(kept.positions(numbers.tolist()), np.intp)
    rows = np.flatnonzero(is_later[step_of_row] & (positions == last_positions[step_of_row]))
    for position in np.unique(positions[rows]).tolist():
        own = rows[positions[rows] == position]
        read = partial(_first_reports, span.text(own), span.source.decoded)
        kept.replace_unread(position, numbers[step_of_row[own]].tolist(), read)


def _first_reports(text: bytes, decoded: Callable[[bytes], str]) -> dict[int, Step]:
    steps = filter(None, map(timer_step, reversed(decoded_lines(text, decoded))))
    return {step.number: step for step in steps}
