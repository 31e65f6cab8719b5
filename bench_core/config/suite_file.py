"""The schema of `suites/NAME.yaml`: what runs."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from bench_core.config.environment import check_references
from bench_core.config.validation import Section, fault
from bench_core.config.values import (
    ChipHours,
    Count,
    Cron,
    Duration,
    Name,
    Names,
    Pod,
    Precision,
    Secrets,
    Size,
    Text,
    Timezone,
    Variable,
    Volumes,
    WorkloadAnnotations,
    count_in,
    listed,
)
from bench_core.errors import BadInput, suggest
from bench_core.logs.formats import FRAMEWORKS
from bench_core.step_pattern import StepPattern

SIZES = ("global_batch", "seq_len")  # the keys that may name a variable
MAX_SWEEP_POINTS = 5_000

_PATHWAYS_IMAGES = "us-docker.pkg.dev/cloud-tpu-v2-images/pathways"

StageName = Literal["convert", "compile", "train"]
STAGES: tuple[StageName, ...] = get_args(StageName)
Expandable = Annotated[Text, AfterValidator(check_references)]
if TYPE_CHECKING:
    Framework = str  # a type checker takes no computed Literal
else:
    Framework = Literal[FRAMEWORKS]


class Helm(Section):
    """A Helm chart with its values, which renders a stage's workload."""

    repo: Expandable | None = Field(None, description="A git repository. Without one, paths are inside the project.")
    ref: Text | None = Field(None, description="Its commit, tag or branch. By default its default branch.")
    chart: Text
    values: Annotated[list[Text], BeforeValidator(listed)] = []
    set: dict[str, Expandable] = Field(
        {}, description="Whole numbers, true, false and null are typed. The rest is text."
    )
    set_string: dict[str, Expandable] = Field({}, description="Always text.")
    set_file: dict[str, Text] = {}

    @property
    def paths(self) -> dict[tuple[str | int, ...], str]:
        """The files and folders that the recipe names, by their place below `helm`."""
        paths: dict[tuple[str | int, ...], str] = {("chart",): self.chart}
        paths |= {("values", index): path for index, path in enumerate(self.values)}
        return paths | {("set_file", key): path for key, path in self.set_file.items()}


def _one_flag(text: str) -> str:
    if not text.startswith("-") or re.search(r"\s--", text):
        raise fault(f"{text[:60]!r} is not one flag. Write each as an item of the list, such as [--a=1, --b=2].")
    return text


Flags = Annotated[list[Annotated[Text, AfterValidator(_one_flag)]], BeforeValidator(listed)]


class Pathways(Section):
    """How a stage runs under Pathways: its command once, in a head pod on a CPU node, and a worker on each TPU VM."""

    server_image: Expandable = Field(f"{_PATHWAYS_IMAGES}/server:latest", description="Of the manager and the workers.")
    proxy_image: Expandable = f"{_PATHWAYS_IMAGES}/proxy_server:latest"
    scratch: Expandable | None = Field(None, description="A gs:// folder for the servers. By default in BENCH_OUTPUT.")
    head_pool: Name = Field("cpu-np", description="The node pool of the head.")
    server_args: Flags = Field([], description="More flags for the resource manager.")
    proxy_args: Flags = Field([], description="More flags for the proxy. XLA's flags go here.")
    worker_args: Flags = Field([], description="More flags for each worker.")
    head_pod: Pod = {}
    worker_pod: Pod = {}

    @property
    def expandable(self) -> dict[str, str]:
        """The values that may name environment variables, by their keys."""
        return {"server_image": self.server_image, "proxy_image": self.proxy_image, "scratch": self.scratch or ""}


def _settings_or_switch(value: Any) -> Any:
    """Take `true` as a mapping with no settings, and `false` as no mapping."""
    if value is None or isinstance(value, dict):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise fault("expected true, false, or keys and values.") from None


class Stage(Section):
    """One workload of a benchmark: what to run, where, and for how long."""

    cluster: Name | None = Field(None, description="A cluster of bench.yaml. Optional when there is only one.")
    hardware: Name | None = Field(None, description="Where a convert or compile stage runs.")
    command: Text | None = Field(None, description="Runs under bash -e -o pipefail. Nothing is substituted in it.")
    helm: Helm | None = None
    env: dict[Variable, Expandable] = Field({}, description="Environment variables. Values may use ${env:NAME}.")
    timeout: Duration = Field(3600, description="The longest that the workload may run. One hour by default.")
    stall_timeout: Duration = Field(900, description="The longest wait for a step, once steps are being made.")
    metrics: Expandable | None = Field(None, description="A glob of the files to take steps from, not the output.")
    profile: Expandable | None = Field(None, description="A glob of the profiler's traces, found as `metrics` are.")
    metrics_wait: Duration | None = Field(None, description="How long those may come after the end. In a bucket, 2m.")
    secrets: Secrets = {}
    volumes: Volumes = {}
    pod: Pod = {}
    workload_annotations: WorkloadAnnotations = {}
    pathways: Annotated[
        Pathways | None, BeforeValidator(_settings_or_switch, json_schema_input_type=bool | Pathways | None)
    ] = Field(None, description="On Kubernetes with TPUs, runs the command under Pathways: true, or its settings.")

    @model_validator(mode="after")
    def _one_thing_to_run(self) -> Self:
        if self.helm and self.command is not None:
            raise fault("a stage has a command or a helm recipe, not both. Remove one.", "helm")
        if not self.helm and not (self.command or "").strip():
            raise fault("the stage has nothing to run. Add a command or a helm recipe.", "command")
        if self.helm and self.pathways:
            raise fault("Pathways runs a command, and a chart renders its own pods. Remove this or `helm`.", "pathways")
        return self


class ConvertStage(Stage):
    """The stage that makes the checkpoint from which a training starts."""

    reuse: bool = Field(True, description="False converts again every night.")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise fault(f"{text[:60]!r} is not a regular expression: {error}.") from None
    return text


Patterns = Annotated[list[Annotated[Text, AfterValidator(_pattern)]], BeforeValidator(listed)]


def _step_pattern(text: str) -> str:
    try:
        StepPattern(text)
    except BadInput as error:
        raise fault(str(error).replace("The step pattern", "this", 1)) from None
    return text


class ViewSettings(Section):
    """How a benchmark appears in the views `job_history` and `metric_history`."""

    job_name: Text | None = Field(
        None, description="With {model}, {hardware}, {image} and {point}. By default the key."
    )
    aggregation: Literal["last", "average", "median"] = "median"
    include: Patterns = Field([], description="Regular expressions, matched from a tag's start. None means all tags.")
    exclude: Patterns = Field([], description="These win over `include`.")

    def shows(self, tag: str) -> bool:
        """Whether the views include a metric with this tag."""
        wanted = not self.include or any(re.match(pattern, tag) for pattern in self.include)
        return wanted and not any(re.match(pattern, tag) for pattern in self.exclude)


class Expectation(Section):
    """What every training of a benchmark must reach. It is no part of the recipe."""

    min_mfu: float | None = Field(None, gt=0, description="A fraction, such as 0.45.")
    max_step_time_s: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_loss: float | None = Field(None, allow_inf_nan=False, description="Of the last step.")

    @model_validator(mode="after")
    def _mfu_is_a_fraction(self) -> Self:
        if self.min_mfu and self.min_mfu >= 1:
            raise fault("an MFU is a fraction below 1. Write 45% as 0.45.", "min_mfu")
        return self


class Source(Section):
    """The code under test, for links to its commits and for bisection. It is no part of the recipe."""

    repo: Expandable = Field(description="A git repository's address, or a folder.")
    version: Text | None = Field(
        None, description="The entry of the log's versions or config, or the image's label, that holds the commit."
    )
    env: Variable | None = Field(None, description="A probe gets its commit in this variable.")
    image: Expandable | None = Field(None, description="Or the image of each commit, with {commit} or {short_commit}.")

    @property
    def can_be_probed(self) -> bool:
        """Whether there is a way to run a chosen commit."""
        return bool(self.env or self.image)

    @model_validator(mode="after")
    def _one_way_to_run_a_commit(self) -> Self:
        if not self.repo.strip():
            raise fault("this is empty. Give a git repository's address, or a folder.", "repo")
        if self.env and self.image:
            raise fault("a commit reaches a probe by `env` or by `image`, not both. Remove one.", "image")
        if self.image is not None and not re.search(r"(?<!\$)\{(?:short_)?commit\}", self.image):
            raise fault("every commit would run the same image. Put {commit} or {short_commit} in it.", "image")
        if not self.version and not self.can_be_probed:
            raise fault("nothing would use this. Add `version`, and `env` or `image` to bisect.")
        return self


class Benchmark(Section):
    """A model and the stages that measure it. Each hardware, image and point of its sweep is a cell."""

    model: Name
    hardware: Names = Field(description="Such as v6e-256, 2xv5p-8, h100-8 or cpu; or a list.")
    images: Names = Field(description="Names from bench.yaml.")
    variant: Name | None = Field(None, description="Tells apart benchmarks of one model, hardware and image.")
    sweep: dict[Variable, Annotated[list[Text], Field(min_length=1)]] = Field(
        {}, description="Environment variables and their values. Each combination is a cell."
    )
    points: dict[Name, dict[Variable, Text]] = Field(
        {}, description="Named sets of environment variables. Each is a cell, or with a sweep, several."
    )
    until_oom: Variable | None = Field(
        None, description="A variable of the sweep. Its first out-of-memory is expected, and larger values are skipped."
    )
    expect: Expectation | None = None
    source: Source | None = None
    framework: Framework | None = None
    global_batch: Size | None = Field(None, description="A number, or $NAME for a variable of the sweep or the points.")
    seq_len: Size | None = Field(None, description="Likewise.")
    precision: Precision | None = None
    steps: Count | None = Field(None, description="In each training. A run that stops short of them fails.")
    trainings: Count | None = Field(None, description="How many trainings the command runs.")
    step_pattern: Annotated[Text, AfterValidator(_step_pattern)] | None = Field(
        None,
        description="A regular expression for a step's line, with the named groups step; "
        "step_time_ms, step_time_s or tokens_per_s; and optionally loss.",
    )
    convert: ConvertStage | None = None
    compile: Stage | None = None
    train: Stage | None = None
    history: ViewSettings | None = None

    def stage(self, name: StageName) -> Stage | None:
        """The stage of this name, if the benchmark has it."""
        stage: Stage | None = getattr(self, name)
        return stage

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if not self.train and not self.compile:
            raise fault("the benchmark has nothing to measure. Add a train or a compile stage.")
        if self.train and self.train.hardware and [self.train.hardware] != self.hardware:
            raise fault("a training runs on the benchmark's hardware. Remove this key.", "train", "hardware")
        if self.step_pattern and not self.train:
            raise fault("only a train stage has steps. Remove this key.", "step_pattern")
        if self.expect and not self.train:
            raise fault("only a train stage has figures to expect. Remove this key.", "expect")
        for name in ("convert", "compile"):
            if (stage := getattr(self, name)) and stage.metrics:
                raise fault("only a train stage has metrics. Remove this key.", name, "metrics")
            if stage and stage.profile:
                raise fault("only a train stage has a profile. Remove this key.", name, "profile")
        return self

    @model_validator(mode="after")
    def _sweep_fits(self) -> Self:
        if (points := math.prod(map(len, self.sweep.values())) * max(1, len(self.points))) > MAX_SWEEP_POINTS:
            count = f"{points:,}" if points < 10**18 else "far too many"
            raise fault(
                f"this makes {count} points, and the limit is {MAX_SWEEP_POINTS:,}. Sweep fewer values.", "sweep"
            )
        axes: dict[str, str] = {}
        for variable in self.sweep:
            if (other := axes.setdefault(axis_name(variable), variable)) != variable:
                raise fault(f"this and {other} would have one name in a cell's key. Keep one.", "sweep", variable)
            for name in ("compile", "train"):
                if (stage := getattr(self, name)) and variable in stage.env:
                    raise fault("the sweep sets this variable too. Keep one.", name, "env", variable)
        for point, variables in self.points.items():
            for variable in variables.keys() & self.sweep.keys():
                raise fault("the sweep sets this variable too. Keep one.", "points", point, variable)
        return self

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        for key in SIZES:
            if not isinstance(size := getattr(self, key), str):
                continue
            variable = size.removeprefix("$")
            values = self.sweep.get(variable) or [each.get(variable, "") for each in self.points.values()]
            if not values or not all(map(count_in, values)):
                raise fault(f"the sweep or the points must give {variable} a whole number above 0 in every cell.", key)
        return self

    @model_validator(mode="after")
    def _search_fits(self) -> Self:
        if not self.until_oom:
            return self
        if self.until_oom not in self.sweep:
            raise fault(f"the sweep has no such variable. {suggest(self.until_oom, self.sweep)}", "until_oom")
        for index, value in enumerate(self.sweep[self.until_oom]):
            if not re.fullmatch(r"\d+(?:\.\d+)?", value, re.ASCII):
                message = f"`until_oom` needs numbers, to tell which are larger, and {value[:60]!r} is none."
                raise fault(message, "sweep", self.until_oom, index)
        return self


class Suite(Section):
    """Benchmarks that share an owner and a schedule."""

    owner: Text | None = None
    schedule: Cron | None = Field(None, description="A cron expression. None means manual.")
    timezone: Timezone = Field("UTC", description="For the schedule, and for the date of a night.")
    image_deadline: Duration = Field(
        6 * 3600, description="How long after the cron time an image may come. 6h by default."
    )
    on_new_digest: Annotated[list[Name], BeforeValidator(listed)] = Field(
        [], description="Images whose cells also run on each new digest."
    )
    sequential: bool = Field(False, description="One cell at a time, as declared.")
    chip_hours_cap: Annotated[ChipHours, Field(gt=0)] | None = Field(None, description="For each night.")
    smallest_slowdown_pct: float = Field(
        1, ge=0.05, le=100, description="A smaller change of step time is no incident. Lower it for quiet hardware."
    )
    benchmarks: list[Benchmark] = Field(min_length=1)


def keeps_to_its_output(*globs: str | None) -> bool:
    """Say whether a stage's `metrics` and `profile` match only the files of one run."""
    return all("{output}" in each or "{release}" in each for each in filter(None, globs))


def axis_name(variable: str) -> str:
    """The name that a sweep's variable has in a cell's key."""
    return variable.removeprefix("M_").lower()
