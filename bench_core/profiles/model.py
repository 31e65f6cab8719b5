"""The summary of a profile, in the same terms for every profiler. It is stored, so its fields keep their meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple, get_args

Part = Literal["compute", "communication", "copies", "idle"]
PARTS: tuple[Part, ...] = get_args(Part)
Platform = Literal["tpu", "gpu", "cpu"]

DATA_LOADER = "data loader"  # a category of idle time
HOST = "host"  # and that of idle time under any other annotation of the host


class Op(NamedTuple):
    """Something that takes a device's time. One of the part `idle` is what the host did meanwhile."""

    name: str
    category: str
    part: Part
    program: str | None = None  # the compiled module, since two may have ops of one name
    source: str | None = None  # the framework's operation that it was made from
    shape: str | None = None  # of its result


@dataclass(frozen=True, kw_only=True)
class OpTime:
    """An op with its time."""

    name: str
    category: str
    part: Part
    program: str | None
    source: str | None
    shape: str | None
    total_s: float  # on all devices, less the ops nested in it
    count: int
    step_s: float  # its share of one device's typical step. What other work hides is left out
    step_count: float  # its calls there
    step_own_s: float  # and how long those last, hidden or not


@dataclass(frozen=True, kw_only=True)
class Category:
    """The ops of one kind, with their time as `OpTime` has it."""

    name: str
    part: Part
    total_s: float
    step_s: float


@dataclass(frozen=True)
class Split:
    """A stretch of a device's time, with each moment in one part."""

    compute_s: float
    communication_s: float  # while nothing computes
    copies_s: float  # while nothing computes or communicates
    idle_s: float

    def of(self, part: Part) -> float:
        """Give the seconds of one part."""
        seconds: float = getattr(self, f"{part}_s")
        return seconds

    @property
    def total_s(self) -> float:
        """The length of the stretch."""
        return sum(map(self.of, PARTS))


def mean_split(splits: Sequence[Split]) -> Split:
    """Average some splits, part by part."""
    return Split(*(fmean(each.of(part) for each in splits) for part in PARTS))


@dataclass(frozen=True, kw_only=True)
class DeviceStep:
    """One step on one device."""

    number: int | None  # as the trainer marked it
    is_typical: bool  # its length is near the median, so comparisons count it
    split: Split


@dataclass(frozen=True, kw_only=True)
class Device:
    """One device's time: from its first op to its last, in a typical step, and in each of its first steps."""

    name: str
    span: Split
    step: Split  # the span's, where no steps are known
    steps: int
    period: int  # the steps after which its work repeats
    step_time_s: float | None
    step_error_s: float  # the standard error of the typical step's length
    each_step: list[DeviceStep]


@dataclass(frozen=True, kw_only=True)
class Straggler:
    """The device that reaches the collectives last."""

    device: str
    wait_s: float  # how much longer the others spend in exposed communication, in a step
    part: Part  # where it spends the most extra time


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Where the devices' time went in one training. `docs/fields.md` describes each field."""

    files: list[str]
    platform: Platform
    chip: str | None
    devices: int
    ranks: int | None  # of the whole job, where the trace says
    steps: int
    steps_from: str | None
    shows_gaps: bool  # the time between two steps, which a lone run of a program does not show
    step_time_s: float | None
    span_s: float
    compute_s: float
    communication_s: float
    copies_s: float
    idle_s: float
    step: Split
    straggler: Straggler | None
    categories: list[Category]
    ops: list[OpTime]
    ops_left_out: int
    idle_in: list[OpTime]
    each_device: list[Device]
    marked_steps: list[int]
    marks_count_from_start: bool  # they count the profiler's steps, and need not be the trainer's numbers
    warnings: list[str] = field(default_factory=list)

    @property
    def span(self) -> Split:
        """The split of a device's span, as a mean over the devices."""
        return Split(self.compute_s, self.communication_s, self.copies_s, self.idle_s)
