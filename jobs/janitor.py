"""Self-repair: fail the runs whose worker is gone, so that they are retried, and remove what is safe to remove."""

import time

import dagster as dg

from bench_assets.run_process import NO_RETRIES, has_dead_worker, mark_worker
from bench_core.errors import BadInput
from bench_core.project import Project
from bench_engine.maintenance.garbage import leftovers
from jobs.benchmark import default_status
from jobs.incidents import REPORT_JOB, incidents_job
from jobs.staleness import record_edited_recipes
from resources.errors import ServiceError
from resources.services import Services

_OWN_JOBS = ("tidy_up", incidents_job.name, REPORT_JOB)
_TICK_S, _TIDY_EVERY_S = 15, 3600


def fail_dead_runs(instance: dg.DagsterInstance, project: Project) -> None:
    """Dagster's default launcher notices a dead worker only while the code server that started it lives."""
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING])
    runs_only_here = isinstance(instance.run_launcher, dg.DefaultRunLauncher)
    for record in instance.get_run_records(started):
        run = record.dagster_run
        is_ours = run.tags.get("dagster/partition") in project.cells or run.job_name in _OWN_JOBS
        is_dead = is_ours and has_dead_worker(record, runs_only_here)
        if is_dead and (now := instance.get_run_by_id(run.run_id)) and not now.is_finished:
            if now.status == dg.DagsterRunStatus.CANCELING:
                instance.report_run_canceled(now, "Its worker process died.")
            else:
                instance.report_run_failed(now, "Its worker process died.")


@dg.op(name="remove_leftovers")
def _remove_leftovers(context: dg.OpExecutionContext, services: dg.ResourceParam[Services]) -> None:
    mark_worker(context.instance, context.run.run_id)
    problems = []
    for cluster in (name for name in services.project.settings.clusters if services.project.is_set_up(name)):
        try:
            for garbage in list(leftovers(services, cluster)):
                context.log.info(f"{cluster}: {garbage.kind} {garbage.name}: {garbage.reason}")
                garbage.remove()
        except (BadInput, ServiceError) as error:
            problems.append(str(error))
    record_edited_recipes(context.instance, services)
    if problems:
        raise dg.Failure("\n".join(problems), allow_retries=False)


@dg.job(
    name="tidy_up",
    executor_def=dg.in_process_executor,
    description="The safe part of `bench gc`. It never removes a checkpoint.",
)
def tidy_job() -> None:
    _remove_leftovers()


def janitor_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name="janitor", job_name=tidy_job.name, minimum_interval_seconds=_TICK_S, default_status=default_status(project)
    )
    def janitor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Fails runs whose worker has died, and runs the job `tidy_up` each hour."""
        fail_dead_runs(context.instance, project)
        if (hour := str(int(time.time() // _TIDY_EVERY_S))) == context.cursor:
            return dg.SensorResult(skip_reason="It has tidied up this hour.")
        return dg.SensorResult([dg.RunRequest(hour, tags=NO_RETRIES)], cursor=hour)

    return janitor
