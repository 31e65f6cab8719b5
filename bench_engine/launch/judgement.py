"""Gather what an ended workload left behind, and pass the verdict on it."""

import time
from dataclasses import replace

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import (
    LAST_LINES,
    Ending,
    Verdict,
    judge_ending,
    judge_preparation,
    judge_training,
    provably_complete,
)
from bench_core.attempts.workload import Workload
from bench_core.errors import BadInput
from bench_engine.launch.own_files import BUCKET_WAIT_S, bucket_of, find_own_files, keep_metrics_files, metrics_pattern
from bench_engine.launch.workloads import output_uri
from resources.clusters import State
from resources.services import Services
from resources.storage import keys

_LONGEST_PAUSE_S = 5


def judge(services: Services, workload: Workload, cluster: str, state: State) -> Verdict:
    """Store an ended workload's log and output, note whose lines count, and say whether its stage succeeded."""
    attempt = workload.attempt
    ending = state.ending or Ending()
    if ending.message:  # now, while a secret that the cluster has cut off is still at the message's end
        ending = replace(ending, message=services.project.hide_secrets(ending.message))
    services.attempts.keep_log(attempt)
    services.artifacts.store_of(cluster).push(keys.output(attempt))
    try:
        attempt.pods = sorted(_pods_to_read(services, attempt, state))
        verdict = _verdict(services, workload, cluster, ending)
        if ending.by_itself and verdict.failure == "preempted":
            verdict = judge_ending(ending, services.attempts.printed(attempt, ignores_signals=True)) or verdict
    except BadInput as error:
        return Verdict(ending.failure or "incomplete", str(error))
    if ending.failure and not verdict.failure and not all(state.turns):
        return Verdict(ending.failure, f"{ending.message} A later job had not had its turn.")
    if verdict.failure == "incomplete" and state.vanished:
        gone = f"The pod {min(state.vanished)} went, with its log, while no launch watched."
        return Verdict("lost", f"{gone} {verdict.message}")
    return verdict


def _pods_to_read(services: Services, attempt: Attempt, state: State) -> frozenset[str]:
    """Choose whose lines count. Jobs that run in turn are no ranks of one training, and servers may crash at the end.

    After a clean exit, that is the last turn that printed steps, else the servers if they did.
    """
    exited_cleanly = state.ending and state.ending.exit_code == 0
    if not exited_cleanly or (len(state.turns) < 2 and not state.servers):
        return state.pods or frozenset()
    with_steps = []
    if attempt.stage == "train":
        for pods in filter(None, [*reversed(state.turns), state.servers]):
            if services.attempts.printed(replace(attempt, pods=sorted(pods))).trainings:
                with_steps.append(pods)
    if len(with_steps) > 1:
        attempt.warnings.append(f"Several of its jobs printed steps. The job of {min(with_steps[0])} is measured.")
    return with_steps[0] if with_steps else frozenset().union(*state.turns)


def _verdict(services: Services, workload: Workload, cluster: str, ending: Ending) -> Verdict:
    attempt = workload.attempt
    if attempt.stage != "train":
        return _preparation(services, attempt, cluster, ending)
    if pattern := metrics_pattern(attempt, output_uri(services, attempt, cluster)):
        return _from_metrics_files(services, workload, cluster, pattern, ending)
    return judge_training(ending, services.attempts.log(attempt, again=True), attempt.declared)


def _from_metrics_files(services: Services, workload: Workload, cluster: str, pattern: str, ending: Ending) -> Verdict:
    """Judge a training by its metrics files, waiting for an uploader that may still be at work.

    It is waited for only if nothing else is wrong, and no chips are held.
    """
    attempt = workload.attempt
    hung_at_its_end = ending.failure in ("stalled", "time_limit") and provably_complete(
        services.attempts.printed(attempt), attempt.declared
    )
    if hung_at_its_end:
        services.cluster(cluster).remove(workload.name)  # a file on gcsfuse is uploaded only when it is closed
    is_clean = hung_at_its_end or not (ending.failure or ending.exit_code)
    deadline = time.monotonic() + (workload.stage.metrics_wait or (BUCKET_WAIT_S if bucket_of(pattern) else 0))
    kept = None
    pause_s = 0.2
    while True:
        files = find_own_files(services, attempt, "metrics", pattern)
        settled = True
        if files != kept:
            kept = files
            keep_metrics_files(services, attempt, files)
            log = services.attempts.log(attempt, again=True)
            verdict = judge_training(ending, log, attempt.declared)
            settled = provably_complete(log, attempt.declared)  # else more steps may come
        may_mend = verdict.failure == (ending.failure or "incomplete") or (not verdict.failure and not settled)
        if not may_mend or not is_clean or time.monotonic() >= deadline:
            break
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if verdict.failure else _LONGEST_PAUSE_S
        time.sleep(pause_s)
    if files:
        return verdict
    where = f"No file newer than the attempt matches `metrics`: {pattern}."
    return Verdict(verdict.failure, where if verdict.failure == "incomplete" else f"{verdict.message} {where}")


def _preparation(services: Services, attempt: Attempt, cluster: str, ending: Ending) -> Verdict:
    verdict = judge_preparation(
        ending, services.attempts.log(attempt, again=True), services.attempts.tail(attempt, LAST_LINES)
    )
    if (address := attempt.checkpoint_address) and not verdict.failure:
        services.artifacts.checkpoints(cluster).push(address, attempt.run_id)
        if not services.artifacts.checkpoints(cluster).is_written(address, attempt.run_id):
            return Verdict("incomplete", f"The command wrote nothing into $BENCH_CHECKPOINT, {attempt.checkpoint_uri}.")
    return verdict
