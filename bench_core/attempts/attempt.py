"""The record of one stage's one try. With the raw logs, it is all that is needed to rebuild a result."""

import json
import re
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from bench_core.attempts.ids import new_run_id
from bench_core.attempts.verdict import Verdict
from bench_core.catalogue.hardware import Peak
from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.mfu.facts import Declared
from bench_core.nights import warning_of_a_future_night

FORMAT_VERSION = 1
_FORMAT_WITH_A_PURPOSE = 2  # so that a release which would take an experiment for a baseline refuses its record

Status = Literal["running", "succeeded", "failed", "cancelled", "missed"]
Purpose = Literal["baseline", "experiment", "probe"]
Arm = Literal["candidate", "control"]  # of an experiment: with its change, and without


class Origin(TypedDict):
    """Where an attempt is supervised from. It tells that project from a copy, and from others that share its store."""

    machine: str
    project: str  # its folder
    artifacts: str  # its store's folder or address


@dataclass(kw_only=True)
class Attempt:
    """One try at one stage of a cell, as it is stored. Once its status is not `running`, it never changes."""

    run_id: str
    cell: str
    suite: str
    stage: StageName
    night: str
    hardware: str  # the stage's own
    recipe: dict[str, Any]
    recipe_hash: str
    created_at: str
    environment: str | None = None  # of the project that made it. None in a record from before these were kept
    cluster: str | None = None  # None for a run that was made elsewhere
    origin: Origin | None = None  # None unless it was submitted by a release that keeps this
    image_ref: str | None = None
    checkpoint_address: str | None = None
    owner: str | None = None
    history: dict[str, Any] = field(default_factory=dict)
    trigger: str | None = None
    purpose: Purpose = "baseline"
    experiment: str | None = None  # or for a probe, its bisection
    arm: str | None = None  # an `Arm`, or for a probe, its candidate
    fingerprint: str | None = None
    image_digest: str | None = None
    recipe_commit: str | None = None
    checkpoint_uri: str | None = None
    compile_run_id: str | None = None
    dagster_run_id: str | None = None
    cpu_peak: dict[str, Any] | None = None
    logs: list[str] = field(default_factory=lambda: ["log.txt"])  # inside the attempt's folder
    metrics_files: list[str] = field(default_factory=list)
    status: Status = "running"
    failure: str | None = None
    message: str | None = None
    warnings: list[str] = field(default_factory=list)
    retryable: bool = False
    retried: bool = False  # its launch goes on to try again
    cancelled_by: str | None = None  # who ran `bench cancel`
    hosts: int | None = None  # where its cluster, and not the catalogue, says how many chips a machine has
    nodes: list[str] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)  # of its last admission; the lines of others do not count
    exit_code: int | None = None
    ended_at: str | None = None
    queue_s: float | None = None
    run_s: float | None = None
    chip_hours: float | None = None
    logged_steps: int | None = None  # in all its trainings when it succeeded, so that a log cut later is noticed
    logged_config_keys: int | None = None  # likewise
    secret_fingerprints: list[str] = field(default_factory=list)  # of those hidden in its rows or at its log's end

    @classmethod
    def of(cls, cell: Cell, stage: StageName, night: str, run_id: str | None = None) -> "Attempt":
        """Start the record of a cell's stage for a night, with a new run id unless one is given."""
        warnings = [*cell.disagreements, warning_of_a_future_night(cell, night)]
        return cls(
            run_id=run_id or new_run_id(),
            cell=cell.key,
            suite=cell.suite_name,
            owner=cell.suite.owner,
            history=cell.history_of(stage),
            stage=stage,
            night=night,
            hardware=cell.hardware_for(stage),
            recipe=cell.recipe,
            recipe_hash=cell.recipe_hash,
            recipe_commit=cell.charts[stage].commit if stage in cell.charts else None,
            created_at=timestamp(),
            warnings=list(filter(None, warnings)) if stage == cell.measured_stage else [],
        )

    @classmethod
    def missed(cls, cell: Cell, night: str, due_at: str, trigger: str, reason: str, environment: str) -> "Attempt":
        """Make the record of a cell that was due and did not run.

        It is the same each time, so that recording it twice does no harm.
        """
        due = datetime.fromisoformat(due_at)
        identity = [cell.key, trigger] if environment == "prod" else [cell.key, trigger, environment]
        attempt = cls.of(cell, cell.measured_stage, night, f"{due:%y%m%d-%H%M%S}-{short_hash(identity)[:7]}")
        attempt.environment = environment
        attempt.created_at = timestamp(due.timestamp())
        attempt.trigger = trigger
        attempt.miss(reason)
        return attempt

    def miss(self, reason: str) -> None:
        """Close it as missed, with no log."""
        self.status = "missed"
        self.message = reason
        self.ended_at = self.created_at
        self.logs = []

    def renewed(self) -> "Attempt":
        """Copy an attempt that has not been opened, under a new run id."""
        return replace(self, run_id=new_run_id(), warnings=list(self.warnings))

    def close(self, verdict: Verdict, ended_at: str) -> None:
        """Close it as succeeded or failed, as the verdict says."""
        self.status = "failed" if verdict.failure else "succeeded"
        self.failure = verdict.failure
        self.message = verdict.message
        self.ended_at = ended_at
        self.warnings += verdict.warnings

    def cancel(self, by: str) -> None:
        """Turn the failure that it has just been closed with into a cancellation, which nothing tries again."""
        self.status = "cancelled"
        self.cancelled_by = by
        self.message = f"{by} ended it with `bench cancel`."
        self.failure = None
        self.retryable = False
        self.retried = False

    def belongs_to(self, environment: str) -> bool:
        """Say whether a project of this environment may take the attempt as its own. Any may, if it names none."""
        return self.environment in (None, environment)

    def may_share_image(self, other: "Attempt") -> bool:
        """Say whether two attempts may have run one image, as they may unless their digests differ.

        A registry may have answered only one of their launches.
        """
        return len({self.image_digest, other.image_digest} - {None}) < 2

    @property
    def run_name(self) -> str:
        """`BENCH_RUN_NAME`, and the workload's name: a DNS label with room for the suffixes that controllers add."""
        model = re.sub(r"[^a-z0-9]+", "-", str(self.recipe["model"]).lower())
        return f"{re.sub('^(?![a-z])', 'm', model)[:14].rstrip('-')}-{self.run_id}"

    @property
    def suite_hash(self) -> str:
        """Its suite's name, in a form that is safe in a key or a lease's name."""
        return short_hash(self.suite)

    @property
    def is_baseline(self) -> bool:
        """Whether it belongs to its cell's history. Any other has no part in series, incidents or partitions."""
        return self.purpose == "baseline"

    @property
    def is_probe(self) -> bool:
        """Whether it is a bisection's run of one candidate."""
        return self.purpose == "probe"

    @property
    def outcome(self) -> str:
        """Its status with any class of failure, such as `failed (oom)`."""
        return f"{self.status} ({self.failure})" if self.failure else self.status

    @property
    def gives_rows(self) -> bool:
        """Whether it is a success of the measured stage, and so has results."""
        return self.status == "succeeded" and self.stage == ("train" if "train" in self.recipe else "compile")

    @property
    def is_conclusive(self) -> bool:
        """Whether it has ended with the workload's own outcome or by `bench cancel`, so that no retry repeats it."""
        if self.cancelled_by:
            return True
        return self.status in ("succeeded", "failed") and self.failure != "lost" and not self.retryable

    @property
    def declared(self) -> Declared:
        """What its recipe says of the training, for reading and judging its log."""
        names = (
            "model",
            "hardware",
            "global_batch",
            "seq_len",
            "precision",
            "optimizer",
            "framework",
            "steps",
            "trainings",
        )
        peak = Peak(**self.cpu_peak) if self.cpu_peak else None
        sweep = self.recipe.get("sweep") or {}
        return Declared(**{name: self.recipe.get(name) for name in names}, sweep=sweep, cpu_peak=peak, in_suite=True)

    @property
    def step_pattern(self) -> str | None:
        """The pattern of its step lines, if it is a training whose recipe has one."""
        return self.recipe.get("step_pattern") if self.stage == "train" else None

    def to_json(self) -> bytes:
        """Write the record as it is stored."""
        version = FORMAT_VERSION if self.is_baseline else _FORMAT_WITH_A_PURPOSE
        return json.dumps({"format": version} | asdict(self), indent=1, allow_nan=False).encode()

    @classmethod
    def from_json(cls, data: bytes, uri: str) -> "Attempt":
        """Read a stored record, or raise `BadInput` that names its `uri`."""
        try:
            record = json.loads(data)
            if record["format"] > _FORMAT_WITH_A_PURPOSE:
                raise BadInput(f"{uri} was written by a later release of bench-assets. Upgrade to read it.")
            return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{uri} is damaged ({error}). Restore it, or move its folder away.") from None


def timestamp(moment: float | None = None) -> str:
    """Write seconds since the epoch as records hold a time, in UTC. By default the time is now."""
    when = datetime.now(UTC) if moment is None else datetime.fromtimestamp(moment, UTC)
    return when.isoformat(timespec="microseconds")
