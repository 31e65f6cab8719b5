"""Leases that are kept on a cluster, and last for as long as their holder renews them.

A waiting run takes over a lease whose version has not changed for a whole term, timed on its own clock. So no two
clocks need to agree.
"""

import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress

from resources.errors import ClusterError, LeaseLost

ABANDONED_TERMS = 5  # of silence by another's clock, after which `bench gc` may remove a lease

_RENEWALS_IN_A_TERM = 6
_CONFIRMING_S = 600
_RELEASING_S = 10


class RenewedLease(ABC):
    """A lease that we have just taken. A thread renews it until it is released."""

    def __init__(self, term_s: float) -> None:
        self._term_s = term_s
        self._renewed_at = time.monotonic()
        self._lost = False
        self._ended = threading.Event()
        threading.Thread(target=self._keep, daemon=True).start()

    @abstractmethod
    def _renew(self, retry_timeout_s: float) -> bool | None:
        """Give it a new version, and say whether it is still ours. Give None if that takes another try to tell."""

    @abstractmethod
    def _delete(self, retry_timeout_s: float) -> None:
        """Delete it, unless another has taken it."""

    def is_certain(self) -> bool:
        if self._lost:
            raise LeaseLost(
                f"Another launch took over, after this one could not renew its lease for {self._term_s:g} s."
            )
        return time.monotonic() - self._renewed_at < self._term_s / 2

    def confirm(self) -> None:
        while not self.is_certain():
            self._renew_once(_CONFIRMING_S)

    def stop_renewing(self) -> None:
        """Leave it in place, but renew it no more."""
        self._ended.set()

    def release(self) -> None:
        self.stop_renewing()
        with suppress(ClusterError):  # it will expire
            self._delete(_RELEASING_S)

    def _keep(self) -> None:
        while not self._lost and not self._ended.wait(self._term_s / _RENEWALS_IN_A_TERM):
            with suppress(ClusterError):
                self._renew_once(0)

    def _renew_once(self, retry_timeout_s: float) -> None:
        began = time.monotonic()
        is_ours = self._renew(retry_timeout_s)
        if is_ours:
            self._renewed_at = began
        elif is_ours is False:
            self._lost = True


class Sightings:
    """Times how long the leases of others have gone unrenewed."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[str, float, float]] = {}  # a version, and when it was first and last seen

    def has_expired(self, name: str, version: str, term_s: float) -> bool:
        """Say whether we have seen this version of a lease for a whole term.

        Ask often, since a gap between two calls starts the count again.
        """
        now = time.monotonic()
        seen, since, last = self._seen.get(name, ("", now, now))
        # While we could not reach the cluster, its holder may not have either.
        if seen != version or now - last >= max(3, term_s / 3):
            since = now
        self._seen[name] = (version, since, now)
        return now - since > term_s


def holder_lives(silent_terms: float) -> bool | None:
    """Judge a holder by how many terms ago it renewed. Between half a term and a whole one, it may yet come back."""
    if silent_terms > 1:
        return False
    return True if abs(silent_terms) < 0.5 else None
