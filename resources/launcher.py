"""Take one attempt from its lease to its closed record.

The attempt is recorded before it is submitted, and a pointer under `open/` names it until it is closed. Whoever holds
the lease and finds a pointer knows that its owner died, and adopts the workload. So nothing is ever started twice.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import TypeVar

from bench_core.attempt import Attempt, timestamp
from bench_core.cell import digest
from bench_core.cpu_peak import remembered_cpu_peak
from bench_core.errors import BadInput
from bench_core.verdict import LAST_LINES, Ending, Verdict, judge_preparation, judge_training
from bench_core.workload import Workload
from resources.clusters import State
from resources.metrics_files import keep_metrics_files, metrics_pattern
from resources.services import Services
from resources.supervision import Observer, supervise
from resources.warehouse import WarehouseError

T = TypeVar("T")

_WAIT_S = 0.25


class Launcher:
    def __init__(self, services: Services, draft: Attempt, observer: Observer) -> None:
        """`draft` says what to run. Its run id and time are set when it is opened."""
        assert draft.cluster
        self._services, self._draft, self._observer = services, draft, observer
        self._attempts, self._cluster = services.attempts, services.cluster(draft.cluster)
        self._subject = digest([draft.cluster, draft.stage, draft.checkpoint_address or draft.cell])
        self._pointer = f"open/{self._subject}.json"

    @contextmanager
    def turn(self) -> Iterator[Attempt | None]:
        """Hold the lease. Gives the attempt that a dead launch left with the same inputs, now finished, if any."""
        lease = self._wait(lambda: self._cluster.try_lease(self._subject), "another launch of the same work to end")
        try:
            yield self._adopt()
        finally:
            lease.release()

    def launch(self) -> Attempt:
        """Call during a turn."""
        asked_at = time.monotonic()
        attempt = self._draft.renewed()
        self._wait(lambda: self._cluster.try_slot(attempt.run_name), f"a free slot on {attempt.cluster}")
        try:
            attempt.queue_s = time.monotonic() - asked_at
            self._open(attempt)
        except BaseException:
            self._cluster.remove(attempt.run_name)
            raise
        return self._see_through(attempt, submit=True)

    def _open(self, attempt: Attempt) -> None:
        project = self._services.project
        if attempt.stage == "train" and project.measures_cpu(project.cells[attempt.cell]):
            attempt.cpu_peak = asdict(remembered_cpu_peak(project.state))  # in the slot, so no workload competes
        if attempt.checkpoint_address:
            checkpoints = self._services.checkpoints(attempt.cluster)
            checkpoints.prepare(attempt.checkpoint_address, attempt.run_id)
            attempt.checkpoint_uri = checkpoints.uri(attempt.checkpoint_address, attempt.run_id)
        attempt.created_at, attempt.dagster_run_id = timestamp(), self._observer.dagster_run_id
        self._attempts.store.write(
            self._pointer, [json.dumps({"cell": attempt.cell, "run_id": attempt.run_id}).encode()]
        )
        self._record(attempt)
        self._observer.owns(attempt, None)

    def _adopt(self) -> Attempt | None:
        pointer = self._attempts.store.read(self._pointer)
        attempt = self._attempts.get(**json.loads(pointer)) if pointer else None
        if attempt is None:
            return None
        wanted = attempt.fingerprint == self._draft.fingerprint
        if attempt.status == "running":
            other = "" if wanted else " It has other inputs, so ours starts after it."
            self._observer.say(f"adopting {attempt.run_id}, whose launch died.{other}")
            previous_owner, attempt.dagster_run_id = attempt.dagster_run_id, self._observer.dagster_run_id
            self._record(attempt)
            self._observer.owns(attempt, previous_owner)
            self._see_through(attempt, submit=False)
        else:  # its owner died between closing it and tidying up
            self._tidy(attempt)
        if wanted and attempt.status != "cancelled" and attempt.failure != "lost":
            return attempt
        if attempt.gives_rows:  # no asset will come for them
            ledger = self._services.ledger
            ledger.store_steps(derived := ledger.derive(attempt))
            ledger.store_results(derived)
        return None

    def _see_through(self, attempt: Attempt, submit: bool) -> Attempt:
        workload = Workload.of(attempt, self._services.project.catalogue)
        log = self._attempts.store.path(self._attempts.key(attempt, attempt.logs[0]))
        try:
            if submit:
                self._observer.say(f"starting {attempt.run_id} on {attempt.cluster}")
                self._cluster.submit(workload, workload.variables(self._services.make_output(attempt)), log)
            with self._cluster.follow(workload, log) as follower:
                state = supervise(workload, follower, log, self._observer)
        except BaseException as error:
            if not self._observer.will_be_retried():
                self._abandon(workload, error)
            raise
        self._close(workload, state, self._judge(attempt, state.ending or Ending()))
        return attempt

    def _abandon(self, workload: Workload, error: BaseException) -> None:
        log = self._attempts.store.path(self._attempts.key(workload.attempt, workload.attempt.logs[0]))
        log.touch()
        with self._cluster.follow(workload, log) as follower:
            state = follower.stop(Ending())
        fault = Verdict("lost", f"Supervising it failed: {error}")
        self._close(workload, state, fault if isinstance(error, Exception) else None)

    def _judge(self, attempt: Attempt, ending: Ending) -> Verdict:
        try:
            if attempt.stage == "train":
                return self._judge_training(attempt, ending)
            verdict = judge_preparation(ending, self._attempts.log(attempt), self._attempts.tail(attempt, LAST_LINES))
        except BadInput as error:
            return Verdict(ending.failure or "incomplete", str(error))
        address = attempt.checkpoint_address
        if (
            address
            and not verdict.failure
            and not self._services.checkpoints(attempt.cluster).is_written(address, attempt.run_id)
        ):
            return Verdict("incomplete", f"The command wrote nothing into $BENCH_CHECKPOINT, {attempt.checkpoint_uri}.")
        return verdict

    def _judge_training(self, attempt: Attempt, ending: Ending) -> Verdict:
        if pattern := metrics_pattern(attempt, self._services.output_uri(attempt)):
            attempt.metrics_files = keep_metrics_files(attempt, pattern, self._services.project.root, self._attempts)
        verdict = judge_training(ending, self._attempts.log(attempt), attempt.declared)
        if pattern and not attempt.metrics_files:
            where = f"No file newer than the attempt matches `metrics`: {pattern}."
            return Verdict(verdict.failure, where if verdict.failure == "incomplete" else f"{verdict.message} {where}")
        return verdict

    def _close(self, workload: Workload, state: State, verdict: Verdict | None) -> None:
        """With no verdict, the attempt was cancelled."""
        attempt = workload.attempt
        attempt.close(verdict or Verdict(message="The launch was interrupted."), timestamp(state.ended_at))
        attempt.status = attempt.status if verdict else "cancelled"
        attempt.exit_code = state.ending.exit_code if state.ending else None
        waited_until = state.started_at or state.ended_at or time.time()
        attempt.queue_s = (attempt.queue_s or 0) + max(
            0, waited_until - datetime.fromisoformat(attempt.created_at).timestamp()
        )
        if state.ended_at:
            attempt.run_s = max(0, state.ended_at - waited_until)
            attempt.chip_hours = workload.chip_hours(attempt.run_s)
        self._record(attempt)
        self._tidy(attempt)

    def _tidy(self, attempt: Attempt) -> None:
        if attempt.checkpoint_address and attempt.status == "succeeded":
            self._services.checkpoints(attempt.cluster).mark(attempt.checkpoint_address, attempt)
        self._cluster.remove(attempt.run_name)
        self._attempts.store.delete(self._pointer)

    def _record(self, attempt: Attempt) -> None:
        self._attempts.save(attempt)
        try:
            self._services.ledger.store_attempt(attempt)
        except WarehouseError as error:  # no reason to lose a workload
            self._observer.say(str(error))

    def _wait(self, attempt: Callable[[], T | None], what: str) -> T:
        if not (got := attempt()):
            self._observer.say(f"waiting for {what}")
            while not (got := attempt()):
                time.sleep(_WAIT_S)
        return got
