"""What every kind of cluster offers: leases, slots, and workloads that outlive whoever launched them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload


@dataclass(frozen=True, kw_only=True)
class State:
    """What is known of a workload at one moment. Times are seconds since the epoch."""

    started_at: float | None = None  # after an eviction, when it started again
    ended_at: float | None = None
    run_s: float | None = None  # of all its starts. None if its times contradict each other, or are lost
    run_s_doubt: str | None = None  # a warning, if the cluster could not tell how long some pods ran
    ending: Ending | None = None  # once it has ended, and its log is whole
    note: str | None = None  # why its output may not be coming
    pods: frozenset[str] | None = None  # those whose lines in the log are current
    turns: tuple[frozenset[str], ...] = ()  # the pods of jobs that run one after another. Later ones may be empty yet
    servers: frozenset[str] = frozenset()  # the pods that it can succeed without
    vanished: frozenset[str] = frozenset()  # the pods that went, with their logs, while no launch watched
    was_evicted: bool = False  # and has started again, in the folders that the earlier start had used
    image_digest: str | None = None
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Glance:
    """How a workload stands, to somebody who only looks."""

    phase: Literal["absent", "queued", "running", "ended"]
    note: str | None = None  # what it waits for


class Lease(Protocol):
    """The sole right to act on some work, which its holder may lose."""

    def is_certain(self) -> bool:
        """Say whether we surely still hold it. Raises `LeaseLost` once another launch has taken it."""

    def confirm(self) -> None:
        """Wait until we surely hold it, or raise `LeaseLost`."""

    def release(self) -> None:
        """Give it up, so that another launch can take it."""


class Follower(Protocol):
    """Watches one workload, and saves its output."""

    def state(self) -> State:
        """Give what is known of the workload, without waiting out an outage. Ask often, so that its log grows."""

    def stop(self, ending: Ending) -> State:
        """End the workload, unless it has ended. Returns when its log is whole. Remove it next."""


class Cluster(Protocol):
    """The client of one cluster. Another process may follow or remove what this one has submitted."""

    is_shared: bool  # whether every checkout of the project sees the same workloads and leases

    def runs_from_this_folder(self, workload_name: str) -> bool | None:
        """Say whether a running workload was started from this project's folder, or from another.

        Gives None if it is not running, or if the cluster cannot tell.
        """

    def try_lease(self, name: str) -> Lease | None:
        """Take the sole right to act on something, unless another has it.

        It lasts until it is released or this process dies.
        """

    def is_leased(self, name: str) -> bool | None:
        """Say whether a living process holds a lease, without taking it. Gives None if that cannot be told yet."""

    def try_slot(self, workload_name: str) -> bool:
        """Reserve one of `max_concurrent` slots. Once submitted, the workload keeps it for as long as it lasts."""

    def rehearse(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> None:
        """Raise whatever `submit` would, and start nothing."""

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None:
        """Start a workload in the slot that `try_slot` has reserved for it, with `log` as the file for its output."""

    def follow(self, workload: Workload, log: Path, lease: Lease) -> AbstractContextManager[Follower]:
        """Watch a workload that any process submitted. Its output is appended to `log`."""

    def glance(self, workload_name: str) -> Glance:
        """Look once at a workload. This needs no lease, changes nothing, and does not wait out an outage."""

    def output(self, workload_name: str, log: Path, is_enough: Callable[[], bool]) -> Iterator[bytes]:
        """Give a workload's output from its start, and go on until `is_enough` says so.

        This needs no lease, and leaves `log` as it is. That file may be missing, if the launch is elsewhere.
        """

    def has_ended(self, workload_name: str) -> bool:
        """Say whether a workload has ended, or does not exist."""

    def workload_names(self) -> set[str]:
        """List this project's workloads, including those of which only a part is left."""

    def abandoned_leases(self) -> dict[str, Callable[[], object]]:
        """List the leases that would stay for ever.

        Each comes with a function that removes it, unless it has been taken again.
        """

    def remove(self, workload_name: str) -> None:
        """Delete whatever is left of a workload, and free its slot."""
