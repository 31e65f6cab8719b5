"""Say where the time went between runs: by their profiles where they have them, and by their steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypedDict

from bench_core.attempts.attempt import ANY_RUN_ID, Attempt
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.incidents import step_patterns
from bench_core.incidents.findings import Finding
from bench_core.profiles.difference import difference
from bench_core.profiles.model import Profile
from bench_core.rows import AnyRow, StepRow
from bench_engine.monitoring.runs import rows_of
from bench_engine.operating.lookup import attempt_of
from bench_engine.records.derive import derive
from bench_engine.records.queries import selected_rows
from resources.errors import ServiceError
from resources.services import Services
from resources.warehouse.schema import PROFILES, RESULTS, STEPS

MOST_GOOD = 7  # profiles of each side
MOST_SLOW = 3

_OTHER_STEP = 2  # times the logged step time, or as many times less

Key = tuple[str, str]  # a run and a training


class Sides(TypedDict):
    """The runs to compare, each side's nearest to the other's first. They need the columns of a `SeriesRun`."""

    before: Sequence[AnyRow]
    after: Sequence[AnyRow]
    change: float | None  # of the step time, as a fraction, if it is beyond the noise


class Account(TypedDict):
    """Where the time went. An incident, a comparison and a finding each have these fields."""

    profile: dict[str, Any] | None
    steps_show: list[str]


def accounts_of(services: Services, compared: Sequence[Sides]) -> list[Account]:
    """Explain each comparison, with a few queries for all of them."""
    runs: list[Any] = [run for sides in compared for run in (*sides["before"], *sides["after"])]
    profiled = {_key(row) for row in rows_of(services, PROFILES, runs, ("run_id", "training"))}
    steps = _steps_of(services, [side[0] for sides in compared for side in (sides["before"], sides["after"])])
    accounts: list[Account] = []
    for sides in compared:
        old, new = steps.get(_key(sides["before"][0])), steps.get(_key(sides["after"][0]))
        shown = step_patterns.what_steps_show(*old, *new) if old and new else []
        accounts.append({"profile": _difference(services, sides, profiled), "steps_show": shown})
    return accounts


def add_account(services: Services, finding: Finding, before: Sequence[AnyRow], after: Sequence[AnyRow]) -> None:
    """Say in a finding where its time went. The runs are oldest first."""
    change = None
    if finding.verdict in ("slower", "faster") and finding.step_time_s and finding.reference_step_time_s:
        change = finding.step_time_s / finding.reference_step_time_s - 1
    try:
        (account,) = accounts_of(services, [{"before": before[::-1], "after": after[::-1], "change": change}])
    except ServiceError as error:
        finding.warnings.append(f"Where the time went is unknown. {error}")
        return
    finding.profile, finding.steps_show = account["profile"], account["steps_show"]


def named_profile(services: Services, name: str, training: int | None, say: Callable[[str], None]) -> Profile:
    """Give the profile of a run, or of a cell's latest run that has one. `training` counts those that have, from 1."""
    attempt = attempt_of(services, name) if ANY_RUN_ID.fullmatch(name) else _latest_with_a_profile(services, name, say)
    kept = services.attempts.profiles(attempt)
    if not kept:
        fix = "Give its train stage a `profile`." if attempt.gives_rows else "Only a training that succeeded has one."
        raise BadInput(f"{attempt.run_id} has no profile. {fix}")
    if not kept.profiles:
        raise BadInput(f"{attempt.run_id}: {' '.join(kept.problems)}")
    names = list(kept.profiles)
    choices = ", ".join(f"{place} is {each}" for place, each in enumerate(names, start=1))
    if (training or 1) > len(names):
        raise BadInput(f"{attempt.run_id} has no profile of a training {training}. With --training, {choices}.")
    if len(names) > 1 and not training:
        say(f"{attempt.run_id} has several profiles, and this is the first. With --training, {choices}.")
    profile = kept.profiles[names[(training or 1) - 1]]
    profile.warnings.extend(kept.problems)
    return profile


def _latest_with_a_profile(services: Services, selector: str, say: Callable[[str], None]) -> Attempt:
    excluded = Corrections.read(services.project.root).exclusions
    rows = selected_rows(services, PROFILES, [selector], None)
    rows = [row for row in rows if row["purpose"] == "baseline" and row["run_id"] not in excluded]
    if len(cells := {row["cell"] for row in rows}) != 1:
        found = f"names {len(cells)} cells with profiles, such as {min(cells)}" if cells else "has no profile"
        raise BadInput(f"As a cell, {selector} {found}.")
    run_id = rows[-1]["run_id"]
    say(f"{selector} stands for its run {run_id}, of {rows[-1]['night']}.")
    return services.attempts.get(rows[-1]["cell"], run_id) or attempt_of(services, run_id)


def _key(row: AnyRow) -> Key:
    return row["run_id"], row["training"]


def _difference(services: Services, sides: Sides, profiled: set[Key]) -> dict[str, Any] | None:
    before, after = (
        [run for run in runs if _key(run) in profiled][:most]
        for runs, most in ((sides["before"], MOST_GOOD), (sides["after"], MOST_SLOW))
    )
    old, new = (_profiles(services, runs) if before and after else {} for runs in (before, after))
    if not old or not new:
        return None
    found = difference(list(old.values()), list(new.values())[::-1], sides["change"])
    logged_s = sides["before"][0]["step_time_s"]
    if found.is_for_a_step and found.before_s and not 1 / _OTHER_STEP < found.before_s / logged_s < _OTHER_STEP:
        found.warnings.append(
            f"A profiled step takes {found.before_s / logged_s:.2g} times a logged one. It may be other work."
        )
    return asdict(found) | {"before_run_ids": list(old), "after_run_ids": list(new)}


def _profiles(services: Services, runs: Sequence[AnyRow]) -> dict[str, Profile]:
    found = {}
    for run in runs:
        kept = services.attempts.profiles_of(run["recorded_cell"] or run["cell"], run["run_id"])
        if kept and (profile := kept.profiles.get(run["training"])):
            found[run["run_id"]] = profile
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
