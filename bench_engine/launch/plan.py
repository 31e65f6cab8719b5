"""A stage as it would be launched, without launching it. Only a Helm recipe may need the network."""

from dataclasses import dataclass

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.cell import Cell
from bench_core.config.environment import Unset, expand
from bench_core.config.project_file import LOCAL_IMAGE
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.image import Reference
from bench_core.manifests.objects import render
from bench_core.manifests.release import Manifest
from bench_engine.launch.workloads import variables_for, workload_for
from resources.services import Services


@dataclass(frozen=True)
class Planned:
    cluster: str
    workload: Workload
    variables: dict[str, str]
    manifests: list[Manifest]  # none on a local cluster


def plan_stage(services: Services, cell: Cell, name: StageName, night: str) -> Planned:
    """Its names stand in for those that a launch generates, and are as long."""
    project, cluster = services.project, services.project.cluster_name(cell, name)
    project.require("clusters", cluster, real=False)
    for below, value in expandable_values(cell, name).items():
        try:
            expand(value)
        except Unset as error:
            raise BadInput(f"{cell.place(name, *below)}: {error}") from None
    attempt = Attempt.of(
        services.recipes.resolve(cell),
        name,
        night,
        run_id=f"{night[2:].replace('-', '')}-planned-{short_hash([cell.key, name])[:6]}",
    )
    attempt.image_ref = project.image_ref(cell, night)
    if "convert" in cell.stages and name != "compile":
        root = project.storage_of(project.cluster_name(cell, "convert"))
        attempt.checkpoint_uri = f"{root}/checkpoints/{cell.model}/ADDRESS/RUN_ID"
    workload = workload_for(services, attempt, cluster)
    variables, settings = variables_for(services, workload, cluster), project.settings.clusters[cluster]
    if settings.kind == "local":
        return Planned(cluster, workload, variables, [])
    try:
        if attempt.image_ref == LOCAL_IMAGE:
            raise BadInput(f"the image {cell.image!r} is this machine's own software, and a pod needs a real one.")
        Reference.parse(attempt.image_ref)
        _require_storage(services, cell, name)
        return Planned(cluster, workload, variables, render(workload, settings, variables, "planned"))
    except BadInput as error:
        raise BadInput(f"{cell.place(name)}: {error}") from None


def expandable_values(cell: Cell, name: StageName) -> dict[tuple[str, ...], str]:
    stage = cell.stages[name]
    values: dict[tuple[str, ...], str] = {("env", variable): value for variable, value in stage.env.items()}
    if helm := stage.helm:
        values |= {("helm", "set", key): value for key, value in helm.set.items()}
        values |= {("helm", "set_string", key): value for key, value in helm.set_string.items()}
        values |= {("helm", "repo"): helm.repo} if helm.repo else {}
    return values | ({("metrics",): stage.metrics} if stage.metrics else {})


def _require_storage(services: Services, cell: Cell, name: StageName) -> None:
    project, cluster = services.project, services.project.cluster_name(cell, name)
    fix = f"Give the cluster {cluster!r} `artifacts: gs://…`, or mount the folder and say `artifacts_mounted: true`."
    if (
        name == "convert" or ((metrics := cell.stages[name].metrics) and "://" not in expand(metrics))
    ) and not project.shares_storage(cluster):
        raise BadInput(f"this stage writes files that we read, and its pods share no storage with us. {fix}")
    if name == "train" and "convert" in cell.stages:
        root = project.storage_of(project.cluster_name(cell, "convert"))
        if not root.startswith("gs://") and not project.settings.clusters[cluster].artifacts_mounted:
            raise BadInput(
                f"its pods cannot read the checkpoint in {root}. Convert into a bucket, or mount that folder."
            )
