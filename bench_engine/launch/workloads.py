"""Make an attempt's workload, and the variables that tell it where to read and write."""

from dataclasses import replace

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.manifests.pod import SCRATCH_OUTPUT
from resources.services import Services
from resources.storage.attempts import Attempts


def workload_for(services: Services, attempt: Attempt, cluster: str) -> Workload:
    """Make the workload, ready to submit."""
    workload = Workload.of(attempt, services.project.catalogue)
    if not workload.stage.helm:
        return workload
    cell, output = services.project.cells[attempt.cell], output_uri(services, attempt, cluster)
    release = services.recipes.render(cell, attempt.stage, release=workload.name, image=workload.image, output=output)
    return replace(workload, release=release)


def output_uri(services: Services, attempt: Attempt, cluster: str) -> str:
    """Give the attempt's `BENCH_OUTPUT`, as its workload sees it."""
    if not services.project.shares_storage(cluster):
        return SCRATCH_OUTPUT
    return _as_seen_from(services, cluster, Attempts.key(attempt, "output"))


def variables_for(services: Services, workload: Workload, cluster: str) -> dict[str, str]:
    """Give the environment variables of the workload's command."""
    variables = workload.variables(output_uri(services, workload.attempt, cluster))
    if key := copied_checkpoint(services, workload.attempt, cluster):
        variables["BENCH_CHECKPOINT"] = _as_seen_from(services, cluster, key)
    return variables


def copied_checkpoint(services: Services, attempt: Attempt, cluster: str) -> str | None:
    """Give the checkpoint's key, if the workload is given a copy of it."""
    root, uri = f"{services.project.storage_of(cluster)}/", attempt.checkpoint_uri or ""
    return uri.removeprefix(root) if _works_on_copies(services, cluster) and uri.startswith(root) else None


def _works_on_copies(services: Services, cluster: str) -> bool:
    """A local command writes plain files, which we then put in the bucket."""
    is_local = services.project.settings.clusters[cluster].kind == "local"
    return is_local and services.project.storage_of(cluster).startswith("gs://")


def _as_seen_from(services: Services, cluster: str, key: str) -> str:
    root = services.project.storage_of(cluster)
    return f"{services.artifacts.copies_of(root) if _works_on_copies(services, cluster) else root}/{key}"
