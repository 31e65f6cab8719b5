"""Find the open attempts that this project would have to see through, if their launches have died."""

from collections.abc import Callable, Iterator

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_engine.launch.ownership import is_ours
from resources.clusters import Cluster
from resources.services import Services
from resources.storage import keys
from resources.storage.pointers import Pointer


def left_for(services: Services, draft: Attempt, say: Callable[[str], None]) -> Iterator[tuple[Attempt, Pointer]]:
    """Give our attempts that are open for the draft's work. Call it with the lease, which shows their launches dead.

    Raises `BadInput` while a workload runs whose record cannot be read, so that nothing starts beside it.
    """
    cluster = services.cluster(draft.cluster or "")
    for pointer in list(services.attempts.pointers.read(keys.subject(draft))):
        if pointer.attempt:
            if is_ours(services, pointer.attempt):
                yield pointer.attempt, pointer
        elif name := live_workload(cluster, pointer):
            fault = pointer.damage or f"The record of {pointer.run_id} is missing. Restore it."
            raise BadInput(f"{fault} Its workload {name} still runs, so no other starts until that has ended.")
        elif pointer.damage:
            say(pointer.damage)
        elif not pointer.run_id:
            services.attempts.pointers.delete(pointer.key)


def restore_pointer(services: Services, attempt: Attempt) -> None:
    """Point to a running attempt again, if its pointer has been deleted. Call it with the lease."""
    pointers = services.attempts.pointers
    if any(pointer.run_id == attempt.run_id for pointer in pointers.read(keys.subject(attempt))):
        return
    if (stored := services.attempts.get(attempt.cell, attempt.run_id)) and stored.status == "running":
        pointers.write(stored)


def holding_slots(services: Services, cluster: str) -> Iterator[Attempt]:
    """Give our open attempts on a cluster that are running, or whose workloads still are."""
    for attempt in services.attempts.open_attempts():
        if attempt.cluster != cluster or not is_ours(services, attempt):
            continue
        if attempt.status == "running" or not services.cluster(cluster).has_ended(attempt.run_name):
            yield attempt


def live_workload(cluster: Cluster, pointer: Pointer) -> str | None:
    """Name the workload of a pointer's run, if it has not ended. This needs no record."""
    if not pointer.run_id:
        return None
    names = (name for name in cluster.workload_names() if name.endswith(pointer.run_id))
    return next((name for name in names if not cluster.has_ended(name)), None)
