"""Find a device's steps. The host runs ahead of the device, so its marks alone would cut the work in wrong places."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.timeline import Events, Mark, Steps, Times

_MARKS = "the trainer's marks"
_CUT_RUNS = 2  # a trace may begin and end in the middle of a step
_WHOLE_RUN = 0.95  # of the ops of the others, since a program's are nearly fixed
_WHOLE_STEP = 0.5
_ROUNDING_PS = 1_000
_NOTABLE_GAP = 0.01  # of a step


def steps_by_launch(marks: list[Mark], events: Events, launched_at: Times | None = None) -> Steps | None:
    """End each step when the device has done what the host launched in it.

    `launched_at` is NaN for an event whose launch the trace lacks. If it lacks all, each event's start stands in.
    """
    if not marks:
        return None
    if launched_at is None or np.isnan(launched_at).all():
        launched_at = events.start
    step = np.searchsorted([mark.start for mark in marks], launched_at, "right") - 1
    is_in_a_step = (step >= 0) & (launched_at <= marks[-1].end)
    if not is_in_a_step.any():
        return None
    done = np.full(len(marks), -np.inf)
    np.maximum.at(done, step[is_in_a_step], events.end[is_in_a_step])
    is_earlier = (step < 0) | (np.isnan(launched_at) & (events.start < events.start[is_in_a_step].min()))
    counts = np.bincount(step[is_in_a_step], minlength=len(marks))
    first, last = np.flatnonzero(counts)[[0, -1]]
    whole = _whole(counts[first : last + 1], _WHOLE_STEP)
    kept = slice(first + whole.start, first + whole.stop)
    ready = max(events.end[is_earlier].max(initial=-np.inf), done[: kept.start].max(initial=-np.inf))
    return _steps(marks[kept], done[kept], _MARKS, max(marks[kept.start].start, ready))


def steps_by_runs(marks: list[Mark], runs: Mapping[str, list[Mark]], events: Events) -> Steps | None:
    """Take the steps from the runs of the program that takes the most time. `runs` has each program's, in order."""
    program = max(runs, key=lambda name: sum(run.end - run.start for run in runs[name]), default="")
    if not (own := runs.get(program)):
        return steps_by_launch(marks, events)
    whole = _whole(_ops_in(own, events), _WHOLE_RUN)
    count = whole.stop - whole.start
    if marks and count % len(marks) == 0:
        size = count // len(marks)
        begins = max(marks[0].start, own[whole.start - 1].end if whole.start else -np.inf)
        return _steps(marks, np.array([run.end for run in own[whole][size - 1 :: size]]), _MARKS, begins)
    if marks and abs(len(own) - len(marks)) > _CUT_RUNS:
        return steps_by_launch(marks, events)
    if not marks and (cycles := _by_cycles(program, runs)):
        return cycles
    return _of_whole(own, whole, f"the runs of {_function(program)}")


def steps_as_marked(marks: list[Mark], origin: str, events: Events) -> Steps | None:
    """Take the steps from marks that are in the device's own time."""
    return _of_whole(marks, _whole(_ops_in(marks, events), _WHOLE_RUN), origin)


def _of_whole(marks: list[Mark], whole: slice, origin: str) -> Steps | None:
    begins = marks[whole.start - 1].end if whole.start else marks[0].start
    steps = _steps(marks[whole], np.array([mark.end for mark in marks[whole]]), origin, begins)
    return steps and replace(steps, shows_gaps=bool(whole.start) or len(steps.marks) > 1)


def _by_cycles(program: str, runs: Mapping[str, list[Mark]]) -> Steps | None:
    """Find another program that follows every few runs of the main one, as an optimizer's does its micro-batches."""
    starts = [run.start for run in runs[program]]
    for name in sorted(runs, key=lambda name: -sum(run.end - run.start for run in runs[name])):
        passed = np.searchsorted(starts, [run.start for run in runs[name]])
        sizes = np.unique(np.diff(passed))
        if len(sizes) == 1 and sizes[0] > 1 and passed[0] <= sizes[0] and len(starts) - passed[-1] <= sizes[0]:
            cycles = [Mark(starts[at - sizes[0]], run.end) for at, run in zip(passed, runs[name], strict=True)]
            origin = f"cycles of {sizes[0]} runs of {_function(program)} and one of {_function(name)}"
            return _of_whole(cycles, slice(int(passed[0] < sizes[0]), len(cycles)), origin)
    return None


def _function(program: str) -> str:
    return program.partition("(")[0]


def _ops_in(marks: list[Mark], events: Events) -> NDArray[np.intp]:
    starts = np.sort(events.start)
    firsts = np.searchsorted(starts, [mark.start - _ROUNDING_PS for mark in marks])
    lasts = np.searchsorted(starts, [mark.end - _ROUNDING_PS for mark in marks])
    counts: NDArray[np.intp] = (lasts - firsts).clip(min=0)
    return counts


def _whole(ops: NDArray[np.intp], least: float) -> slice:
    """Leave out a first or last step that the profiler's start or stop has cut, as its few ops show."""
    usual = max(ops[1:-1].min(), 1) if len(ops) > 2 else ops.max()
    return slice(int(ops[0] < least * usual), len(ops) - int(ops[-1] < least * usual))


def _steps(marks: list[Mark], done: Times, origin: str, begins: float) -> Steps | None:
    bounds = np.maximum.accumulate([begins, *np.maximum(done, [mark.end for mark in marks])])
    gaps = np.array([mark.start for mark in marks]) - bounds[:-1]
    lengths = np.diff(bounds)
    first_lacks_its_gap = len(marks) > 1 and gaps[0] <= 0 and np.median(gaps[1:]) > _NOTABLE_GAP * np.median(lengths)
    steps = Steps(marks, bounds, origin, first_lacks_its_gap=bool(first_lacks_its_gap))
    return steps if np.median(lengths) > 0 and np.median(lengths[int(first_lacks_its_gap) :]) > 0 else None
