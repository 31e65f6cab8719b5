"""The types of the warehouse's rows. At run time each is a plain dict.

`resources/warehouse/schema.py` describes every column, and a test holds the two alike. A date or a time is ISO text.
"""

from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar

AnyRow = Mapping[str, Any]  # for code that handles the rows of every table alike
RowT = TypeVar("RowT", bound=AnyRow)

ImportedRow = dict[str, Any]  # its columns are data: see `RUN_SUMMARY`


class RunRow(TypedDict):
    """The columns that every table has, which say what run a row belongs to."""

    run_id: str
    cell: str
    night: str


class TrainingRow(RunRow):
    """The columns that say which training of a run a row belongs to."""

    training: str


class AttemptRow(RunRow):
    """A row of `attempts`: one try at one stage of a cell."""

    stage: str
    status: str
    failure: str | None
    message: str | None
    exit_code: int | None
    queue_s: float | None
    run_s: float | None
    chip_hours: float | None
    ended_at: str | None
    owner: str | None
    nodes: list[str]
    suite: str
    created_at: str
    cluster: str | None
    image_ref: str | None
    image_digest: str | None
    recipe_hash: str
    recipe_commit: str | None
    checkpoint_uri: str | None
    log_uri: str | None
    dagster_run_id: str | None
    hardware: str | None
    hardware_family: str | None
    chips: int | None
    hosts: int | None
    slices: int | None
    topology: str | None
    cloud_project: str | None
    framework: str | None
    job_name: str | None
    trigger: str | None
    retried: bool | None
    aggregation: str | None
    environment: str | None
    excluded: str | None
    recorded_cell: str | None
    purpose: str | None
    experiment: str | None
    arm: str | None
    cost: float | None


BASELINE_PURPOSES = (None, "baseline")  # an earlier release stored no purpose, and only such attempts


def is_baseline(row: AttemptRow) -> bool:
    """Say whether an attempt belongs to its cell's history."""
    return row["purpose"] in BASELINE_PURPOSES


class ResultRow(TrainingRow):
    """A row of `results`: one training's MFU and its inputs. An imported run leaves most of them null."""

    model: str | None
    hardware: str
    image: str
    position: int
    mfu: float | None
    step_time_s: float | None
    step_time_mean_s: float | None
    step_time_spread: float | None
    step_time_source: str | None
    steps: int | None
    first_step: int | None
    last_step: int | None
    window_first: int | None
    window_last: int | None
    window_steps: int | None
    window_spikes: int | None
    startup_s: float | None
    warmup_s: float | None
    last_loss: float | None
    framework: str | None
    architecture: dict[str, Any] | None
    architecture_source: str | None
    chip: str | None
    chips: int | None
    global_batch: int | None
    seq_len: int | None
    precision: str | None
    optimizer: str | None
    tokens_per_s: float | None
    flops_convention: str | None
    flops_per_sample: float | None
    tflops_per_chip: float | None
    reported_tflops_per_chip: float | None
    reported_convention: str | None
    flops_check: str | None
    flops_check_reason: str | None
    peak_tflops: float | None
    peak_precision: str | None
    peak_source: str | None
    peak_measured: bool
    peak_memory_bytes: int | None
    compile: dict[str, float] | None
    versions: dict[str, str]
    failure: str | None
    failure_line: str | None
    mismatches: list[str]
    warnings: list[str]
    suite: str | None
    created_at: str | None
    cluster: str | None
    image_ref: str | None
    image_digest: str | None
    recipe_hash: str | None
    recipe_commit: str | None
    checkpoint_uri: str | None
    log_uri: str | None
    dagster_run_id: str | None
    outdated: bool | None
    imported: bool | None
    recorded_cell: str | None
    losses: dict[str, float] | None
    cost_per_billion_tokens: float | None
    profiled_steps: list[int] | None


class ExperimentRow(ResultRow):
    """A row of `experiment_results`."""

    purpose: str
    experiment: str
    arm: str


class SeriesRun(TrainingRow):
    """The part of a result that a series keeps. Only a result with a step time becomes one."""

    step_time_s: float
    step_time_source: str | None
    mfu: float | None
    flops_check: str | None
    outdated: bool | None
    suite: str | None
    created_at: str | None
    cluster: str | None
    image_digest: str | None
    recipe_hash: str | None
    global_batch: int | None
    seq_len: int | None
    precision: str | None
    chips: int | None
    recorded_cell: str | None
    last_loss: float | None
    losses: dict[str, float] | None


class StepRow(TrainingRow):
    """A row of `steps`: one step of a training."""

    step: int
    step_time_s: float | None
    loss: float | None
    in_window: bool


class ScalarRow(TrainingRow):
    """A row of `scalars`: one scalar that a training logged, summarised over its steps."""

    tag: str
    points: int
    last: float
    average: float
    median: float
    value: float | None


class ConfigRow(TrainingRow):
    """A row of `config`: one config key that a training logged."""

    name: str
    value: str


class ProfileRow(TrainingRow):
    """A row of `profiles`: where one training's devices spent their time."""

    purpose: str
    files: list[str]
    platform: str
    devices: int
    steps: int
    step_time_s: float | None
    span_s: float
    compute_s: float
    communication_s: float
    copies_s: float
    idle_s: float
    step: dict[str, float]
    straggler: dict[str, Any] | None
    categories: list[dict[str, Any]]
    ops: list[dict[str, Any]]
    warnings: list[str]


class CorrectionRow(RunRow):
    """A row of `corrections`: one exclusion or rename that the warehouse follows."""

    position: int
    entry: dict[str, Any]


class Difference(TypedDict):
    """One thing that differs between two runs. A side is None where that run does not set it."""

    kind: str
    name: str
    before: str | None
    after: str | None
