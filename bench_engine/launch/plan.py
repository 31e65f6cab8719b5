"""A stage as it would be launched, without launching it. Only a Helm recipe may need the network."""

from dataclasses import dataclass

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.cell import Cell
from bench_core.config.environment import Unset, expand
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_engine.launch.workloads import variables_for, workload_for
from resources.clusters.kind import Submission
from resources.services import Services
from resources.storage import keys


@dataclass(frozen=True)
class Planned:
    """One stage, as its cluster would be given it."""

    cluster: str
    workload: Workload
    variables: dict[str, str]
    submissions: list[Submission]


def plan_stage(services: Services, cell: Cell, name: StageName, night: str) -> Planned:
    """Render a stage for its cluster, or raise `BadInput` if it could not run there.

    Its names stand in for those that a launch generates, and are as long.
    """
    project = services.project
    cluster = project.cluster_name(cell, name)
    project.require("clusters", cluster, real=False)
    for below, value in expandable_values(cell, name).items():
        try:
            expand(value)
        except Unset as error:
            raise BadInput(f"{cell.place(name, *below)}: {error}") from None
    run_id = f"{night[2:].replace('-', '')}-planned-{short_hash([cell.key, name])[:6]}"
    attempt = Attempt.of(services.recipes.resolve(cell), name, night, run_id)
    attempt.image_ref = project.image_ref(cell, night)
    if "convert" in cell.stages and name != "compile":
        root = project.storage_of(project.cluster_name(cell, "convert"))
        key = keys.checkpoint(keys.checkpoint_address(cell.model, "ADDRESS"), "RUN_ID")
        attempt.checkpoint_uri = f"{root}/{key}"
    workload = workload_for(services, attempt, cluster)
    variables = variables_for(services, workload, cluster)
    kind = services.clusters.kind(cluster)
    try:
        kind.check_stage(cell, name, attempt.image_ref)
        return Planned(cluster, workload, variables, kind.render(workload, variables))
    except BadInput as error:
        raise BadInput(f"{cell.place(name)}: {error}") from None


def expandable_values(cell: Cell, name: StageName) -> dict[tuple[str, ...], str]:
    """Give each value of a stage that may name environment variables, by its place below the stage."""
    stage = cell.stages[name]
    values: dict[tuple[str, ...], str] = {("env", variable): value for variable, value in stage.env.items()}
    if helm := stage.helm:
        values |= {("helm", "set", key): value for key, value in helm.set.items()}
        values |= {("helm", "set_string", key): value for key, value in helm.set_string.items()}
        if helm.repo:
            values["helm", "repo"] = helm.repo
    if stage.pathways:
        values |= {("pathways", key): value for key, value in stage.pathways.expandable.items()}
    if stage.metrics:
        values[("metrics",)] = stage.metrics
    if stage.profile:
        values[("profile",)] = stage.profile
    return values
