"""The job `write_report`, and the sensors that run it: for new rows, and after a backfill that has left it out."""

import dagster as dg

from bench_assets.dagster_internals import NO_RETRIES, UnresolvedAssetJob, end_of_last_failed_backfill
from bench_assets.report import is_served
from bench_assets.scope import Scope
from bench_engine.monitoring.state import monitored_state
from bench_engine.records.ledger import Ledger
from resources.services import Services

_JOB = "write_report"
_TICK_S = 900
_BACKFILL_TICK_S = 15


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


def backfill_sensor(scope: Scope) -> dg.SensorDefinition:
    """Define the sensor `report_after_backfill`. It spends no chip, so `bench ui` starts it outside prod too."""

    @dg.sensor(
        name=scope.name("report_after_backfill"),
        job_name=scope.name(_JOB),
        minimum_interval_seconds=_BACKFILL_TICK_S,
        default_status=dg.DefaultSensorStatus.RUNNING if is_served() else scope.sensor_status,
    )
    def report_after_backfill(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Materialises `report` after a backfill of it in which a cell failed, since Dagster then leaves it out."""
        key = scope.asset_key("report")
        ended_at = end_of_last_failed_backfill(context.instance, key)
        latest = context.instance.get_latest_materialization_event(key)
        if not ended_at or (latest and latest.timestamp > ended_at):
            return dg.SkipReason("No backfill has left the report out.")
        return dg.RunRequest(run_key=str(ended_at), tags=NO_RETRIES)

    return report_after_backfill
