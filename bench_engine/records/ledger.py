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
from resources.warehouse import RunKey
from resources.warehouse.schema import RESULTS, TABLES

_RESPITE_S, _WRITERS = 60, 8
_VERSION_KEY = "rows-version"
_SAFE = "The attempt and its log are safe: a retry, the next run or `bench recompute` stores its rows."


class Ledger:
    """Saves attempts and stores their rows. Keep one for a whole launch, since it remembers an outage."""

    def __init__(self, services: Services) -> None:
        self.services, self.project = services, services.project
        self.attempts, self.warehouse = services.attempts, services.warehouse
        self._stored: Derived | None = None
        self._failed_at = -float("inf")

    @property
    def _is_failing(self) -> bool:
        return time.monotonic() - self._failed_at < _RESPITE_S

    def derive(self, attempt: Attempt) -> Derived:
        return derive(attempt, self.attempts, self.project)

    def check(self) -> None:
        """Raise if the warehouse refuses. If it is only down, rows can wait in the outbox."""
        try:
            if not self._is_failing:
                self.warehouse.check()
        except WarehouseDown:
            self._failed_at = time.monotonic()

    def record(self, attempt: Attempt) -> None:
        """Save its record. The rows of a closed attempt are owed from then on."""
        if attempt.status != "running":
            self._owe([attempt])
        self.attempts.save(attempt)

    def record_together(self, attempts: Sequence[Attempt], say: Callable[[str], None]) -> None:
        """Missed nights come by the hundred. They stay one batch, so that the writes of it still take turns."""
        self._owe(attempts)
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(self.attempts.save, attempts))
        self._try(attempts, say)

    def store(self, attempt: Attempt) -> Derived:
        if not self._stored or self._stored.attempt != attempt:
            (self._stored,) = self._store([deepcopy(attempt)])
        return self._stored

    def try_to_store(self, attempt: Attempt, say: Callable[[str], None]) -> None:
        """For when a workload matters more. After a failure, it lets the warehouse be for a while."""
        self._try([attempt], say)

    def write(self, batch: Sequence[Derived], is_new: bool = False) -> None:
        """For new runs, a table with no rows for them is left alone."""
        for table in TABLES:
            rows = {RunKey(d.attempt.run_id, d.attempt.night): d.tables[table] for d in batch if table in d.tables}
            if rows and (not is_new or table is RESULTS or any(rows.values())):
                self.warehouse.replace(table, rows)
        if any(each.attempt.status != "running" for each in batch):
            self.attempts.store.write(_VERSION_KEY, [secrets.token_hex(8).encode()])

    def version(self) -> str:
        """Changes whenever rows do, and costs no query."""
        return (self.attempts.store.read(_VERSION_KEY) or b"").decode()

    def pending(self) -> list[str]:
        return self.attempts.store.names("outbox")

    def members(self, entry: str) -> dict[str, str]:
        """The cell of each run that an entry of the outbox stands for."""
        members: dict[str, str] = json.loads(self.attempts.store.read(f"outbox/{entry}") or "{}")
        return members

    def catch_up(self, say: Callable[[str], None], budget_s: float = float("inf")) -> None:
        """Store what is in the outbox, in a random order so that several callers share the work."""
        deadline, owed = time.monotonic() + budget_s, self.pending()
        for entry in random.sample(owed, len(owed)):
            if time.monotonic() > deadline or self._is_failing:
                return
            try:
                found = [self.attempts.get(cell, run_id) for run_id, cell in self.members(entry).items()]
            except BadInput as error:
                say(str(error))
                continue
            if found and len(closed := [each for each in found if each and each.status != "running"]) == len(found):
                self._try(closed, say)

    def _try(self, attempts: Sequence[Attempt], say: Callable[[str], None]) -> None:
        if not self._is_failing:
            try:
                self.store(attempts[0]) if len(attempts) == 1 else self._store(attempts)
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

    def _owe(self, attempts: Sequence[Attempt]) -> None:
        self.attempts.store.write(
            _entry(attempts), [json.dumps({each.run_id: each.cell for each in attempts}).encode()]
        )


def _entry(attempts: Sequence[Attempt]) -> str:
    return f"outbox/{attempts[0].run_id}"
