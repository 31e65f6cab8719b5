"""What a comparison of typical steps cannot see, as warnings."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from bench_core.profiles.changes import ProfileDifference
from bench_core.profiles.model import PARTS, Profile
from bench_core.profiles.sentences import PART_NAMES, short_name

_NOTABLE_STALLS = 0.05  # of the time
_UNLIKE_THE_LOGS = 0.5
_OTHER_STEP = 2  # times the logged step time, or as many times less


def doubts_of(found: ProfileDifference, before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[str]:
    """Give the warnings of a difference."""
    old, new = before[0], after[-1]
    if old.chip and new.chip and old.chip != new.chip:
        yield f"They ran on other chips: {short_name(old.chip)} before, and {short_name(new.chip)} after."
    if old.steps_from != new.steps_from:
        yield f"Their steps are found in other ways: by {old.steps_from} before, and by {new.steps_from} after."
    if old.devices != new.devices:
        yield f"They show other numbers of devices: {old.devices} before, and {new.devices} after."
    if (
        found.cause == "communication"
        and not found.waiting_for
        and (ranks := max(new.ranks or 0, old.devices)) > new.devices
    ):
        yield f"Only {new.devices} of {ranks} ranks show, so that may be a wait for another."
    if found.before_s and found.after_s and found.verdict in ("slower", "faster") and found.logged_change is not None:
        change = found.after_s / found.before_s - 1
        if found.logged_change / change < _UNLIKE_THE_LOGS:
            yield f"Those steps changed by {change:+.1%}, and the logged ones by only {found.logged_change:+.1%}."
    if new.each_device[0].period == 1:
        yield from _of_stalls(old, new)


def _of_stalls(old: Profile, new: Profile) -> Iterator[str]:
    """Tell of the steps that are left out as not typical. The first does not count, since the profiler slows it."""
    steps = [(device, step) for device in new.each_device for step in device.each_step[1:]]
    slow = [
        (device, step) for device, step in steps if not step.is_typical and step.split.total_s > device.step.total_s
    ]
    if slow and _lost(new) - _lost(old) > _NOTABLE_STALLS:
        part = max(PARTS, key=lambda part: sum(step.split.of(part) - device.step.of(part) for device, step in slow))
        yield (
            f"After its first, {len(slow) / len(steps):.0%} of the later run's steps are far slower than the typical "
            f"one, and are left out. They add {_lost(new):.0%}, most of it {PART_NAMES[part]}."
        )
    elif _lost(new) - _lost(old) < -_NOTABLE_STALLS and _lost(new) < -_NOTABLE_STALLS:
        yield f"The later run's steps are uneven: their mean is {-_lost(new):.0%} below its typical one."


def _lost(profile: Profile) -> float:
    ratios = [step.split.total_s / each.step.total_s - 1 for each in profile.each_device for step in each.each_step[1:]]
    return fmean(ratios) if ratios else 0


def doubts_beside_the_log(found: ProfileDifference, logged_s: float) -> Iterator[str]:
    """Warn if the earlier profiles' step is not the step that their log times."""
    if found.is_for_a_step and found.before_s and not 1 / _OTHER_STEP < found.before_s / logged_s < _OTHER_STEP:
        yield f"A profiled step takes {found.before_s / logged_s:.2g} times a logged one. It may be other work."
