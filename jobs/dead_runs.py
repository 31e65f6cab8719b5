"""Fail our runs whose processes are gone, so that they are retried.

Dagster's default launcher notices a dead run only while the code server that started it lives.
"""

import time

import dagster as dg

from bench_assets import tags
from bench_assets.dagster_internals import has_a_local_executor, is_submitted, step_tags
from bench_assets.run_process import liveness
from bench_assets.scope import Scope

_FIRST_STEP_S = 300
_MESSAGE = "Its worker process died."


def fail_dead_runs(instance: dg.DagsterInstance, scope: Scope) -> None:
    """End each run of ours that has started and is dead. A run is ours by its steps, never by its name or partition."""
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING])
    for record in instance.get_run_records(started):
        if not _is_dead(instance, scope, record):
            continue
        run = instance.get_run_by_id(record.dagster_run.run_id)  # it may have ended since it was listed
        if run and run.status == dg.DagsterRunStatus.CANCELING:
            instance.report_run_canceled(run, _MESSAGE)
        elif run and not run.is_finished:
            instance.report_run_failed(run, _MESSAGE)


def _is_dead(instance: dg.DagsterInstance, scope: Scope, record: dg.RunRecord) -> bool:
    run = record.dagster_run
    processes = liveness(run)
    if processes in ("alive", "dead"):  # only our steps tag a run with its processes
        return processes == "dead"
    # Any other launcher has its own way to see a dead run, and its runs are always elsewhere.
    if not isinstance(instance.run_launcher, dg.DefaultRunLauncher):
        return False
    own = scope.step_tags[tags.PROJECT]
    if processes == "elsewhere":  # as after this container was made anew
        is_anothers = any(step.get(tags.PROJECT, own) != own for step in step_tags(instance, run))
        return is_submitted(run) and not is_anothers
    return _never_reached_a_step(instance, own, record)


def _never_reached_a_step(instance: dg.DagsterInstance, project_tag: str, record: dg.RunRecord) -> bool:
    """Only of a run whose every step is ours, since another team's step may take any time to start."""
    run = record.dagster_run
    if time.time() - (record.start_time or time.time()) <= _FIRST_STEP_S:
        return False
    if {step.get(tags.PROJECT) for step in step_tags(instance, run)} != {project_tag}:
        return False
    if has_a_local_executor(instance, run):  # its first step would have tagged it, even if it died as that began
        return True
    # A step on another machine tags nothing, so only a run that has begun none is known to be dead.
    return not instance.all_logs(run.run_id, {dg.DagsterEventType.STEP_WORKER_STARTING, dg.DagsterEventType.STEP_START})
