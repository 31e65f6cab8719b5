"""Get each attempt's rows into the warehouse, now or after an outage. Nothing here touches a cluster.

An attempt enters the outbox before its record is closed, and leaves it once the warehouse has all its rows.
"""

import json
import random
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_engine.records.derive import Derived, derive
from resources.errors import WarehouseDown, WarehouseError
from resources.services import Services
from resources.storage import keys
from resources.warehouse import RunKey
from resources.warehouse.schema import RESULTS, TABLES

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
        self._last_stored: Derived | None = None
        self._failed_at = -float("inf")

    @property
    def _is_failing(self) -> bool:
        return time.monotonic() - self._failed_at < _SKIP_AFTER_FAILURE_S

    def derive(self, attempt: Attempt) -> Derived:
        """Work out an attempt's rows, without storing them."""
        return derive(attempt, self.attempts, self.project)

    def check(self) -> None:
        """Check the warehouse, and raise if it refuses. If it is only down, rows can wait in the outbox."""
        try:
            if not self._is_failing:
                self.warehouse.check()
        except WarehouseDown:
            self._failed_at = time.monotonic()

    def record(self, attempt: Attempt) -> None:
        """Save an attempt's record. A closed attempt also enters the outbox, until its rows are stored."""
        if attempt.status != "running":
            self._add_to_outbox([attempt])
        self.attempts.save(attempt)

    def record_together(self, attempts: Sequence[Attempt], say: Callable[[str], None]) -> None:
        """Save many closed attempts, such as missed nights, and try to store their rows.

        They are one entry of the outbox, so whoever stores them writes the same batch, and those writes take turns.
        """
        self._add_to_outbox(attempts)
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(self.attempts.save, attempts))
        self._try(attempts, say)

    def store(self, attempt: Attempt) -> Derived:
        """Store an attempt's rows and return them, or raise. Repeating the call for an unchanged attempt is free."""
        if not self._last_stored or self._last_stored.attempt != attempt:
            (self._last_stored,) = self._store([deepcopy(attempt)])
        return self._last_stored

    def try_to_store(self, attempt: Attempt, say: Callable[[str], None]) -> None:
        """Store an attempt's rows. On failure, tell `say` and skip the warehouse for 60 s."""
        self._try([attempt], say)

    def write(self, batch: Sequence[Derived], is_new: bool = False) -> None:
        """Write derived rows to the warehouse. If `is_new`, a table with no rows to add is left alone."""
        for table in TABLES:
            rows = {RunKey(d.attempt.run_id, d.attempt.night): d.tables[table] for d in batch if table in d.tables}
            if rows and (not is_new or table is RESULTS or any(rows.values())):
                self.warehouse.replace(table, rows)
        if any(each.attempt.status != "running" for each in batch):
            self.attempts.store.write(keys.ROWS_VERSION, [secrets.token_hex(8).encode()])

    def version(self) -> str:
        """Give a token that changes whenever a closed attempt's rows are written. It costs no query."""
        return (self.attempts.store.read(keys.ROWS_VERSION) or b"").decode()

    def pending(self) -> list[str]:
        """List the entries of the outbox, whose rows are not stored yet."""
        return self.attempts.store.names(keys.OUTBOX)

    def members(self, entry: str) -> dict[str, str]:
        """Give the runs that an entry of the outbox stands for, as each run id's cell."""
        members: dict[str, str] = json.loads(self.attempts.store.read(keys.outbox_entry(entry)) or "{}")
        return members

    def catch_up(self, say: Callable[[str], None], budget_s: float = float("inf")) -> None:
        """Store what is in the outbox, in a random order so that several callers share the work."""
        deadline = time.monotonic() + budget_s
        pending = self.pending()
        for entry in random.sample(pending, len(pending)):
            if time.monotonic() > deadline or self._is_failing:
                return
            try:
                found = [self.attempts.get(cell, run_id) for run_id, cell in self.members(entry).items()]
            except BadInput as error:
                say(str(error))
                continue
            closed = [each for each in found if each and each.status != "running"]
            if found and len(closed) == len(found):
                self._try(closed, say)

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
        batch = [self.derive(attempt) for attempt in attempts]
        try:
            self.write(batch, is_new=True)
        except WarehouseError as error:
            self._failed_at = time.monotonic()
            raise type(error)(f"{error} {_SAFE}") from None
        if attempts[0].status != "running":
            self.attempts.store.delete(_entry(attempts))
        return batch

    def _add_to_outbox(self, attempts: Sequence[Attempt]) -> None:
        self.attempts.store.write(
            _entry(attempts), [json.dumps({each.run_id: each.cell for each in attempts}).encode()]
        )


def _entry(attempts: Sequence[Attempt]) -> str:
    return keys.outbox_entry(attempts[0].run_id)
