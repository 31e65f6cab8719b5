"""Tell owners of their incidents, and write the report again, whenever new rows have been stored."""

import json
import time
from datetime import UTC, datetime

import dagster as dg

from bench_assets.run_process import NO_RETRIES, mark_worker
from bench_core.hashing import short_hash
from bench_core.project import Project, modification_times
from bench_engine.monitoring.history import History
from bench_engine.monitoring.notices import deliver
from bench_engine.records.ledger import Ledger
from jobs.benchmark import default_status
from resources.services import Services

REPORT_JOB = "write_report"

_TICK_S, _AGAIN_S, _CATCH_UP_S, _REPORT_S = 15, 120, 300, 900


@dg.op(name="tell_owners")
def _tell_owners(context: dg.OpExecutionContext, services: dg.ResourceParam[Services]) -> None:
    mark_worker(context.instance, context.run.run_id)
    Ledger(services).catch_up(context.log.warning, _CATCH_UP_S)
    history = History(services, forgiving=True)  # a slip in quarantine.yaml must not silence every other cell
    for incident in (each for each in history.incidents if each.status in ("open", "suspect")):
        context.log.info(f"{incident.id} is {incident.status}: {incident.summary}")
    for advice in history.advice:
        context.log.info(f"Quarantine: {advice.action} {advice.cells}. {advice.reason}")
    if problems := history.problems + deliver(services, history.incidents):
        raise dg.Failure("\n".join(problems), allow_retries=False)


@dg.job(
    name="incidents",
    executor_def=dg.in_process_executor,
    description="Tell owners of the incidents that have opened or closed. Sends only in prod.",
)
def incidents_job() -> None:
    _tell_owners()


def incidents_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name="watch",
        job_name=incidents_job.name,
        minimum_interval_seconds=_TICK_S,
        default_status=default_status(project),
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs the job `incidents` when rows or the project's files have changed, and again while it fails."""
        services, before = Services.of(project), json.loads(context.cursor or "{}")
        state = _state(services)
        last = next(iter(context.instance.get_runs(dg.RunsFilter(job_name=incidents_job.name), limit=1)), None)
        if last and not last.is_finished and last.status != dg.DagsterRunStatus.NOT_STARTED:
            return dg.SensorResult(skip_reason="The job is still running.")
        may_repeat = time.time() - before.get("at", 0) > _AGAIN_S
        if state == before.get("state") and not (
            may_repeat and (not last or not last.is_success or Ledger(services).pending())
        ):
            return dg.SensorResult(skip_reason="Nothing has changed.")
        return dg.SensorResult([dg.RunRequest(tags=NO_RETRIES)], cursor=json.dumps({"state": state, "at": time.time()}))

    return watch


def report_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name="refresh_report",
        job_name=REPORT_JOB,
        minimum_interval_seconds=_REPORT_S,
        default_status=default_status(project),
    )
    def refresh_report(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Materialises `report` when rows or the project's files have changed."""
        if (state := _state(Services.of(project))) == context.cursor:
            return dg.SensorResult(skip_reason="Nothing has changed.")
        return dg.SensorResult([dg.RunRequest(tags=NO_RETRIES)], cursor=state)

    return refresh_report


def _state(services: Services) -> str:
    """With the date, on which a quarantine may expire."""
    files = sorted(modification_times(services.project.root, "quarantine", "accepted").values())
    return short_hash([Ledger(services).version(), files, str(datetime.now(UTC).date())])
