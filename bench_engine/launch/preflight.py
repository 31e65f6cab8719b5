"""Refuse a launch that cannot end in a row, before any of its stages has cost anything."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from bench_core.cell import Cell
from bench_core.config.environment import Unset, expand, placeholder_in
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_engine.launch.cost import never_under_the_cap
from bench_engine.launch.own_files import bucket_of
from bench_engine.launch.plan import expandable_values, plan_stage
from bench_engine.records.ledger import Ledger
from resources.errors import ClusterError, Unreachable
from resources.services import Services
from resources.storage import keys
from resources.storage.folder import FolderStore
from resources.storage.store import probe

_RETRY_TIMEOUT_S = 20


def preflight(ledger: Ledger, cells: Iterable[Cell]) -> None:
    """Raise unless the cells' settings, storage, warehouse and clusters would all accept a launch.

    All that needs no network comes first, so a placeholder's host is never contacted.
    """
    services = ledger.services
    stages = [(cell, name) for cell in representatives(cells) for name in cell.stages]
    _run_all(check for cell, name in stages for check in offline_checks(services, cell, name))
    _run_all(partial(plan_stage, services, cell, name, cell.night_at()) for cell, name in stages)
    check_artifacts(services)
    ledger.check()
    for cluster in {services.project.cluster_name(cell, name) for cell, name in stages if name == "convert"}:
        probe(services.artifacts.store_of(cluster))  # we write the marker there, hours from now
    _run_all(
        partial(check, services, cell, name) for cell, name in stages for check in (check_metrics_bucket, rehearse)
    )


def representatives(cells: Iterable[Cell]) -> list[Cell]:
    """Pick one cell of each sweep, whose points differ only in their variables.

    Every point of a Helm recipe is kept, since a chart may differ in anything.
    """
    chosen = {}
    for cell in cells:
        point = cell.point if cell.uses_helm else None
        chosen[cell.suite_name, cell.index, cell.hardware, cell.image, point] = cell
    return list(chosen.values())


def offline_checks(services: Services, cell: Cell, name: StageName) -> list[Callable[[], object]]:
    """List the checks of a stage that need no network. Each raises `BadInput`."""
    return [
        partial(services.project.require, "clusters", services.project.cluster_name(cell, name)),
        partial(services.project.require, "images", cell.image),
        partial(_check_values, services, cell, name),
        partial(_check_cap, services, cell, name),
    ]


def check_artifacts(services: Services) -> str:
    """Check that the project's own store can be written, and give its address."""
    if not isinstance(store := services.artifacts.store, FolderStore):
        return probe(store)
    nearest = next(folder for folder in (store.root, *store.root.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise services.project.document.error(("artifacts",), f"{nearest} is not a folder that can be written.")
    return store.uri("")


def check_metrics_bucket(services: Services, cell: Cell, name: StageName) -> None:
    """Check that we may read the bucket of a stage's `metrics`, or the run would end with its steps out of reach."""
    if bucket := _metrics_bucket(services, cell, name):
        store = services.artifacts.bucket(bucket)
        key = keys.new_probe()
        store.has_data(key)
        store.read(key)


def rehearse(services: Services, cell: Cell, name: StageName) -> None:
    """Ask a stage's cluster whether it would accept the workload, and start nothing."""
    planned = plan_stage(services, cell, name, cell.night_at())
    try:
        services.cluster(planned.cluster).rehearse(planned.workload, planned.variables, _RETRY_TIMEOUT_S)
    except Unreachable:
        raise
    except ClusterError as error:
        raise BadInput(f"{cell.place(name)}: {error}") from None


def _check_values(services: Services, cell: Cell, name: StageName) -> None:
    for below, value in expandable_values(cell, name).items():
        if message := placeholder_in(value):
            raise BadInput(f"{cell.place(name, *below)}: {message}")
    with suppress(Unset):  # planning reports it
        _metrics_bucket(services, cell, name)


def _check_cap(services: Services, cell: Cell, name: StageName) -> None:
    if services.project.catalogue.hardware(cell.hardware_for(name)).why_unbounded and cell.suite.chip_hours_cap:
        raise BadInput("\n".join(never_under_the_cap(services.project, [cell])))


def _metrics_bucket(services: Services, cell: Cell, name: StageName) -> str | None:
    output = services.project.storage_of(services.project.cluster_name(cell, name))
    pattern = expand(cell.stages[name].metrics or "", {"output": f"{output}/{keys.ATTEMPTS}"})
    try:
        return bucket_of(pattern)
    except BadInput as error:
        raise BadInput(f"{cell.place(name, 'metrics')}: {error}") from None


def _run_all(checks: Iterable[Callable[[], object]]) -> None:
    """Run every check, and raise one `BadInput` with all their faults."""
    faults: dict[str, None] = {}
    for check in checks:
        try:
            check()
        except BadInput as error:
            faults |= dict.fromkeys(str(error).splitlines())
    if faults:
        raise BadInput("\n".join(faults))
