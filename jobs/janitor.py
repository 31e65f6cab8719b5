"""Self-repair: the sensor `janitor`, and its jobs `tidy_up` and `supervise_orphan`."""

import time
from datetime import UTC, datetime

import dagster as dg
from pydantic import Field

from bench_assets.dagster_internals import NO_RETRIES, PARTITION_TAG, has_ended_for_good, is_submitted
from bench_assets.handover import Handover, ancestry
from bench_assets.scope import Scope
from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_engine.launch.standing_in import see_through
from bench_engine.maintenance.garbage import leftovers
from jobs.bisect import BISECT_JOB
from jobs.dead_runs import fail_dead_runs
from jobs.experiment import EXPERIMENT_JOB
from jobs.lost_retries import repair_lost_retries
from jobs.one_step import one_step_job
from jobs.staleness import record_edited_recipes
from resources.errors import LeaseLost, ServiceError
from resources.services import Services

_TICK_S, _TIDY_EVERY_S = 15, 3600
_SETTLING_S = 5  # a run is stored as ended a moment after the time that it is given
_SEARCH_S = 20  # of a tick
_ORPHAN_RETRIES, _ORPHAN_WAIT_S = 120, 30  # through an hour's outage
_ORPHAN_STEP = "see_orphan_through"


class OrphanConfig(dg.Config):
    """The attempt whose launch has ended."""

    cell: str = Field(description="Its cell's key.")
    run_id: str = Field(description="Its id, as `bench runs` shows it.")


def tidy_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `tidy_up`."""

    def tidy(context: dg.OpExecutionContext, services: Services) -> None:
        """The safe part of `bench gc`. It never removes a checkpoint."""
        problems: list[str] = []
        for cluster in filter(services.project.is_set_up, services.project.settings.clusters):
            try:
                for garbage in list(leftovers(services, cluster, problems.append)):
                    context.log.info(f"{cluster}: {garbage.kind} {garbage.name}: {garbage.reason}")
                    garbage.remove()
            except (BadInput, ServiceError) as error:
                problems.append(str(error))
        record_edited_recipes(context.instance, services, scope.prefix)
        if problems:
            raise dg.Failure("\n".join(dict.fromkeys(problems)))

    return one_step_job(scope, "tidy_up", "remove_leftovers", tidy)


def orphan_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `supervise_orphan`."""
    return one_step_job(scope, "supervise_orphan", _ORPHAN_STEP, _supervise, OrphanConfig)


def _supervise(context: dg.OpExecutionContext, services: Services) -> None:
    """Watch a workload whose run has ended with no retry to come, and store its outcome."""
    config = OrphanConfig(**context.op_config)
    try:
        if not (attempt := services.attempts.get(config.cell, config.run_id)):
            raise BadInput(f"{config.cell} has no attempt {config.run_id}. `bench runs` lists them.")
        if attempt.status == "running":
            see_through(services, attempt, context.log.info)
    except LeaseLost as error:
        context.log.info(str(error))
    except ServiceError as error:
        cause = dg.Failure(services.project.hide_secrets(str(error)))
        raise dg.RetryRequested(_ORPHAN_RETRIES, _ORPHAN_WAIT_S) from cause


def janitor_sensor(scope: Scope, tidy: dg.JobDefinition, orphan: dg.JobDefinition) -> dg.SensorDefinition:
    """Define the sensor `janitor`. Its cursor is the hour that it has tidied, and the time that it has searched to."""

    @dg.sensor(
        name=scope.name("janitor"),
        jobs=[tidy, orphan],
        minimum_interval_seconds=_TICK_S,
        default_status=scope.sensor_status,
    )
    def janitor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Fails runs whose processes have died, sees to their retries and workloads, and runs `tidy_up` each hour."""
        fail_dead_runs(context.instance, scope)
        repair_lost_retries(context.instance)
        now = time.time()
        hour = str(int(now // _TIDY_EVERY_S))
        tidied, _, searched = (context.cursor or "").partition(" ")
        since = float(searched or "inf")
        if since > now:  # it has never searched, or the clock has been set back
            since = now - _TIDY_EVERY_S
        orphans, searched_to = _find_orphans(scope, context, since, now - _SETTLING_S)
        requests = [_orphan_request(scope, orphan, attempt) for attempt in orphans]
        if hour != tidied:
            requests.append(dg.RunRequest(hour, job_name=tidy.name, tags=NO_RETRIES))
        return dg.SensorResult(requests, None if requests else "It has tidied up this hour.", f"{hour} {searched_to}")

    return janitor


def _find_orphans(
    scope: Scope, context: dg.SensorEvaluationContext, since: float, until: float
) -> tuple[list[Attempt], float]:
    """The open attempts of the runs that ended between two times, and the time up to which all have been looked at."""
    among = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED],
        updated_after=datetime.fromtimestamp(since - 1, UTC),  # some stores keep whole seconds
        updated_before=datetime.fromtimestamp(until, UTC),
    )
    services, deadline = Services.of(scope.project), time.monotonic() + _SEARCH_S
    orphans: list[Attempt] = []
    for record in context.instance.get_run_records(among, order_by="update_timestamp", ascending=True):
        run, reached = record.dagster_run, record.update_timestamp.replace(tzinfo=UTC).timestamp()
        if time.monotonic() > deadline and reached > since:
            return orphans, reached
        will_be_retried = is_submitted(run) and not has_ended_for_good(context.instance, record)
        is_investigation = run.job_name in (scope.name(EXPERIMENT_JOB), scope.name(BISECT_JOB))
        if not (PARTITION_TAG in run.tags or is_investigation) or will_be_retried:
            continue
        try:
            supervised = Handover.read(scope, context.instance, run).supervised
            attempts = [services.attempts.get(cell, run_id) for run_id, cell in supervised.items()]
            if is_investigation:
                owners = {each.run_id for each in ancestry(context.instance, run)}  # it may have adopted none
                attempts = [each for each in services.attempts.open_attempts() if each.dagster_run_id in owners]
        except BadInput as error:
            context.log.warning(str(error))
            continue
        except ServiceError as error:
            context.log.warning(str(error))
            return orphans, reached
        orphans += [attempt for attempt in attempts if attempt and attempt.status == "running"]
    return orphans, max(since, until)


def _orphan_request(scope: Scope, job: dg.JobDefinition, attempt: Attempt) -> dg.RunRequest:
    config = OrphanConfig(cell=attempt.cell, run_id=attempt.run_id)
    return dg.RunRequest(
        f"{attempt.run_id} {attempt.dagster_run_id}",
        dg.RunConfig(ops={scope.name(_ORPHAN_STEP): config}),
        job_name=job.name,
    )
