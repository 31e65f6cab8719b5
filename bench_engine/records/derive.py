"""The warehouse's rows for one attempt, from its record and its log."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean, median

from bench_core.attempts.attempt import Attempt
from bench_core.config.suite_file import ViewSettings
from bench_core.errors import BadInput
from bench_core.logs.model import Training
from bench_core.manifests.placement import placement_of
from bench_core.mfu.facts import settle
from bench_core.mfu.measurement import Measurement, measure
from bench_core.mfu.step_times import step_times
from bench_core.project import Project
from bench_core.secrecy import without_secrets
from resources.storage.attempts import Attempts
from resources.warehouse import Row
from resources.warehouse.schema import ATTEMPTS, CONFIG, RESULTS, SCALARS, STEPS, Table

_LONGEST_NAME, _LONGEST_VALUE = 1_000, 10_000


@dataclass(frozen=True)
class Derived:
    attempt: Attempt
    tables: dict[Table, list[Row]]  # in the order to store them
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def results(self) -> list[Row]:
        """None if any MFU is impossible."""
        return self.tables.get(RESULTS, [])

    @property
    def steps(self) -> list[Row]:
        return self.tables.get(STEPS, [])


def derive(attempt: Attempt, attempts: Attempts, project: Project) -> Derived:
    own = _attempt_row(attempt, attempts, project)
    if not attempt.gives_rows:
        return Derived(attempt, {ATTEMPTS: [own]})
    log = attempts.log(attempt)
    measurements = measure(log, attempt.declared, project.catalogue, generated=(attempt.run_name, attempt.run_id))
    gate = attempts.get(attempt.cell, attempt.compile_run_id) if attempt.compile_run_id else None
    compiled = attempts.log(gate).compile_figures if gate else None
    lineage = own | {name: attempt.recipe[name] for name in ("hardware", "image")} | {"imported": False}
    tables: dict[Table, list[Row]] = {STEPS: [], SCALARS: [], CONFIG: [], RESULTS: [], ATTEMPTS: [own]}
    for position, measurement in enumerate(measurements, start=1):
        measurement.failure = measurement.failure_line = None  # the attempt's warnings tell of it
        measurement.warnings += attempt.warnings
        measurement.compile = compiled or measurement.compile
        row = lineage | vars(measurement) | {"position": position}
        tables[RESULTS].append({column.name: row[column.name] for column in RESULTS.columns})
    for training, measurement in zip(log.trainings, measurements, strict=False):
        run = {name: own[name] for name in ("run_id", "cell", "night")} | {"training": measurement.training}
        tables[STEPS] += [run | row for row in _steps(training, measurement, attempt, project)]
        tables[SCALARS] += [run | row for row in _scalars(training, _history(attempt, project))]
        tables[CONFIG] += [run | row for row in _config(training, project)]
    if any(measurement.impossible for measurement in measurements):
        tables[RESULTS] = []
    return Derived(attempt, tables, measurements)


def _attempt_row(attempt: Attempt, attempts: Attempts, project: Project) -> Row:
    history, cluster = _history(attempt, project), project.settings.clusters.get(attempt.cluster or "")
    row = vars(attempt) | {
        "log_uri": attempts.log_uri(attempt),
        "message": attempt.message or " ".join(attempt.warnings) or None,
        "hardware_family": re.sub(r"^\d+x|-\d+$", "", attempt.hardware),
        "cloud_project": cluster.gke.project if cluster and cluster.gke else None,
        "framework": attempt.declared.framework,
        "job_name": history.job_name,
        "aggregation": history.aggregation,
    }
    with suppress(BadInput):  # hardware that the catalogue lacks
        hardware = project.catalogue.hardware(attempt.hardware)
        row |= {"chips": hardware.chips, "slices": hardware.slices}
        placement = placement_of(hardware)
        topology = placement.pod.get("nodeSelector", {}).get("cloud.google.com/gke-tpu-topology")
        row |= {"hosts": placement.pods, "topology": topology}
    return row


def _history(attempt: Attempt, project: Project) -> ViewSettings:
    """Today's, so that `bench recompute` applies an edit to the past."""
    cell = project.cells.get(attempt.cell)
    return ViewSettings.model_validate(
        cell.history_of(attempt.stage) if cell and attempt.stage in cell.stages else attempt.history
    )


def _steps(training: Training, row: Measurement, attempt: Attempt, project: Project) -> list[Row]:
    _, times = step_times(training, settle(training.setup, None, attempt.declared, project.catalogue))
    window = range(row.window_first or 0, -1 if row.window_last is None else row.window_last + 1)
    return [
        {"step": number, "step_time_s": times.get(number), "loss": step.loss, "in_window": number in window}
        for number, step in sorted(training.steps.items())
    ]


def _scalars(training: Training, history: ViewSettings) -> list[Row]:
    rows = []
    for tag, series in sorted(training.scalars.items()):
        figures = {"last": series[max(series)], "average": fmean(series.values()), "median": median(series.values())}
        shown = figures[history.aggregation] if history.shows(tag) else None
        rows += [{"tag": tag, "points": len(series), "value": shown} | figures] * _is_a_name(tag)
    return rows


def _config(training: Training, project: Project) -> list[Row]:
    config = sorted(without_secrets(training.stated_config).items())
    return [
        {"name": name, "value": project.hide_secrets(value)[:_LONGEST_VALUE]}
        for name, value in config
        if _is_a_name(name)
    ]


def _is_a_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and text.isprintable()
