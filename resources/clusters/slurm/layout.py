"""How many nodes, GPUs and tasks a hardware name needs on a Slurm cluster."""

from dataclasses import dataclass

from bench_core.catalogue.hardware import Hardware
from bench_core.config.project_file import SlurmSettings
from bench_core.errors import BadInput
from bench_core.manifests.placement import gpus_on_a_node, spread_over_nodes
from bench_core.manifests.tpu_shapes import TPUS


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The shape of one job."""

    nodes: int
    gpus_per_node: int = 0
    tasks_per_node: int = 1
    has_whole_nodes: bool = False

    @property
    def tasks(self) -> int:
        """How many times the command runs."""
        return self.nodes * self.tasks_per_node


def layout_of(hardware: Hardware, settings: SlurmSettings) -> Layout:
    """Work out the job for some hardware, or raise `BadInput` if it does not fit the cluster's nodes."""
    if hardware.is_cpu:
        return Layout(nodes=hardware.chips or 1)
    if hardware.chip is None or hardware.chips is None:
        raise BadInput(f"{hardware.name!r} names no known chip and count, such as h100-8, so it has no nodes.")
    if hardware.chip.name in TPUS:
        raise BadInput(f"{hardware.name!r} is a TPU, and a Slurm cluster has GPUs and CPUs.")
    on_a_node = settings.gpus_per_node or gpus_on_a_node(hardware.chip)
    if not on_a_node:
        raise BadInput(f"how many {hardware.chip.name} one node has is unknown. Give the cluster `gpus_per_node`.")
    nodes, gpus = spread_over_nodes(hardware, on_a_node, ", or correct the cluster's `gpus_per_node`")
    tasks = gpus if settings.task_per_gpu else 1
    return Layout(nodes=nodes, gpus_per_node=gpus, tasks_per_node=tasks, has_whole_nodes=gpus == on_a_node)
