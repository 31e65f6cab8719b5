"""End open attempts from outside. A launch that lives does so when asked; for one that has died, we stand in."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_engine.launch.cancel_requests import request_cancel
from bench_engine.launch.launcher import Launcher
from bench_engine.launch.ownership import is_ours
from bench_engine.launch.standing_in import takeover_s
from bench_engine.launch.supervision import Bystander
from bench_engine.operating.lookup import why_not_ours
from bench_engine.records.ledger import Ledger
from resources.errors import ServiceError
from resources.services import Services
from resources.storage import keys

_AT_ONCE = 32
_POLL_S = 0.25
_ANSWER_S = 15  # for a launch that lives to see the request and stop the workload
_WAIT_TOLD_AFTER_S = 5

Say = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Cancellation:
    """What came of cancelling one attempt."""

    run_id: str
    cell: str
    stage: str
    status: str  # the attempt's, afterwards
    stopped: bool  # its workload is gone, and its launch starts no other in its place
    message: str


def cancel(services: Services, attempts: Sequence[Attempt], by: str, say: Say) -> list[Cancellation]:
    """Cancel attempts together, and return once their workloads are gone. One that fails holds up no other."""
    with ThreadPool(_AT_ONCE) as pool:
        return pool.map(partial(_cancel, services, by, say), attempts, chunksize=1)


def already_ended(attempt: Attempt) -> Cancellation:
    """Tell of an attempt that needed no cancelling."""
    if attempt.retried:
        message = f"had already ended as {attempt.outcome}, and was tried again. Cancel its cell to end that."
        return _outcome(attempt, False, message)
    return _outcome(attempt, True, f"had already ended as {attempt.outcome}.")


def _cancel(shared: Services, by: str, say: Say, attempt: Attempt) -> Cancellation:
    services = Services.of(shared.project)  # a warehouse's connection belongs to one thread
    try:
        if not is_ours(services, attempt):
            return _outcome(attempt, False, f"was left alone. {why_not_ours(services, attempt)}")
        request_cancel(services.attempts.store, attempt, by)
        attempt = _once_closed(services, attempt, say)
        _see_workload_go(services, attempt)
    except (BadInput, ServiceError, OSError) as error:
        return _outcome(attempt, False, f"may still be running. {shared.project.hide_secrets(str(error))}")
    if attempt.status == "running":
        message = "was removed from its cluster. Its launch does not answer, so its record stays open until it does."
        return _outcome(attempt, True, message)
    return _outcome(attempt, True, "was cancelled.") if attempt.status == "cancelled" else already_ended(attempt)


def _once_closed(services: Services, attempt: Attempt, say: Say) -> Attempt:
    """Give the attempt once it is closed, or as it is if a launch keeps its lease and does nothing."""
    name = attempt.cluster or ""
    launcher = Launcher(Ledger(services), attempt, Bystander(attempt.dagster_run_id))
    services.cluster(name).is_leased(keys.subject(attempt))  # fails soon in an outage, which `rescue` would wait out
    began = time.monotonic()
    has_told = False
    while True:
        attempt = services.attempts.get(attempt.cell, attempt.run_id) or attempt
        waited_s = time.monotonic() - began
        if attempt.status != "running" or waited_s > takeover_s(services, attempt) + _ANSWER_S:
            return attempt
        if waited_s > _WAIT_TOLD_AFTER_S and not has_told:
            say(f"{attempt.run_id}: waiting for its launch to end it, or for that launch's lease to run out.")
            has_told = True
        launcher.rescue()
        time.sleep(_POLL_S)


def _see_workload_go(services: Services, attempt: Attempt) -> None:
    """Leave the removal to the launch that closed the attempt, if it is quick about it."""
    cluster = services.cluster(attempt.cluster or "")
    deadline = time.monotonic() + (0 if attempt.status == "running" else _ANSWER_S)
    while attempt.run_name in cluster.workload_names():
        if time.monotonic() >= deadline:
            cluster.remove(attempt.run_name)
            return
        time.sleep(4 * _POLL_S)


def _outcome(attempt: Attempt, stopped: bool, message: str) -> Cancellation:
    return Cancellation(
        run_id=attempt.run_id,
        cell=attempt.cell,
        stage=attempt.stage,
        status=attempt.status,
        stopped=stopped,
        message=f"{attempt.run_id} {message}",
    )
