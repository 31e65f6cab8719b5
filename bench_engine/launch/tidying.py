"""What is left to do once an attempt's record is closed. Doing it twice does no harm."""

from collections.abc import Callable

from bench_core.attempts.attempt import Attempt
from bench_engine.launch.ownership import is_ours
from bench_engine.launch.profiling import collect_profile
from bench_engine.launch.unreported import mark_unreported
from bench_engine.records.ledger import Ledger
from resources.errors import ClusterError
from resources.full_disk import is_full, written_folders
from resources.services import Services
from resources.storage import keys


def tidy(ledger: Ledger, attempt: Attempt, say: Callable[[str], None]) -> bool:
    """Mark a closed attempt's checkpoint, remove its workload, and store its profile and rows. Says if it is gone.

    The rows are stored here, since no asset comes for those of an attempt that was adopted in passing.
    """
    services = ledger.services
    try:
        if attempt.checkpoint_address and attempt.status == "succeeded":
            services.artifacts.checkpoints(attempt.cluster or "").mark(attempt.checkpoint_address, attempt)
        is_changed = attempt.arm == "candidate" or attempt.is_probe
        if is_changed and attempt.stage == "train" and attempt.checkpoint_uri:
            cluster = attempt.recipe["convert"].get("cluster") or attempt.cluster or ""
            services.artifacts.checkpoints(cluster).note_any_writing(attempt)
    finally:
        is_removed = _remove(services, attempt, say)  # before the warehouse, which may keep us waiting
    collect_profile(services, attempt, say)  # first, since it tells which steps the row leaves out
    ledger.try_to_store(attempt, say)
    services.attempts.store.drop_copy(services.attempts.key(attempt))
    if attempt.gives_rows and any(map(is_full, written_folders(services.project))):
        mark_unreported(services, attempt)  # its launch is about to fail, and the next must not run it again
    return is_removed


def finish_tidying(ledger: Ledger, attempt: Attempt, say: Callable[[str], None]) -> None:
    """Do what a launch that died has left undone of a closed attempt, for the retry that takes that as its outcome."""
    pointers = ledger.attempts.pointers
    for pointer in list(pointers.read(keys.subject(attempt))):
        if pointer.run_id == attempt.run_id and is_ours(ledger.services, attempt):
            pointers.settle(attempt, pointer.key, is_removed=tidy(ledger, attempt, say))


def _remove(services: Services, attempt: Attempt, say: Callable[[str], None]) -> bool:
    try:
        services.cluster(attempt.cluster or "").remove(attempt.run_name)
    except ClusterError as error:
        say(f"{attempt.run_name} is left for the next launch, or for `bench gc`. {error}")
        return False
    return True
