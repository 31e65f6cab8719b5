"""Gather what an ended workload left behind, and pass the verdict on it."""

from bench_core.attempt import Attempt
from bench_core.errors import BadInput
from bench_core.verdict import LAST_LINES, Ending, Verdict, judge_preparation, judge_training
from resources.metrics_files import keep_metrics_files, metrics_pattern
from resources.services import Services


def judge(services: Services, attempt: Attempt, cluster: str, ending: Ending) -> Verdict:
    try:
        return (_training if attempt.stage == "train" else _preparation)(services, attempt, cluster, ending)
    except BadInput as error:
        return Verdict(ending.failure or "incomplete", str(error))


def _training(services: Services, attempt: Attempt, cluster: str, ending: Ending) -> Verdict:
    if pattern := metrics_pattern(attempt, services.output_uri(attempt, cluster)):
        attempt.metrics_files = keep_metrics_files(attempt, pattern, services.project.root, services.attempts)
    verdict = judge_training(ending, services.attempts.log(attempt), attempt.declared)
    if pattern and not attempt.metrics_files:
        where = f"No file newer than the attempt matches `metrics`: {pattern}."
        return Verdict(verdict.failure, where if verdict.failure == "incomplete" else f"{verdict.message} {where}")
    return verdict


def _preparation(services: Services, attempt: Attempt, cluster: str, ending: Ending) -> Verdict:
    verdict = judge_preparation(ending, services.attempts.log(attempt), services.attempts.tail(attempt, LAST_LINES))
    address = attempt.checkpoint_address
    if address and not verdict.failure and not services.checkpoints(cluster).is_written(address, attempt.run_id):
        return Verdict("incomplete", f"The command wrote nothing into $BENCH_CHECKPOINT, {attempt.checkpoint_uri}.")
    return verdict
