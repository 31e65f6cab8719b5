"""What every kind of cluster offers: leases, slots, and workloads that outlive whoever launched them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench_core.verdict import Ending
from bench_core.workload import Workload


@dataclass(frozen=True)
class State:
    """Times are seconds since the epoch."""

    started_at: float | None = None
    ended_at: float | None = None
    ending: Ending | None = None  # once it has ended, and its log is whole
    note: str | None = None  # what it is waiting for


class Lease(Protocol):
    def release(self) -> None: ...


class Follower(Protocol):
    def state(self) -> State:
        """Returns at once."""

    def stop(self, ending: Ending) -> State:
        """End the workload, unless it has ended. Returns when nothing of it runs and its log is whole."""


class Cluster(Protocol):
    def try_lease(self, name: str) -> Lease | None:
        """The sole right to act on something, until it is released or this process dies."""

    def try_slot(self, workload_name: str) -> bool:
        """Reserve one of `max_concurrent` slots. Once submitted, the workload keeps it for as long as it lasts."""

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None: ...

    def follow(self, workload: Workload, log: Path) -> AbstractContextManager[Follower]:
        """Watch a workload that any process submitted. Its output is appended to `log`."""

    def remove(self, workload_name: str) -> None:
        """Delete whatever is left of a workload, and free its slot."""
