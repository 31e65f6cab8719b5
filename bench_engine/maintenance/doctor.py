"""Check access to all that some cells need. Only when asked does it launch anything, and then only canaries."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from bench_core.cell import Cell
from bench_core.config.accepted_file import AcceptedFile
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.config.suite_file import StageName
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.project import Project
from bench_engine.launch.cost import never_under_the_cap
from bench_engine.launch.plan import plan_stage
from bench_engine.launch.preflight import (
    check_artifacts,
    check_metrics_bucket,
    offline_checks,
    rehearse,
    representatives,
)
from bench_engine.maintenance.canaries import run_canaries
from bench_engine.maintenance.finding import Finding, finding_of
from bench_engine.records.ledger import Ledger
from resources.clusters.kind import RenderedStage
from resources.services import Services
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS


def examine(
    services: Services, cells: Sequence[Cell], clusters: Sequence[str], canary_wait_s: float | None = None
) -> Iterator[Finding]:
    """Check the storage, the warehouse and the clusters, and then the cells' stages and images on those that passed.

    Given `canary_wait_s`, it ends by running canaries for the accepted stages, and waits that long for them.
    """
    project = services.project
    storage = finding_of("project", "artifacts", partial(check_artifacts, services))
    yield storage
    yield finding_of("project", "warehouse", partial(_warehouse, services))
    yield from (finding for finding in _settings(services.project) if not finding.ok)
    if not storage.ok:
        return  # connecting to a cluster may need the project's id, which is stored there
    usable: dict[str, list[RenderedStage]] = {}  # each with its accepted stages
    for name in clusters:
        findings = list(_cluster(services, name))
        yield from findings
        if all(finding.ok for finding in findings):
            usable[name] = []
    images: dict[str, str] = {}
    for cell in representatives(cells):
        for problem in never_under_the_cap(project, [cell]):
            yield Finding(cell.key, "fits the cap", False, problem)
        for name in cell.stages:
            cluster = project.cluster_name(cell, name)
            if cluster not in usable:
                continue
            checks: list[Callable[[], object]] = [
                *offline_checks(services, cell, name),
                partial(check_metrics_bucket, services, cell, name),
                partial(rehearse, services, cell, name),
            ]
            accepted = finding_of(cell.key, f"{name} is accepted", *checks)
            yield accepted
            if not accepted.ok:
                continue
            planned = plan_stage(services, cell, name, cell.night_at())
            stage = RenderedStage(f"{cell.key}'s {name}", planned.workload, planned.submissions)
            usable[cluster].append(stage)
            for check in services.clusters.kind(cluster).stage_checks(services.cluster(cluster), stage):
                yield finding_of(cell.key, f"{name}'s {check.name}", check.run)
            if _is_pulled(services, cell, name):
                images[project.image_ref(cell, cell.night_at())] = cell.image
    for reference, image in images.items():
        yield finding_of(f"image {image}", reference, partial(_digest, services, reference))
    if canary_wait_s is not None:
        yield from run_canaries(services, usable, canary_wait_s)


def _settings(project: Project) -> Iterator[Finding]:
    """Check the files of decisions, and in `prod` each notifier's settings. Nothing is sent, so a pass says little."""
    for read in (Corrections.read, QuarantineFile.read, AcceptedFile.read):
        yield finding_of("project", "files", partial(read, project.root))
    if project.settings.environment == "prod":
        for name in project.settings.notifiers:
            checks = (partial(project.require, "notifiers", name), partial(_has_an_address, project, name))
            yield finding_of(f"notifier {name}", "settings", *checks)


def _has_an_address(project: Project, name: str) -> None:
    notifier = project.settings.notifiers[name]
    key, address = ("url", notifier.url) if notifier.kind == "slack" else ("api", notifier.api)
    if not address.strip().startswith(("https://", "http://")):
        raise BadInput(f"Its `{key}` does not start with https://.")


def _warehouse(services: Services) -> str:
    services.warehouse.check()
    no_run = RunKey(f"probe-{secrets.token_hex(8)}", "2000-01-01")
    services.warehouse.replace(ATTEMPTS, {no_run: []})  # a write that changes nothing
    if pending := Ledger(services).pending():
        return f"{services.warehouse.name}; the rows of {len(pending)} attempts wait for the next run"
    return services.warehouse.name


def _cluster(services: Services, name: str) -> Iterator[Finding]:
    subject = f"cluster {name}"
    configured = finding_of(subject, "settings", partial(services.project.require, "clusters", name))
    yield configured
    if not configured.ok:
        return
    passed = set()
    for check in services.clusters.kind(name).health_checks(services.cluster(name), services.artifacts):
        if check.after is None or check.after in passed:
            finding = finding_of(subject, check.name, check.run)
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
