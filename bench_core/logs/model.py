"""What a log says, in the same terms for every format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

FIRST_SIZE = "the size of the first step"  # a key of our own, which stands in for a config where a log has none

LogFailure = Literal["nan_loss", "oom", "time_limit", "preempted", "collective_timeout", "crashed"]
Config = Mapping[str, str]


class Step(NamedTuple):
    """One step of a training, with the figures that the log gives for it."""

    number: int
    time_s: float | None = None
    loss: float | None = None
    tflops_per_device: float | None = None  # as the framework reported them
    tokens_per_s_per_device: float | None = None
    ended_at: float | None = None  # by the trainer's clock
    batch: int | None = None  # where each step states its own

    @property
    def diverged(self) -> bool:
        """Whether the loss is NaN or infinite."""
        return self.loss is not None and not math.isfinite(self.loss)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a log states about one training. None stands for not stated."""

    name: str | None = None
    model: str | None = None
    dimensions: dict[str, Any] | None = None  # fields of an Architecture, not always all of them
    uncountable: str | None = None  # why those dimensions would give the wrong FLOPs
    global_batch: int | None = None
    seq_len: int | None = None
    precision: str | None = None
    usual_precision: str | None = None  # what the framework uses when it announces none
    on_gpus: bool | None = None
    devices: int | None = None
    chip: str | None = None
    total_steps: int | None = None
    optimizer: str | None = None

    def filled_from(self, other: "Setup") -> "Setup":
        """A copy that takes from `other` whatever this one does not state."""
        return replace(self, **{f.name: getattr(other, f.name) for f in fields(self) if getattr(self, f.name) is None})


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """How to interpret the steps of one kind of log. Formats that share a `setup` read each other's config lines."""

    framework: str
    setup: Callable[[Config], Setup]
    first_step: int | None  # None where the trainer may count from 0 or from 1
    warmup_steps: int = 1  # steps at the start whose times are never steady
    time_resolution_s: float = 0.0  # the last printed digit
    tflops_resolution: float = 0.0
    scalars: Callable[[str], Mapping[str, Any]] = lambda line: {}  # all that a step's line states, by tag


class Evidence(NamedTuple):
    """A failure, with the line that shows it."""

    failure: LogFailure
    line: str
    exited: bool = False  # the line reports a non-zero exit status
    signalled: bool = False  # it reports only a SIGTERM, not who sent it


@dataclass(eq=False)
class Training:
    """One training in a log: its config, its steps and how it ended."""

    format: Format
    setup: Setup
    config: dict[str, str]
    steps: dict[int, Step] = field(default_factory=dict)
    scalars: dict[str, dict[int, float]] = field(default_factory=dict)  # by tag and step, if they were asked for
    first: int = 0  # the lowest and highest step numbers, timed or not
    last: int = -1
    says_finished: bool = False
    startup_s: float | None = None
    failure: Evidence | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def stated_config(self) -> dict[str, str]:
        """The config as the log printed it, without our own stand-in key."""
        return {key: value for key, value in self.config.items() if key != FIRST_SIZE}

    def final_step(self, total_steps: int) -> int:
        """The number that the last of `total_steps` steps has."""
        origin = self.format.first_step
        if origin is None:
            origin = 1 if self.first == 1 else 0
        return origin + total_steps - 1

    def finished(self, declared_steps: int | None = None) -> bool:
        """Whether the training reached its last step.

        Its own word counts too, since a trainer that logs every tenth step may not log its last.
        """
        total = max(self.setup.total_steps or 0, declared_steps or 0)
        believed = self.says_finished and total == (self.setup.total_steps or 0)
        return believed or bool(total and self.last >= self.final_step(total))

    def ordered_steps(self) -> list[Step]:
        """The steps in the order of their numbers."""
        return [self.steps[number] for number in sorted(self.steps)]


@dataclass(frozen=True, kw_only=True)
class Log:
    """All that was read from the output of one run."""

    trainings: list[Training]
    failure: Evidence | None  # of a log with no training; otherwise see each training's
    setup: Setup  # the last config block, for a log with no training
    compile_figures: dict[str, float]
    versions: dict[str, str]
    unreadable: str | None  # the first line that looks like a step and is not one
    starting_another: bool  # a config block follows the last step

    @property
    def recognised(self) -> bool:
        """Whether the log shows a training, a failure or a compilation."""
        return bool(self.trainings or self.failure or self.compile_figures)

    @property
    def first_failure(self) -> Evidence | None:
        """The failure of the log itself, or else that of its first training that failed."""
        return self.failure or next((training.failure for training in self.trainings if training.failure), None)
