"""Make an attempt's workload, and the variables that tell it where to read and write."""

from dataclasses import replace

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from resources.services import Services
from resources.storage import keys


def workload_for(services: Services, attempt: Attempt, cluster: str) -> Workload:
    """Make the workload, ready to submit."""
    workload = Workload.of(attempt, services.project.catalogue)
    if not workload.stage.helm:
        return workload
    cell = services.project.cells[attempt.cell]
    output = output_uri(services, attempt, cluster)
    release = services.recipes.render(cell, attempt.stage, release=workload.name, image=workload.image, output=output)
    return replace(workload, release=release)


def output_uri(services: Services, attempt: Attempt, cluster: str) -> str:
    """Give the attempt's `BENCH_OUTPUT`, as its workload sees it."""
    if scratch := services.clusters.kind(cluster).scratch_output:
        return scratch
    return _as_seen_from(services, cluster, keys.output(attempt))


def variables_for(services: Services, workload: Workload, cluster: str) -> dict[str, str]:
    """Give the environment variables of the workload's command."""
    variables = workload.variables(output_uri(services, workload.attempt, cluster))
    if key := copied_checkpoint(services, workload.attempt, cluster):
        variables["BENCH_CHECKPOINT"] = _as_seen_from(services, cluster, key)
    return variables


def copied_checkpoint(services: Services, attempt: Attempt, cluster: str) -> str | None:
    """Give the checkpoint's key, if the workload is given a copy of it."""
    kind = services.clusters.kind(cluster)
    root = f"{kind.storage}/"
    if kind.works_on_copies and attempt.checkpoint_uri and attempt.checkpoint_uri.startswith(root):
        return attempt.checkpoint_uri.removeprefix(root)
    return None


def _as_seen_from(services: Services, cluster: str, key: str) -> str:
    kind = services.clusters.kind(cluster)
    root = services.artifacts.copies_of(kind.storage) if kind.works_on_copies else kind.storage
    return f"{root}/{key}"
