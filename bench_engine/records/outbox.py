"""The outbox: closed attempts whose rows are not in the warehouse yet. Each environment sees only its own entries."""

import json
from collections.abc import Sequence

from bench_core.attempts.attempt import Attempt
from resources.storage import keys
from resources.storage.store import Store


class Outbox:
    """Keeps an entry for each batch of attempts, from just before they are closed until their rows are stored."""

    def __init__(self, store: Store, environment: str) -> None:
        self._store = store
        self._environment = environment

    def add(self, attempts: Sequence[Attempt]) -> None:
        """Make one entry of these attempts, for the environment that made them."""
        name = keys.outbox_name(attempts[0].run_id, attempts[0].environment or self._environment)
        members = {each.run_id: each.cell for each in attempts}
        self._store.write(keys.outbox_entry(name), [json.dumps(members).encode()])

    def entries(self) -> list[str]:
        """List the entries of this environment, and those that name none."""
        names = self._store.names(keys.OUTBOX)
        return [name for name in names if name.partition(".")[2] in ("", self._environment)]

    def members(self, entry: str, folder: str = keys.OUTBOX) -> dict[str, str] | None:
        """Give the runs that an entry stands for, as each run id's cell. A damaged entry gives None."""
        data = self._store.read(keys.outbox_entry(entry, folder))
        try:
            members = {} if data is None else json.loads(data)
        except (ValueError, RecursionError):
            return None
        is_whole = isinstance(members, dict) and all(isinstance(cell, str) for cell in members.values())
        return members if is_whole else None

    def run_ids(self) -> set[str]:
        """Give the runs of all the entries."""
        return {run_id for entry in self.entries() for run_id in self.members(entry) or ()}

    def remove(self, entry: str) -> None:
        """Remove an entry. One that names no environment may be another's, so a copy is left for that one."""
        if "." not in entry and (data := self._store.read(keys.outbox_entry(entry))):
            self._store.write(keys.outbox_entry(entry, keys.OLD_OUTBOX), [data])
        self._store.delete(keys.outbox_entry(entry))

    def remove_entry_of(self, attempts: Sequence[Attempt]) -> None:
        """Remove the entry that `add` made of these attempts, once their rows are stored."""
        self.remove(keys.outbox_name(attempts[0].run_id, self._environment))
        if attempts[0].environment is None:
            self.remove(attempts[0].run_id)

    def left_by_others(self) -> set[str]:
        """Give the runs of no known environment that some project has taken out of the outbox."""
        names = self._store.names(keys.OLD_OUTBOX)
        return {run_id for name in names for run_id in self.members(name, keys.OLD_OUTBOX) or ()}
