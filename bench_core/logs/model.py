"""What a log says, in the same terms for every format."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

FIRST_SIZE = "the size of the first step"  # a key of our own, which stands in for a config where a log has none
SAME_PACE = 1.1  # the ratio of the times in two reports of one step, up to which they agree
_FEW_WARNINGS = 5

LogFailure = Literal["nan_loss", "oom", "time_limit", "preempted", "collective_timeout", "crashed"]
Config = Mapping[str, str]


def is_diverged(loss: float | None) -> bool:
    """Whether a loss is NaN or infinite."""
    return loss is not None and not math.isfinite(loss)


class Step(NamedTuple):
    """One step of a training, with the figures that the log gives for it."""

    number: int
    time_s: float | None = None
    loss: float | None = None
    tflops_per_device: float | None = None  # as the framework reported them
    tokens_per_s_per_device: float | None = None
    ended_at: float | None = None  # by the trainer's clock
    batch: int | None = None  # where each step states its own
    tokens_per_s: float | None = None  # of the whole job, as reported
    samples_per_s: float | None = None  # likewise
    mfu: float | None = None  # as the framework reported it, as a fraction
    memory_bytes: float | None = None  # the most that one device has held
    clock_resolution_s: float | None = None  # of `ended_at`, where it is not the format's

    @property
    def diverged(self) -> bool:
        """Whether the loss is NaN or infinite."""
        return is_diverged(self.loss)

    def filled_from(self, other: "Step") -> "Step":
        """Join another report of this step. This one stands, but for a figure that it lacks and a diverged loss."""
        filled = Step._make([theirs if mine is None else mine for mine, theirs in zip(self, other, strict=True)])
        return filled._replace(loss=other.loss) if other.diverged else filled

    @property
    def rate(self) -> float | None:
        """The reported throughput, in whichever unit its format has."""
        return self.tokens_per_s_per_device or self.tokens_per_s or self.samples_per_s


class Count(NamedTuple):
    """A figure that a log states about the model's size."""

    value: float
    rounding: float  # half of its last printed digit
    line: str


class Split(NamedTuple):
    """Into how many parts a model is cut, which tells what one rank's parameter count is a part of."""

    tensor: int
    pipeline: int
    expert: int | None  # the parts of the routed experts, with their own tensor parallelism


class Profiled(NamedTuple):
    """The steps that a trainer's config has its profiler slow down, with both ends included."""

    first: int
    last: int
    period: int | None = None  # after which it profiles again
    counts_from_start: bool = False  # and not from step 0, if the training has resumed

    def covers(self, step: int, first_step: int) -> bool:
        """Say whether a step of a training is among them."""
        since = step - self.first - (first_step if self.counts_from_start else 0)
        return since >= 0 and (since % self.period if self.period else since) <= self.last - self.first


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a log states about one training. None stands for not stated."""

    name: str | None = None
    model: str | None = None
    dimensions: dict[str, Any] | None = None  # fields of an Architecture, not always all of them
    uncountable: str | None = None  # why those dimensions would give the wrong FLOPs
    undescribed: str | None = None  # why the model that it states gives no dimensions. A project may describe it
    global_batch: int | None = None
    inferred_batch: int | None = None  # worked out from rates, so a declared one beats it
    tokens_per_step: float | None = None  # of the whole job, as the trainer counted them
    weight_flops_per_step: float | None = None  # 6 x those x the parameters outside the input embedding
    seq_len: int | None = None
    uneven_batches: bool | None = None  # its steps differ in their tokens, so batch x sequence length counts none
    precision: str | None = None
    usual_precision: str | None = None  # what the framework uses when it announces none
    quantized: str | None = None  # what shows that it is quantized, to a format that we cannot name
    counts: Mapping[str, Count] | None = None  # of parameters, by the names in `sizes.py`
    split: Split | None = None
    counter_omits: tuple[str, ...] | None = None  # features of attention that the framework's FLOP counter leaves out
    counts_recomputation: bool | None = None  # its counter includes a second forward pass
    reported_peak_tflops: float | None = None  # what its own MFU is measured against
    on_gpus: bool | None = None
    devices: int | None = None
    chip: str | None = None
    total_steps: int | None = None
    optimizer: str | None = None
    profiled: Profiled | None = None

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
    tokens_resolution: float = 0.0
    clock_resolution_s: float = 0.0  # of `ended_at`
    unnumbered: bool = False  # its lines have no step number, so they give way to the framework's numbered ones
    depth: int = 0  # above 0 for a library that prints beside a trainer. Of two formats in a log, the lower stands
    is_sparse: bool = False  # a healthy step may lack a loss or a time
    how_to_time: str = ""  # a sentence on what to turn on, for a log that gives no step time
    how_to_check: str = ""  # a warning for an MFU that is unchecked, where the trainer is often used for less work
    scalars: Callable[[str], Mapping[str, Any]] = lambda line: {}  # all that a step's line states, by tag


class Evidence(NamedTuple):
    """A failure, with the line that shows it."""

    failure: LogFailure
    line: str
    exited: bool = False  # the line reports a non-zero exit status
    signalled: bool = False  # it reports only a SIGTERM, not who sent it
    device_fault: bool = False  # it reports a fault of a GPU or TPU, which is a cause and never an effect
    then: str = ""  # the last exception that followed, if it is another

    @property
    def quote(self) -> str:
        """What to show of the log. The first exception may have been handled, and the last may be only its effect."""
        return f"{self.line}; then {self.then}" if self.then else self.line


@dataclass(eq=False)
class Training:
    """One training in a log: its config, its steps and how it ended."""

    format: Format
    setup: Setup
    config: dict[str, str]
    steps: dict[int, Step] = field(default_factory=dict)
    scalars: dict[str, dict[int, float]] = field(default_factory=dict)  # by tag and step, if they were asked for
    # By step: another report's time over the first's, for the report that differs most.
    repeat_ratios: dict[int, float] = field(default_factory=dict)
    null_losses: set[int] = field(default_factory=set)  # steps for which a record has a loss that is no number
    unnumbered: Step | None = None  # the last line that gave way. It may hold the framework's only TFLOP/s
    first: int = 0  # the lowest and highest step numbers, timed or not
    last: int = -1
    says_finished: bool = False
    startup_s: float | None = None
    memory_bytes: float = 0  # the most that any line states for one device
    overall_step_s: float | None = None  # the whole run's time over its steps, which is no steady step time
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

    @property
    def lacks_last_loss(self) -> bool:
        """Whether the last step has no loss although others have one. Some JSON writers turn a NaN into null.

        Another host's loss does not make up for a null, unless every step has one, as on a pipeline's early stages.
        """
        if self.format.is_sparse:
            return False
        if self.steps[self.last].loss is None:
            return any(step.loss is not None for step in self.steps.values())
        return self.last in self.null_losses and len(self.null_losses) < len(self.steps)

    def warn(self, warning: str) -> None:
        """Add a warning, unless it has that one."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def warn_if_few(self, warning: str) -> None:
        """Add a warning of a kind that each host could give, unless it already has several."""
        if len(self.warnings) < _FEW_WARNINGS:
            self.warn(warning)

    def ordered_steps(self) -> list[Step]:
        """The steps in the order of their numbers."""
        return [self.steps[number] for number in sorted(self.steps)]


@dataclass(frozen=True, kw_only=True)
class Log:
    """All that was read from the output of one run."""

    trainings: list[Training]
    failure: Evidence | None  # of a log with no training; otherwise see each training's
    late_failure: Evidence | None  # a training finished or went on despite it, so it counts only if the command failed
    setup: Setup  # the first config block with a sequence length, for a log with no training
    memory_bytes: float  # the most that any line states for one device, in or outside a training
    compile_figures: dict[str, float]
    versions: dict[str, str]
    left_out: str | None  # says which files are damaged and which lines could not be read, and quotes the first
    last_lines: list[str]  # the last few that were printed, without empty ones
    last_error: str | None  # the last of those, or of a metrics file's, that reports an error
    starting_another: bool  # a config block follows the last step

    @property
    def recognised(self) -> bool:
        """Whether the log shows a training, a failure or a compilation."""
        return bool(self.trainings or self.failure or self.compile_figures)

    @property
    def first_failure(self) -> Evidence | None:
        """The failure of the log itself, or else that of its first training that failed."""
        return self.failure or next((training.failure for training in self.trainings if training.failure), None)

    @property
    def non_finite_loss(self) -> Evidence | None:
        """What shows a loss that is not finite, in any of its trainings."""
        failures = [self.failure, *(training.failure for training in self.trainings)]
        return next((found for found in failures if found and found.failure == "nan_loss"), None)
