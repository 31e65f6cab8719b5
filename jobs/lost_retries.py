"""See that a run of ours which is marked for a retry gets one, or else loses the mark.

Dagster stores a failure's event before the run's status. If its daemon reads the event in between, it makes no retry,
and the run is marked all the same. The mark also stays when the daemon declines, as for a cancelled backfill. A
suite's sensor, a backfill and the search for orphans would then wait for ever.
"""

import time

import dagster as dg

from bench_assets import tags
from bench_assets.dagster_internals import NO_RETRY_TO_COME, is_submitted, runs_without_their_retry, step_tags
from bench_assets.scope import Scope

_WORTH_A_RETRY_S = 3600  # after that, as after an upgrade, it would spend chips on a night that has passed


def repair_lost_retries(instance: dg.DagsterInstance, scope: Scope) -> None:
    """Report each such failure once more, for the daemon to read. If that brings no retry, say that none will come."""
    own = scope.step_tags[tags.PROJECT]
    for record in runs_without_their_retry(instance):
        run = record.dagster_run
        if not is_submitted(run) or own not in [step.get(tags.PROJECT) for step in step_tags(instance, run)]:
            continue
        if _deserves_another_report(instance, record):
            instance.report_run_failed(run, "Dagster's daemon made no retry, so the failure is reported once more.")
        else:
            instance.report_engine_event("No retry of this run exists, and none will be made.", run)
            instance.add_run_tags(run.run_id, NO_RETRY_TO_COME)


def _deserves_another_report(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    run = record.dagster_run
    if not instance.run_retries_enabled or not run.is_complete_and_waiting_to_retry:  # or somebody deleted its retry
        return False
    is_recent = time.time() - (record.end_time or 0) < _WORTH_A_RETRY_S
    return is_recent and len(instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)) == 1
