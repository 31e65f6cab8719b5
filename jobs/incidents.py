"""The job `incidents`, which tells owners, and the sensor that runs it whenever new rows have been stored."""

import json
import time

import dagster as dg

from bench_assets.dagster_internals import NO_RETRIES, is_under_way
from bench_assets.scope import Scope
from bench_core.incidents import LIVE
from bench_engine.investigation.bisection.unattended import note_what_is_due
from bench_engine.monitoring.history import History
from bench_engine.monitoring.notices import deliver
from bench_engine.monitoring.state import monitored_state, reading_interval_s
from bench_engine.records.ledger import Ledger
from jobs.one_step import one_step_job
from resources.services import Services

_JOB = "incidents"
_TICK_S, _AGAIN_S, _CATCH_UP_S = 15, 120, 300


def incidents_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `incidents`."""
    return one_step_job(scope, _JOB, "tell_owners", _tell_owners)


def _tell_owners(context: dg.OpExecutionContext, services: Services) -> None:
    """Tell owners of the incidents that have opened or closed. Sends only in prod."""
    # A slip in quarantine.yaml must not silence every other cell.
    history = History.up_to_date(services, context.log.warning, forgiving=True, budget_s=_CATCH_UP_S)
    for incident in history.incidents:
        if incident.status in LIVE:
            context.log.info(f"{incident.id} is {incident.status}: {incident.summary}")
    for advice in history.advice:
        context.log.info(f"Quarantine: {advice.action} {advice.cells}. {advice.reason}")
    problems = history.problems + deliver(history)
    note_what_is_due(history, context.log.info)  # after the pages, which must not wait for it
    if problems:
        raise dg.Failure("\n".join(problems))


def incidents_sensor(scope: Scope) -> dg.SensorDefinition:
    """Define the sensor `watch`."""

    @dg.sensor(
        name=scope.name("watch"),
        job_name=scope.name(_JOB),
        minimum_interval_seconds=max(_TICK_S, reading_interval_s(scope.project)),
        default_status=scope.sensor_status,
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs the job `incidents` when rows or the project's files have changed, and again while it fails."""
        last = next(iter(context.instance.get_runs(dg.RunsFilter(job_name=scope.name(_JOB)), limit=1)), None)
        if last and is_under_way(last):
            return dg.SensorResult(skip_reason="The job is still running.")
        ledger = Ledger(Services.of(scope.project))
        state, before = monitored_state(ledger), json.loads(context.cursor or "{}")
        is_due = state != before.get("state")
        if not is_due and time.time() - before["at"] > _AGAIN_S:
            is_due = not last or not last.is_success or bool(ledger.pending())
        if not is_due:
            return dg.SensorResult(skip_reason="Nothing has changed.")
        return dg.SensorResult([dg.RunRequest(tags=NO_RETRIES)], cursor=json.dumps({"state": state, "at": time.time()}))

    return watch
