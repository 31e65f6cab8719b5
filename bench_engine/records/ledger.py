"""Get each attempt's rows into the warehouse, now or after an outage. Nothing here touches a cluster.

An attempt enters the outbox before its record is closed, and leaves it once the warehouse has all its rows.
"""

import random
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

from bench_core.attempts.attempt import Attempt
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_engine.records.corrected_rows import corrected, corrections_in
from bench_engine.records.derive import Derived, Tables, attempt_row, derive, logged_config_keys, logged_steps
from bench_engine.records.memo import forget_memos, is_recent
from bench_engine.records.outbox import Outbox
from bench_engine.records.witness import Witness
from resources.errors import WarehouseDown, WarehouseError
from resources.services import Services
from resources.storage import keys
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, CORRECTIONS, RESULTS, TABLES

_SKIP_AFTER_FAILURE_S = 60
_WRITERS = 8
_SAFE = "The attempt and its log are safe: a retry, the next run or `bench recompute` stores its rows."


class Ledger:
    """Saves attempts and stores their rows. Keep one for a whole launch, since it remembers an outage."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.project = services.project
        self.attempts = services.attempts
        self.warehouse = services.warehouse
        self.environment = services.project.settings.environment
        self.outbox = Outbox(self.attempts.store, self.environment)
        self._last_stored: Derived | None = None
        self._failed_at = -float("inf")

    @property
    def _is_failing(self) -> bool:
        return time.monotonic() - self._failed_at < _SKIP_AFTER_FAILURE_S

    def corrections(self) -> Corrections:
        """Read the project's corrections. While a file of them is invalid, those that the warehouse follows stand."""
        try:
            return Corrections.read(self.project.root)
        except BadInput:
            return corrections_in(self.warehouse.rows(CORRECTIONS))

    def derive(self, attempt: Attempt, corrections: Corrections | None = None) -> Derived:
        """Work out an attempt's rows, without storing them. By default the corrections are read afresh."""
        derived = derive(attempt, self.attempts, self.project)
        return replace(derived, tables=corrected(derived.tables, corrections or self.corrections()))

    def derive_without_its_log(self, attempt: Attempt, corrections: Corrections) -> Derived:
        """Work out only an attempt's own row, so that a run whose log is damaged is at least known."""
        tables: Tables = {ATTEMPTS: [attempt_row(attempt, self.attempts, self.project)]}
        return Derived(attempt, corrected(tables, corrections))

    def check(self) -> None:
        """Check the warehouse, and raise if it refuses. If it is only down, rows can wait in the outbox."""
        try:
            if not self._is_failing:
                self.warehouse.check()
        except WarehouseDown:
            self._failed_at = time.monotonic()

    def record(self, attempt: Attempt) -> None:
        """Save an attempt's record. A closed attempt also enters the outbox, until its rows are stored."""
        if attempt.gives_rows and attempt.logged_steps is None:
            attempt.logged_steps = logged_steps(self.attempts.log(attempt))
            attempt.logged_config_keys = logged_config_keys(self.attempts.log(attempt))
            attempt.secret_fingerprints = self.attempts.secret_fingerprints(attempt)
        elif attempt.status == "failed" and attempt.logs and not attempt.secret_fingerprints:
            attempt.secret_fingerprints = self.attempts.secret_fingerprints(attempt)
        if attempt.status != "running":
            self.outbox.add([attempt])
        self.attempts.save(attempt)

    def record_together(self, attempts: Sequence[Attempt], say: Callable[[str], None]) -> None:
        """Save many closed attempts, such as missed nights, and try to store their rows.

        They are one entry of the outbox, so whoever stores them writes the same batch, and those writes take turns.
        """
        self.outbox.add(attempts)
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(self.attempts.save, attempts))
        self._try(attempts, say)

    def store(self, attempt: Attempt) -> Derived:
        """Store an attempt's rows and return them, or raise. Repeating the call for an unchanged attempt is free."""
        if not self._last_stored or self._last_stored.attempt != attempt:
            (self._last_stored,) = self._store([deepcopy(attempt)])
        return self._last_stored

    def store_again(self, attempt: Attempt) -> Derived:
        """Store the rows of an attempt whose profile has come since they were stored, or raise."""
        self._last_stored = None
        derived = self.store(attempt)
        forget_memos(self.services)
        return derived

    def try_to_store(self, attempt: Attempt, say: Callable[[str], None]) -> None:
        """Store an attempt's rows, unless it is another environment's.

        On failure, tell `say` and skip the warehouse for 60 s.
        """
        if attempt.belongs_to(self.environment):
            self._try([attempt], say)

    def write(self, batch: Sequence[Derived], is_new: bool = False) -> None:
        """Write derived rows to the warehouse. If `is_new`, a table with no rows to add is left alone."""
        runs = {RunKey(each.attempt.run_id, each.attempt.night): each for each in batch}
        closed = {run: each for run, each in runs.items() if each.attempt.status != "running"}
        if not closed:
            self.write_tables({run: each.tables for run, each in runs.items()}, is_new)
            return
        witness = Witness.consult(self.services)
        if witness.state == "lacking":
            witness.save(self.services)  # first, since these rows may be the ones whose absence showed it
        self.write_tables({run: each.tables for run, each in runs.items()}, is_new)
        for run, each in closed.items():
            has_results = bool(each.results or each.excluded_results)
            if is_new:
                witness.name_latest({ATTEMPTS.name: run, RESULTS.name: run} if has_results else {ATTEMPTS.name: run})
            if not has_results and witness.runs.get(RESULTS.name) == run:
                del witness.runs[RESULTS.name]
        witness.save(self.services)
        self.note_a_change()

    def write_tables(self, runs: Mapping[RunKey, Tables], is_new: bool = False) -> None:
        """Replace the rows of these runs, in each table that they name."""
        for table in TABLES:
            rows = {run: tables[table] for run, tables in runs.items() if table in tables}
            if rows and (not is_new or table is RESULTS or any(rows.values())):
                self.warehouse.replace(table, rows)
        if runs and not (is_new and all(is_recent(run.night) for run in runs)):
            forget_memos(self.services)

    def note_a_change(self) -> None:
        """Change the `version`, so that the sensors look at the rows again."""
        self.attempts.store.write(keys.ROWS_VERSION, [secrets.token_hex(8).encode()])

    def version(self) -> str:
        """Give a token that changes whenever a closed attempt's rows are written. It costs no query."""
        return (self.attempts.store.read(keys.ROWS_VERSION) or b"").decode()

    def pending(self) -> list[str]:
        """List the entries of the outbox, whose rows are not stored yet."""
        return self.outbox.entries()

    def catch_up(self, say: Callable[[str], None], budget_s: float = float("inf")) -> None:
        """Store what is in the outbox, in a random order so that several callers share the work."""
        deadline = time.monotonic() + budget_s
        pending = self.pending()
        for entry in random.sample(pending, len(pending)):
            if time.monotonic() > deadline or self._is_failing:
                return
            if (members := self.outbox.members(entry)) is None:
                self._give_up_on(entry, say)
                continue
            try:
                found = [self.attempts.get(cell, run_id) for run_id, cell in members.items()]
            except BadInput as error:
                say(str(error))
                continue
            closed = [each for each in found if each and each.status != "running"]
            if found and len(closed) == len(found):
                self._try(closed, say)

    def _give_up_on(self, entry: str, say: Callable[[str], None]) -> None:
        """Remove a damaged entry. Its attempts are found again by comparing the warehouse with the store."""
        Witness("lacking").save(self.services)
        self.outbox.remove(entry)
        uri = self.attempts.store.uri(keys.outbox_entry(entry))
        say(f"{uri} was damaged, and has been removed. `bench recompute` stores any rows that it stood for.")

    def _try(self, attempts: Sequence[Attempt], say: Callable[[str], None]) -> None:
        if self._is_failing:
            return
        try:
            if len(attempts) == 1:
                self.store(attempts[0])
            else:
                self._store(attempts)
        except (WarehouseError, BadInput) as error:
            say(str(error))

    def _store(self, attempts: Sequence[Attempt]) -> list[Derived]:
        try:
            corrections = self.corrections()
            batch = [self.derive(attempt, corrections) for attempt in attempts]
            self.write(batch, is_new=True)
        except WarehouseError as error:
            self._failed_at = time.monotonic()
            raise type(error)(f"{error} {_SAFE}") from None
        if attempts[0].status != "running":
            self.outbox.remove_entry_of(attempts)
        return batch
