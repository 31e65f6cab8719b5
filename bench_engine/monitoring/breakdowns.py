"""Say where the time went between runs: by their profiles where they have them, and by their steps."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from statistics import median_low
from typing import Any, TypedDict

from bench_core.errors import BadInput
from bench_core.incidents import Incident, step_patterns
from bench_core.incidents.blame import Cause
from bench_core.incidents.findings import Finding
from bench_core.incidents.slowdowns import leading
from bench_core.profiles.difference import difference
from bench_core.profiles.doubts import doubts_beside_the_log
from bench_core.profiles.model import Profile
from bench_core.rows import AnyRow, StepRow
from bench_engine.monitoring.runs import rows_of
from bench_engine.records.derive import derive
from bench_engine.records.memo import remembered
from resources.errors import ServiceError
from resources.services import Services
from resources.warehouse.schema import PROFILES, RESULTS, STEPS

_MOST_GOOD = 7  # profiles of each side
_MOST_SLOW = 3
_LOOKED_AMONG = 10  # of the good runs before a slowdown

Key = tuple[str, str]  # a run and a training


class ComparedRuns(TypedDict):
    """The runs to compare, each side's nearest to the other's first. They need the columns of a `SeriesRun`."""

    before: Sequence[AnyRow]
    after: Sequence[AnyRow]
    change: float | None  # of the step time, as a fraction
    is_certain: bool  # that is beyond the noise


class Breakdown(TypedDict):
    """Where the time went. An incident, a comparison and a finding each have these fields."""

    profile: dict[str, Any] | None
    steps_show: list[str]


def breakdowns_of(services: Services, compared: Sequence[ComparedRuns]) -> list[Breakdown]:
    """Explain each comparison, with a few queries for all of them."""
    runs: list[Any] = [run for sides in compared for run in (*sides["before"], *sides["after"])]
    profiled = {_key(row) for row in rows_of(services, PROFILES, runs, ("run_id", "training"))}
    steps = _steps_of(services, [side[0] for sides in compared for side in (sides["before"], sides["after"])])
    breakdowns: list[Breakdown] = []
    for sides in compared:
        old, new = steps.get(_key(sides["before"][0])), steps.get(_key(sides["after"][0]))
        shown = step_patterns.what_steps_show(*old, *new) if old and new else []
        breakdowns.append({"profile": _difference(services, sides, profiled), "steps_show": shown})
    return breakdowns


def add_to_incidents(services: Services, slowdowns: Sequence[tuple[Incident, Cause]]) -> None:
    """Say where each slowdown's time went, in its fields and after the first line of its message."""
    incidents, compared = [], []
    for incident, cause in slowdowns:
        episode = leading(cause)
        before, after = list(episode.good_runs[:_LOOKED_AMONG]), list(episode.slow_runs[:_MOST_SLOW])
        if before and after:
            incidents.append(incident)
            compared.append(ComparedRuns(before=before, after=after, change=episode.change.size, is_certain=True))
    found = remembered(services, "breakdowns", compared, partial(breakdowns_of, services))
    for incident, breakdown in zip(incidents, found, strict=True):
        assert breakdown
        incident.profile, incident.steps_show = breakdown["profile"], breakdown["steps_show"]
        blame, *closing = (incident.message or "").split("\n")
        lines = step_patterns.where_it_went(incident.profile, incident.steps_show)
        incident.message = "\n".join([blame, *lines, *closing])


def add_to_finding(services: Services, finding: Finding, before: Sequence[AnyRow], after: Sequence[AnyRow]) -> None:
    """Say in a finding where its time went. The runs are oldest first."""
    change = None
    if finding.step_time_s and finding.reference_step_time_s:
        change = finding.step_time_s / finding.reference_step_time_s - 1
    is_certain = finding.verdict in ("slower", "faster")
    after = _typical_first(after[::-1])
    before = _typical_first(before[::-1]) if finding.against == "control" else before[::-1]
    try:
        (breakdown,) = breakdowns_of(
            services, [ComparedRuns(before=before, after=after, change=change, is_certain=is_certain)]
        )
    except ServiceError as error:
        finding.warnings.append(f"Where the time went is unknown. {error}")
        return
    finding.profile, finding.steps_show = breakdown["profile"], breakdown["steps_show"]


def _typical_first(runs: Sequence[AnyRow]) -> list[AnyRow]:
    """Steps are compared for the first run of each side alone, so that must not be a bad one."""
    typical_s = median_low(run["step_time_s"] for run in runs)
    return sorted(runs, key=lambda run: run["step_time_s"] != typical_s)


def _key(row: AnyRow) -> Key:
    return row["run_id"], row["training"]


def _difference(services: Services, sides: ComparedRuns, profiled: set[Key]) -> dict[str, Any] | None:
    before, after = (
        [run for run in runs if _key(run) in profiled][:most]
        for runs, most in ((sides["before"], _MOST_GOOD), (sides["after"], _MOST_SLOW))
    )
    old, new = (_profiles(services, runs) if before and after else {} for runs in (before, after))
    if not old or not new:
        return None
    found = difference(list(old.values()), list(new.values())[::-1], sides["change"], sides["is_certain"])
    latest = next(iter(new.values()))
    chips = sides["after"][0]["chips"] or 0
    if found.cause == "communication" and not found.waiting_for and not latest.ranks and chips > latest.devices:
        found.warnings.append(f"Only {latest.devices} of its {chips} chips show, so that may be a wait for another.")
    if lacking := [run_id for run_id, profile in (old | new).items() if profile.warnings]:
        found.warnings.append(f"Some profile files of {', '.join(lacking)} were not read. `bench profile` says why.")
    found.warnings += doubts_beside_the_log(found, sides["before"][0]["step_time_s"])
    return asdict(found) | {"before_run_ids": list(old), "after_run_ids": list(new)}


def _profiles(services: Services, runs: Sequence[AnyRow]) -> dict[str, Profile]:
    """Give the runs' profiles by run id. The warnings of each are only those about files that were not read."""
    found = {}
    for run in runs:
        kept = services.attempts.profiles_of(run["recorded_cell"] or run["cell"], run["run_id"])
        if kept and (profile := kept.profiles.get(run["training"])):
            found[run["run_id"]] = replace(profile, warnings=kept.problems)
    return found


def _steps_of(services: Services, runs: Sequence[Any]) -> dict[Key, tuple[AnyRow, list[StepRow]]]:
    """Give each run's result and its steps. An experiment's steps are only in its log."""
    stored = [run for run in runs if "experiment" not in run]
    results: list[AnyRow] = [*rows_of(services, RESULTS, stored, step_patterns.COLUMNS)]
    rows = rows_of(services, STEPS, stored, ("run_id", "training", "step", "step_time_s", "in_window"))
    for run in (run for run in runs if "experiment" in run):
        with suppress(BadInput):  # a damaged log costs only what its steps show
            if attempt := services.attempts.get(run["cell"], run["run_id"]):
                rows += derive(attempt, services.attempts, services.project).logged_steps
                results.append(run)
    steps = defaultdict(list)
    for row in rows:
        steps[_key(row)].append(row)
    return {_key(result): (result, steps[_key(result)]) for result in results}
