"""Materialise one cell in this process, as a run of the project's Dagster instance."""

from collections.abc import Callable, Mapping, Sequence

import dagster as dg

from bench_assets.cell_run import INGESTED_TAG, NIGHT_TAG, SUITE_TAG, reason_of
from bench_assets.run_process import NO_RETRIES
from bench_core.attempts.attempt import Attempt
from jobs.build import BENCHMARK_JOB, build_definitions
from resources.services import Services

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize_cell(
    services: Services,
    instance: dg.DagsterInstance,
    key: str,
    night: str,
    run_id: str,
    *,
    say: Callable[[str, str], None] | None = None,
    tags: Mapping[str, str] | None = None,
    assets: Sequence[str] | None = None,
) -> str | None:
    """Returns why the run failed, or None. `say` gets each asset's name and what it logs."""
    if say:
        instance.add_event_listener(run_id, lambda entry: _forward(entry, say))
    result = (
        build_definitions(services)
        .resolve_job_def(BENCHMARK_JOB)
        .execute_in_process(
            _QUIET,
            instance,
            partition_key=key,
            run_id=run_id,
            tags={NIGHT_TAG: night, SUITE_TAG: services.project.cells[key].suite_name, **NO_RETRIES, **(tags or {})},
            asset_selection=[dg.AssetKey(name) for name in assets] if assets else None,
            raise_on_error=False,
        )
    )
    reasons = map(reason_of, result.get_step_failure_events())
    return None if result.success else "\n".join(reasons) or "The run was interrupted."


def materialize_ingested(services: Services, instance: dg.DagsterInstance, attempt: Attempt, run_id: str) -> str | None:
    stages = (
        ["training_log", "step_metrics"]
        if attempt.stage == "train"
        else ["compile_report", "training_log", "step_metrics"]
    )
    tags = {INGESTED_TAG: attempt.run_id}
    return materialize_cell(
        services, instance, attempt.cell, attempt.night, run_id, tags=tags, assets=["recipe", *stages, "mfu_row"]
    )


def _forward(entry: dg.EventLogEntry, say: Callable[[str, str], None]) -> None:
    if entry.step_key and not entry.is_dagster_event:
        say(entry.step_key, entry.user_message)
