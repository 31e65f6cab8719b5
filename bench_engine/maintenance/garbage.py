"""Find what this project has left behind: only what carries its label, or what its own attempts made."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from bench_core.attempts.attempt import Attempt
from bench_core.config.values import duration_text
from bench_engine.launch.launcher import Launcher
from bench_engine.launch.supervision import Bystander
from bench_engine.records.ledger import Ledger
from resources.services import Services

_UNMARKED_GRACE = timedelta(days=1)  # a launch may still train from its own conversion after another's replaced it


@dataclass(frozen=True)
class Garbage:
    """One thing that `bench gc` can remove, with the reason and the way to remove it."""

    kind: str
    name: str
    reason: str
    remove: Callable[[], object]


def find_garbage(services: Services, cluster: str) -> Iterator[Garbage]:
    """Find a cluster's leftovers, and its checkpoints that have failed, expired or been replaced."""
    yield from leftovers(services, cluster)
    attempts = [a for folder, run_id in services.attempts.stored() if (a := services.attempts.read(folder, run_id))]
    yield from _checkpoints(services, cluster, attempts, {a.checkpoint_uri for a in attempts if a.status == "running"})


def leftovers(services: Services, cluster: str) -> Iterator[Garbage]:
    """Find a cluster's ended attempts, unowned workloads and abandoned leases. Removing these can lose nothing."""
    # Listed before the attempts are read: an attempt is recorded before its workload exists.
    connection = services.cluster(cluster)
    workloads = connection.workload_names()
    leases = connection.abandoned_leases()
    running = [attempt for attempt in services.attempts.open_attempts() if attempt.status == "running"]
    for attempt in running:
        if attempt.cluster == cluster and connection.has_ended(attempt.run_name):
            reason = "it has ended; if its launch died, its log and rows are stored first"
            yield Garbage("attempt", attempt.run_name, reason, partial(see_through, services, attempt))
    for name in sorted(workloads - {attempt.run_name for attempt in running}):
        yield Garbage("workload", name, "no open attempt owns it", partial(connection.remove, name))
    for name, remove in leases.items():
        yield Garbage("lease", name, "its holder is gone", remove)


def _checkpoints(
    services: Services, cluster: str, attempts: list[Attempt], in_use: set[str | None]
) -> Iterator[Garbage]:
    conversions = {a.run_id: a for a in attempts if a.checkpoint_address and a.cluster == cluster and a.ended_at}
    checkpoints = services.artifacts.checkpoints(cluster)
    retention_s = services.project.settings.checkpoint_retention
    for address, run_id in checkpoints.folders({attempt.recipe["model"] for attempt in conversions.values()}):
        attempt = conversions.get(run_id)
        uri = checkpoints.uri(address, run_id)
        if attempt is None or uri in in_use:
            continue
        used_at = checkpoints.last_used(address, run_id)
        if reason := _reason_to_delete(attempt, used_at, retention_s):
            yield Garbage(
                "checkpoint", uri, reason, partial(_delete_checkpoint, services, cluster, address, run_id, used_at)
            )


def _reason_to_delete(conversion: Attempt, used_at: datetime | None, retention_s: float) -> str | None:
    """Say why a conversion's checkpoint is garbage, if it is. `used_at` is None unless the marker names it."""
    now = datetime.now(UTC)
    if used_at:
        is_expired = (now - used_at).total_seconds() > retention_s
        return f"unused for over {duration_text(retention_s)}" if is_expired else None
    if conversion.status != "succeeded":
        return f"its conversion {'failed' if conversion.failure else 'was cancelled'}"
    if now - datetime.fromisoformat(conversion.ended_at or "") > _UNMARKED_GRACE:
        return "a later conversion replaced it"
    return None


def _delete_checkpoint(services: Services, cluster: str, address: str, run_id: str, used_at: datetime | None) -> None:
    checkpoints = services.artifacts.checkpoints(cluster)
    if checkpoints.last_used(address, run_id) == used_at:  # else a launch has taken it up since it was listed
        checkpoints.delete(address, run_id)


def see_through(services: Services, attempt: Attempt, say: Callable[[str], None] = lambda message: None) -> None:
    """Supervise and close an attempt whose launch has died. If that lives, it keeps the lease and does so itself."""
    lease_timeout_s = services.clusters.kind(attempt.cluster or "").lease_timeout_s
    deadline = time.monotonic() + 1.2 * lease_timeout_s + 2
    launcher = Launcher(Ledger(services), attempt, Bystander(attempt.dagster_run_id, say))
    while not launcher.rescue() and time.monotonic() < deadline:
        time.sleep(0.5)
