"""Keep two processes from working on one question."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench_core.cell import Cell
from resources.services import Services

_POLL_S = 0.5


@contextmanager
def alone(services: Services, cell: Cell, name: str, on_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold a lease on a cell's cluster. It tells a question whose process has died from one that is under way."""
    cluster = services.cluster(services.project.cluster_name(cell, cell.measured_stage))
    if not (lease := cluster.try_lease(name)):
        on_waiting()
    while not lease:
        time.sleep(_POLL_S)
        lease = cluster.try_lease(name)
    try:
        yield
    finally:
        lease.release()
