"""The records of bisections in the artifact store, and the notes by which an incident finds its own."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from bench_core.bisection.record import Bisection
from bench_core.errors import BadInput
from resources.services import Services
from resources.storage import keys


class Bisections:
    """Reads and writes the bisections of one project and environment."""

    def __init__(self, services: Services) -> None:
        self._store = services.artifacts.store
        self._environment = services.project.settings.environment

    def get(self, bisection_id: str) -> Bisection | None:
        """Read a record, if there is one."""
        key = keys.bisection(bisection_id)
        data = self._store.read(key)
        return None if data is None else Bisection.from_json(data, self._store.uri(key))

    def require(self, bisection_id: str) -> Bisection:
        """Read a record, or raise `BadInput`."""
        if bisection := self.get(bisection_id):
            return bisection
        raise BadInput(f"There is no bisection {bisection_id}. `bench runs` shows each probe's.")

    def save(self, bisection: Bisection) -> None:
        """Write a record."""
        self._store.write(keys.bisection(bisection.id), [bisection.to_json()])

    def tie_to_run(self, bisection: Bisection, kind: str, run_id: str) -> None:
        """Let the incident of this kind that begins with a run find a bisection, whatever its id comes to be."""
        self._store.write(keys.bisected_run(self._environment, kind, run_id, bisection.id), [])

    @cached_property
    def tied(self) -> dict[tuple[str, str], list[str]]:
        """The ids of the incidents' bisections, by the kind of incident and a run."""
        found = defaultdict(list)
        for name in self._store.names(keys.bisected_runs(self._environment)):
            kind, run_id, bisection_id = keys.parse_bisected_run(name)
            found[kind, run_id].append(bisection_id)
        return found

    def of_incident(self, kind: str, first_run_ids: Iterable[str]) -> Bisection | None:
        """Give the latest bisection of the incident that began with these runs. A damaged one is passed over."""
        found: list[Bisection] = []
        for bisection_id in {each for run_id in first_run_ids for each in self.tied.get((kind, run_id), ())}:
            with suppress(BadInput):
                found += filter(None, [self.get(bisection_id)])
        return max(found, key=lambda each: each.began_at, default=None)

    def call_off(self, bisection_id: str) -> None:
        """Ask a bisection to start no further probe, or raise `BadInput` if there is no such bisection."""
        self.require(bisection_id)
        self._store.write(keys.bisection_cancel_request(bisection_id), [])

    def is_called_off(self, bisection_id: str) -> bool:
        """Say whether somebody has cancelled a bisection."""
        return self._store.read(keys.bisection_cancel_request(bisection_id)) is not None

    def take_up(self, bisection_id: str) -> None:
        """Let a bisection go on that was cancelled."""
        self._store.delete(keys.bisection_cancel_request(bisection_id))
