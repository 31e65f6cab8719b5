"""Materialise one cell in this process, as a run of the project's Dagster instance."""

from collections.abc import Callable, Mapping, Sequence

import dagster as dg

from bench_assets import tags as run_tags
from bench_assets.cell_run import failure_reason
from bench_assets.dagster_internals import NO_RETRIES
from bench_core.attempts.attempt import Attempt
from bench_engine.launch.request import LaunchRequest
from jobs.benchmark import BENCHMARK_JOB
from jobs.build import build_definitions
from resources.services import Services

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


Say = Callable[[str, str], None]


def materialize_cell(
    services: Services,
    instance: dg.DagsterInstance,
    request: LaunchRequest,
    run_id: str,
    *,
    say: Say | None = None,
    tags: Mapping[str, str] | None = None,
    assets: Sequence[str] | None = None,
) -> str | None:
    """Run a cell, and give why the run failed, or None. `say` gets each asset's name and what it logs."""
    if say:
        instance.add_event_listener(run_id, _listener(say))
    launch = {"night": request.night, "image_digest": request.image_digest, "only_if_missing": request.only_if_missing}
    job = build_definitions(services).resolve_job_def(BENCHMARK_JOB)
    result = job.execute_in_process(
        _QUIET | {"resources": {"bench_launch": {"config": launch}}},
        instance,
        partition_key=request.cell.key,
        run_id=run_id,
        tags={run_tags.NIGHT: request.night, run_tags.SUITE: request.cell.suite_name, **NO_RETRIES, **(tags or {})},
        asset_selection=[dg.AssetKey(name) for name in assets] if assets else None,
        raise_on_error=False,
    )
    if result.success:
        return None
    return "\n".join(map(failure_reason, result.get_step_failure_events())) or "The run was interrupted."


def materialize_ingested(services: Services, instance: dg.DagsterInstance, attempt: Attempt, run_id: str) -> str | None:
    """Bring an ingested attempt into the lineage, launching nothing. Gives why that failed, or None."""
    assets = ["recipe", "training_log", "step_metrics", "mfu_row", "training_profile"]
    if attempt.stage == "compile":
        assets.append("compile_report")
    request = LaunchRequest(cell=services.project.cells[attempt.cell], night=attempt.night)
    return materialize_cell(
        services, instance, request, run_id, tags={run_tags.INGESTED: attempt.run_id}, assets=assets
    )


def _listener(say: Say) -> Callable[[dg.EventLogEntry], None]:
    """Only a step that has started has said anything. Dagster itself logs for the steps that it passes over."""
    started: set[str | None] = set()

    def listen(entry: dg.EventLogEntry) -> None:
        if entry.dagster_event_type == dg.DagsterEventType.STEP_START:
            started.add(entry.step_key)
        elif entry.step_key and entry.step_key in started and not entry.is_dagster_event:
            say(entry.step_key, entry.user_message)

    return listen
