"""What two runs' steps alone show about a slowdown: whether all are slower, some stall, or the start takes longer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, quantiles
from typing import Any

from bench_core.profiles.sentences import duration
from bench_core.rows import AnyRow, StepRow

COLUMNS = ("run_id", "training", "window_first", "profiled_steps", "startup_s", "warmup_s")

_LEAST_STEPS = 4
_LEAST_SLOWDOWN = 0.005
_STALL_MADS = 9  # six standard deviations of normal noise
_LEAST_STALL = 0.2  # of a step
_LEAST_LOST = 0.01  # of the time, that further stalls must cost
_LEAST_LOST_TO_ONE = 0.1
_REGULAR = 0.75  # of the gaps between stalls
_LONGER_START = 1.25
_LEAST_START_S = 5


@dataclass(frozen=True)
class _Pace:
    """One training's steps after its warm-up, less those under the profiler."""

    times: dict[int, float]
    usual_s: float
    stalls: dict[int, float]  # how much longer each took

    @property
    def lost(self) -> float:
        """The time that stalls add, as a fraction."""
        return sum(self.stalls.values()) / (self.usual_s * len(self.times))


def what_steps_show(
    before: AnyRow, before_steps: Sequence[StepRow], after: AnyRow, after_steps: Sequence[StepRow]
) -> list[str]:
    """Give a sentence for each way in which a run is slower than an earlier one. Their results need `COLUMNS`."""
    old, new = _pace(before, before_steps), _pace(after, after_steps)
    steady = [*_of_all_steps(old, new), *_of_stalls(old, new)] if old and new else []
    return [*steady, *_of_the_start(before, after, new.usual_s if new else 0)]


def where_it_went(profile: Mapping[str, Any] | None, steps_show: Sequence[str]) -> list[str]:
    """Give the lines that tell where the time went: the profiles', and unless that names a cause, the steps'."""
    if not profile:
        return list(steps_show)
    doubts = [each for each in profile["warnings"] if each not in profile["summary"]]
    return [" ".join([profile["summary"], *doubts]), *([] if profile["cause"] else steps_show)]


def _pace(result: AnyRow, steps: Sequence[StepRow]) -> _Pace | None:
    first, profiled = result["window_first"], set(result["profiled_steps"] or ())
    times = {
        step["step"]: seconds
        for step in sorted(steps, key=lambda step: step["step"])
        if (seconds := step["step_time_s"]) and first is not None and step["step"] >= first
        if step["in_window"] or step["step"] not in profiled
    }
    if len(times) < _LEAST_STEPS:
        return None
    usual_s = median(times.values())
    least_s = max(_LEAST_STALL * usual_s, _STALL_MADS * median(abs(each - usual_s) for each in times.values()))
    return _Pace(times, usual_s, {number: each - usual_s for number, each in times.items() if each - usual_s > least_s})


def _of_all_steps(old: _Pace, new: _Pace) -> Iterator[str]:
    """They are uniformly slower if the fast steps and the slow ones have moved alike, and clear of the earlier ones."""
    change_s = new.usual_s - old.usual_s
    if change_s < _LEAST_SLOWDOWN * old.usual_s:
        return
    (old_low, _, old_high), (new_low, _, new_high) = (
        quantiles([each for number, each in pace.times.items() if number not in pace.stalls], method="inclusive")
        for pace in (old, new)
    )
    early_s, late_s = _ends(new)
    if abs((late_s - early_s) - (_ends(old)[1] - _ends(old)[0])) > max(change_s / 2, 2 * (old_high - old_low)):
        yield f"Its pace changes as it runs, from {duration(early_s)} a step at first to {duration(late_s)} at last."
    elif new_low > old_high and new_low - old_low >= change_s / 2:
        yield f"Its steps are uniformly slower, by {duration(change_s)} each ({change_s / old.usual_s:.1%})."
    elif new_low <= old_high < new.usual_s - (old_high - old_low):
        yield f"Its steps are uneven: some are as fast as before, and a quarter take over {duration(new_high)}."


def _ends(pace: _Pace) -> tuple[float, float]:
    """Give the usual time of its first quarter of steps, and of its last."""
    times = list(pace.times.values())
    quarter = max(len(times) // 4, 3)
    return median(times[:quarter]), median(times[-quarter:])


def _of_stalls(old: _Pace, new: _Pace) -> Iterator[str]:
    if new.lost - old.lost < max(_LEAST_LOST if len(new.stalls) > 1 else _LEAST_LOST_TO_ONE, old.lost / 2):
        return
    cost = f"each about {duration(median(new.stalls.values()))} longer"
    added = f"That adds {new.lost:.1%} to its time, against {old.lost:.1%} before."
    if len(new.stalls) == 1:
        yield f"Its step {min(new.stalls)} stalls for {duration(sum(new.stalls.values()))}. {added}"
        return
    firsts = [number for number in new.stalls if number - 1 not in new.stalls]  # a stall may spill into the next step
    gaps = Counter(later - earlier for earlier, later in pairwise(firsts))
    period = min(gaps, key=lambda gap: (-gaps[gap], gap), default=0)
    on_the_beat = sum(count for gap, count in gaps.items() if gap % period == 0)  # the profiler may hide one
    if gaps[period] >= 2 and 2 * gaps[period] > gaps.total() and on_the_beat >= _REGULAR * gaps.total():
        yield f"It has periodic stalls, every {period} steps, {cost}. {added}"
    else:
        yield f"{len(new.stalls)} of its {len(new.times)} steps stall, {cost}. {added}"


def _of_the_start(before: AnyRow, after: AnyRow, step_s: float) -> Iterator[str]:
    """The start-up ends with the first step. A log with no timestamps shows only the warm-up, from that step on."""
    for name, words in (("startup_s", "to the end of its first step"), ("warmup_s", "in its warm-up steps")):
        old, new = before[name], after[name]
        if old is not None and new is not None and new > _LONGER_START * old + max(_LEAST_START_S, 2 * step_s):
            yield f"Its start-up is longer: {duration(new)} {words}, in place of {duration(old)}."
            return
