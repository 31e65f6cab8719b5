"""Make the warehouse fit to answer from: with every run of the artifact store in it, and corrected.

An empty warehouse looks like one in which nothing is wrong, so call `bring_up_to_date` before deciding from rows.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import get_args

from bench_core.attempts.attempt import Attempt, Status
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.rows import AttemptRow
from bench_engine.records.correct import apply_corrections
from bench_engine.records.derive import Derived
from bench_engine.records.ledger import Ledger
from bench_engine.records.transfer import restore_imports
from bench_engine.records.witness import LACKING, Witness
from resources.errors import StoreError, WarehouseError
from resources.warehouse import in_batches
from resources.warehouse.schema import ATTEMPTS, IMPORTED, RESULT_TABLES, RESULTS, AnyTable

# How long lost rows are restored for, before giving up.
WHILE_A_PERSON_WAITS_S = 20
AROUND_A_LAUNCH_S = 60

_BATCH_RUNS = 200
_COLUMNS = ("run_id", "cell", "stage", "status", "failure")

Say = Callable[[str], None]


def bring_up_to_date(
    ledger: Ledger, say: Say, budget_s: float = math.inf, cells: Collection[str] | None = None
) -> None:
    """Store what is in the outbox and what the warehouse has lost, and apply the corrections.

    With `cells`, only their lost runs are looked for. Raises if lost runs remain after `budget_s`.
    """
    ledger.catch_up(say, budget_s)
    corrections = ledger.corrections()
    apply_corrections(ledger, corrections)
    witness = Witness.consult(ledger.services)
    if witness.state != "whole":
        _Search(ledger, corrections, witness, cells, say).restore(time.monotonic() + budget_s)


def vouch_for(ledger: Ledger) -> None:
    """Record that the warehouse has just been compared with every attempt, and lacks none."""
    closed = [status for status in get_args(Status) if status != "running"]
    latest = {
        ATTEMPTS.name: ledger.warehouse.newest(ATTEMPTS, status=closed),
        RESULTS.name: ledger.warehouse.newest(RESULTS),
    }
    witness = Witness("whole")
    witness.name_latest({table: run for table, run in latest.items() if run})
    with suppress(StoreError, PermissionError):  # someone who may only read compares again the next time
        witness.save(ledger.services)


class _Search:
    """One comparison of the warehouse with the attempts in the artifact store."""

    def __init__(
        self, ledger: Ledger, corrections: Corrections, witness: Witness, cells: Collection[str] | None, say: Say
    ) -> None:
        self._ledger = ledger
        self._corrections = corrections
        self._cells = cells
        self._say = say
        self._among = {} if cells is None else {"cell": sorted(cells)}
        self._known = self._distinct(ATTEMPTS, "run_id")
        self._complete = self._complete_runs()
        self._complete |= ledger.outbox.run_ids()  # whoever takes them out of the outbox stores them
        self._was_lacking = self._is_lacking = witness.state == "lacking"
        self._left_by_others = ledger.outbox.left_by_others()

    def restore(self, deadline: float) -> None:
        """Store the runs that the warehouse lacks."""
        batch: list[Derived] = []
        count = 0
        for folder, run_id in self._candidates():
            if time.monotonic() > deadline:
                if self._is_lacking:
                    raise WarehouseError(f"{LACKING} Until then, what the rows say is unknown.")
                self._say("The warehouse has not been compared with every attempt. `bench recompute` does that.")
                return
            if not (attempt := self._wanted(folder, run_id)):
                continue
            if not self._is_lacking:
                self._is_lacking = True
                Witness("lacking").save(self._ledger.services)
            batch.append(self._derive(attempt))
            count += 1
            if len(batch) == _BATCH_RUNS:
                self._ledger.write(batch)
                batch = []
        self._finish(batch)
        if count:
            self._say(
                f"The warehouse lacked rows of {count:,} attempts. They are stored again, as by `bench recompute`."
            )

    def _distinct(self, table: AnyTable, column: str, **among: str) -> set[str]:
        return self._ledger.warehouse.distinct(table, column, nights=None, **self._among, **among)

    def _complete_runs(self) -> set[str]:
        """Give the closed runs that have their results, or should have none."""
        closed = self._known - self._distinct(ATTEMPTS, "run_id", status="running")
        doubted = closed.difference(*(self._distinct(table, "run_id") for table in RESULT_TABLES))
        closed -= doubted
        for run_ids in in_batches(sorted(doubted)):
            rows = self._ledger.warehouse.rows(ATTEMPTS, columns=_COLUMNS, run_id=run_ids)
            closed.update(row["run_id"] for row in rows if row["status"] != "running" and self._has_no_result(row))
        return closed

    @cached_property
    def _takes_any_environment(self) -> bool:
        """A warehouse with runs that name no environment was there when they were made. What it lacks is another's."""
        return self._was_lacking or "" not in self._distinct(ATTEMPTS, "environment")

    def _finish(self, batch: Sequence[Derived]) -> None:
        self._ledger.write(batch)
        if self._cells is not None:
            return
        if not self._ledger.warehouse.rows(IMPORTED, columns=["run_id"]):
            try:
                restore_imports(self._ledger)
            except BadInput as error:
                self._say(str(error))
        vouch_for(self._ledger)

    def _candidates(self) -> Iterator[tuple[str, str]]:
        folders = None
        if self._cells is not None:
            folders = {*self._cells, *(key for cell in self._cells for key in self._corrections.former_keys(cell))}
        return (each for each in self._ledger.attempts.stored(folders) if each[1] not in self._complete)

    def _has_no_result(self, row: AttemptRow) -> bool:
        """Say whether a closed attempt's row shows that it should have no result."""
        cell = self._ledger.project.cells.get(row["cell"])
        is_measured = row["stage"] == (cell.measured_stage if cell else "train")
        return row["status"] != "succeeded" or bool(row["failure"]) or not is_measured

    def _wanted(self, folder: str, run_id: str) -> Attempt | None:
        try:
            attempt = self._ledger.attempts.read(folder, run_id)
        except BadInput as error:
            self._say(str(error))
            return None
        if not attempt or attempt.status == "running":
            return None
        if run_id in self._known:
            return attempt
        if attempt.environment is None:
            return attempt if self._takes_any_environment or run_id in self._left_by_others else None
        return attempt if attempt.environment == self._ledger.environment else None

    def _derive(self, attempt: Attempt) -> Derived:
        try:
            return self._ledger.derive(attempt, self._corrections)
        except BadInput as error:
            self._say(f"{attempt.run_id} has no result: {error}")
            return self._ledger.derive_without_its_log(attempt, self._corrections)
