"""Find the profile that a run id or a cell stands for."""

from collections.abc import Callable
from contextlib import suppress

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import ANY_RUN_ID
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.profiles.difference import RunsProfile
from bench_engine.operating.lookup import attempt_of
from bench_engine.records.derive import derive
from bench_engine.records.queries import selected_rows
from resources.services import Services
from resources.warehouse.schema import PROFILES


def named_profile(
    services: Services, name: str, training: int | None, say: Callable[[str], None], *, reads_its_log: bool
) -> RunsProfile:
    """Give the profile of a run, or of a cell's latest run that has one. `training` counts those that have, from 1.

    Only with `reads_its_log` does it have its logged step time, which takes a reading of the whole log.
    """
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
    chosen = names[(training or 1) - 1]
    profile = kept.profiles[chosen]
    profile.warnings.extend(kept.problems)
    return RunsProfile(profile, _logged_step_s(services, attempt, chosen) if reads_its_log else None)


def _logged_step_s(services: Services, attempt: Attempt, training: str) -> float | None:
    with suppress(BadInput):  # a damaged log leaves the profile to speak alone
        for row in derive(attempt, services.attempts, services.project).results_of_any_table:
            if row["training"] == training:
                return row["step_time_s"]
    return None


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
