"""How many pods a hardware name needs on GKE, and on which nodes."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from bench_core.catalogue.hardware import Chip, Hardware
from bench_core.errors import BadInput
from bench_core.manifests import gpu_networks
from bench_core.manifests.gpu_networks import Network
from bench_core.manifests.tpu_shapes import TPUS, Shape

EXCLUSIVE_TOPOLOGY = "alpha.jobset.sigs.k8s.io/exclusive-topology"  # gives each Job all nodes that share a label
NODE_POOL_LABEL = "cloud.google.com/gke-nodepool"
KIND_LABELS = ("cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator")

_TPU_CHIPS_PER_VM = 4
_SIZES_TO_SUGGEST = 8
# Each with its accelerator label, its GPUs on one node, and the network between nodes.
_GPUS: dict[str, tuple[str, int, Network | None]] = {
    "a100": ("nvidia-tesla-a100", 8, None),
    "a100 80gb": ("nvidia-a100-80gb", 8, None),
    "h100": ("nvidia-h100-80gb", 8, gpu_networks.TCPX),
    "h100 mega": ("nvidia-h100-mega-80gb", 8, gpu_networks.TCPXO),
    "h200": ("nvidia-h200-141gb", 8, gpu_networks.RDMA),
    "b200": ("nvidia-b200", 8, gpu_networks.RDMA),
    "gb200": ("nvidia-gb200", 4, gpu_networks.A4X),
    "gb300": ("nvidia-gb300", 4, gpu_networks.A4X_MAX),
    "l4": ("nvidia-l4", 8, None),
}
_POLICY = "cloud.google.com/placement-policy-name"
_CPU_SHARE = 0.95  # the rest is for the node's own daemons


class NoNodes(BadInput):
    """The catalogue has a chip, but nothing says how Kubernetes offers it."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The pods that some hardware takes, and what puts them on the right nodes."""

    kind: Literal["tpu", "gpu", "cpu"]
    slices: int = 1
    pods_per_slice: int = 1
    chips_per_pod: int = 0
    pod: dict[str, Any] = field(default_factory=dict)  # merged over the pod spec
    network: Network | None = None

    @property
    def pods(self) -> int:
        """The number of pods in all its slices."""
        return self.slices * self.pods_per_slice


def placement_of(hardware: Hardware) -> Placement:
    """Work out the pods and nodes for some hardware, or raise `BadInput` if GKE has no such shape."""
    if hardware.is_cpu:
        return _cpu(hardware)
    chip = hardware.chip
    if chip is None or hardware.chips is None:
        raise BadInput(
            f"{hardware.name!r} names no known chip and count, such as v6e-256 or h100-8, so it has no nodes."
        )
    if chip.nodes:
        return _gpu(hardware, chip.nodes["resource"], chip.nodes["chips"], chip.nodes["selector"], None)
    if chip.name in TPUS:
        return _tpu(hardware, chip)
    model = next((word for word in ("mega", "80gb") if word in hardware.name.lower()), "")
    if not (gpu := _GPUS.get(f"{chip.name} {model}") or _GPUS.get(chip.name)):
        raise NoNodes(f"No nodes are known for {chip.name}. Describe them under its `nodes` in catalogue.yaml.")
    label, per_node, network = gpu
    placement = _gpu(hardware, "nvidia.com/gpu", per_node, {"cloud.google.com/gke-accelerator": label}, network)
    placement.pod["containers"][0]["env"] = [dict(gpu_networks.LIBRARY_PATH)]
    if chip.name in ("gb200", "gb300"):
        placement.pod["tolerations"].append({"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"})
    if chip.name == "gb200" and placement.pods > 1:
        placement.pod["nodeSelector"][_POLICY] = "gb200-4-1x72-placement-policy"
    return placement


def gpus_on_a_node(chip: Chip) -> int | None:
    """Give how many of a GPU one node usually has, or as the catalogue's `nodes` says, if that is known."""
    if chip.nodes:
        return int(chip.nodes["chips"])
    return _GPUS[chip.name][1] if chip.name in _GPUS else None


def _tpu(hardware: Hardware, chip: Chip) -> Placement:
    chips = (hardware.chips or 0) // hardware.slices
    topology = "x".join(map(str, _shape(hardware, chip, chips)))
    per_pod = chips if hardware.is_one_host else min(chips, _TPU_CHIPS_PER_VM)
    selector = {
        "cloud.google.com/gke-tpu-accelerator": TPUS[chip.name].label,
        "cloud.google.com/gke-tpu-topology": topology,
    }
    if chip.name == "v7x" and chips > per_pod:
        selector[_POLICY] = f"tpu7x-{chips * chip.cores_per_chip}-{topology}-placement-policy"
    pod = _whole_nodes(selector, "google.com/tpu", per_pod) | {"hostNetwork": True}
    pod["tolerations"] = [{"key": "google.com/tpu", "operator": "Exists"}]
    return Placement(
        kind="tpu", slices=hardware.slices, pods_per_slice=chips // per_pod, chips_per_pod=per_pod, pod=pod
    )


def _shape(hardware: Hardware, chip: Chip, chips: int) -> Shape:
    """Give the shape of a slice of this many chips, or raise `BadInput` with the nearest sizes that there are."""
    tpu = TPUS[chip.name]
    shape = hardware.shape or tpu.by_chips.get(chips)
    if shape and shape in tpu.shapes:
        return shape
    if shape and (turned := next((each for each in tpu.shapes if sorted(each) == sorted(shape)), None)):
        sides = "x".join(map(str, turned))
        raise BadInput(f"{hardware.name!r} is not a slice that {chip.name} comes in. Write its sides as {sides}.")
    nearest = sorted(sorted(tpu.by_chips, key=lambda size: abs(size - chips))[:_SIZES_TO_SUGGEST])
    sizes = ", ".join(str(size * chip.cores_per_chip) for size in nearest)
    raise BadInput(f"{hardware.name!r} is not a slice that {chip.name} comes in. Use one of {sizes}.")


def spread_over_nodes(hardware: Hardware, per_node: int, other_mend: str = "") -> tuple[int, int]:
    """Give the nodes that some GPUs take, and the GPUs on each. Raises `BadInput` if the last would have fewer."""
    chips = hardware.chips or 0
    on_each = min(chips // hardware.slices, per_node)  # `4xl4-4` is four machines, as under XPK
    nodes, spare = divmod(chips, on_each)
    if spare:
        raise BadInput(
            f"{hardware.name!r} is not a whole number of nodes of {per_node}. "
            f"Use {nodes * per_node} or {(nodes + 1) * per_node}{other_mend}."
        )
    return nodes, on_each


def _gpu(
    hardware: Hardware, resource: str, per_node: int, selector: dict[str, str], network: Network | None
) -> Placement:
    nodes, per_pod = spread_over_nodes(hardware, per_node)
    pod = _whole_nodes(selector, resource, per_pod)
    pod["tolerations"] = [
        {"key": resource, "operator": "Exists"},
        {"key": "user-workload", "value": "true", "effect": "NoSchedule"},
    ]
    if nodes == 1 or per_pod < per_node:  # the GPU networks take whole nodes
        network = None
    return Placement(kind="gpu", pods_per_slice=nodes, chips_per_pod=per_pod, pod=pod, network=network)


def _cpu(hardware: Hardware) -> Placement:
    machines = hardware.chips or 1
    if not (machine := re.search(r"[a-z]\d[a-z]?-[a-z]+-(\d+)", hardware.name.lower())):
        return Placement(kind="cpu", pods_per_slice=machines)
    cores = max(1, int(_CPU_SHARE * int(machine[1])))
    pod = _whole_nodes({"node.kubernetes.io/instance-type": machine[0]}, "cpu", cores) | {"hostNetwork": True}
    return Placement(kind="cpu", pods_per_slice=machines, pod=pod)


def _whole_nodes(selector: dict[str, str], resource: str, amount: int) -> dict[str, Any]:
    """Give the spec of a pod that takes a node's resource.

    It is privileged, as under XPK: drivers, GPU networking and the gcsfuse of MaxText's conversion scripts need that.
    """
    main = {"name": "main", "resources": {"limits": {resource: amount}}, "securityContext": {"privileged": True}}
    return {"nodeSelector": dict(selector), "containers": [main]}
