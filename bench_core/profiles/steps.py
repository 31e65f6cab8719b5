"""Find a device's steps. The host runs ahead of the device, so its marks alone would cut the work in wrong places."""

from collections.abc import Mapping

import numpy as np

from bench_core.profiles.timeline import Events, Mark, Steps, Times

_MARKS = "the trainer's marks"
_CUT_RUNS = 2  # a trace may begin and end in the middle of a step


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
    with_work = np.flatnonzero(done > -np.inf)
    kept = slice(with_work[0], with_work[-1] + 1)
    return _steps(marks[kept], done[kept], _MARKS, ready=events.end[is_earlier].max(initial=-np.inf))


def steps_by_runs(marks: list[Mark], runs: list[Mark], program: str, events: Events) -> Steps | None:
    """Take the steps from the runs of the program that takes the most time, in groups if the marks say so."""
    if marks and runs and len(runs) % len(marks) == 0:
        size = len(runs) // len(marks)
        return _steps(marks, np.array([run.end for run in runs[size - 1 :: size]]), _MARKS)
    if runs and (not marks or abs(len(runs) - len(marks)) <= _CUT_RUNS):
        return steps_as_marked(runs, f"the runs of {program.partition('(')[0]}")
    return steps_by_launch(marks, events)


def main_program(runs: Mapping[str, list[Mark]]) -> str:
    """Name the program whose runs take the most time."""
    return max(runs, key=lambda name: sum(run.end - run.start for run in runs[name]), default="")


def steps_as_marked(marks: list[Mark], origin: str) -> Steps | None:
    """Take the steps from marks that are in the device's own time."""
    return _steps(marks, np.array([mark.end for mark in marks]), origin) if marks else None


def _steps(marks: list[Mark], done: Times, origin: str, ready: float = -np.inf) -> Steps | None:
    ends = np.maximum(done, [mark.end for mark in marks])
    bounds = np.maximum.accumulate([max(marks[0].start, ready), *ends])
    return Steps(marks, bounds, origin) if np.median(np.diff(bounds)) > 0 else None
