"""Take one attempt from its lease to its closed record.

The attempt is recorded before it is submitted, and a pointer under `open/` names it until it is closed. Whoever holds
the lease and finds a pointer knows that its owner died, and adopts the workload. So nothing is ever started twice.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import TypeVar

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.attempts.verdict import Ending, Verdict
from bench_core.attempts.workload import Workload
from bench_core.hashing import short_hash
from bench_core.mfu.cpu_peak import project_cpu_peak
from bench_engine.launch.budget import Budget, OverCap, record_spending
from bench_engine.launch.judgement import judge
from bench_engine.launch.supervision import Bystander, Observer, supervise
from bench_engine.launch.workloads import copied_checkpoint, variables_for, workload_for
from bench_engine.records.ledger import Ledger
from resources.clusters import Lease, State
from resources.errors import ClusterError, LeaseLost, StoreError, Unreachable
from resources.storage import keys

T = TypeVar("T")

_FIRST_WAIT_S = 0.2
_LONGEST_WAIT_S = 1.0


class Launcher:
    """Runs one stage on its cluster, from taking the lease to closing the attempt. Call `launch` inside `turn`."""

    _lease: Lease
    _on_behalf = False
    _retries = 0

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
        self._subject = short_hash([draft.cluster, draft.stage, draft.checkpoint_address or draft.cell])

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

    def rescue(self) -> bool:
        """See the draft's workload through if its launch has died, and say whether the lease was free.

        The next launch of that work still finds the outcome.
        """
        if not (lease := self._cluster.try_lease(self._subject)):
            return False
        self._lease = lease
        self._on_behalf = True
        try:
            self._adopt()
        finally:
            lease.release()
        return True

    def launch(self) -> Attempt:
        """Run the stage, and give its last attempt.

        It tries again after a fault of the cluster, and never after one of the workload.
        """
        self._retries = self._services.clusters.kind(self._cluster_name).retries
        while (attempt := self._launch_once()).retried:
            self._observer.say(f"{attempt.message} Trying again; retries left: {self._retries}.")
            self._retries -= 1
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
        self._wait(
            lambda: self._cluster.try_slot(workload.name), f"a free slot on {self._cluster_name}", self._rescue_others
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
        for other in self._attempts.open_attempts():
            if other.cluster == self._cluster_name and (
                other.status == "running" or not self._cluster.has_ended(other.run_name)
            ):
                relay = partial(_say_about, self._observer, other.cell)
                Launcher(self._ledger, other, Bystander(other.dagster_run_id, relay)).rescue()

    def _open(self, attempt: Attempt) -> None:
        project = self._services.project
        store = self._services.artifacts.store_of(self._cluster_name)
        if attempt.stage == "train" and self._services.clusters.measures_cpu(project.cells[attempt.cell]):
            attempt.cpu_peak = asdict(project_cpu_peak(project.state))  # in the slot, so no workload competes
        if attempt.checkpoint_address:
            attempt.checkpoint_uri = self._services.artifacts.checkpoints(self._cluster_name).uri(
                attempt.checkpoint_address, attempt.run_id
            )
        attempt.created_at = timestamp()
        attempt.dagster_run_id = self._observer.dagster_run_id
        self._attempts.point(self._subject, attempt)
        self._attempts.live_log(attempt)
        self._record(attempt)
        store.make_folder(keys.output(attempt))
        if attempt.stage == "train" and (key := copied_checkpoint(self._services, attempt, self._cluster_name)):
            store.pull(key)
        if attempt.checkpoint_address:
            self._services.artifacts.checkpoints(self._cluster_name).prepare(attempt.checkpoint_address, attempt.run_id)

    def _adopt(self) -> Attempt | None:
        attempt, delivered = self._attempts.pointed_to(self._subject)
        if attempt is None:
            return None
        wanted = (
            attempt.fingerprint == self._draft.fingerprint and attempt.may_share_image(self._draft) and not delivered
        )
        if attempt.status == "running":
            other = "" if wanted else " It has other inputs, so ours starts after it."
            self._observer.say(f"adopting {attempt.run_id}, whose launch died.{other}")
            previous_owner = attempt.dagster_run_id
            attempt.dagster_run_id = self._observer.dagster_run_id
            self._record(attempt)
            self._observer.owns(attempt, previous_owner, wanted)
            self._see_through(Workload.of(attempt, self._services.project.catalogue))
        else:  # closed on behalf of its launch, or by one that could not tidy up
            self._observer.owns(attempt, None if delivered else attempt.dagster_run_id, wanted)
            self._tidy(attempt)
        usable = attempt.status != "cancelled" and attempt.failure != "lost" and not attempt.retryable
        return attempt if wanted and usable else None

    def _see_through(self, workload: Workload) -> Attempt:
        attempt = workload.attempt
        log = self._attempts.live_log(workload.attempt)
        with self._cluster.follow(workload, log, self._lease) as follower:
            try:
                state = supervise(workload, follower, log, self._lease, self._observer)
            except LeaseLost:
                raise
            except BaseException as error:
                self._abandon(workload, lambda: follower.stop(Ending()), error)
                raise
        ending = state.ending or Ending()
        attempt.pods = sorted(state.pods or ())
        if state.was_evicted:
            attempt.warnings.append("It was evicted and started again. Only its last start is measured.")
        try:
            self._close(workload, state, judge(self._services, workload, self._cluster_name, ending))
        except (OSError, StoreError):
            if ending.exit_code != 0:  # it may still be running, and there is no result to keep it for
                self._cluster.remove(workload.name)
            raise
        return attempt

    def _abandon(self, workload: Workload, stop: Callable[[], State], error: BaseException) -> None:
        if not self._observer.will_be_retried(error):
            fault = Verdict("lost", f"Supervising it failed: {error}")
            state = stop()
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
        attempt.close(verdict or Verdict(message="The launch was interrupted."), timestamp(state.ended_at))
        if not verdict:
            attempt.status = "cancelled"
        attempt.exit_code = ending.exit_code
        attempt.retryable = ending.retryable and ending.failure == attempt.failure
        attempt.retried = attempt.retryable and self._retries > 0
        attempt.image_digest = attempt.image_digest or state.image_digest
        attempt.nodes = list(state.nodes)
        if state.run_s is not None:
            elapsed_s = (state.ended_at or time.time()) - datetime.fromisoformat(attempt.created_at).timestamp()
            attempt.queue_s = (attempt.queue_s or 0) + max(0, elapsed_s - state.run_s)
            attempt.run_s = state.run_s
            attempt.chip_hours = workload.hardware.chip_hours(state.run_s)
        record_spending(self._services, attempt)
        self._ledger.record(attempt)
        self._tidy(attempt)

    def _tidy(self, attempt: Attempt) -> None:
        """Mark a closed attempt's checkpoint, remove its workload and store its rows.

        The rows are stored here, since no asset comes for those of an attempt that was adopted in passing.
        """
        try:
            if attempt.checkpoint_address and attempt.status == "succeeded":
                self._services.artifacts.checkpoints(self._cluster_name).mark(attempt.checkpoint_address, attempt)
        finally:
            is_removed = self._remove(attempt)  # before the warehouse, which may keep us waiting
        self._ledger.try_to_store(attempt, self._observer.say)
        self._attempts.store.drop_copy(self._attempts.key(attempt))
        if self._on_behalf:
            return
        if is_removed:
            self._attempts.unpoint(self._subject)
        else:
            self._attempts.point(self._subject, attempt, delivered=True)

    def _remove(self, attempt: Attempt) -> bool:
        try:
            self._cluster.remove(attempt.run_name)
        except ClusterError as error:
            self._observer.say(f"{attempt.run_name} is left for the next launch, or for `bench gc`. {error}")
            return False
        return True

    def _record(self, attempt: Attempt) -> None:
        self._ledger.record(attempt)
        self._ledger.try_to_store(attempt, self._observer.say)

    def _wait(self, take: Callable[[], T | None], what: str, meanwhile: Callable[[], None] = lambda: None) -> T:
        pause_s = _FIRST_WAIT_S
        while not (got := take()):
            if pause_s == _FIRST_WAIT_S:
                self._observer.say(f"waiting for {what}")
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.2, _LONGEST_WAIT_S)
            meanwhile()
        return got


def _say_about(observer: Observer, cell: str, message: str) -> None:
    observer.say(f"for {cell}: {message}")
