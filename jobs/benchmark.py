"""The job `benchmark`, and a sensor for each suite that has a schedule or watches an image."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

import dagster as dg

from bench_assets import tags
from bench_assets.cell_run import failure_reason
from bench_assets.dagster_internals import PARTITION_TAG, UnresolvedAssetJob, has_ended_for_good
from bench_assets.handover import Handover
from bench_assets.scope import Scope
from bench_core.config.suite_file import Suite
from bench_core.hashing import short_hash
from bench_engine.launch.request import LaunchRequest
from bench_engine.records.ledger import Ledger
from bench_engine.scheduling.cron import cron_times
from bench_engine.scheduling.cursor import SensorCursor
from bench_engine.scheduling.tick import Launched, Tick
from resources.services import Services

BENCHMARK_JOB = "benchmark"

Clock = Callable[[], datetime]

_TICK_S = 10
_RETRY_TIMEOUT_S = 5  # with the warehouse, since Dagster gives a tick a minute
_REASON_CHARS = 2000


def benchmark_job(scope: Scope, assets: Sequence[dg.AssetsDefinition]) -> UnresolvedAssetJob:
    """Define the job `benchmark`."""
    return dg.define_asset_job(
        scope.name(BENCHMARK_JOB),
        assets,
        description="Run a cell, from its recipe to its MFU row.",
        executor_def=dg.in_process_executor,  # a process for each step costs five times as much
        tags=scope.pod_tags,
    )


def run_request(scope: Scope, request: LaunchRequest, more_tags: Mapping[str, str] | None = None) -> dg.RunRequest:
    """Turn a launch request into a sensor's request for a run. Dagster makes one run for each trigger and cell."""
    run_tags = {tags.NIGHT: request.night, tags.SUITE: request.cell.suite_name, **(more_tags or {})}
    if request.trigger:
        run_tags[tags.TRIGGER] = request.trigger
    if request.image_digest:
        run_tags[tags.IMAGE_DIGEST] = request.image_digest
    return dg.RunRequest(
        run_key=f"{request.trigger} {request.cell.key}",
        job_name=scope.name(BENCHMARK_JOB),
        partition_key=request.cell.key,
        tags=run_tags,
    )


def suite_sensors(scope: Scope, clock: Clock = lambda: datetime.now(UTC)) -> list[dg.SensorDefinition]:
    """Define the sensor `suite_NAME` of each suite that needs one."""
    names = {name: f"suite_{re.sub(r'[^A-Za-z0-9]', '_', name)}" for name in scope.project.suites}
    uses = Counter(names.values())
    sensors = []
    for name, suite in scope.project.suites.items():
        if suite.schedule or suite.on_new_digest:
            sensor_name = names[name] if uses[names[name]] == 1 else f"{names[name]}_{short_hash(name)[:4]}"
            sensors.append(
                dg.SensorDefinition(
                    name=scope.name(sensor_name),
                    evaluation_fn=_evaluation(scope, name, clock),
                    job_name=scope.name(BENCHMARK_JOB),
                    minimum_interval_seconds=_TICK_S,
                    default_status=scope.sensor_status,
                    description=_description(name, suite),
                )
            )
    return sensors


def _description(name: str, suite: Suite) -> str:
    occasions = []
    if suite.schedule:
        occasions.append(f"at {suite.schedule} ({suite.timezone}), once its images have come")
    if suite.on_new_digest:
        occasions.append(f"on each new digest of {', '.join(suite.on_new_digest)}")
    return f"Launches the suite {name} {'; '.join(occasions)}"


def _evaluation(scope: Scope, suite: str, clock: Clock) -> Callable[[dg.SensorEvaluationContext], dg.SensorResult]:
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        services, now = Services.of(scope.project, _RETRY_TIMEOUT_S), clock()
        cursor = SensorCursor.load(context.cursor, now)
        tick = Tick(services, suite, now, partial(_launched, scope, context.instance, services, suite))
        tick.run(cursor)
        if tick.missed:
            Ledger(services).record_together(tick.missed, context.log.warning)
            context.log.warning(f"Missed: {len(tick.missed)}. {tick.missed[0].cell}: {tick.missed[0].message}")
        following = next(cron_times(scope.project.suites[suite], now), None)
        idle = f"Next due at {following:%Y-%m-%d %H:%M} UTC." if following else "No image has a new digest."
        reason = None if tick.due else " ".join(tick.waiting) or idle
        return dg.SensorResult([run_request(scope, request) for request in tick.due], reason, cursor.dump())

    return evaluate


def _launched(
    scope: Scope, instance: dg.DagsterInstance, services: Services, suite: str, trigger: str
) -> dict[str, Launched]:
    """By each cell's latest run, which may be a retry. One that was made but never submitted is asked for again."""
    records = instance.get_run_records(dg.RunsFilter(tags={tags.TRIGGER: trigger, tags.SUITE: suite}), ascending=True)
    # With the job in the filter too, SQLite takes several times as long.
    job = scope.name(BENCHMARK_JOB)
    latest = {each.dagster_run.tags[PARTITION_TAG]: each for each in records if each.dagster_run.job_name == job}
    launched = {}
    for key, record in latest.items():
        run = record.dagster_run
        if run.status != dg.DagsterRunStatus.NOT_STARTED or run.parent_run_id:
            has_ended = has_ended_for_good(instance, record)
            reason = _missed_reason(scope, instance, services, key, run) if has_ended and not run.is_success else None
            launched[key] = Launched(has_ended, reason)
    return launched


def _missed_reason(
    scope: Scope, instance: dg.DagsterInstance, services: Services, key: str, run: dg.DagsterRun
) -> str | None:
    """Why a run that did not succeed has left no attempt to show for the night, if it has not."""
    cell = services.project.cells.get(key)
    run_ids = Handover.read(scope, instance, run, re_executed=True).run_ids
    if not cell or cell.measured_stage in run_ids:
        return None
    earlier = (services.attempts.get(key, run_id) for run_id in run_ids.values())
    if any(attempt and attempt.status != "succeeded" for attempt in earlier):
        return None
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    event = next((entry.dagster_event for entry in instance.all_logs(run.run_id, kinds)), None)
    cause = event and (failure_reason(event) if event.is_step_failure else event.message)
    ended = "was cancelled" if run.status == dg.DagsterRunStatus.CANCELED else "failed"
    reason = f"Its run {run.run_id} {ended} before a workload started. {cause or ''}"
    return services.project.hide_secrets(reason)[:_REASON_CHARS].strip()
