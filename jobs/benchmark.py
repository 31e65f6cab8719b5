"""A sensor for each suite that has a schedule or watches an image."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import dagster as dg

from bench_assets.cell_run import DIGEST_TAG, NIGHT_TAG, SUITE_TAG, TRIGGER_TAG, attempt_tag, reason_of
from bench_core.hashing import short_hash
from bench_core.project import Project
from bench_engine.launch.request import LaunchRequest
from bench_engine.records.ledger import Ledger
from bench_engine.scheduling.cursor import SensorCursor, cron_times
from bench_engine.scheduling.tick import Launched, Tick
from resources.services import Services

Clock = Callable[[], datetime]

RETRY_TIMEOUT_S = 5  # with the warehouse, in a tick

_TICK_S = 10


def default_status(project: Project) -> dg.DefaultSensorStatus:
    return dg.DefaultSensorStatus["RUNNING" if project.settings.environment == "prod" else "STOPPED"]


def suite_sensors(
    project: Project, job_name: str, clock: Clock = lambda: datetime.now(UTC)
) -> list[dg.SensorDefinition]:
    names = {name: f"suite_{re.sub(r'[^A-Za-z0-9]', '_', name)}" for name in project.suites}
    uses = Counter(names.values())
    return [
        dg.SensorDefinition(
            name=names[name] + f"_{short_hash(name)[:4]}" * (uses[names[name]] > 1),
            evaluation_fn=_evaluation(project, name, clock),
            job_name=job_name,
            minimum_interval_seconds=_TICK_S,
            default_status=default_status(project),
            description=f"Launches the suite {name}"
            + f" at {suite.schedule} ({suite.timezone}), once its images have come" * bool(suite.schedule)
            + f"; on each new digest of {', '.join(suite.on_new_digest)}" * bool(suite.on_new_digest),
        )
        for name, suite in project.suites.items()
        if suite.schedule or suite.on_new_digest
    ]


def run_request(due: LaunchRequest) -> dg.RunRequest:
    tags = {NIGHT_TAG: due.night, SUITE_TAG: due.cell.suite_name, TRIGGER_TAG: due.trigger or ""}
    return dg.RunRequest(
        run_key=f"{due.trigger} {due.cell.key}",
        partition_key=due.cell.key,
        tags=tags | ({DIGEST_TAG: due.image_digest} if due.image_digest else {}),
    )


def _evaluation(project: Project, suite: str, clock: Clock) -> Callable[[dg.SensorEvaluationContext], dg.SensorResult]:
    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        services, now = Services.of(project, RETRY_TIMEOUT_S), clock()
        tick = Tick(services, suite, now, partial(_launched, context.instance, services, suite))
        tick.run(cursor := SensorCursor.load(context.cursor, now))
        if tick.missed:
            Ledger(services).record_together(tick.missed, context.log.warning)
            context.log.warning(f"Missed: {len(tick.missed)}. {tick.missed[0].cell}: {tick.missed[0].message}")
        following = next(cron_times(project.suites[suite], now), None)
        idle = f"Next due at {following:%Y-%m-%d %H:%M} UTC." if following else "No image has a new digest."
        reason = None if tick.due else " ".join(tick.waiting) or idle
        return dg.SensorResult([run_request(due) for due in tick.due], reason, cursor.dump())

    return evaluate


def _launched(instance: dg.DagsterInstance, services: Services, suite: str, trigger: str) -> dict[str, Launched]:
    """By each cell's latest run, which may be a retry. One that was made but never submitted is asked for again."""
    runs = instance.get_runs(dg.RunsFilter(tags={TRIGGER_TAG: trigger, SUITE_TAG: suite}), ascending=True)
    latest = {run.tags["dagster/partition"]: run for run in runs}
    launched = {}
    for key, run in latest.items():
        if run.status != dg.DagsterRunStatus.NOT_STARTED or run.parent_run_id:
            has_ended = run.is_finished and run.tags.get("dagster/will_retry") != "true"
            missed_reason = _missed_reason(instance, services, key, run) if has_ended and not run.is_success else None
            launched[key] = Launched(has_ended, missed_reason)
    return launched


def _missed_reason(instance: dg.DagsterInstance, services: Services, key: str, run: dg.DagsterRun) -> str | None:
    if not (cell := services.project.cells.get(key)) or attempt_tag(cell.measured_stage) in run.tags:
        return None
    earlier = (
        services.attempts.get(key, run_id) for name in cell.stages if (run_id := run.tags.get(attempt_tag(name)))
    )
    if any(attempt and attempt.status != "succeeded" for attempt in earlier):
        return None
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    event = next((entry.dagster_event for entry in instance.all_logs(run.run_id, kinds)), None)
    cause = event and (reason_of(event) if event.is_step_failure else event.message)
    ended = "was cancelled" if run.status == dg.DagsterRunStatus.CANCELED else "failed"
    return services.project.hide_secrets(f"Its run {run.run_id} {ended} before a workload started. {cause or ''}")[
        :2000
    ].strip()
