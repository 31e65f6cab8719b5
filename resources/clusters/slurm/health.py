"""Ask a Slurm cluster whether it works, and whether it would take a job. Nothing is submitted."""

import re
from functools import partial

from bench_core.attempts.workload import Workload
from bench_core.config.project_file import SlurmSettings
from resources.clusters.kind import HealthCheck
from resources.clusters.slurm.layout import Layout, layout_of
from resources.clusters.slurm.login_node import GLANCE_S, AtItsLimit, LoginNode, Refused
from resources.clusters.slurm.options import request
from resources.errors import ClusterError, Unknown

# `sbatch --test-only` says these also while a node is drained, or a reservation is still to come.
_MAY_PASS = re.compile(r"node configuration is not available|node not available|nodes are busy|not available now")


def slurm_checks(node: LoginNode, settings: SlurmSettings) -> list[HealthCheck]:
    """List `bench doctor`'s questions to Slurm."""
    checks = [
        HealthCheck("login node", lambda: node.run("sbatch", "--version", retry_timeout_s=0).strip()),
        HealthCheck("partition", partial(_partitions, node, settings), after="login node"),
        HealthCheck("accounting", partial(_accounting, node), after="partition"),
    ]
    if settings.container == "pyxis":
        checks.append(HealthCheck("pyxis", partial(_pyxis, node), after="login node"))
    return checks


def check_request(node: LoginNode, settings: SlurmSettings, workload: Workload, retry_timeout_s: float) -> None:
    """Raise `ClusterError` if Slurm could never run a workload's job."""
    layout = layout_of(workload.hardware, settings)
    options = request(workload, layout, settings)
    try:
        node.run("sbatch", "--test-only", *options, "--wrap=true", retry_timeout_s=retry_timeout_s)
    except AtItsLimit:
        return
    except Refused as refusal:
        if not _MAY_PASS.search(str(refusal)):
            raise
        if lack := _lack_of_nodes(_groups(node, settings, retry_timeout_s), layout, settings):
            raise Refused(f"{refusal} {lack}") from None


def _groups(node: LoginNode, settings: SlurmSettings, retry_timeout_s: float) -> list[list[str]]:
    """Give the partition, its state, a number of nodes and their GPUs, for each group of nodes that a job may get."""
    chosen = [f"--partition={settings.partition}"] if settings.partition else []
    command = ("sinfo", "--noheader", "--exact", "--all", "--format=%P|%a|%D|%G")
    groups = [line.split("|") for line in node.run(*command, retry_timeout_s=retry_timeout_s).splitlines()]
    names = (settings.partition or "").split(",")
    groups = [each for each in groups if len(each) == 4]
    return [each for each in groups if (each[0].rstrip("*") in names if chosen else each[0].endswith("*"))]


def _lack_of_nodes(groups: list[list[str]], layout: Layout, settings: SlurmSettings) -> str | None:
    """Say so if too few nodes have the GPUs, counting those that are down."""
    wanted = 0 if settings.gres == "none" else layout.gpus_per_node
    counted = rf"(?:^|,){re.escape(settings.gres)}(?::[^:,(]+)?:(\d+)"
    fitting = sum(int(count) for _, _, count, gres in groups if sum(map(int, re.findall(counted, gres))) >= wanted)
    if not groups or fitting >= layout.nodes:
        return None
    asked = f"--nodes={layout.nodes}" + (f" --gres={settings.gres}:{wanted}" if wanted else "")
    advice = " If its nodes have another number of GPUs, give the cluster `gpus_per_node`." if not fitting else ""
    return f"The job asks for {asked}, and there are {_described(groups)}.{advice}"


def _described(groups: list[list[str]]) -> str:
    return "; ".join(
        f"{count} nodes in {name.rstrip('*')} with {'no GPU' if gres == '(null)' else gres}"
        for name, _, count, gres in groups[:8]
    )


def _partitions(node: LoginNode, settings: SlurmSettings) -> str:
    groups = _groups(node, settings, GLANCE_S)
    if not groups and settings.partition:
        raise ClusterError(f"The cluster {node.name} has no partition {settings.partition!r}.")
    if not groups:
        raise ClusterError(f"The cluster {node.name} has no default partition. Give it the key `partition`.")
    if all(state != "up" for _, state, _, _ in groups):
        raise ClusterError(f"The partition {groups[0][0].rstrip('*')} is {groups[0][1]}, so a job would wait.")
    return _described(groups)


def _accounting(node: LoginNode) -> str:
    try:
        node.run("sacct", "--noheader", "--allocations", "--starttime=now", "--format=JobID", retry_timeout_s=0)
    except ClusterError as error:
        return f"{error} So a job that Slurm has forgotten is judged by its own notes."
    return "sacct answers"


def _pyxis(node: LoginNode) -> None:
    if "--container-image" not in node.run("srun", "--help", retry_timeout_s=GLANCE_S):
        raise Unknown("The login node's srun has no --container-image. Unless the nodes' has, pyxis is not installed.")
