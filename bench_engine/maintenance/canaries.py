"""Run the canaries of `bench doctor --launch`, read back what they wrote, and remove them.

A canary is no attempt. Its only record is a marker in the store, by which `bench gc` finds what a kill leaves.
"""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench_engine.maintenance.finding import Finding, finding_of
from resources.clusters.canaries import Canary, Untried
from resources.clusters.kind import RenderedStage
from resources.errors import ClusterError, ServiceError
from resources.services import Services
from resources.storage import keys
from resources.storage.store import ClusterStore

_POLL_S = 1


def run_canaries(services: Services, stages: Mapping[str, Sequence[RenderedStage]], wait_s: float) -> list[Finding]:
    """Run the canaries for each cluster's stages, all at once, for at most `wait_s`. They are gone when this ends."""
    trials: list[_Trial] = []
    others: list[Finding] = []
    for cluster, rendered in stages.items():
        try:
            planned = services.clusters.kind(cluster).canaries(services.cluster(cluster), rendered)
        except ServiceError as error:
            planned = [Untried("a canary", str(error))]
        for each in planned:
            if isinstance(each, Untried):
                others.append(Finding(f"cluster {cluster}", each.title, None, each.why))
            else:
                trials.append(_Trial(services, cluster, each))
    failing: set[str] = set()
    with ExitStack() as removals:
        for trial in trials:
            removals.callback(trial.remove, failing)
            trial.start(wait_s)
        deadline = time.monotonic() + wait_s
        while waiting := [trial for trial in trials if not trial.findings]:
            time.sleep(_POLL_S)
            is_out_of_time = time.monotonic() > deadline
            for trial in waiting:
                trial.look(is_out_of_time)
    findings = [finding for trial in trials for finding in trial.findings]
    return sorted([*findings, *others], key=lambda finding: finding.subject)


def marked_canaries(services: Services, cluster: str) -> list[str]:
    """Name the canaries that have been started on a cluster, and not yet removed."""
    store = services.artifacts.store
    return [name for name in store.names(keys.CANARIES) if store.read(keys.canary_marker(name)) == cluster.encode()]


def remove_canary(services: Services, cluster: str, name: str) -> None:
    """Delete a canary, then what it wrote, and last its marker."""
    services.cluster(cluster).remove(name)
    stores: list[ClusterStore] = [services.artifacts.store]
    if _reaches_storage(services, cluster):
        stores.insert(0, services.artifacts.store_of(cluster))
    for store in stores:
        store.delete(keys.canary_folder(name))
        if not store.names(keys.CANARIES):
            store.delete(keys.CANARIES)


def _reaches_storage(services: Services, cluster: str) -> bool:
    return services.clusters.kind(cluster).scratch_output is None


class _Trial:
    """One canary, from its start to its removal. It has `findings` once it has ended."""

    def __init__(self, services: Services, cluster: str, canary: Canary) -> None:
        self._services = services
        self._cluster = cluster
        self._canary = canary
        self._subject = f"cluster {cluster}"
        self._name = f"canary-{secrets.token_hex(6)}"
        self._key = keys.canary_file(self._name)
        self._store = services.artifacts.store_of(cluster) if _reaches_storage(services, cluster) else None
        self.findings: list[Finding] = []

    def start(self, wait_s: float) -> None:
        """Mark the canary and submit it."""
        started = finding_of(self._subject, self._canary.title, partial(self._submit, wait_s))
        if not started.ok:
            self.findings.append(started)

    def look(self, is_out_of_time: bool) -> None:
        """Record the canary's outcome, if it has one by now."""
        found = finding_of(self._subject, self._canary.title, partial(self._outcome, is_out_of_time))
        if found.ok and found.detail is None:
            return
        if doubt := self._canary.doubt:
            seen = f"As it was run, {found.detail}." if found.ok else found.detail
            found = replace(found, ok=None, detail=f"{doubt}\n{seen}")
        self.findings.append(found)

    def remove(self, failing: set[str]) -> None:
        """Remove the canary. If that fails, it is one more finding.

        `failing` collects the clusters where it has, which are not waited for again.
        """
        check = f"removing {self._name}, which is left for `bench gc`"
        if self._cluster in failing:
            self.findings.append(Finding(self._subject, check, False, None))
            return
        removed = finding_of(self._subject, check, partial(remove_canary, self._services, self._cluster, self._name))
        if not removed.ok:
            failing.add(self._cluster)
            self.findings.append(removed)

    def _submit(self, wait_s: float) -> None:
        self._services.artifacts.store.write(keys.canary_marker(self._name), [self._cluster.encode()])
        uri = None
        if self._store:
            self._store.make_folder(keys.canary_folder(self._name))  # as a launch makes BENCH_OUTPUT
            uri = self._store.uri(self._key)
        self._canary.start(self._name, uri, wait_s)

    def _outcome(self, is_out_of_time: bool) -> str | None:
        did = self._canary.outcome(is_out_of_time)
        if did is None or self._store is None:
            return did
        if self._store.read(self._key) != self._name.encode():
            raise ClusterError(
                f"It wrote {self._store.uri(self._key)}, but we do not find that there. Its storage is not ours."
            )
        return f"{did}, and we read that back from {self._store.uri('').rstrip('/')}"
