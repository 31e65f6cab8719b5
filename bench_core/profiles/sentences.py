"""Put a profile, and the difference between profiles, into words."""

import re

from bench_core.profiles.changes import Change, OpChange, ProfileDifference
from bench_core.profiles.model import DATA_LOADER, HOST, PARTS, OpTime, Part, Profile, Split, Straggler

PART_NAMES: dict[Part, str] = {
    "compute": "compute",
    "communication": "exposed communication",
    "copies": "exposed copies",
    "idle": "idle time",
}

_MOSTLY = 2 / 3  # of a part's change, for one category to stand for it
_NOTABLE = 0.15  # of the whole change, for an op to be named
_NAMED_OPS = 2
_NAME_CHARS = 90
_SOURCE_CHARS = 60


def duration(seconds: float, signed: bool = False) -> str:
    """Write a length of time to three digits, in a unit that suits it."""
    size, unit = next(((size, unit) for size, unit in ((1, "s"), (1e-3, "ms")) if abs(seconds) >= size), (1e-6, "µs"))
    figure = float(f"{seconds / size:.3g}") if abs(seconds) >= 1e-8 else 0
    return f"{figure:{'+' if signed else ''},g} {unit}" if figure else "0"


def short_name(name: str, chars: int = _NAME_CHARS) -> str:
    """Shorten an op's name to fit on a line. A C++ kernel's loses its parameters and namespaces first."""
    name = " ".join("".join(each if each.isprintable() else " " for each in name).split()).removeprefix("void ")
    if len(name) > chars:
        name = re.sub(r"(?:\b\w+|\(anonymous namespace\))::", "", name)
    return name if len(name) <= chars else f"{name[: chars - 1]}…"


def label_of(op: OpTime) -> str:
    """Name an op, or what the host did in idle time, for a list that has both."""
    return f"idle in {op.name}" if op.part == "idle" else op.name


def short_source(source: str) -> str:
    """Keep the end of an op's source, which is its innermost scopes."""
    source = "".join(filter(str.isprintable, source))
    return source if len(source) <= _SOURCE_CHARS else f"…{source[1 - _SOURCE_CHARS :]}"


def shares_of(split: Split) -> str:
    """Give each part's share of a split."""
    return ", ".join(f"{PART_NAMES[part]} {split.of(part) / split.total_s:.1%}" for part in PARTS)


def extent_of(profile: Profile) -> str:
    """Say what a profile covers."""
    devices = f"{profile.devices} {profile.platform.upper()} device{'s' * (profile.devices != 1)}"
    if not profile.step_time_s:
        return f"{devices} for {duration(profile.span_s)}, with no steps marked"
    steps = f"{profile.steps} step{'s' * (profile.steps != 1)} of {duration(profile.step_time_s)}"
    return f"{devices}, {steps}, by {profile.steps_from}"


def waiting_for(straggler: Straggler) -> str:
    """Say which device the others wait for."""
    return (
        f"The others wait for {short_name(straggler.device)}, by {duration(straggler.wait_s)} a step. "
        f"It has more {PART_NAMES[straggler.part]} than they do."
    )


def category_name(name: str, part: Part) -> str:
    """Name a category so that its part is clear."""
    if part == "idle":
        return {DATA_LOADER: "idle time in the data loader", HOST: "idle time in the host's other work"}[name]
    return f"{short_name(name)} compute" if part == "compute" else f"exposed {short_name(name)}"


def notes_on(change: OpChange) -> str:
    """Say what a changed op was made from, how many it stands for, and what it was called."""
    notes = [f"from {short_source(change.source)}"] if change.source and change.source != change.name else []
    if change.ops > 1:
        notes.append(f"with {change.ops - 1} like it")
    if change.was and short_name(change.was) != short_name(change.name):
        notes.append(f"was {short_name(change.was)}")
    if change.status in ("new", "gone"):
        notes.append(change.status)
    return "; ".join(notes)


def summary_of(found: ProfileDifference) -> str:
    """Sum a difference up in one line."""
    if found.before_s is None or found.after_s is None:
        return f"The profiles cannot be compared. {' '.join(found.warnings)}"
    what = "typical step" if found.is_for_a_step else "whole trace"
    moved = f"{duration(found.before_s)} to {duration(found.after_s)}, {found.after_s / found.before_s - 1:+.1%}"
    noise = f"within the noise of {duration(found.noise_s or 0)}"
    if found.verdict == "unknown":
        return f"The profiles cannot tell: their {what} went from {moved}, but their steps are too uneven."
    if found.verdict == "same":
        return f"The profiles show no cause: their {what} went from {moved}, {noise}."
    is_slower = found.verdict == "slower" or (
        found.verdict != "faster" and (found.logged_change or found.after_s - found.before_s) > 0
    )
    change = "slowdown" if is_slower else "gain"
    if found.verdict == "unexplained" and found.pace:
        return f"The profiles show no cause: their {what} went from {moved}. {_all_alike(found.pace)}"
    if found.verdict == "unexplained":
        if abs(found.after_s - found.before_s) <= (found.noise_s or 0) > 0:
            moved += f", {noise}"
        elif any(each.share is not None for each in found.parts):
            moved += ", and no part of it changed beyond the earlier runs' spread"
        logged = f" of {abs(found.logged_change):.1%}" if found.logged_change else ""
        return f"The profiles do not explain the {change}{logged}: their {what} went from {moved}."
    return _explanation(found, change)


def _explanation(found: ProfileDifference, change: str) -> str:
    moved = {each.part for each in (*found.category_changes, *found.changes)}
    part = max(found.parts, key=lambda each: (each.part == found.cause, each.part in moved, each.share or 0))
    subject: Change = part
    name = PART_NAMES[part.part]
    category = next((each for each in found.category_changes if each.part == part.part), None)
    if category and part.part != "compute" and category.name != HOST and category.change_s / part.change_s >= _MOSTLY:
        subject, name = category, category_name(category.name, category.part)
    share = subject.share or 0
    line = f"{name[0].upper()}{name[1:]} {'grew' if subject.change_s > 0 else 'shrank'} by "
    line += duration(abs(subject.change_s)) + (" a step" if found.is_for_a_step else " in the whole trace")
    line += f", {min(share, 1):.0%} of the {change}." if share < 1.05 else f", more than the whole {change}."
    if found.waiting_for:
        return f"{line} {waiting_for(found.waiting_for)}"
    if found.pace:
        return f"{line} {_all_alike(found.pace)}"
    if subject.name == DATA_LOADER:
        return line
    ops = [each for each in found.changes if each.part == part.part and (each.share or 0) >= _NOTABLE][:_NAMED_OPS]
    if ops:
        return f"{line} Of that: {', and '.join(map(_op_change, ops))}."
    if part.part == "idle":
        return f"{line} No annotation shows what the host did meanwhile."
    if category and subject is part:
        most = f"{duration(abs(category.change_s))} in {category_name(category.name, category.part)}"
        return f"{line} It is spread over many ops, with {most}."
    return f"{line} It is spread over many ops."


def _all_alike(pace: float) -> str:
    return f"The same ops ran, and most took about {pace:.3g} times as long. That points to the machine or to a flag."


def _op_change(change: OpChange) -> str:
    notes = notes_on(change)
    return f"{duration(abs(change.change_s))} in {short_name(change.name)}" + (f" ({notes})" if notes else "")
