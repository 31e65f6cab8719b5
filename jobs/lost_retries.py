"""See that a run of ours which waits for a retry gets one, or is marked as getting none.

Dagster stores a failure's event, then the run's status, then whether it will retry. If its daemon reads the event
before the status, it makes no retry, and the run is marked for one all the same. The mark also stays when the daemon
declines, as for a cancelled backfill. A suite's sensor, a backfill and the search for orphans would wait for ever.
"""

import time

import dagster as dg

from bench_assets import tags
from bench_assets.dagster_internals import (
    NO_RETRY_TO_COME,
    children_of,
    failures_the_daemon_has_left,
    is_automatic_retry,
    is_in_a_stopped_backfill,
    is_its_retry_deleted,
    is_submitted,
    step_tags,
    unread_failures,
)

_WORTH_A_RETRY_S = 3600  # after that, as after an upgrade, it would spend chips on a night that has passed


def repair_lost_retries(instance: dg.DagsterInstance) -> None:
    """Report each such failure once more, for the daemon to read. If that brings no retry, say that none will come."""
    records = [each for each in failures_the_daemon_has_left(instance) if is_submitted(each.dagster_run)]
    children = children_of(instance, [each.dagster_run for each in records])
    retried = {child.parent_run_id for child in children if is_automatic_retry(child)}
    re_executed = {child.parent_run_id for child in children}
    for record in records:
        run = record.dagster_run
        # The tag's value is not compared, since it changes when the project's folder moves.
        if run.run_id in retried or not any(tags.PROJECT in step for step in step_tags(instance, run)):
            continue
        if run.run_id not in re_executed and _deserves_another_report(instance, record):
            instance.report_run_failed(run, "Dagster's daemon made no retry, so the failure is reported once more.")
        elif not unread_failures(instance, {run.run_id}):  # another project's janitor may just have reported it
            instance.report_engine_event("No retry of this run exists, and none will be made.", run)
            instance.add_run_tags(run.run_id, NO_RETRY_TO_COME)


def _deserves_another_report(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    run = record.dagster_run
    if not instance.run_retries_enabled:
        return False
    if is_in_a_stopped_backfill(instance, run) or is_its_retry_deleted(instance, run):
        return False
    is_recent = time.time() - (record.end_time or 0) < _WORTH_A_RETRY_S
    return is_recent and len(instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)) == 1
