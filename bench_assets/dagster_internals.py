"""All that we use of Dagster's private modules, system tags and storage. Read this before upgrading Dagster."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition as UnresolvedAssetJob
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.run_coordinator.queued_run_coordinator import RunQueueConfig
from dagster._core.storage import tags
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager

from bench_core.whole_file import write_whole

__all__ = ["RunQueueConfig", "UnresolvedAssetJob"]

PARTITION_TAG = tags.PARTITION_NAME_TAG
BACKFILL_TAG = tags.BACKFILL_ID_TAG
PRIORITY_TAG = tags.PRIORITY_TAG
K8S_CONFIG_TAG = "dagster-k8s/config"  # spelt out, since dagster-k8s takes a second to import
NO_RETRIES = {tags.MAX_RETRIES_TAG: "0"}
NO_RETRY_TO_COME = {tags.WILL_RETRY_TAG: "false"}

_DATA_VERSION_TAG = "dagster/data_version"
_LATEST_BACKFILLS = 10
_FAILURES_CURSOR = "EVENT_LOG_CONSUMER_CURSOR-PIPELINE_FAILURE"  # the last failure that the daemon of retries has read
_MARKED_WITHIN = timedelta(days=1)  # an older failure with no mark is from before retries were turned on
_LOCAL_EXECUTORS = ("in_process", "multiprocess", "multi_or_in_process_executor")

# Dagster copies a sensor that has several jobs, and then warns about a beta parameter that it has passed itself.
warnings.filterwarnings("ignore", "Parameter `owners`", module=r"dagster\._core\.definitions\.sensor_definition")


def data_version_tags(version: str) -> dict[str, str]:
    """Give the tags that set a materialisation's data version outside a run."""
    return {_DATA_VERSION_TAG: version, f"{_DATA_VERSION_TAG}_is_user_provided": "true"}


def latest_data_versions(instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: Sequence[str]) -> dict[str, str]:
    """Give the data version of each of these partitions that has been materialised."""
    found = instance.event_log_storage.get_latest_tags_by_partition(
        asset, dg.DagsterEventType.ASSET_MATERIALIZATION, [_DATA_VERSION_TAG], partitions
    )
    return {partition: its_tags[_DATA_VERSION_TAG] for partition, its_tags in found.items()}


def step_tags(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[Mapping[str, str]]:
    """Give the tags of each step that a run is to execute."""
    if not run.execution_plan_snapshot_id:
        return []
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    return [step.tags or {} for step in plan.steps if step.key in plan.step_keys_to_execute]


def has_a_local_executor(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether a run's steps are known to run on the machine of its own process."""
    if not run.execution_plan_snapshot_id:
        return False
    return instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).executor_name in _LOCAL_EXECUTORS


def is_submitted(run: dg.DagsterRun) -> bool:
    """Say whether the daemon or the UI launched a run. One that was executed in-process is never retried."""
    return run.remote_job_origin is not None


def has_own_pod(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether dagster-k8s launched a run."""
    return is_submitted(run) and type(instance.run_launcher).__module__.startswith("dagster_k8s")


def is_automatic_retry(run: dg.DagsterRun) -> bool:
    """Say whether the daemon made a run to retry another. A person's re-execution is none."""
    return tags.RETRY_NUMBER_TAG in run.tags


def has_retries_left(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether the daemon would retry a run if its process died. It counts every run of the group against that."""
    allowed = str(run.tags.get(tags.MAX_RETRIES_TAG, instance.run_retries_max_retries))
    if not (is_submitted(run) and instance.run_retries_enabled and allowed.isdecimal() and int(allowed)):
        return False
    group = instance.get_run_group(run.run_id)
    return group is not None and len(list(group[1])) <= int(allowed)


def is_under_way(run: dg.DagsterRun) -> bool:
    """Say whether a run is queued or running. One that a sensor made and never submitted is neither."""
    return not run.is_finished and run.status != dg.DagsterRunStatus.NOT_STARTED


def has_ended_for_good(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """Say whether a run has ended, with no retry made or to come. Dagster marks that only after it has failed it."""
    run = record.dagster_run
    if not run.is_failure:  # it may still have the mark, since the UI copies a run's tags to re-execute some steps
        return run.is_finished
    if is_submitted(run) and instance.run_retries_enabled and tags.WILL_RETRY_TAG not in run.tags:
        return record.update_timestamp < datetime.now(UTC) - _MARKED_WITHIN
    return run.tags.get(tags.WILL_RETRY_TAG) != "true"


def has_a_retry(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether the daemon has made a retry of a run. The tag alone may be a copy of its parent's."""
    run_id = run.tags.get(tags.AUTO_RETRY_RUN_ID_TAG)
    retry = instance.get_run_by_id(run_id) if run_id else None
    return retry is not None and retry.parent_run_id == run.run_id


def is_its_retry_deleted(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether a run names a retry that is gone."""
    return tags.AUTO_RETRY_RUN_ID_TAG in run.tags and not instance.has_run(run.tags[tags.AUTO_RETRY_RUN_ID_TAG])


def children_of(instance: dg.DagsterInstance, runs: Sequence[dg.DagsterRun]) -> Sequence[dg.DagsterRun]:
    """List the retries and re-executions of these runs."""
    if not runs:
        return []
    return instance.get_runs(dg.RunsFilter(tags={tags.PARENT_RUN_ID_TAG: [run.run_id for run in runs]}))


def failures_the_daemon_has_left(instance: dg.DagsterInstance) -> Sequence[dg.RunRecord]:
    """List the failed runs that have not ended for good, and for which the daemon will do nothing more.

    Of those that have a child, it lists only the last day's. A child that the daemon made exists before this returns.
    """

    def failed(**among: Any) -> set[str]:
        return set(instance.get_run_ids(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], **among)))

    run_ids = failed(tags={tags.WILL_RETRY_TAG: "true"})
    for _, parents in instance.get_run_tags([tags.PARENT_RUN_ID_TAG]):
        run_ids -= parents
    if instance.run_retries_enabled:
        since = datetime.now(UTC) - _MARKED_WITHIN
        run_ids |= failed(updated_after=since) - failed(updated_after=since, tags=NO_RETRY_TO_COME)
    run_ids -= unread_failures(instance, run_ids)
    records = instance.get_run_records(dg.RunsFilter(run_ids=list(run_ids))) if run_ids else []
    return [record for record in records if not has_ended_for_good(instance, record)]


def unread_failures(instance: dg.DagsterInstance, run_ids: set[str]) -> set[str]:
    """Give those of these runs that have a failure which the daemon of retries has yet to read."""
    if not run_ids or not instance.run_retries_enabled:
        return set()
    cursor = instance.daemon_cursor_storage.get_cursor_values({_FAILURES_CURSOR}).get(_FAILURES_CURSOR)
    if cursor is None:  # it has yet to start
        return set(run_ids)
    unread = instance.event_log_storage.get_logs_for_all_runs_by_log_id(int(cursor), dg.DagsterEventType.RUN_FAILURE)
    return run_ids & {entry.run_id for entry in unread.values()}


def is_in_a_stopped_backfill(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether a run's backfill has ended, is being ended or was deleted."""
    if BACKFILL_TAG not in run.tags:
        return False
    backfill = instance.get_backfill(run.tags[BACKFILL_TAG])
    return backfill is None or backfill.status != BulkActionStatus.REQUESTED


def end_of_last_failed_backfill(instance: dg.DagsterInstance, asset: dg.AssetKey) -> float | None:
    """Give when the latest backfill of an asset ended, of those that were cancelled or had a failure."""
    statuses = [BulkActionStatus.COMPLETED_FAILED, BulkActionStatus.FAILED, BulkActionStatus.CANCELED]
    backfills = instance.get_backfills(BulkActionsFilter(statuses=statuses), limit=_LATEST_BACKFILLS)
    ends = (each.backfill_end_timestamp for each in backfills if asset in (each.asset_selection or ()))
    return max(filter(None, ends), default=None)


def offer_for_download(instance: dg.DagsterInstance, name: str, extension: str, data: bytes) -> str | None:
    """Put a file among the steps' logs, and give the address at which the webserver offers it. None if it cannot."""
    logs = instance.compute_log_manager
    if not isinstance(logs, LocalComputeLogManager):
        return None
    path = Path(logs.get_captured_local_path([name], extension))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, [data])
    return f"/logs/{name}/{extension}"


@contextmanager
def partitioned_checks() -> Iterator[None]:
    """Silence the warning that partitioned checks are a preview. The bound on Dagster's version pins them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)
        yield
