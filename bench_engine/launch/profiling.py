"""Collect the profile of a training that has succeeded, once its chips are free."""

import time
from collections.abc import Callable
from datetime import datetime

from bench_core.attempts.attempt import Attempt
from bench_core.config.suite_file import Stage
from bench_core.errors import BadInput
from bench_core.profiles.kept import KeptProfiles
from bench_engine.launch.own_files import BUCKET_WAIT_S, bucket_of, find_own_files, profile_pattern
from bench_engine.records.profiles import summarise_files
from resources.errors import StoreError
from resources.services import Services
from resources.storage.store import Found

_PAUSE_S = 2
_LATEST_S = 60  # after the wait for it, by when a file that does not name its run must have been written
_SUFFIXES = (".pb", ".json", ".gz")
_UNFINISHED = "Reading its profile did not finish. Materialise `training_profile` to try again."


def collect_profile(services: Services, attempt: Attempt, say: Callable[[str], None], again: bool = False) -> bool:
    """Find, summarise and keep what the stage's `profile` names. Says whether that changed what is kept.

    It is done once. `again` does it afresh unless it went well, and never puts less in the place of more.
    """
    if not attempt.gives_rows or not attempt.cluster or not attempt.recipe[attempt.stage].get("profile"):
        return False
    attempts = services.attempts
    try:
        before = attempts.profiles(attempt)
        if before and not (again and before.problems):
            return False
        if not before:  # so that a file which kills this process is not read by each launch that follows
            attempts.keep_profiles(attempt, KeptProfiles(problems=[_UNFINISHED]))
        kept = _collected(services, attempt, again)
        if before and _files_in(kept) < _files_in(before):
            return False
        attempts.keep_profiles(attempt, kept)
    except Exception as error:  # whatever it is, it must not cost the row
        say(f"Its profile was not kept. {error}")
        return False
    for problem in kept.problems:
        say(problem)
    return kept != before


def _files_in(kept: KeptProfiles) -> int:
    return sum(len(each.files) for each in kept.profiles.values())


def _collected(services: Services, attempt: Attempt, is_late: bool) -> KeptProfiles:
    """Read the files, waiting for an uploader while any is missing or cannot be read."""
    try:
        pattern = profile_pattern(services, attempt) or ""
        ended_at = datetime.fromisoformat(attempt.ended_at or attempt.created_at).timestamp()
        deadline = ended_at + _wait_s(attempt, pattern)
        read: list[Found] | None = None
        while True:
            files = _profile_files(services, attempt, pattern, deadline + _LATEST_S if is_late else float("inf"))
            if files != read:
                read = files
                kept = summarise_files(services, attempt, files) if files else _none_found(services, attempt, pattern)
            if not kept.problems or time.time() >= deadline:
                return kept
            time.sleep(_PAUSE_S)
    except (BadInput, StoreError, OSError) as error:
        return KeptProfiles(problems=[services.project.hide_secrets(f"Its profile cannot be looked for: {error}")])


def _wait_s(attempt: Attempt, pattern: str) -> float:
    """The output folder is whole when its workload ends. Another bucket may have an uploader."""
    stage = Stage.model_validate(attempt.recipe[attempt.stage])
    has_uploader = bucket_of(pattern) and not (stage.profile or "").startswith("{output}")
    return stage.metrics_wait or (BUCKET_WAIT_S if has_uploader else 0)


def _profile_files(services: Services, attempt: Attempt, pattern: str, latest: float) -> list[Found]:
    files = find_own_files(services, attempt, "profile", pattern)
    files = [each for each in files if attempt.run_id in each.uri or each.modified_at <= latest]
    return [each for each in files if each.uri.endswith(_SUFFIXES)] or files  # a folder holds others too


def _none_found(services: Services, attempt: Attempt, pattern: str) -> KeptProfiles:
    problem = f"It has no profile: no file newer than the attempt matches `profile`: {pattern}."
    if services.clusters.kind(attempt.cluster or "").scratch_output and not bucket_of(pattern):
        problem += f" The workloads of {attempt.cluster} share no storage with us. Give that cluster `artifacts`."
    return KeptProfiles(problems=[services.project.hide_secrets(problem)])
