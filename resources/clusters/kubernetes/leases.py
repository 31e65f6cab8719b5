"""Take and renew Lease objects."""

import time
from datetime import UTC, datetime

from resources.clusters.kubernetes.api import BRIEF_RETRY_S, LEASES, Api, Object
from resources.clusters.renewed_leases import RenewedLease, Sightings


class HeldLease(RenewedLease):
    """A Lease object that we hold."""

    def __init__(self, api: Api, lease: Object) -> None:
        self._api = api
        self.name = lease["metadata"]["name"]
        self._holder = lease["spec"]["holderIdentity"]
        super().__init__(lease["spec"]["leaseDurationSeconds"])

    def _delete(self, retry_timeout_s: float) -> None:
        delete_lease(self._api, self.name, self._holder, retry_timeout_s)

    def _renew(self, retry_timeout_s: float) -> bool | None:
        retry_timeout_s = max(retry_timeout_s, BRIEF_RETRY_S)
        lease = self._api.get(LEASES, self.name, retry_timeout_s=retry_timeout_s)
        if lease is None or lease["spec"].get("holderIdentity") != self._holder:
            return False
        lease["spec"]["renewTime"] = _now()
        if self._api.unless(404, 409)("PUT", self._api.path(LEASES, self.name), lease, retry_timeout_s=retry_timeout_s):
            return True
        return None


class Leases:
    """Takes Lease objects, and times how long those of others have gone unrenewed."""

    def __init__(self, api: Api, labels: dict[str, str], term_s: float) -> None:
        self._api = api
        self._labels = labels
        self._term_s = max(1, round(term_s))
        self._sightings = Sightings()

    def has_expired(self, lease: Object) -> bool:
        """Say whether we have seen this version of a Lease for a whole term. Ask often."""
        term_s = lease["spec"].get("leaseDurationSeconds") or self._term_s
        return self._sightings.has_expired(lease["metadata"]["name"], lease["metadata"]["resourceVersion"], term_s)

    def take(self, name: str, holder: str, previous: Object | None) -> HeldLease | None:
        """Create a Lease, or replace exactly the version that was judged free.

        Gives None if another launch was faster.
        """
        metadata = {"name": name, "labels": self._labels}
        if previous:
            metadata["resourceVersion"] = previous["metadata"]["resourceVersion"]
        method, path = ("PUT", self._api.path(LEASES, name)) if previous else ("POST", self._api.path(LEASES))
        body = lease_body(metadata, holder, self._term_s)
        # A conflict may be with our own first try, whose reply was lost.
        lease = self._api.unless(404, 409)(method, path, body) or self._api.get(LEASES, name)
        return HeldLease(self._api, lease) if lease and lease["spec"].get("holderIdentity") == holder else None


def lease_body(metadata: Object, holder: str, term_s: float) -> Object:
    """Make a Lease whose term starts now."""
    spec = {"holderIdentity": holder, "leaseDurationSeconds": max(1, round(term_s)), "renewTime": _now()}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}


def silence_s(lease: Object) -> float:
    """Give the time since a Lease was renewed. This compares its holder's clock with ours."""
    return time.time() - datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()


def delete_lease(api: Api, name: str, holder: str, retry_timeout_s: float) -> None:
    """Delete a Lease, unless another holder has taken it."""
    while lease := api.get(LEASES, name, retry_timeout_s=retry_timeout_s):
        if lease["spec"].get("holderIdentity") != holder:
            return
        unchanged = {"preconditions": {"resourceVersion": lease["metadata"]["resourceVersion"]}}
        if api.unless(404, 409)("DELETE", api.path(LEASES, name), unchanged, retry_timeout_s=retry_timeout_s):
            return


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
