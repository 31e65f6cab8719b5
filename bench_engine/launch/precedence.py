"""Keep probes behind the baseline runs that wait for a slot."""

from contextlib import suppress

from bench_core.attempts.attempt import Attempt
from resources.errors import StoreError
from resources.services import Services
from resources.storage import keys


class PlaceInLine:
    """One launch's wait for a slot. A baseline's leaves a note, which counts for as long as its lease is held."""

    def __init__(self, services: Services, draft: Attempt) -> None:
        self._services = services
        self._draft = draft
        self._cluster_name = draft.cluster or ""
        self._cluster = services.cluster(self._cluster_name)
        self._key = keys.waiting(self._cluster_name, keys.subject(draft))
        self._is_noted = False

    def try_slot(self, workload_name: str) -> bool:
        """Reserve a slot, if one is free and it is this launch's turn."""
        if self._draft.is_probe and self._a_baseline_waits():
            return False
        if self._cluster.try_slot(workload_name):
            return True
        if self._draft.is_baseline and not self._is_noted:
            self._is_noted = True
            with suppress(StoreError, OSError):  # at worst, a probe goes first
                self._services.artifacts.store.write(self._key, [])
        return False

    def close(self) -> None:
        """Take back the note."""
        if self._is_noted:
            with suppress(StoreError, OSError):
                self._services.artifacts.store.delete(self._key)

    def _a_baseline_waits(self) -> bool:
        """A note that a dead launch left says nothing of a later one that already runs, or of our own lease."""
        store = self._services.artifacts.store
        noted = {*store.names(keys.waiting_folder(self._cluster_name))} - {keys.subject(self._draft)}
        if noted:
            noted -= {
                keys.subject(each) for each in self._services.attempts.open_attempts() if each.status == "running"
            }
        leased = {subject: self._cluster.is_leased(subject) for subject in noted}
        for subject in (subject for subject, is_leased in leased.items() if is_leased is False):
            store.delete(keys.waiting(self._cluster_name, subject))
        return any(leased.values())
