"""The tables, defined once for every warehouse.

To migrate, raise `VERSION` and give the new columns and tables that number as `since`. Nothing is renamed or dropped.
A change to a view also needs a new `VERSION`. A new column also needs its field in `bench_core/rows.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal

from bench_core.airflow_import.columns import RUN_SUMMARY
from bench_core.errors import BadInput
from bench_core.rows import (
    AttemptRow,
    ConfigRow,
    CorrectionRow,
    ExperimentRow,
    ImportedRow,
    ProfileRow,
    ResultRow,
    RowT,
    ScalarRow,
    StepRow,
)

VERSION = 6

Kind = Literal["text", "integer", "float", "boolean", "date", "timestamp", "json"]


@dataclass(frozen=True)
class Column:
    """One column of a table. `since` is the schema version that added it."""

    name: str
    kind: Kind
    description: str
    since: int = 1


@dataclass(frozen=True, eq=False)
class Table(Generic[RowT]):
    """One table's definition. Its type argument is the type of its rows."""

    name: str
    key: tuple[str, ...]
    order: tuple[str, ...]
    columns: tuple[Column, ...]
    description: str = ""
    since: int = 1

    def chosen(self, names: Sequence[str]) -> list[Column]:
        """Give the named columns in the table's order, or all of them if none is named."""
        return [column for column in self.columns if not names or column.name in names]


AnyTable = Table[Any]


def require_readable(warehouse: str, version: int) -> None:
    """Refuse a warehouse whose schema version comes from a later release."""
    if version > VERSION:
        raise BadInput(
            f"{warehouse} has schema version {version}, and this release reads up to {VERSION}. Upgrade bench-assets."
        )


_RUN = (
    Column("run_id", "text", "The attempt."),
    Column("cell", "text", "The cell's key."),
    Column("night", "date", "The night that the run belongs to."),
)
_TRAINING = (*_RUN, Column("training", "text", "The training's name within the log."))
_LINEAGE = (
    Column("suite", "text", "The suite that held the cell."),
    Column("created_at", "timestamp", "When the attempt was recorded, in UTC."),
    Column("cluster", "text", "Where it ran. Null for an ingested run."),
    Column("image_ref", "text", "The image's reference, with its date filled in."),
    Column("image_digest", "text", "The digest that ran. Null for the image `local`."),
    Column("recipe_hash", "text", "A hash of all that the suite says about the cell."),
    Column("recipe_commit", "text", "The commit of a Helm recipe's repository."),
    Column("checkpoint_uri", "text", "The converted checkpoint."),
    Column("log_uri", "text", "The raw log."),
    Column("dagster_run_id", "text", "The Dagster run that supervised or ingested it."),
)
_RECORDED_CELL = Column("recorded_cell", "text", "The key that it was recorded under, if it has been renamed.", since=3)
_PURPOSE = (
    Column(
        "purpose", "text", "`baseline`, `experiment` or `probe`. Null, from an earlier release, is `baseline`.", since=5
    ),
    Column("experiment", "text", "The experiment or the bisection that it belongs to.", since=5),
    Column(
        "arm", "text", "`candidate` with an experiment's change, `control` without it, or what a probe ran.", since=5
    ),
)

ATTEMPTS: Table[AttemptRow] = Table(
    "attempts",
    description="One try at one stage of a cell.",
    key=("run_id",),
    order=("night", "created_at", "run_id"),
    columns=(
        *_RUN,
        Column("stage", "text", "`convert`, `compile` or `train`."),
        Column("status", "text", "`running`, `succeeded`, `failed`, `cancelled` or `missed`."),
        Column("failure", "text", "The class of failure. A run that succeeded has one if its log gives no row."),
        Column("message", "text", "Why it failed, or what to know about its success."),
        Column("exit_code", "integer", "The command's exit status."),
        Column("queue_s", "float", "Seconds spent waiting for a slot and for the cluster to start it."),
        Column("run_s", "float", "Seconds that it ran."),
        Column("chip_hours", "float", "Accelerator chips times hours run. Zero on CPUs."),
        Column("ended_at", "timestamp", "When it ended, in UTC."),
        Column("owner", "text", "The suite's owner."),
        Column("nodes", "json", "The Kubernetes or Slurm nodes that it ran on."),
        *_LINEAGE,
        Column("hardware", "text", "The stage's own hardware.", since=2),
        Column("hardware_family", "text", "That name without its counts, such as `a3ultra` or `v6e`.", since=2),
        Column("chips", "integer", "The chips that it asked for.", since=2),
        Column("hosts", "integer", "The machines of those chips: the job's on Slurm, else by the catalogue.", since=2),
        Column("slices", "integer", "The slices that they make.", since=2),
        Column("topology", "text", "The shape of a TPU slice.", since=2),
        Column("cloud_project", "text", "The Google Cloud project of a GKE cluster.", since=2),
        Column("framework", "text", "As the suite declares it.", since=2),
        Column("job_name", "text", "Its name in `job_history`.", since=2),
        Column(
            "trigger",
            "text",
            "A sensor's reason: a cron time, a new digest, a confirmation or `bisect`.",
            since=2,
        ),
        Column("retried", "boolean", "True if the cluster ended it, and its launch tried again.", since=2),
        Column("aggregation", "text", "Which figure of each scalar `metric_history` shows.", since=2),
        Column("environment", "text", "`dev` or `prod`. Null if the attempt's record names none.", since=3),
        Column("excluded", "text", "The reason in `excluded.yaml`, for a run that does not count.", since=3),
        _RECORDED_CELL,
        *_PURPOSE,
        Column("cost", "float", "Its hardware's `prices` times its chips and hours. Null without a price.", since=5),
    ),
)

RESULTS: Table[ResultRow] = Table(
    "results",
    description="The MFU and its inputs, for each training of a baseline attempt that succeeded.",
    key=("run_id", "training"),
    order=("night", "created_at", "run_id", "position"),
    columns=(
        *_RUN,
        Column("model", "text", "The model's name."),
        Column("hardware", "text", "The cell's hardware."),
        Column("image", "text", "The image's name in `bench.yaml`."),
        Column("training", "text", "The training's name within the log: `main`, its run name, or its position."),
        Column("position", "integer", "The training's place in the log, from 1."),
        Column("mfu", "float", "`tflops_per_chip` over `peak_tflops`, as a fraction."),
        Column("step_time_s", "float", "The median step time of the window."),
        Column("step_time_mean_s", "float", "The mean step time of the window, spikes included."),
        Column("step_time_spread", "float", "The window's interquartile range over its median."),
        Column("step_time_source", "text", "`logged`, `timestamps`, `tokens_per_s` or `samples_per_s`."),
        Column("steps", "integer", "Distinct timed steps in the whole training; all steps, if none is timed."),
        Column("first_step", "integer", "The first of them."),
        Column("last_step", "integer", "The last of them."),
        Column("window_first", "integer", "The window's first step."),
        Column("window_last", "integer", "The window's last step."),
        Column("window_steps", "integer", "Steps in the window."),
        Column("window_spikes", "integer", "Steps in the steady window that are far from the rest."),
        Column("startup_s", "float", "From the log's first timestamp to the end of the first step."),
        Column("warmup_s", "float", "The sum of the step times before the window."),
        Column("last_loss", "float", "The last loss. Null if it is not finite."),
        Column("framework", "text", "As detected from the log."),
        Column("architecture", "json", "The dimensions that the FLOPs were counted from."),
        Column("architecture_source", "text", "Where they came from."),
        Column("chip", "text", "The kind of chip."),
        Column("chips", "integer", "How many. A CPU machine counts as one."),
        Column("global_batch", "integer", "Sequences in a step, over the whole job."),
        Column("seq_len", "integer", "Tokens in a sequence."),
        Column("precision", "text", "Of the matrix products."),
        Column("optimizer", "text", "As the log or the Helm recipe states it."),
        Column("tokens_per_s", "float", "Over the whole job."),
        Column("flops_convention", "text", "`causal`, `full` or `palm`; `given` for a model's `flops_per_token`."),
        Column("flops_per_sample", "float", "Forward and backward, for one sequence."),
        Column("tflops_per_chip", "float", "Derived from the step time."),
        Column("reported_tflops_per_chip", "float", "What the framework printed, over the same window."),
        Column("reported_convention", "text", "The convention that explains the framework's figure."),
        Column(
            "flops_check",
            "text",
            "Our count against the log's figures: `agrees`, `unchecked`, or `disagrees`, which nulls the MFU.",
            since=4,
        ),
        Column("flops_check_reason", "text", "What the count was held against, or why it could not be.", since=4),
        Column("peak_tflops", "float", "The dense peak of one chip."),
        Column("peak_precision", "text", "The precision of that peak."),
        Column("peak_source", "text", "Where the peak came from."),
        Column("peak_measured", "boolean", "True where we measured the peak, as for `cpu`."),
        Column("peak_memory_bytes", "integer", "The most memory of one device that the log states.", since=4),
        Column("compile", "json", "Memory figures from an ahead-of-time compilation."),
        Column("versions", "json", "Library versions that the log states."),
        Column("failure", "text", "The class of failure that the log shows. Null in a stored result."),
        Column("failure_line", "text", "The line that shows it."),
        Column("mismatches", "json", "Where the log contradicts what was declared."),
        Column("warnings", "json", "Those, the reason for each null, and other doubts."),
        *_LINEAGE,
        Column(
            "outdated",
            "boolean",
            "True if `bench recompute` corrected its series' step times, and could not read this log.",
            since=4,
        ),
        Column("imported", "boolean", "True for a run that `bench import` brought from `run_summary`.", since=2),
        _RECORDED_CELL,
        Column("losses", "json", "The loss at up to six steps, evenly spaced from the first to the last.", since=5),
        Column("cost_per_billion_tokens", "float", "At `tokens_per_s` and the hardware's `prices`.", since=5),
        Column("profiled_steps", "json", "The steps that a profiler slowed, which the window leaves out.", since=6),
    ),
)

EXCLUDED_RESULTS: Table[ResultRow] = replace(
    RESULTS,
    name="excluded_results",
    description="The results of excluded runs, which go back to `results` if their exclusion is removed.",
    since=3,
)

EXPERIMENT_RESULTS: Table[ExperimentRow] = Table(
    "experiment_results",
    description="The results of experiments and probes, which enter no baseline.",
    since=5,
    key=RESULTS.key,
    order=RESULTS.order,
    columns=(*RESULTS.columns, *_PURPOSE),
)

RESULT_TABLES: tuple[AnyTable, ...] = (RESULTS, EXCLUDED_RESULTS, EXPERIMENT_RESULTS)  # a run's results are in one

STEPS: Table[StepRow] = Table(
    "steps",
    description="Each step of those trainings.",
    key=("run_id", "training", "step"),
    order=("night", "run_id", "training", "step"),
    columns=(
        *_TRAINING,
        Column("step", "integer", "The step's number."),
        Column("step_time_s", "float", "Its time."),
        Column("loss", "float", "Its loss."),
        Column("in_window", "boolean", "Whether it is in the steady window."),
    ),
)

SCALARS: Table[ScalarRow] = Table(
    "scalars",
    description="Every scalar that those trainings logged, over all their steps.",
    since=2,
    key=("run_id", "training", "tag"),
    order=("night", "run_id", "training", "tag"),
    columns=(
        *_TRAINING,
        Column("tag", "text", "The scalar's name."),
        Column("points", "integer", "The steps at which it is finite."),
        Column("last", "float", "Its value at the highest of them."),
        Column("average", "float", "Its mean over them."),
        Column("median", "float", "Its median over them."),
        Column("value", "float", "The one that `metric_history` shows. Null if a filter leaves the tag out."),
    ),
)

CONFIG: Table[ConfigRow] = Table(
    "config",
    description="The config that those trainings logged.",
    since=2,
    key=("run_id", "training", "name"),
    order=("night", "run_id", "training", "name"),
    columns=(
        *_TRAINING,
        Column("name", "text", "The config key."),
        Column("value", "text", "Its value, up to 10,000 characters. Hidden if the key names a secret."),
    ),
)

PROFILES: Table[ProfileRow] = Table(
    "profiles",
    description="Where the devices' time went, in each training that has a profile. Also of experiments.",
    since=6,
    key=("run_id", "training"),
    order=("night", "run_id", "training"),
    columns=(
        *_TRAINING,
        Column("purpose", "text", "As in `attempts`."),
        Column("files", "json", "The addresses of the raw files."),
        Column("platform", "text", "`tpu`, `gpu` or `cpu`."),
        Column("devices", "integer", "Those that were profiled."),
        Column("steps", "integer", "The steps in the profile. 0 if it marks none."),
        Column("step_time_s", "float", "Their median, with the profiler's cost."),
        Column("span_s", "float", "From a device's first op to its last. This and the next four are means."),
        Column("compute_s", "float", "The part of it in which the device computes."),
        Column("communication_s", "float", "In which it only communicates."),
        Column("copies_s", "float", "In which it only copies."),
        Column("idle_s", "float", "In which it does nothing."),
        Column("step", "json", "The same four in a typical step."),
        Column("straggler", "json", "The device that the others wait for, if there is one."),
        Column("categories", "json", "The 20 categories with the most time in a step."),
        Column("ops", "json", "The 20 ops with the most time in a step, with names of up to 300 characters."),
        Column("warnings", "json", "What the profile lacks."),
    ),
)

IMPORTED: Table[ImportedRow] = Table(
    "imported_runs",
    description="The runs that `bench import` brought, with every column of `run_summary`.",
    since=2,
    key=("run_id",),
    order=("night", "run_id"),
    columns=(
        *_RUN,
        Column("source", "text", "The file or table that it came from."),
        Column("other_columns", "json", "The values of columns that `run_summary` does not have."),
        *(Column(name, kind, "As `run_summary` had it.") for name, kind in RUN_SUMMARY.items() if name != "run_id"),
        _RECORDED_CELL,
    ),
)

CORRECTIONS: Table[CorrectionRow] = Table(
    "corrections",
    description="The entries of `excluded.yaml` and `renamed.yaml` that the other tables follow.",
    since=3,
    key=("run_id",),
    order=("position", "run_id"),
    columns=(
        Column("run_id", "text", "The excluded run. A rename has `rename-` and its position."),
        Column("cell", "text", "That run's cell, if the entry gives it. Otherwise empty."),
        Column("night", "date", "That run's night, if the entry gives it. Otherwise 2000-01-01."),
        Column("position", "integer", "A rename's place in its file, from 1. An exclusion has 0."),
        Column("entry", "json", "The entry, with its reason."),
    ),
)

# In the order that they are written: a run's own row comes after its others.
TABLES: tuple[AnyTable, ...] = (
    STEPS,
    SCALARS,
    CONFIG,
    PROFILES,
    EXCLUDED_RESULTS,
    EXPERIMENT_RESULTS,
    RESULTS,
    IMPORTED,
    ATTEMPTS,
    CORRECTIONS,
)
