"""Take one attempt from its lease to its closed record.

The attempt is recorded before it is submitted, and a pointer under `open/` names it until it is closed. Whoever holds
the lease and finds a pointer knows that its owner died, and adopts the workload. So nothing is ever started twice.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.attempts.verdict import CANCELLED, Ending, Verdict
from bench_core.attempts.workload import Workload
from bench_core.clock import uptime_s
from bench_core.errors import BadInput
from bench_engine.launch.budget import Budget, OverCap, record_spending
from bench_engine.launch.cancel_requests import UNNAMED, cancel_requested_by, request_cancel, watch_for_cancel
from bench_engine.launch.judgement import judge
from bench_engine.launch.opening import describe_start, prepare_files
from bench_engine.launch.orphans import holding_slots, left_for, restore_pointer
from bench_engine.launch.ownership import own_origin
from bench_engine.launch.precedence import PlaceInLine
from bench_engine.launch.retries import Retries
from bench_engine.launch.supervision import Bystander, Observer, supervise
from bench_engine.launch.tidying import tidy
from bench_engine.launch.timing import record_times
from bench_engine.launch.workloads import variables_for, workload_for
from bench_engine.records.ledger import Ledger
from resources.clusters import Lease, State
from resources.errors import ClusterError, LeaseLost, StoreError, Unreachable
from resources.full_disk import full_disk_message, written_folders
from resources.storage import keys
from resources.storage.pointers import Pointer

T = TypeVar("T")

_FIRST_WAIT_S = 0.2
_LONGEST_WAIT_S = 1.0


class Launcher:
    """Runs one stage on its cluster, from taking the lease to closing the attempt. Call `launch` inside `turn`."""

    _lease: Lease
    _pointer_key: str  # of the attempt in hand
    _opened_at: float | None = None  # the uptime when that was opened, if we opened it
    _on_behalf = False
    _keeps_pointer = False  # the attempt in hand is a baseline's, and its own launch is still to find it

    def __init__(self, ledger: Ledger, draft: Attempt, observer: Observer) -> None:
        """Prepare to run what `draft` describes. Each attempt made from it gets a run id and a time of its own."""
        assert draft.cluster
        self._ledger = ledger
        services = ledger.services
        self._services = services
        self._draft = draft
        self._observer = observer
        self._cluster_name = draft.cluster
        self._attempts = services.attempts
        self._cluster = services.cluster(draft.cluster)
        self._subject = keys.subject(draft)
        self._retries = Retries(faults=0, evictions=0)

    @contextmanager
    def turn(self) -> Iterator[Attempt | None]:
        """Wait for the lease on this work, and hold it.

        Gives the attempt that a dead launch left with the same inputs, now finished, if there is one.
        """
        self._lease = self._wait(lambda: self._cluster.try_lease(self._subject), "another launch of the same work")
        try:
            yield self._adopt()
        finally:
            self._lease.release()

    def rescue(self, awaits_its_launch: bool = False) -> bool:
        """See the draft's workload through if its launch has died, and say whether the lease was free.

        The next launch of that work still finds the outcome. If one is awaited, an eviction is left for it to retry.
        """
        if not (lease := self._cluster.try_lease(self._subject)):
            return False
        self._lease = lease
        self._on_behalf = True
        self._retries = Retries(faults=0, evictions=int(awaits_its_launch))
        try:
            restore_pointer(self._services, self._draft)
            self._adopt()
        finally:
            lease.release()
        return True

    def launch(self) -> Attempt:
        """Run the stage, and give its last attempt.

        It tries again after an eviction or a fault of the cluster, and never after a fault of the workload. A probe
        is not tried again here, since its bisection must count the cost of each attempt.
        """
        kind = self._services.clusters.kind(self._cluster_name)
        self._retries = Retries(faults=kind.retries, evictions=kind.eviction_retries)
        if self._draft.is_probe:
            self._retries = Retries(faults=0, evictions=0)
        while (attempt := self._launch_once()).retried:
            self._observer.say(f"{attempt.message} {self._retries.note}")
        return attempt

    def refuse(self, verdict: Verdict) -> Attempt:
        """Record an attempt that has failed before anything was submitted."""
        attempt = self._draft.renewed()
        attempt.dagster_run_id = self._observer.dagster_run_id
        attempt.run_s = 0.0
        attempt.chip_hours = 0.0
        attempt.close(verdict, timestamp())
        self._attempts.store.write(self._attempts.key(attempt, attempt.logs[0]), [])
        self._record(attempt)
        return attempt

    def _launch_once(self) -> Attempt:
        asked_at = time.monotonic()
        attempt = self._draft.renewed()
        workload = workload_for(self._services, attempt, self._cluster_name)
        with closing(PlaceInLine(self._services, attempt)) as place:
            self._wait(
                partial(place.try_slot, workload.name), f"a free slot on {self._cluster_name}", self._rescue_others
            )
        try:
            with self._room_under_the_cap(workload):
                self._lease.confirm()
                attempt.queue_s = time.monotonic() - asked_at
                self._open(attempt)
        except BaseException as error:
            self._cluster.remove(workload.name)
            if not isinstance(error, OverCap):
                raise
            attempt.dagster_run_id = self._observer.dagster_run_id
            attempt.miss(str(error))
            self._record(attempt)
            return attempt
        try:
            self._observer.owns(attempt, None, wanted=True)
            self._observer.say(f"starting {attempt.run_id} on {self._cluster_name}")
            variables = variables_for(self._services, workload, self._cluster_name)
            self._cluster.submit(workload, variables, self._attempts.live_log(attempt))
        except Unreachable:
            raise  # it may have got through, so the attempt stays open for the next launch
        except (ClusterError, LeaseLost) as refusal:
            self._attempts.keep_log(attempt)
            self._close(workload, State(run_s=0), Verdict("unschedulable", str(refusal)))
            return attempt
        except BaseException as error:
            self._abandon(workload, State, error)
            raise
        return self._see_through(workload)

    @contextmanager
    def _room_under_the_cap(self, workload: Workload) -> Iterator[None]:
        budget = Budget(self._services, workload)
        what = "room under the suite's cap on chip-hours"
        lease = self._wait(budget.try_reserve, what, self._rescue_others) if budget.applies else None
        try:
            yield
        finally:
            if lease:
                lease.release()

    def _rescue_others(self) -> None:
        """Adopt this cluster's workloads whose launches died, which would hold their slots with nobody to end them."""
        for other in holding_slots(self._services, self._cluster_name):
            relay = partial(_say_about, self._observer, other.cell)
            with suppress(BadInput):  # a damaged record of that work, of which its own launch tells
                bystander = Bystander(other.dagster_run_id, relay, self._observer.raise_if_stopped)
                Launcher(self._ledger, other, bystander).rescue(awaits_its_launch=True)

    def _open(self, attempt: Attempt) -> None:
        describe_start(self._services, attempt, self._observer.dagster_run_id)
        self._opened_at = uptime_s()
        self._keeps_pointer = False
        self._pointer_key = self._attempts.pointers.write(attempt)
        self._attempts.live_log(attempt)
        self._record(attempt)
        prepare_files(self._services, attempt)

    def _adopt(self) -> Attempt | None:
        outcome = None
        for attempt, pointer in left_for(self._services, self._draft, self._observer.say):
            outcome = self._take_up(attempt, pointer) or outcome
        return outcome

    def _take_up(self, attempt: Attempt, pointer: Pointer) -> Attempt | None:
        """See an attempt through whose launch has died, and give it if it can be this launch's outcome."""
        self._pointer_key = pointer.key
        draft = self._draft
        self._keeps_pointer = attempt.is_baseline and not draft.is_baseline
        same_inputs = attempt.fingerprint == draft.fingerprint and attempt.may_share_image(draft)
        same_inputs = same_inputs and (attempt.experiment, attempt.arm) == (draft.experiment, draft.arm)
        wanted = same_inputs and attempt.belongs_to(self._attempts.environment) and not pointer.delivered
        wanted = wanted and not cancel_requested_by(self._attempts.store, attempt)  # it was cancelled before we came
        if attempt.status == "running":
            other = "" if wanted else " It has other inputs or is being cancelled, so ours starts after it."
            self._observer.say(f"adopting {attempt.run_id}, whose launch died.{other}")
            previous_owner = attempt.dagster_run_id
            if not self._keeps_pointer:
                attempt.dagster_run_id = self._observer.dagster_run_id
            attempt.origin = own_origin(self._services)
            self._record(attempt)
            self._observer.owns(attempt, previous_owner, wanted)
            if not self._on_behalf:  # if the cluster ends a wanted one, this launch goes on to an attempt of its own
                self._retries = Retries(faults=int(wanted), evictions=int(wanted))
            self._see_through(Workload.of(attempt, self._services.project.catalogue))
        else:  # closed on behalf of its launch, or by one that could not tidy up
            self._observer.owns(attempt, None if pointer.delivered else attempt.dagster_run_id, wanted)
            self._tidy(attempt)
        if attempt.retried and not self._on_behalf:
            self._observer.say(f"{attempt.run_id} ended as {attempt.failure}: {attempt.message}")
        usable = attempt.status != "cancelled" and attempt.failure != "lost" and not attempt.retryable
        return attempt if wanted and (usable or attempt.cancelled_by) else None

    def _see_through(self, workload: Workload) -> Attempt:
        attempt = workload.attempt
        log = self._attempts.live_log(attempt)
        with (
            self._cluster.follow(workload, log, self._lease) as follower,
            watch_for_cancel(self._attempts.store, attempt) as cancelled,
        ):
            try:
                state = supervise(workload, follower, log, self._lease, self._observer, cancelled)
            except LeaseLost:
                raise
            except BaseException as error:
                folders = written_folders(self._services.project)
                has_no_room = isinstance(error, Exception) and full_disk_message(error, *folders)
                if not has_no_room:  # else the attempt could not be closed, and ending it would only lose the run
                    self._abandon(workload, lambda: follower.stop(Ending()), error)
                raise
        ending = state.ending or Ending()
        if state.was_evicted and not ending.evicted:
            attempt.warnings.append("It was evicted and started again. Only its last start is measured.")
        try:
            self._close(workload, state, judge(self._services, workload, self._cluster_name, state))
        except (OSError, StoreError):
            may_be_complete = ending.failure in ("stalled", "time_limit") and self._cluster.has_ended(workload.name)
            if ending.exit_code != 0 and not may_be_complete:  # it may still be running, and has no result to keep
                self._cluster.remove(workload.name)
            raise
        return attempt

    def _abandon(self, workload: Workload, stop: Callable[[], State], error: BaseException) -> None:
        if not self._observer.will_be_retried(error):
            fault = Verdict("lost", f"Supervising it failed: {error}")
            try:
                state = stop()
            except ClusterError:
                if not isinstance(error, Exception):  # whoever next reaches the cluster ends it
                    request_cancel(self._attempts.store, workload.attempt, UNNAMED)
                raise
            try:
                self._attempts.keep_log(workload.attempt)
                self._close(workload, state, fault if isinstance(error, Exception) else None)
            except (OSError, StoreError):
                self._cluster.remove(workload.name)
                raise

    def _close(self, workload: Workload, state: State, verdict: Verdict | None) -> None:
        """Record how an attempt ended, and tidy up. With no verdict, it was cancelled."""
        self._lease.confirm()
        attempt = workload.attempt
        ending = state.ending or Ending()
        attempt.close(verdict or Verdict(message="The launch was interrupted."), timestamp())
        if not verdict:
            attempt.status = "cancelled"
        attempt.exit_code = ending.exit_code
        self._retries.decide(attempt, state)
        # Nor may it start again if the cluster happened to end it first. A result, or its own failure, stands.
        if attempt.failure in (CANCELLED.failure, "lost") or attempt.retryable:
            by = cancel_requested_by(self._attempts.store, attempt)
            if by or attempt.failure == CANCELLED.failure:
                attempt.cancel(by or UNNAMED)
        attempt.image_digest = attempt.image_digest or state.image_digest
        attempt.nodes = list(state.nodes)
        record_times(workload, state, None if self._opened_at is None else uptime_s() - self._opened_at)
        record_spending(self._services, attempt)
        self._ledger.record(attempt)
        self._tidy(attempt)

    def _tidy(self, attempt: Attempt) -> None:
        is_removed = tidy(self._ledger, attempt, self._observer.say)
        is_awaited = self._on_behalf or self._keeps_pointer
        if attempt.is_probe or not is_awaited:  # a bisection finds its probes without their pointers
            self._attempts.pointers.settle(attempt, self._pointer_key, is_removed)

    def _record(self, attempt: Attempt) -> None:
        self._ledger.record(attempt)
        self._ledger.try_to_store(attempt, self._observer.say)

    def _wait(self, take: Callable[[], T | None], what: str, meanwhile: Callable[[], None] = lambda: None) -> T:
        pause_s = _FIRST_WAIT_S
        while not (got := take()):
            if pause_s == _FIRST_WAIT_S:
                self._observer.say(f"waiting for {what}")
            time.sleep(pause_s)
            self._observer.raise_if_stopped()
            pause_s = min(pause_s * 1.2, _LONGEST_WAIT_S)
            meanwhile()
        return got


def _say_about(observer: Observer, cell: str, message: str) -> None:
    observer.say(f"for {cell}: {message}")
