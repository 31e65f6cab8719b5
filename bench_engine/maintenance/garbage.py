"""Find what this project has left behind: only what carries its label, or what its own attempts made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.config.values import duration_text
from bench_core.errors import BadInput
from bench_engine.launch.ownership import is_copied, is_ours, is_same_folder
from bench_engine.launch.standing_in import see_through
from bench_engine.maintenance.canaries import marked_canaries, remove_canary
from bench_engine.maintenance.conversions import Conversions
from resources.clusters import Cluster
from resources.services import Services

_UNMARKED_GRACE = timedelta(days=1)  # a launch may still train from its own conversion after another's replaced it

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Garbage:
    """One thing that `bench gc` can remove, with the reason and the way to remove it."""

    kind: str
    name: str
    reason: str
    remove: Callable[[], object]


def find_garbage(services: Services, cluster: str, warn: Warn) -> Iterator[Garbage]:
    """Find a cluster's leftovers and canaries, and its checkpoints that have failed, expired or been replaced.

    `warn` is told of each damaged file that is met. What only that file could show to be garbage is kept.
    """
    yield from leftovers(services, cluster, warn)
    for name in marked_canaries(services, cluster):
        reason = "`bench doctor --launch` has not removed it"
        yield Garbage("canary", name, reason, partial(remove_canary, services, cluster, name))
    yield from _checkpoints(services, cluster, warn)


def leftovers(services: Services, cluster: str, warn: Warn) -> Iterator[Garbage]:
    """Find a cluster's ended attempts, unowned workloads and abandoned leases. Removing these can lose nothing."""
    # Listed before the attempts are read: an attempt is recorded before its workload exists.
    connection = services.cluster(cluster)
    workloads = connection.workload_names() - set(marked_canaries(services, cluster))  # whose doctor may still wait
    leases = connection.abandoned_leases()
    pointers = list(services.attempts.pointers.read())
    for pointer in pointers:
        if pointer.damage:
            warn(pointer.damage)
    known = {pointer.attempt.run_name: pointer.attempt for pointer in pointers if pointer.attempt}
    unreadable = set()
    for name in workloads - known.keys():
        try:
            if (run_id := RUN_ID.search(name)) and (attempt := services.attempts.find(run_id[0])):
                known[name] = attempt
        except BadInput as error:
            warn(str(error))
            unreadable.add(name)
    for name, attempt in known.items():
        is_open_here = attempt.status == "running" and attempt.cluster == cluster
        if is_open_here and connection.has_ended(name) and is_ours(services, attempt):
            reason = "it has ended; if its launch died, its log and rows are stored first"
            yield Garbage("attempt", name, reason, partial(see_through, services, attempt))
    for name in sorted(workloads - unreadable):
        if _is_unowned(services, connection, name, known.get(name)):
            yield Garbage("workload", name, "no open attempt owns it", partial(connection.remove, name))
    for name, remove in leases.items():
        yield Garbage("lease", name, "its holder is gone", remove)


def open_workloads(services: Services, cluster: str) -> set[str]:
    """Name the workloads of a cluster's open attempts, whether or not their launches live."""
    attempts = filter(None, (pointer.attempt for pointer in services.attempts.pointers.read()))
    return {attempt.run_name for attempt in attempts if attempt.status == "running" and attempt.cluster == cluster}


def on_unknown_clusters(services: Services) -> list[str]:
    """Tell of each open attempt whose cluster has left `bench.yaml`, so that nothing can end its workload."""
    return [
        f"{attempt.run_name} may still run on {attempt.cluster}, which bench.yaml no longer has. Put that name back."
        for attempt in services.attempts.open_attempts()
        if attempt.status == "running"
        and attempt.belongs_to(services.attempts.environment)
        and attempt.cluster not in services.project.settings.clusters
    ]


def _is_unowned(services: Services, connection: Cluster, name: str, attempt: Attempt | None) -> bool:
    """Say whether a workload is ours, and no longer wanted. `attempt` is its own, if our store has that."""
    if attempt:
        return attempt.status != "running" and is_ours(services, attempt)
    if not RUN_ID.search(name):
        return True  # no launch made it
    # A copy of the project has the same label, and its records are not in our store.
    return not connection.is_shared and connection.runs_from_this_folder(name) is not False


def _checkpoints(services: Services, cluster: str, warn: Warn) -> Iterator[Garbage]:
    pointers = list(services.attempts.pointers.read())
    any_may_be_in_use = any(pointer.damage for pointer in pointers)
    open_cells = {pointer.run_id: pointer.attempt.cell for pointer in pointers if pointer.attempt}
    checkpoints = services.artifacts.checkpoints(cluster)
    retention_s = services.project.settings.checkpoint_retention
    for model in checkpoints.models():
        conversions = Conversions(services.attempts, model, warn)
        for address, run_id in checkpoints.folders(model):
            attempt = conversions.find(run_id, open_cells.get(run_id) or checkpoints.converting_cell(address, run_id))
            if not attempt or attempt.cluster != cluster or attempt.status == "running":
                continue
            if any_may_be_in_use and attempt.status == "succeeded":
                continue
            uri = checkpoints.uri(address, run_id)
            if is_copied(services, attempt) and is_same_folder(uri, attempt.checkpoint_uri or ""):
                continue  # the record was copied, and the checkpoint is still the original's
            try:
                used_at = checkpoints.last_used(address, run_id)
            except BadInput as error:
                warn(str(error))
                continue
            reason = _reason_to_delete(attempt, used_at, retention_s)
            if reason and not conversions.is_needed(attempt):  # last, since it may read many records
                remove = partial(_delete_checkpoint, services, cluster, address, run_id, used_at)
                yield Garbage("checkpoint", uri, reason, remove)


def _reason_to_delete(conversion: Attempt, used_at: datetime | None, retention_s: float) -> str | None:
    """Say why a conversion's checkpoint is garbage, if it is. `used_at` is None unless the marker names it."""
    now = datetime.now(UTC)
    if used_at:
        is_expired = (now - used_at).total_seconds() > retention_s
        return f"unused for over {duration_text(retention_s)}" if is_expired else None
    if conversion.status != "succeeded":
        return f"its conversion {'failed' if conversion.failure else 'was cancelled'}"
    if now - datetime.fromisoformat(conversion.ended_at or conversion.created_at) > _UNMARKED_GRACE:
        return "a later conversion replaced it"
    return None


def _delete_checkpoint(services: Services, cluster: str, address: str, run_id: str, used_at: datetime | None) -> None:
    checkpoints = services.artifacts.checkpoints(cluster)
    if checkpoints.last_used(address, run_id) == used_at:  # else a launch has taken it up since it was listed
        checkpoints.delete(address, run_id)
