"""One side of one cell's experiment: prepare it once, and run it as often as it is asked to."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from bench_core.attempts.attempt import Attempt
from bench_core.config.suite_file import StageName
from bench_core.rows import ResultRow
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.stages import Stages
from bench_engine.launch.supervision import Bystander
from bench_engine.records.ledger import Ledger
from resources.services import Services

_POLL_S = 0.5


@dataclass(kw_only=True)
class Watcher(Bystander):
    """The observer of an investigation's launches, which work in threads and so must be told of an interrupt."""

    stop: threading.Event = field(default_factory=threading.Event)
    is_retried: Callable[[], bool] = lambda: False  # whether Dagster would go on with it after an interrupt

    def will_be_retried(self, error: BaseException) -> bool:
        return isinstance(error, KeyboardInterrupt) and self.is_retried()

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt

    def wait_for(self, futures: Sequence[Future[Any]]) -> None:
        """Wait for threads that launch. An interrupt tells them to stop, and is raised."""
        try:
            while wait(futures, _POLL_S).not_done:
                continue
        except BaseException:
            self.stop.set()
            raise


class Arm:
    """The runs of the changed cell, or of its control. It goes on from any that a crashed process has left."""

    def __init__(self, services: Services, request: LaunchRequest, watcher: Watcher) -> None:
        self.name = request.arm
        self.runs: list[Attempt] = []  # those of the measured stage that succeeded
        self.results: list[ResultRow] = []
        self.problem: str | None = None  # why it can run no more
        self.has_failed = False  # that is the workload's doing, or its cluster's
        self.failed_run_id: str | None = None
        self._ledger = Ledger(services)
        self._watcher = watcher
        self._stages = Stages(self._ledger, request, watcher)
        self._cell = request.cell
        self._prepared: dict[StageName, Attempt | None] = {}
        self._taken: set[str] = set()
        assert request.experiment
        self._experiment = request.experiment

    def catch_up(self) -> None:
        """Take in the attempts that are closed and not known yet: after a crash, those from before it."""
        attempts = self._ledger.attempts
        since = self._experiment.partition("-")[2][:6]  # the day on which it began
        for run_id in attempts.run_ids(self._cell.key):
            if run_id >= since and run_id not in self._taken:
                attempt = attempts.get(self._cell.key, run_id)
                if attempt and attempt.status != "running":
                    self._take(attempt)

    def run_once(self) -> None:
        """Add one run, or set `problem`."""
        stages = self._stages
        self._watcher.raise_if_stopped()
        if "convert" in self._cell.stages and "convert" not in self._prepared:
            made = stages.convert()
            if isinstance(made, Attempt):
                self._take(made)
            else:
                self._watcher.say(f"reusing the checkpoint of {made.run_id}")
                self._prepared["convert"] = None
        if not self.problem and "compile" in self._cell.stages and "compile" not in self._prepared:
            self._take(stages.compile())
        if not self.problem and "train" in self._cell.stages:
            self._take(stages.train(self._prepared.get("convert"), self._prepared.get("compile")))

    def _take(self, attempt: Attempt) -> None:
        if attempt.run_id in self._taken:
            return
        self._taken.add(attempt.run_id)
        is_ours = (attempt.experiment, attempt.arm) == (self._experiment, self.name)
        was_interrupted = attempt.status == "cancelled" and not attempt.cancelled_by
        if not is_ours or attempt.retried or was_interrupted:
            return
        if attempt.status != "succeeded":
            self._end(attempt, f"{attempt.outcome}. {attempt.message}", has_failed=attempt.status == "failed")
        elif not attempt.gives_rows:
            self._prepared[attempt.stage] = attempt
        elif not (derived := self._ledger.derive(attempt)).results_of_any_table:
            self._end(attempt, f"no row. {derived.row['message']}", has_failed=True)
        else:
            self.runs.append(attempt)
            if self.name == "candidate":
                self._stages.own_checkpoint_uri = attempt.checkpoint_uri
            self.results += derived.results_of_any_table

    def _end(self, attempt: Attempt, what: str, has_failed: bool) -> None:
        self.problem = f"The {self.name}'s {attempt.stage} stage, {attempt.run_id}, ended with: {what}"
        self.has_failed = has_failed
        self.failed_run_id = attempt.run_id if has_failed else None
