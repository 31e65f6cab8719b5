"""Check access to all that some cells need, and launch nothing."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_engine.launch.preflight import (
    check_artifacts,
    check_metrics_bucket,
    offline_checks,
    rehearse,
    representatives,
)
from bench_engine.records.ledger import Ledger
from resources.errors import ServiceError
from resources.services import Services
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS


@dataclass(frozen=True)
class Finding:
    """The outcome of one of `bench doctor`'s checks."""

    subject: str
    check: str
    ok: bool
    detail: str | None


def examine(services: Services, cells: Sequence[Cell], clusters: Sequence[str]) -> Iterator[Finding]:
    """Check the storage, the warehouse and the clusters, and then the cells' stages and images on those that passed."""
    project = services.project
    storage = _finding("project", "artifacts", partial(check_artifacts, services))
    yield storage
    yield _finding("project", "warehouse", partial(_warehouse, services))
    if not storage.ok:
        return  # connecting to a cluster may need the project's id, which is stored there
    usable = set()
    for name in clusters:
        findings = list(_cluster(services, name))
        yield from findings
        if all(finding.ok for finding in findings):
            usable.add(name)
    images: dict[str, str] = {}
    for cell in representatives(cells):
        for name in cell.stages:
            if project.cluster_name(cell, name) not in usable:
                continue
            checks: list[Callable[[], object]] = [
                *offline_checks(services, cell, name),
                partial(check_metrics_bucket, services, cell, name),
                partial(rehearse, services, cell, name),
            ]
            accepted = _finding(cell.key, f"{name} is accepted", *checks)
            yield accepted
            if accepted.ok and _is_pulled(services, cell, name):
                images[project.image_ref(cell, cell.night_at())] = cell.image
    for reference, image in images.items():
        yield _finding(f"image {image}", reference, partial(_digest, services, reference))


def _warehouse(services: Services) -> str:
    services.warehouse.check()
    no_run = RunKey(f"probe-{secrets.token_hex(8)}", "2000-01-01")
    services.warehouse.replace(ATTEMPTS, {no_run: []})  # a write that changes nothing
    if pending := Ledger(services).pending():
        return f"{services.warehouse.name}; the rows of {len(pending)} attempts wait for the next run"
    return services.warehouse.name


def _cluster(services: Services, name: str) -> Iterator[Finding]:
    subject = f"cluster {name}"
    configured = _finding(subject, "settings", partial(services.project.require, "clusters", name))
    yield configured
    if not configured.ok:
        return
    passed = set()
    for check in services.clusters.kind(name).health_checks(services.cluster(name), services.artifacts):
        if check.after is None or check.after in passed:
            finding = _finding(subject, check.name, check.run)
            if finding.ok:
                passed.add(check.name)
            yield finding


def _is_pulled(services: Services, cell: Cell, stage: StageName) -> bool:
    """Say whether the stage's cluster gets its image from a registry."""
    kind = services.clusters.kind_for(cell, stage)
    return kind.runs_images and kind.takes_digest(services.recipes.resolve(cell), stage)


def _digest(services: Services, text: str) -> str:
    found = services.registry.look_up(text)
    if not found.digest:
        raise BadInput(found.problem)
    return found.digest


def _finding(subject: str, check: str, *steps: Callable[[], object]) -> Finding:
    """Run the steps of one check until one raises. If the last returns text, that is the detail."""
    try:
        details = [step() for step in steps]
    except (BadInput, ServiceError, OSError) as error:
        return Finding(subject, check, False, str(error))
    return Finding(subject, check, True, details[-1] if isinstance(details[-1], str) else None)
