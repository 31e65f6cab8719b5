"""Decide whether profiles can be compared, and whether their step has changed."""

import math
from statistics import median

from bench_core.profiles.changes import ProfileDifference
from bench_core.profiles.model import PARTS, Platform
from bench_core.profiles.sides import ENOUGH_RUNS, SIGMAS, Sides, calls_of, times_of

# The change of a step that two unchanged runs may show, for when too few good runs have profiles to tell.
USUAL_NOISE: dict[Platform, float] = {"tpu": 0.01, "gpu": 0.02, "cpu": 0.25}
SAME_OPS_ON_A_CPU = 0.6  # whatever its runs, since a busy neighbour is rare and slows it much

_LEAST_CHANGE = 0.005  # of a step
_MOSTLY = 0.5


def obstacle(sides: Sides) -> str | None:
    """Say why the profiles cannot be compared, if they cannot."""
    if len(platforms := dict.fromkeys(each.platform.upper() for each in sides.all)) > 1:
        return f"They are of different kinds of device: {' and '.join(platforms)}."
    with_steps = [bool(each.steps) for each in sides.all]
    if any(with_steps) and not all(with_steps):
        return "Only some of them mark their steps."
    if len({each.shows_gaps for each in sides.all}) > 1:
        return "One holds a single run of its program, which does not show the time between two. Profile more."
    if not any(with_steps) and not _cover_the_same_work(sides):
        return "They mark no steps, and their ops ran unlike numbers of times, so they may cover other work."
    return None


def judge(found: ProfileDifference, sides: Sides, is_certain: bool) -> float | None:
    """Fill in each side's step, the noise and the verdict. If it has changed, give the change that shares are of."""
    step_s, after_s = found.before_s, found.after_s = sides.levels([each.step.total_s for each in sides.all])
    change_s = after_s - step_s
    found.noise_s = _noise_between_runs(sides, step_s, change_s, is_certain)
    logged = found.logged_change or 0
    logged_s = logged * step_s if is_certain or abs(logged) > USUAL_NOISE[sides.all[0].platform] else 0
    errors = sides.levels([median(device.step_error_s for device in each.each_device) for each in sides.all])
    is_clear_of_the_steps = is_certain or abs(change_s) > SIGMAS * math.hypot(*errors)
    if logged_s and (abs(change_s) <= found.noise_s or change_s / logged_s < _MOSTLY):
        found.verdict = "unexplained"
    elif abs(change_s) <= found.noise_s:
        found.verdict = "same"
    elif not is_clear_of_the_steps or _are_of_unlike_steps(sides, change_s):
        found.verdict = "unknown"
    else:
        found.verdict = "slower" if change_s > 0 else "faster"
        return max(change_s, logged_s, key=abs)
    return None


def _noise_between_runs(sides: Sides, step_s: float, change_s: float, is_certain: bool) -> float:
    """Give the change of a step's length that is too small to believe."""
    usual = USUAL_NOISE[sides.all[0].platform]
    spread_s = sides.spread([each.step.total_s for each in sides.all])
    leading = max(PARTS, key=lambda part: sides.moved(sides.of_part(part)) * change_s)
    # A part that the good runs hold steady shows a change, though another part is erratic.
    spread_s = min(spread_s, max(sides.spread(sides.of_part(leading)), usual * step_s))
    if is_certain:
        return spread_s
    least = _LEAST_CHANGE if len(sides.before) >= ENOUGH_RUNS else usual
    if sides.all[0].platform == "cpu" and leading != "idle" and sides.paces():
        least = SAME_OPS_ON_A_CPU
    return max(least * step_s, spread_s)


def _are_of_unlike_steps(sides: Sides, change_s: float) -> bool:
    """Say whether most of a change is ops that both sides ran, and only one in its typical steps."""
    moved_s = sum(
        sides.moved(times_of(each)) for each in sides.groups if all(each) and not min(sides.levels(calls_of(each)))
    )
    return moved_s / change_s >= _MOSTLY


def _cover_the_same_work(sides: Sides) -> bool:
    shared = [group for group in sides.groups if all(group) and group[0][0].part != "idle"]
    return 2 * sum(len(set(calls_of(group))) == 1 for group in shared) > len(shared)
