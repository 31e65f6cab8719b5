"""Asset checks. Bad data fails the asset; a difference from what was declared only warns."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date

import dagster as dg

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import missing_steps, non_finite_loss
from bench_core.cell import Cell
from bench_core.incidents import LIVE
from bench_core.incidents.expectations import unmet_expectations
from bench_core.incidents.numerics import LEARNING_NIGHTS
from bench_core.incidents.series import Series
from bench_core.logs.model import Log
from bench_core.mfu.facts import Declared
from bench_core.mfu.measurement import Measurement
from bench_core.profiles.kept import KeptProfiles
from bench_core.project import Project
from bench_core.rows import ResultRow, SeriesRun
from bench_engine.monitoring.baselines import BASELINE_SPAN
from bench_engine.monitoring.history import History
from resources.errors import WarehouseError
from resources.services import Services

_NO_LOSS = "The log gives no loss."

DESCRIPTIONS = {
    "training_log": {
        "finite_loss": "No step has a NaN or infinite loss.",
        "steps_reached": "Every declared training reached its last step.",
    },
    "training_profile": {"profile_read": "The files that `profile` names were found, and each could be read."},
    "mfu_row": {
        "mfu_below_one": "No MFU is 1 or more, which would mean a wrong input.",
        "declared_matches_log": "The log states the batch, sequence, precision and model that the suite declares.",
        "flops_agree": "No parameter count or FLOP figure in the log contradicts our count of the FLOPs.",
        "not_slower": "The step time is not well above that of the cell's earlier runs, unless that was accepted.",
        "loss_as_before": "The loss follows the curve that the cell's earlier runs repeated, or one that was accepted.",
        "meets_expectations": "Each training reaches what its benchmark's `expect` asks.",
    },
}


def specs(asset: dg.AssetKey, cells: dg.StaticPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    """Declare an asset's checks."""
    return [
        dg.AssetCheckSpec(name, asset=asset, description=description, partitions_def=cells)
        for name, description in DESCRIPTIONS.get(asset.path[-1], {}).items()
    ]


def check_log(log: Log, declared: Declared, project: Project) -> Iterator[dg.AssetCheckResult]:
    """Give the results of `training_log`'s checks."""
    has_a_loss = any(step.loss is not None for training in log.trainings for step in training.steps.values())
    unchecked = None if has_a_loss else _NO_LOSS
    yield _result("finite_loss", project.hide_secrets(non_finite_loss(log) or ""), unchecked=unchecked)
    yield _result("steps_reached", project.hide_secrets(missing_steps(log, declared) or ""))


def nothing_to_check(asset: str, reason: str) -> Iterator[dg.AssetCheckResult]:
    """Pass each of an asset's checks, with the reason why it does not apply."""
    for name in DESCRIPTIONS[asset]:
        yield dg.AssetCheckResult(check_name=name, passed=True, description=reason)


def check_profiles(kept: KeptProfiles) -> dg.AssetCheckResult:
    """Warn if a profile is missing or damaged."""
    return _result("profile_read", " ".join(kept.problems), dg.AssetCheckSeverity.WARN)


def check_rows(rows: Sequence[Measurement]) -> Iterator[dg.AssetCheckResult]:
    """Give the results of those checks of `mfu_row` that need no history."""
    yield _result("mfu_below_one", " ".join(f"{row.training}: MFU {row.mfu:.3f}." for row in rows if row.impossible))
    mismatches = dict.fromkeys(mismatch for row in rows for mismatch in row.mismatches)
    yield _result("declared_matches_log", " ".join(mismatches), dg.AssetCheckSeverity.WARN)
    yield _flops_agree(rows)


def _flops_agree(rows: Sequence[Measurement]) -> dg.AssetCheckResult:
    """Warn if a log contradicts our count. The evidence also tells a count that agrees from one that is unchecked."""
    evidence = (f"{row.training}: {row.flops_check}. {row.flops_check_reason or ''}".strip() for row in rows)
    return dg.AssetCheckResult(
        check_name="flops_agree",
        passed=all(row.flops_check != "disagrees" for row in rows),
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"evidence": " ".join(evidence)},
    )


def check_expectations(cell: Cell, results: Sequence[ResultRow]) -> dg.AssetCheckResult:
    """Fail if a result falls short of its benchmark's `expect`. Its row is stored all the same."""
    unmet = " ".join(each for row in results for each in unmet_expectations(cell, row))
    return _result("meets_expectations", unmet, unchecked=None if cell.benchmark.expect else "It has no `expect`.")


def check_history(services: Services, attempt: Attempt) -> Iterator[dg.AssetCheckResult]:
    """Warn if the attempt is part of a slowdown of its cell, or of a change of its loss, that nobody has accepted.

    A series that switches between two levels is not slower at either.
    """
    since = str(date.fromisoformat(attempt.night) - BASELINE_SPAN)
    try:
        history = History(services, forgiving=True, cell=attempt.cell, nights=(since, attempt.night))
        series = history.series
    except WarehouseError as error:
        for name in ("not_slower", "loss_as_before"):
            yield _result(name, f"It could not be checked. {error}", dg.AssetCheckSeverity.WARN)
        return
    slow = [
        f"{each.training}: {episode.size:.1%} slower since {episode.first_slow['night']} ({episode.status})."
        for each in series
        for episode in each.episodes
        if episode.status in LIVE
        and not episode.switches
        and any(run["run_id"] == attempt.run_id for run in episode.runs)
    ]
    own = [(each, run) for each in series for run in each.runs.having("run_id", lambda it: it == attempt.run_id)]
    yield _result("not_slower", " ".join(slow), dg.AssetCheckSeverity.WARN, _why_unchecked(own, _lack_of_times))
    departures = [
        f"{episode.series.training}: the loss is {episode.departure.describe()} ({episode.status})."
        for _, episodes in history.numerics
        for episode in episodes
        if episode.status in LIVE and any(run["run_id"] == attempt.run_id for run in episode.runs)
    ]
    unchecked = _why_unchecked(own, _lack_of_losses)
    yield _result("loss_as_before", " ".join(departures), dg.AssetCheckSeverity.WARN, unchecked)


def _why_unchecked(
    own: Sequence[tuple[Series, SeriesRun]], lack_of: Callable[[Series, SeriesRun], str | None]
) -> str | None:
    """Say what the history lacks to judge an attempt's trainings, each given as its series and its run."""
    if not own:
        return "It is in no series: it has no step time, is excluded, or is for a night to come."
    return " ".join(f"{series.training}: {lack}" for series, run in own if (lack := lack_of(series, run))) or None


def _lack_of_times(series: Series, run: SeriesRun) -> str | None:
    if series.analysis.noise is not None:
        return None
    return f"Its nights, {len(set(series.nights))} so far, are too few to show the noise."


def _lack_of_losses(series: Series, run: SeriesRun) -> str | None:
    if not run["losses"]:
        return _NO_LOSS
    nights = len({night for night in series.runs.having("losses").column("night") if night < run["night"]})
    return None if nights >= LEARNING_NIGHTS else f"It has {nights} of the {LEARNING_NIGHTS} earlier nights needed."


def _result(
    name: str,
    problem: str | None,
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.ERROR,
    unchecked: str | None = None,
) -> dg.AssetCheckResult:
    """Dagster's checks only pass or fail, so one that lacked evidence passes, and its description says why."""
    return dg.AssetCheckResult(
        check_name=name,
        passed=not problem,
        severity=severity,
        metadata={"evidence": problem} if problem else {},
        description=f"Unchecked. {unchecked}" if unchecked and not problem else None,
    )
