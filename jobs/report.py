"""The job `write_report`, and the sensor that runs it whenever new rows have been stored."""

import dagster as dg

from bench_assets.dagster_internals import NO_RETRIES, UnresolvedAssetJob
from bench_assets.scope import Scope
from bench_engine.monitoring.state import monitored_state
from bench_engine.records.ledger import Ledger
from resources.services import Services

_JOB = "write_report"
_TICK_S = 900


def report_job(scope: Scope, report: dg.AssetsDefinition) -> UnresolvedAssetJob:
    """Define the job `write_report`."""
    return dg.define_asset_job(scope.name(_JOB), [report], executor_def=dg.in_process_executor, tags=scope.pod_tags)


def report_sensor(scope: Scope) -> dg.SensorDefinition:
    """Define the sensor `refresh_report`."""

    @dg.sensor(
        name=scope.name("refresh_report"),
        job_name=scope.name(_JOB),
        minimum_interval_seconds=_TICK_S,
        default_status=scope.sensor_status,
    )
    def refresh_report(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Materialises `report` when rows or the project's files have changed."""
        state = monitored_state(Ledger(Services.of(scope.project)))
        if state == context.cursor:
            return dg.SensorResult(skip_reason="Nothing has changed.")
        return dg.SensorResult([dg.RunRequest(tags=NO_RETRIES)], cursor=state)

    return refresh_report
