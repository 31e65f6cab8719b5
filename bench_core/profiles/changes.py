"""What a comparison of profiles finds."""

from dataclasses import dataclass, field
from typing import Literal

from bench_core.profiles.model import Part, Straggler


@dataclass(frozen=True, kw_only=True)
class Change:
    """How one part, category or op differs, in seconds of one device's step."""

    name: str
    part: Part
    before_s: float
    after_s: float
    change_s: float
    share: float | None  # of the step's change. None where the step has not changed


@dataclass(frozen=True, kw_only=True)
class OpChange(Change):
    """How an op differs, or several that count as one and go by the name of the largest."""

    category: str
    source: str | None
    status: Literal["same", "renamed", "new", "gone"]
    was: str | None  # its name before, if that was another
    ops: int


@dataclass(kw_only=True)
class ProfileDifference:
    """Why one side's steps take longer or less time than the other's. `docs/fields.md` describes each field."""

    verdict: Literal["slower", "faster", "same", "unexplained", "unknown"]
    cause: Part | None = None
    summary: str = ""
    before_s: float | None = None
    after_s: float | None = None
    noise_s: float | None = None
    logged_change: float | None = None
    is_for_a_step: bool = True
    parts: list[Change] = field(default_factory=list)
    category_changes: list[Change] = field(default_factory=list)
    changes: list[OpChange] = field(default_factory=list)
    came: list[OpChange] = field(default_factory=list)
    went: list[OpChange] = field(default_factory=list)
    pace: float | None = None
    waiting_for: Straggler | None = None
    profiles: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
