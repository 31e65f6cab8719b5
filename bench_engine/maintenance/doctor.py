"""Check access to all that some cells need, and launch nothing."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from bench_core.cell import Cell
from bench_core.config.project_file import KubernetesSettings
from bench_core.errors import BadInput
from bench_core.manifests.pod import never_pulls
from bench_engine.launch.preflight import (
    check_artifacts,
    check_cluster_storage,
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
            settings = project.cluster_settings(cell, name)
            if (
                accepted.ok
                and settings.kind == "kubernetes"
                and not never_pulls(settings, services.recipes.resolve(cell), name)
            ):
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
    subject, settings = f"cluster {name}", services.project.settings.clusters[name]
    yield (configured := _finding(subject, "settings", partial(services.project.require, "clusters", name)))
    if not configured.ok or not isinstance(settings, KubernetesSettings):
        return
    from resources.clusters.kubernetes import health

    api = health.api_of(services.cluster(name))
    yield (reached := _finding(subject, "access", partial(health.version, api)))
    if reached.ok:
        yield from (_finding(subject, check, run) for check, run in health.checks(api, settings).items())
    if services.project.shares_storage(name):
        yield _finding(subject, "storage", partial(check_cluster_storage, services, name))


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
