"""The pointers under `open/`, which name the attempts that are running or still to be tidied up."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.errors import BadInput
from resources.storage import keys

if TYPE_CHECKING:
    from resources.storage.attempts import Attempts


@dataclass(frozen=True, kw_only=True)
class Pointer:
    """One file under `open/`, and the attempt that it names."""

    key: str
    run_id: str | None = None  # None if it is torn, and no running attempt fits it
    attempt: Attempt | None = None  # None if the record is missing or cannot be read
    delivered: bool = False  # its launch has its outcome, and only its workload is left to remove
    damage: str | None = None  # why the record cannot be read


class Pointers:
    """Writes and reads the pointers of every project that uses the store.

    Each attempt has its own, with its run id in the name. So one project never overwrites another's, and one that is
    torn still leads to its attempt.
    """

    def __init__(self, attempts: "Attempts") -> None:
        self._attempts = attempts
        self._store = attempts.store
        self._running_by_subject: dict[str, Attempt] | None = None

    def write(self, attempt: Attempt, key: str | None = None, delivered: bool = False) -> str:
        """Point to an attempt, under the key of its pointer if it has one. Returns that key."""
        key = key or keys.open_pointer(keys.subject(attempt), attempt.run_id)
        pointer = {"cell": attempt.cell, "run_id": attempt.run_id, "delivered": delivered}
        self._store.write(key, [json.dumps(pointer).encode()])
        return key

    def delete(self, key: str) -> None:
        """Record that an attempt needs nothing more."""
        self._store.delete(key)

    def settle(self, attempt: Attempt, key: str, is_removed: bool) -> None:
        """Record that a launch has its attempt's outcome. The pointer stays until the workload `is_removed`."""
        if is_removed:
            self.delete(key)
        else:
            self.write(attempt, key, delivered=True)

    def read(self, subject: str | None = None) -> Iterator[Pointer]:
        """Read the pointers for one subject, or all of them."""
        for name in self._store.names(keys.OPEN):
            its_subject, run_id = keys.parse_open_pointer(name)
            key = keys.listed_open_pointer(name)
            if subject in (None, its_subject) and (data := self._store.read(key)) is not None:
                yield self._follow(key, its_subject, run_id, data)

    def _follow(self, key: str, subject: str, run_id: str | None, data: bytes) -> Pointer:
        cell = None
        delivered = False
        with suppress(ValueError, KeyError, TypeError):
            content = json.loads(data)
            if isinstance(content["cell"], str) and RUN_ID.fullmatch(content["run_id"]):
                run_id = content["run_id"]
                cell = content["cell"]
                delivered = bool(content["delivered"])
        if not run_id:
            if not (running := self._running(subject)):
                return Pointer(key=key)
            run_id = running.run_id
            cell = running.cell
        try:
            attempt = self._attempts.get(cell, run_id) if cell else self._attempts.find(run_id)
        except BadInput as error:
            return Pointer(key=key, run_id=run_id, damage=str(error))
        return Pointer(key=key, run_id=run_id, attempt=attempt, delivered=delivered)

    def _running(self, subject: str) -> Attempt | None:
        """Search all the records, for a torn pointer of an earlier release, whose name has no run id."""
        if self._running_by_subject is None:
            running = {}
            for folder, run_id in self._attempts.stored():
                with suppress(BadInput):
                    attempt = self._attempts.read(folder, run_id)
                    if attempt and attempt.status == "running" and not attempt.origin:
                        running[keys.subject(attempt)] = attempt
            self._running_by_subject = running
        return self._running_by_subject.get(subject)
