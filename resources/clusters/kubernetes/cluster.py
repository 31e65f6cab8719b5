"""Submit, follow and remove workloads in one namespace, under Lease objects."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench_core.attempts.workload import Workload
from bench_core.config.project_file import KubernetesSettings
from bench_core.hashing import short_hash
from bench_core.manifests.jobset import child_jobs
from bench_core.manifests.objects import PROJECT_LABEL, WORKLOAD_LABEL, render
from resources.clusters import Follower, Glance, Lease
from resources.clusters.kubernetes.api import (
    BRIEF_RETRY_S,
    BY_KIND,
    JOBS,
    JOBSETS,
    LEASES,
    PODS,
    RETRY_TIMEOUT_S,
    Api,
    Object,
    Refused,
)
from resources.clusters.kubernetes.companions import collections_of, create_companions, hand_to_workload
from resources.clusters.kubernetes.creation import collection_of, create
from resources.clusters.kubernetes.credentials import configuration_for
from resources.clusters.kubernetes.endings import is_over
from resources.clusters.kubernetes.follower import KubernetesFollower
from resources.clusters.kubernetes.leases import HeldLease, Leases, delete_lease, silence_s
from resources.clusters.kubernetes.networks import name_networks
from resources.clusters.kubernetes.onlooker import GLANCE_S, glance_at, output_of
from resources.clusters.renewed_leases import ABANDONED_TERMS, holder_lives

_PARTS = (*BY_KIND.values(), PODS)  # owners first, or they would make their pods again
_REMOVAL_S = 120


class KubernetesCluster:
    """The client of one Kubernetes namespace. It lists and removes only what carries the project's label."""

    is_shared = True

    def __init__(self, name: str, settings: KubernetesSettings, root: Path, project_id: str) -> None:
        self.settings = settings
        self._project_id = project_id
        self.api = Api(name, settings.namespace, partial(configuration_for, settings, root))
        self._project_selector = f"{PROJECT_LABEL}={project_id}"
        self._leases = Leases(self.api, {PROJECT_LABEL: project_id}, settings.lease_timeout)
        self._prefix = f"bench-{project_id}-{short_hash(name)[:6]}"
        self._reserved: dict[str, HeldLease] = {}
        self._found: dict[str, str] = {}  # the paths of workloads
        # The cluster's own kind first. The other may be a chart's, or there from before a change of `workload`.
        self._workload_collections = (JOBSETS, JOBS) if settings.workload == "jobset" else (JOBS, JOBSETS)

    @property
    def project_id(self) -> str:
        """The value of the project's label."""
        return self._project_id

    def runs_from_this_folder(self, workload_name: str) -> bool | None:
        return None

    def try_lease(self, name: str) -> Lease | None:
        name = f"{self._prefix}-{name}"
        lease = self.api.get(LEASES, name)
        if lease and not self._leases.has_expired(lease):
            return None
        return self._leases.take(name, secrets.token_hex(8), lease)

    def is_leased(self, name: str) -> bool | None:
        if not (lease := self.api.get(LEASES, f"{self._prefix}-{name}", retry_timeout_s=GLANCE_S)):
            return False
        return holder_lives(silence_s(lease) / lease["spec"]["leaseDurationSeconds"])

    def try_slot(self, workload_name: str) -> bool:
        """Reserve a slot by taking its Lease.

        That is renewed only until the workload exists. From then on the workload holds it, whoever dies.
        """
        taken = {
            lease["metadata"]["name"]: lease for lease in self._items(LEASES, self._project_selector, RETRY_TIMEOUT_S)
        }
        for name in (f"{self._prefix}-slot-{index}" for index in range(self.settings.max_concurrent)):
            if lease := taken.get(name):
                holder = self.read(lease["spec"]["holderIdentity"])
                if not (is_over(holder) if holder else self._leases.has_expired(lease)):
                    continue
            if slot := self._leases.take(name, workload_name, lease):
                self._reserved[workload_name] = slot
                return True
        return False

    def rehearse(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> None:
        for manifest in self._render(workload, env, retry_timeout_s):
            collection = collection_of(self.api, manifest, retry_timeout_s)
            create(self.api, collection, manifest, is_rehearsal=True, retry_timeout_s=retry_timeout_s)
            if manifest["kind"] == "JobSet":
                self._rehearse_jobs(manifest, retry_timeout_s)
            if workload.release or collection not in _PARTS:  # a kind that we may have no right to remove again
                path = self.api.path(collection)
                selector = self._selector(workload.name)
                for method in ("GET", "DELETE"):
                    self.api.call(method, path, labelSelector=selector, retry_timeout_s=retry_timeout_s)

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None:
        first, *companions = self._render(workload, env, RETRY_TIMEOUT_S)
        anchor_name = f"{self._prefix}-anchor-{workload.name}"
        if companions:
            create_companions(self.api, anchor_name, companions, self.settings.lease_timeout)
        slot = self._reserved[workload.name]
        slot.confirm()
        made = create(self.api, collection_of(self.api, first), first)
        slot.stop_renewing()
        if companions:
            hand_to_workload(self.api, anchor_name, made)

    @contextmanager
    def follow(self, workload: Workload, log: Path, lease: Lease) -> Iterator[Follower]:
        follower = KubernetesFollower(
            self.api, self.settings, workload, log, lease, partial(self.read, workload.name, BRIEF_RETRY_S)
        )
        try:
            yield follower
        finally:
            follower.close()

    def glance(self, workload_name: str) -> Glance:
        return glance_at(self.api, self.read(workload_name, GLANCE_S))

    def output(self, workload_name: str, log: Path, is_enough: Callable[[], bool]) -> Iterator[bytes]:
        return output_of(self.api, workload_name, log, is_enough)

    def has_ended(self, workload_name: str) -> bool:
        live = self.read(workload_name, _REMOVAL_S)
        return live is None or is_over(live)

    def workload_names(self) -> set[str]:
        collections = (*_PARTS, LEASES)  # an anchor stands for companions of any other kind
        found = (item for collection in collections for item in self._items(collection, self._project_selector))
        return {name for item in found if (name := item["metadata"]["labels"].get(WORKLOAD_LABEL))}

    def abandoned_leases(self) -> dict[str, Callable[[], object]]:
        """List the Leases that have long gone unrenewed, and that no workload holds.

        This compares the holder's clock with ours, so the margin is wide. A holder that lives after all only loses its
        turn.
        """
        abandoned: dict[str, Callable[[], object]] = {}
        for lease in self._items(LEASES, self._project_selector):
            name = lease["metadata"]["name"]
            spec = lease["spec"]
            is_silent = silence_s(lease) > ABANDONED_TERMS * spec["leaseDurationSeconds"]
            if is_silent and not self.read(spec["holderIdentity"]):
                unchanged = {"preconditions": {"resourceVersion": lease["metadata"]["resourceVersion"]}}
                abandoned[name] = partial(self.api.unless(404, 409), "DELETE", self.api.path(LEASES, name), unchanged)
        return abandoned

    def remove(self, workload_name: str) -> None:
        """Delete a workload and its companions, and wait for its pods to go, so that the next never meets them."""
        if slot := self._reserved.pop(workload_name, None):
            slot.stop_renewing()
        api = self.api
        selector = self._selector(workload_name)
        policy = {"propagationPolicy": "Background"}
        listed = [collection for anchor in self._items(LEASES, selector) for collection in collections_of(anchor)]
        for collection in dict.fromkeys((*_PARTS, *listed)):
            if self._items(collection, selector, limit=1):
                self._caller(collection)(
                    "DELETE", api.path(collection), policy, labelSelector=selector, retry_timeout_s=_REMOVAL_S
                )
        deadline = time.monotonic() + _REMOVAL_S
        while self._items(PODS, selector, limit=1) and time.monotonic() < deadline:  # a dead node keeps its pods longer
            time.sleep(0.2)
        for lease in self._items(LEASES, self._project_selector):
            if lease["spec"].get("holderIdentity") == workload_name:
                delete_lease(api, lease["metadata"]["name"], workload_name, _REMOVAL_S)

    def read(self, workload_name: str, retry_timeout_s: float = RETRY_TIMEOUT_S) -> Object | None:
        """Read a workload's Job or JobSet. It is found by our label, since a chart names it as it likes."""
        if path := self._found.get(workload_name):
            live = self.api.unless(404)("GET", path, retry_timeout_s=retry_timeout_s)
            return live if live and live["metadata"].get("labels", {}).get(WORKLOAD_LABEL) == workload_name else None
        for collection in self._workload_collections:
            for item in self._items(collection, self._selector(workload_name), retry_timeout_s):
                if not any(owner["kind"] == "JobSet" for owner in item["metadata"].get("ownerReferences", ())):
                    self._found[workload_name] = self.api.path(collection, item["metadata"]["name"])
                    return {"kind": "Job"} | item  # in a list, only the items of a custom kind say theirs
        return None

    def _render(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> list[Object]:
        """Give a workload's objects, with the names that this cluster has for its GPU networks."""
        manifests = render(workload, self.settings, env, self._project_id)
        name_networks(self.api, self.settings, manifests[0], retry_timeout_s)
        return manifests

    def _rehearse_jobs(self, jobset: Object, retry_timeout_s: float) -> None:
        """Check a JobSet's Jobs. Its controller creates them with rights of its own, so only a fault in them counts."""
        for job in child_jobs(jobset):
            try:
                self.api.call("POST", self.api.path(JOBS), job, dryRun="All", retry_timeout_s=retry_timeout_s)
            except Refused as refusal:
                if '" is invalid' in str(refusal):
                    raise

    def _selector(self, workload_name: str) -> str:
        return f"{self._project_selector},{WORKLOAD_LABEL}={workload_name}"

    def _caller(self, collection: str) -> Callable[..., Object | None]:
        """Give the way to call on a collection. Credentials need no rights to one that our own workloads do not use."""
        return (
            self.api.unless(404)
            if collection in (self._workload_collections[0], PODS, LEASES)
            else self.api.unless(403, 404)
        )

    def _items(self, collection: str, selector: str, retry_timeout_s: float = _REMOVAL_S, **query: int) -> list[Object]:
        path = self.api.path(collection)
        listing = self._caller(collection)(
            "GET", path, labelSelector=selector, retry_timeout_s=retry_timeout_s, **query
        )
        return list(listing["items"]) if listing else []
