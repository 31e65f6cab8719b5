"""The warehouse's rows for one attempt, from its record and its log."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, cast

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Ending, judge_training, missing_steps, non_finite_loss
from bench_core.config.suite_file import ViewSettings
from bench_core.errors import BadInput
from bench_core.logs.model import Log, Training
from bench_core.manifests.placement import placement_of
from bench_core.mfu.facts import settle
from bench_core.mfu.measurement import Measurement, measure
from bench_core.mfu.step_times import timing
from bench_core.profiles.kept import KeptProfiles
from bench_core.project import Project
from bench_core.regression.losses import marks_of
from bench_core.rows import AttemptRow, ConfigRow, ResultRow, ScalarRow, StepRow, TrainingRow
from bench_core.secrecy import without_secrets
from bench_engine.records.profile_row import profile_row
from bench_engine.records.step_rows import StepRows
from resources.storage.attempts import Attempts
from resources.warehouse.schema import (
    ATTEMPTS,
    CONFIG,
    EXCLUDED_RESULTS,
    EXPERIMENT_RESULTS,
    PROFILES,
    RESULTS,
    SCALARS,
    STEPS,
    AnyTable,
)

_LONGEST_NAME = 1_000
_LONGEST_VALUE = 10_000

Tables = dict[AnyTable, Sequence[Any]]  # the rows of one run


@dataclass(frozen=True)
class Derived:
    """One attempt with its measurements, and its rows for each table."""

    attempt: Attempt
    tables: Tables
    measurements: list[Measurement] = field(default_factory=list)
    config: list[ConfigRow] = field(default_factory=list)  # also an experiment's, which no table holds
    logged_steps: Sequence[StepRow] = field(default_factory=list)  # likewise
    kept: KeptProfiles = field(default_factory=KeptProfiles)

    @property
    def results(self) -> list[ResultRow]:
        """Its rows of `results`. There are none if it is excluded, or if its `row` has a failure."""
        return list(self.tables.get(RESULTS, []))

    @property
    def excluded_results(self) -> list[ResultRow]:
        """The results that it would have if it were not excluded."""
        return list(self.tables.get(EXCLUDED_RESULTS, []))

    @property
    def results_of_any_table(self) -> list[ResultRow]:
        """Its results, also if it is excluded or an experiment's."""
        return self.results or self.excluded_results or list(self.tables.get(EXPERIMENT_RESULTS, []))

    @property
    def row(self) -> AttemptRow:
        """Its row of `attempts`."""
        return cast(AttemptRow, self.tables[ATTEMPTS][0])

    @property
    def steps(self) -> Sequence[StepRow]:
        """Its rows of `steps`."""
        return self.tables.get(STEPS, [])


def derive(attempt: Attempt, attempts: Attempts, project: Project) -> Derived:
    """Work out an attempt's rows from its record, its log and its profile's summary. It stores nothing.

    Raises `BadInput` if the log has lost steps since the attempt succeeded.
    """
    own = attempt_row(attempt, attempts, project)
    if not attempt.gives_rows:
        return Derived(attempt, {ATTEMPTS: [own]})
    log = attempts.log(attempt)
    if loss := _what_the_log_has_lost(attempt, log):
        raise BadInput(f"The log {own['log_uri']} has been emptied or cut since its run. {loss} Restore it.")
    kept = attempts.profiles(attempt) or KeptProfiles()
    generated = (attempt.run_name, attempt.run_id)
    measurements = measure(log, attempt.declared, project.catalogue, generated=generated, profiles=kept.profiles)
    gate = attempts.get(attempt.cell, attempt.compile_run_id) if attempt.compile_run_id else None
    compiled = attempts.log(gate).compile_figures if gate else None
    results = []
    for position, measurement in enumerate(measurements, start=1):
        measurement.failure = measurement.failure_line = None  # the attempt's warnings tell of it
        measurement.warnings += attempt.warnings + kept.problems
        measurement.compile = compiled or measurement.compile
        results.append(_result_row(attempt, own, measurement, position, project))
    steps = StepRows()
    scalars = []
    config = []
    for training, measurement, result in zip(log.trainings, measurements, results, strict=False):
        result["losses"] = marks_of({number: step.loss for number, step in training.steps.items()}) or None
        key = TrainingRow(run_id=attempt.run_id, cell=attempt.cell, night=attempt.night, training=measurement.training)
        facts = settle(training.setup, None, attempt.declared, project.catalogue)
        steps.add(key, training, measurement, timing(training, facts).seconds)
        scalars += _scalar_rows(key, training, _view_settings(attempt, project))
        config += _config_rows(key, training, project)
    if failure := _reason_for_no_row(attempt, log, measurements):
        own["failure"], own["message"] = failure
        results = []
    tables: Tables = {STEPS: steps, SCALARS: scalars, CONFIG: config, RESULTS: results, ATTEMPTS: [own]}
    if not attempt.is_baseline:  # its steps and config stay in its log, so that those tables keep their meaning
        purpose = {"purpose": attempt.purpose, "experiment": attempt.experiment, "arm": attempt.arm}
        tables = {EXPERIMENT_RESULTS: [row | purpose for row in results], ATTEMPTS: [own]}
    if kept.profiles:
        tables[PROFILES] = [profile_row(attempt, training, profile) for training, profile in kept.profiles.items()]
    return Derived(attempt, tables, measurements, config, steps, kept)


def logged_steps(log: Log) -> int:
    """Count the steps of all a log's trainings."""
    return sum(len(training.steps) for training in log.trainings)


def logged_config_keys(log: Log) -> int:
    """Count the config keys of all a log's trainings."""
    return sum(len(training.stated_config) for training in log.trainings)


def _what_the_log_has_lost(attempt: Attempt, log: Log) -> str | None:
    if attempt.logged_steps is None:  # its record does not say, but it passed with all its steps
        return missing_steps(log, attempt.declared) if attempt.stage == "train" else None
    if logged_steps(log) < attempt.logged_steps:
        return f"It shows {logged_steps(log)} of its {attempt.logged_steps} steps."
    return None


def _reason_for_no_row(attempt: Attempt, log: Log, measurements: list[Measurement]) -> tuple[str, str] | None:
    """Give the failure and the message of an attempt that succeeded, but whose figures cannot be right.

    The attempt's record does not hold these, since they depend on today's catalogue and readers.
    """
    if line := non_finite_loss(log):
        return "nan_loss", f"The loss is not finite: {line}"
    if attempt.stage == "train" and (verdict := judge_training(Ending(), log, attempt.declared)).failure:
        return verdict.failure, verdict.message or ""
    if impossible := [each for each in measurements if each.impossible]:
        mend = "If the catalogue is wrong, correct it and run `bench recompute`."
        warnings = dict.fromkeys(warning for each in impossible for warning in each.warnings)
        return "impossible_mfu", " ".join([*warnings, mend])
    return None


def attempt_row(attempt: Attempt, attempts: Attempts, project: Project) -> AttemptRow:
    """Make an attempt's row of `attempts` from its record alone."""
    settings = _view_settings(attempt, project)
    cluster = project.settings.clusters.get(attempt.cluster or "")
    row: AttemptRow = {
        "run_id": attempt.run_id,
        "cell": attempt.cell,
        "night": attempt.night,
        "stage": attempt.stage,
        "status": attempt.status,
        "failure": attempt.failure,
        "exit_code": attempt.exit_code,
        "queue_s": attempt.queue_s,
        "run_s": attempt.run_s,
        "chip_hours": attempt.chip_hours,
        "ended_at": attempt.ended_at,
        "owner": attempt.owner,
        "nodes": attempt.nodes,
        "suite": attempt.suite,
        "created_at": attempt.created_at,
        "cluster": attempt.cluster,
        "image_ref": attempt.image_ref,
        "image_digest": attempt.image_digest,
        "recipe_hash": attempt.recipe_hash,
        "recipe_commit": attempt.recipe_commit,
        "checkpoint_uri": attempt.checkpoint_uri,
        "dagster_run_id": attempt.dagster_run_id,
        "hardware": attempt.hardware,
        "trigger": attempt.trigger,
        "retried": attempt.retried,
        "log_uri": attempts.log_uri(attempt),
        "message": attempt.message or " ".join(attempt.warnings) or None,
        "hardware_family": re.sub(r"^\d+x|-\d+$", "", attempt.hardware),
        "cloud_project": cluster.cloud_project if cluster else None,
        "framework": attempt.declared.framework,
        "job_name": settings.job_name,
        "aggregation": settings.aggregation,
        "environment": attempt.environment,
        "excluded": None,
        "recorded_cell": None,
        "purpose": attempt.purpose,
        "experiment": attempt.experiment,
        "arm": attempt.arm,
        "cost": project.cost_of(attempt.hardware, attempt.run_s),
        "chips": None,
        "slices": None,
        "hosts": attempt.hosts,
        "topology": None,
    }
    with suppress(BadInput):  # hardware that the catalogue lacks
        hardware = project.catalogue.hardware(attempt.hardware)
        row["chips"] = hardware.chips
        row["slices"] = hardware.slices
        if attempt.chip_hours is None and attempt.run_s is not None:  # the catalogue has learnt its chips since
            row["chip_hours"] = hardware.chip_hours(attempt.run_s)
        placement = placement_of(hardware)
        row["hosts"] = attempt.hosts or placement.pods
        row["topology"] = placement.pod.get("nodeSelector", {}).get("cloud.google.com/gke-tpu-topology")
    return row


def _result_row(
    attempt: Attempt, lineage: AttemptRow, measurement: Measurement, position: int, project: Project
) -> ResultRow:
    """Join a measurement to its attempt's lineage. Where both have a field, the measurement's stands."""
    price = project.price_of(attempt.recipe["hardware"])
    cost = None
    if price is not None and measurement.chips and measurement.tokens_per_s:
        cost = price * measurement.chips / 3600 * 1e9 / measurement.tokens_per_s
    values = {
        **lineage,
        "hardware": attempt.recipe["hardware"],
        "image": attempt.recipe["image"],
        "outdated": None,
        "imported": False,
        "position": position,
        "losses": None,
        "cost_per_billion_tokens": cost,
        **vars(measurement),
    }
    return cast(ResultRow, {column.name: values[column.name] for column in RESULTS.columns})


def _view_settings(attempt: Attempt, project: Project) -> ViewSettings:
    """Give the stage's settings for the views. Today's win, so `bench recompute` applies an edit to the past."""
    cell = project.cells.get(attempt.cell)
    return ViewSettings.model_validate(
        cell.history_of(attempt.stage) if cell and attempt.stage in cell.stages else attempt.history
    )


def _scalar_rows(key: TrainingRow, training: Training, settings: ViewSettings) -> list[ScalarRow]:
    rows = []
    for tag, series in sorted(training.scalars.items()):
        if not _is_a_name(tag):
            continue
        row: ScalarRow = {
            **key,
            "tag": tag,
            "points": len(series),
            "last": series[max(series)],
            "average": fmean(series.values()),
            "median": median(series.values()),
            "value": None,
        }
        if settings.shows(tag):
            row["value"] = row[settings.aggregation]
        rows.append(row)
    return rows


def _config_rows(key: TrainingRow, training: Training, project: Project) -> list[ConfigRow]:
    config = sorted(without_secrets(training.stated_config).items())
    return [
        {**key, "name": name, "value": project.hide_secrets(value)[:_LONGEST_VALUE]}
        for name, value in config
        if _is_a_name(name)
    ]


def _is_a_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and text.isprintable()
