"""Take and renew the leases in a folder of the shared file system."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from resources.clusters.renewed_leases import RenewedLease, Sightings
from resources.clusters.slurm.login_node import RETRY_TIMEOUT_S, LoginNode
from resources.clusters.slurm.remote import leases


@dataclass(frozen=True)
class SeenLease:
    """A lease as it was at one moment."""

    name: str
    token: str  # changes with each renewal
    silent_terms: float  # by the login node's clock

    @property
    def holder(self) -> str:
        """A launch's random name, or for a slot, a workload's."""
        return self.token.rpartition(".")[0]


class HeldLease(RenewedLease):
    """A lease in a folder that we hold."""

    def __init__(self, node: LoginNode, path: str, holder: str, generation: str, term_s: float) -> None:
        self._generation = generation
        self._node = node
        self._path = path
        self._holder = holder
        super().__init__(term_s)

    def _renew(self, retry_timeout_s: float) -> bool | None:
        node = self._node
        is_ours = node.call(leases.renew, self._path, self._holder, retry_timeout_s=retry_timeout_s)
        if is_ours is not False or self._ended.is_set():
            return is_ours
        generation = node.call(leases.generation, self._path.rpartition("/")[0], retry_timeout_s=retry_timeout_s)
        if generation == self._generation:
            return False
        is_ours = node.call(leases.take, self._path, self._holder, None, retry_timeout_s=retry_timeout_s)
        self._generation = generation
        return is_ours

    def _delete(self, retry_timeout_s: float) -> None:
        self._node.call(leases.release, self._path, self._holder, retry_timeout_s=retry_timeout_s)


class Leases:
    """The leases and slots of one project on one cluster."""

    def __init__(self, node: LoginNode, folder: str, term_s: float) -> None:
        self._node = node
        self._folder = folder
        self._term_s = term_s
        self._sightings = Sightings()

    def look(self, retry_timeout_s: float = RETRY_TIMEOUT_S) -> dict[str, SeenLease]:
        """Give those that somebody holds or has held, by name."""
        found = self._node.call(leases.look, self._folder, retry_timeout_s=retry_timeout_s)
        return {name: SeenLease(name, token, age_s / self._term_s) for name, (token, age_s) in found.items()}

    def has_expired(self, lease: SeenLease) -> bool:
        """Say whether we have seen this token for a whole term. Ask often."""
        return self._sightings.has_expired(lease.name, lease.token, self._term_s)

    def take(self, name: str, holder: str, previous: SeenLease | None) -> HeldLease | None:
        """Take a free lease, or exactly the one that was judged free. Gives None if another launch was faster."""
        path = f"{self._folder}/{name}"
        generation = self._node.call(leases.generation, self._folder)
        is_ours = self._node.call(leases.take, path, holder, previous.token if previous else None)
        return HeldLease(self._node, path, holder, generation, self._term_s) if is_ours else None

    def release(self, lease: SeenLease) -> None:
        """Delete a lease, unless it has another holder by now."""
        self._node.call(leases.release, f"{self._folder}/{lease.name}", lease.holder)

    def remover(self, lease: SeenLease) -> Callable[[], object]:
        """Make a function that deletes a lease, unless it has been renewed or taken by then."""
        return partial(self._node.call, leases.drop, f"{self._folder}/{lease.name}", lease.token)
