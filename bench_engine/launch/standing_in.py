"""Look after an attempt in place of its own launch."""

import time
from collections.abc import Callable

from bench_core.attempts.attempt import Attempt
from bench_engine.launch.launcher import Launcher
from bench_engine.launch.ownership import is_ours
from bench_engine.launch.supervision import Bystander
from bench_engine.records.ledger import Ledger
from resources.services import Services


def takeover_s(services: Services, attempt: Attempt) -> float:
    """Give how long it may take to get the lease of an attempt whose launch has died."""
    return 1.2 * services.clusters.kind(attempt.cluster or "").lease_timeout_s


def see_through(services: Services, attempt: Attempt, say: Callable[[str], None] = lambda message: None) -> None:
    """Supervise and close an attempt whose launch has died. If that lives, it keeps the lease and does so itself."""
    if not is_ours(services, attempt):
        say(f"{attempt.run_id} is left to the project that launched it.")
        return
    deadline = time.monotonic() + takeover_s(services, attempt) + 2
    launcher = Launcher(Ledger(services), attempt, Bystander(attempt.dagster_run_id, say))
    while not launcher.rescue() and time.monotonic() < deadline:
        time.sleep(0.5)
