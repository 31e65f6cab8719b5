"""Read the details of those runs for which the report has room."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, cast

from bench_core.errors import BadInput
from bench_core.incidents.series import Series
from bench_core.report import details
from bench_core.rows import AttemptRow, ResultRow, SeriesRun, StepRow
from bench_engine.monitoring.runs import rows_of
from bench_engine.operating.account import last_lines
from bench_engine.records.memo import remembered
from resources.errors import StoreError
from resources.services import Services
from resources.warehouse.schema import ATTEMPTS, PROFILES, RESULTS, STEPS

DETAILED_RUNS = 4_000
DETAILED_ATTEMPTS = 2_000
LOG_ENDS = 200  # each costs two requests to the store

_RUNS_AT_ONCE = 1_000
_MOST_NAMED_RUNS = 1_000  # by incidents
_LONG_RUN_STEPS = 2_000  # of a longer run, only the steps that are shown are read
_STEP_COLUMNS = ("run_id", "training", "step", "step_time_s", "loss", "in_window")

Key = tuple[str, str]  # a cell or a run, and a training


class ResultDetails:
    """The details of each series' newest runs, and of those that incidents name."""

    def __init__(self, services: Services, series: Sequence[Series], named: Sequence[SeriesRun]) -> None:
        newest = filter(None, chain.from_iterable(zip_longest(*(reversed(each.runs) for each in series))))
        # The named take no room from the newest, or each new incident would change which old runs must be read.
        wanted = chain(islice(newest, max(DETAILED_RUNS, len(series))), named[:_MOST_NAMED_RUNS])
        chosen = {(run["run_id"], run["training"]): run for run in wanted}
        runs = sorted(chosen.values(), key=lambda run: run["night"])  # so that each query touches few partitions
        self._details: dict[Key, dict[str, Any]] = defaultdict(dict)
        self._figures: dict[Key, dict[str, Any]] = {}
        found = remembered(services, "details of results", runs, partial(_read_results, services))
        for run, answer in zip(runs, found, strict=True):
            if answer:
                self._details[run["cell"], run["training"]][run["run_id"]] = answer["details"]
                self._figures[run["run_id"], run["training"]] = answer["figures"]

    def of(self, cell: str, training: str) -> dict[str, Any]:
        """Give the details of one training of a cell, by run id."""
        return self._details[cell, training]

    def latest_result(self, series: Series) -> ResultRow | None:
        """Give a series' latest run with its `details.FIGURES`, unless a recompute has just removed it."""
        run = series.runs[-1]
        figures = self._figures.get((run["run_id"], run["training"]))
        return cast(ResultRow, {**run, **figures}) if figures else None


def _read_results(services: Services, runs: list[SeriesRun]) -> list[dict[str, Any] | None]:
    found = {}
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        batch = runs[start : start + _RUNS_AT_ONCE]
        results = rows_of(services, RESULTS, batch)
        steps: dict[Key, list[StepRow]] = defaultdict(list)
        for step in _steps_of(services, results):
            steps[step["run_id"], step["training"]].append(step)
        profiles = {(row["run_id"], row["training"]): row for row in rows_of(services, PROFILES, batch)}
        for row in results:
            key = (row["run_id"], row["training"])
            found[key] = {
                "details": details.of_a_result(row, steps[key], profiles.get(key)),
                "figures": {name: row.get(name) for name in details.FIGURES},
            }
    return [found.get((run["run_id"], run["training"])) for run in runs]


def _steps_of(services: Services, results: Sequence[ResultRow]) -> Iterable[StepRow]:
    long_runs = {row["run_id"] for row in results if (row["steps"] or 0) > _LONG_RUN_STEPS}
    yield from rows_of(services, STEPS, [row for row in results if row["run_id"] not in long_runs], _STEP_COLUMNS)
    for row in results:
        if row["run_id"] in long_runs:
            nights = (row["night"], row["night"])
            own = {"cell": row["cell"], "run_id": row["run_id"], "training": row["training"]}
            yield from services.warehouse.rows(
                STEPS, nights=nights, columns=_STEP_COLUMNS, step=_spread_steps(row), **own
            )


def _spread_steps(row: ResultRow) -> list[int]:
    """Choose steps from a long run's last back to its first, at a multiple of the interval at which it logs them."""
    first, last, count = row["first_step"] or 0, row["last_step"] or 0, row["steps"] or 1
    interval = max(1, round((last - first) / count))
    stride = interval * math.ceil((last - first) / interval / (details.MOST_STEPS - 1))
    return [first, *range(last, first, -max(1, stride))]


def attempt_details(services: Services, attempts: Iterable[AttemptRow]) -> dict[str, Any]:
    """Give the details of attempts by their ids. The first get the ends of their logs too, and the last nothing."""
    chosen = list(islice({row["run_id"]: row for row in attempts}.values(), DETAILED_ATTEMPTS))
    questions = [{**row, "with_its_log": at < LOG_ENDS} for at, row in enumerate(chosen)]
    found = remembered(services, "attempts' details", questions, partial(_read_attempts, services))
    return {row["run_id"]: answer for row, answer in zip(chosen, found, strict=True) if answer}


def _read_attempts(services: Services, questions: list[dict[str, Any]]) -> list[dict[str, Any] | None]:
    rows = {row["run_id"]: row for row in rows_of(services, ATTEMPTS, cast(list[AttemptRow], questions))}
    found = ((rows.get(each["run_id"]), each["with_its_log"]) for each in questions)
    return [
        row and (_with_its_log(services, row) if has_room else details.of_an_attempt(row)) for row, has_room in found
    ]


def _with_its_log(services: Services, row: AttemptRow) -> dict[str, Any]:
    if not row["log_uri"] or row["status"] == "running":
        return details.of_an_attempt(row, problem="It has not ended.")
    try:
        if attempt := services.attempts.get(row["cell"], row["run_id"]):
            return details.of_an_attempt(row, last_lines(services, attempt))
    except (BadInput, StoreError) as error:
        return details.of_an_attempt(row, problem=str(error))
    return details.of_an_attempt(row, problem="The artifact store has no record of this attempt.")
