"""Derive the warehouse's rows from stored attempts, and store them. Nothing here touches a cluster."""

from dataclasses import dataclass

from bench_core.attempt import Attempt
from bench_core.catalogue import Catalogue
from bench_core.facts import settle
from bench_core.logs.model import Log
from bench_core.measurement import Measurement, measure
from bench_core.step_times import step_times
from resources.attempts import Attempts
from resources.warehouse import Row, Warehouse
from resources.warehouse.schema import ATTEMPTS, RESULTS, STEPS


@dataclass(frozen=True)
class Derived:
    """What one attempt that succeeded gives."""

    attempt: Attempt
    measurements: list[Measurement]
    results: list[Row]  # none if any MFU is impossible
    steps: list[Row]


class Ledger:
    def __init__(self, attempts: Attempts, warehouse: Warehouse, catalogue: Catalogue) -> None:
        self.attempts, self.warehouse, self._catalogue = attempts, warehouse, catalogue

    def attempt_row(self, attempt: Attempt) -> Row:
        row = vars(attempt) | {"log_uri": self.attempts.log_uri(attempt)}
        return row | {"message": attempt.message or " ".join(attempt.warnings) or None}

    def store_attempt(self, attempt: Attempt) -> None:
        self.warehouse.replace(ATTEMPTS, {attempt.run_id: [self.attempt_row(attempt)]})

    def store_steps(self, derived: Derived) -> None:
        self.warehouse.replace(STEPS, {derived.attempt.run_id: derived.steps})

    def store_results(self, derived: Derived) -> None:
        self.store_attempt(derived.attempt)  # in case the warehouse was down when the attempt closed
        self.warehouse.replace(RESULTS, {derived.attempt.run_id: derived.results})

    def store(self, attempt: Attempt) -> None:
        self.store_steps(derived := self.derive(attempt))
        self.store_results(derived)

    def derive(self, attempt: Attempt) -> Derived:
        log = self.attempts.log(attempt)
        measurements = measure(log, attempt.declared, self._catalogue, generated=(attempt.run_name, attempt.run_id))
        gate = self.attempts.get(attempt.cell, attempt.compile_run_id) if attempt.compile_run_id else None
        compiled = self.attempts.log(gate).compile_figures if gate else None
        for measurement in measurements:
            measurement.failure = measurement.failure_line = None  # the attempt's warnings tell of it
            measurement.warnings += attempt.warnings
            measurement.compile = compiled or measurement.compile
        lineage = self.attempt_row(attempt) | {name: attempt.recipe[name] for name in ("hardware", "image")}
        rows = [lineage | vars(m) | {"position": position} for position, m in enumerate(measurements, start=1)]
        results = [{column.name: row[column.name] for column in RESULTS.columns} for row in rows]
        impossible = any(measurement.impossible for measurement in measurements)
        return Derived(attempt, measurements, [] if impossible else results, self._steps(attempt, log, measurements))

    def _steps(self, attempt: Attempt, log: Log, measurements: list[Measurement]) -> list[Row]:
        rows = []
        for training, row in zip(log.trainings, measurements, strict=False):
            _, times = step_times(training, settle(training.setup, None, attempt.declared, self._catalogue))
            window = range(row.window_first or 0, -1 if row.window_last is None else row.window_last + 1)
            run = {"run_id": attempt.run_id, "cell": attempt.cell, "night": attempt.night, "training": row.training}
            rows += [
                run | {"step": n, "step_time_s": times.get(n), "loss": step.loss, "in_window": n in window}
                for n, step in sorted(training.steps.items())
            ]
        return rows
