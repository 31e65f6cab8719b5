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
    local_checks,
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
    subject: str
    check: str
    ok: bool
    detail: str | None


def examine(services: Services, cells: Sequence[Cell], clusters: Sequence[str]) -> Iterator[Finding]:
    project = services.project
    yield (storage := _finding("project", "artifacts", partial(check_artifacts, services)))
    yield _finding("project", "warehouse", partial(_warehouse, services))
    usable = set()
    for name in clusters if storage.ok else ():
        findings = list(_cluster(services, name))
        yield from findings
        usable |= {name} if all(finding.ok for finding in findings) else set()
    images: dict[str, str] = {}
    for cell in representatives(cells):
        for name in cell.stages:
            if project.cluster_name(cell, name) not in usable:
                continue
            checks: list[Callable[[], object]] = [
                *local_checks(services, cell, name),
                partial(check_metrics_bucket, services, cell, name),
                partial(rehearse, services, cell, name),
            ]
            yield (accepted := _finding(cell.key, f"{name} is accepted", *checks))
            if accepted.ok and _is_pulled(services, cell, name):
                images[project.image_ref(cell, cell.night_at())] = cell.image
    for reference, image in images.items():
        yield _finding(f"image {image}", reference, partial(_digest, services, reference))


def _warehouse(services: Services) -> str:
    services.warehouse.check()
    services.warehouse.replace(
        ATTEMPTS, {RunKey(f"probe-{secrets.token_hex(8)}", "2000-01-01"): []}
    )  # a write that changes nothing
    owed = len(Ledger(services).pending())
    return services.warehouse.name + f"; the rows of {owed} attempts wait for the next run" * bool(owed)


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
    try:
        details = [step() for step in steps]
    except (BadInput, ServiceError, OSError) as error:
        return Finding(subject, check, False, str(error))
    return Finding(subject, check, True, details[-1] if isinstance(details[-1], str) else None)
