"""Choose the steps whose times stand for a training's steady state."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from bench_core.errors import BadInput

ENOUGH_STEPS = 3
_LEAST_TOLERANCE = math.log(1.05)
_MOST_TOLERANCE = math.log(2)
_MADS = 6  # about four standard deviations of normal noise

StepRange = tuple[float, float] | Literal["steady"]


@dataclass(frozen=True)
class Window:
    """The steps over which a training's step time is taken."""

    numbers: list[int]
    spikes: int = 0  # steps inside it that are far from the rest; a median does not feel them


def parse_step_range(text: str) -> StepRange:
    """Read the value of `--steps`: FIRST:LAST, where either may be left out, or `all`."""
    if text == "all":
        return (0, math.inf)
    found = re.fullmatch(r"(\d{0,15}):(\d{0,15})", text, re.ASCII)
    if not found or int(found[1] or 0) > float(found[2] or "inf"):
        raise BadInput(f"--steps {text!r} is not a range. Give FIRST:LAST, both included, such as 10:30, or all.")
    return (int(found[1] or 0), float(found[2] or "inf"))


def steady_window(times: dict[int, float], first_steady: int) -> Window:
    """Choose the steady steps: from the first to the last whose time is near the usual one.

    No step of it comes before `first_steady`.
    """
    numbers = sorted(times)
    candidates = [number for number in numbers if number >= first_steady]
    if not candidates:
        return Window([])
    # The first step of a log may compile, wherever it starts. The others may all vote.
    usual, tolerance = _usual([math.log(times[number]) for number in numbers[1:] or numbers])
    near = [number for number in candidates if abs(math.log(times[number]) - usual) <= tolerance] or candidates[-1:]
    inside = [number for number in candidates if near[0] <= number <= near[-1]]
    return Window(inside, spikes=len(inside) - len(near))


def _usual(values: Sequence[float]) -> tuple[float, float]:
    """The middle of the tightest half, which up to half of the values cannot move, and how far from it is usual."""
    if len(values) <= 2:
        return values[-1], _LEAST_TOLERANCE
    ordered = sorted(values)
    half = len(values) // 2 + 1
    start = min(range(len(ordered) - half + 1), key=lambda at: ordered[at + half - 1] - ordered[at])
    usual = median(ordered[start : start + half])
    deviation = sorted(abs(value - usual) for value in values)[half - 1]
    return usual, min(max(_MADS * deviation, _LEAST_TOLERANCE), _MOST_TOLERANCE)
