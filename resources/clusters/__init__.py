"""What every kind of cluster offers: leases, slots, and workloads that outlive whoever launched them."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload


@dataclass(frozen=True, kw_only=True)
class State:
    """Times are seconds since the epoch."""

    started_at: float | None = None  # after an eviction, when it started again
    ended_at: float | None = None
    run_s: float | None = None  # without the waits after evictions
    ending: Ending | None = None  # once it has ended, and its log is whole
    note: str | None = None  # why its output may not be coming
    pods: frozenset[str] | None = None  # those whose lines in the log are current
    was_evicted: bool = False
    image_digest: str | None = None
    nodes: tuple[str, ...] = ()


class Lease(Protocol):
    def is_certain(self) -> bool:
        """False while it may have expired. Raises `LeaseLost` once it has been taken."""

    def confirm(self) -> None:
        """Returns when it is certain."""

    def release(self) -> None: ...


class Follower(Protocol):
    def state(self) -> State:
        """Returns at once."""

    def stop(self, ending: Ending) -> State:
        """End the workload, unless it has ended. Returns when its log is whole. Remove it next."""


class Cluster(Protocol):
    def try_lease(self, name: str) -> Lease | None:
        """The sole right to act on something, until it is released or this process dies."""

    def try_slot(self, workload_name: str) -> bool:
        """Reserve one of `max_concurrent` slots. Once submitted, the workload keeps it for as long as it lasts."""

    def rehearse(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> None:
        """Raise whatever `submit` would, and start nothing."""

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None: ...

    def follow(self, workload: Workload, log: Path, lease: Lease) -> AbstractContextManager[Follower]:
        """Watch a workload that any process submitted. Its output is appended to `log`."""

    def has_ended(self, workload_name: str) -> bool:
        """True also if there is no such workload."""

    def workload_names(self) -> set[str]:
        """This project's workloads, and those of which any part is left."""

    def abandoned_leases(self) -> dict[str, Callable[[], object]]:
        """Leases that would stay for ever, each with a way to remove it unless it has been taken again."""

    def remove(self, workload_name: str) -> None:
        """Delete whatever is left of a workload, and free its slot."""
