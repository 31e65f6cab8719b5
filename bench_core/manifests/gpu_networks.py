"""What a pod needs for GPU-to-GPU traffic between GKE nodes: extra interfaces, host libraries and a sidecar."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_NVIDIA = "/home/kubernetes/bin/nvidia"
_LIBRARY_PATH = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
_GPU_DEVICES = (*(f"nvidia{index}" for index in range(8)), "nvidiactl", "nvidia-uvm")
_KERNEL = {"sys": ("/sys", "/hostsysfs"), "proc-sys": ("/proc/sys", "/hostprocsysfs")}

Mounts = dict[str, tuple[str, str]]  # for each volume, its path on the host and in the container


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    """A daemon that a GPU network needs in each pod."""

    name: str
    image: str
    command: tuple[str, ...]
    capabilities: tuple[str, ...]
    devices: tuple[str, ...]
    mounts: Mounts


@dataclass(frozen=True, kw_only=True)
class Network:
    """One kind of network between GPU nodes."""

    interfaces: tuple[str, ...]  # the usual names of the cluster's networks
    mounts: Mounts
    env: dict[str, str] = field(default_factory=dict)
    sidecar: Sidecar | None = None

    def annotations(self, names: Sequence[str] = ()) -> dict[str, str]:
        """Give the annotations that attach a pod to it. `names` replace the usual names of the cluster's networks."""
        interfaces = [{"interfaceName": f"eth{i}", "network": name} for i, name in enumerate(names or self.interfaces)]
        annotations = {
            "networking.gke.io/default-interface": "eth0",
            "networking.gke.io/interfaces": json.dumps(interfaces),
        }
        if sidecar := self.sidecar:
            annotations[f"devices.gke.io/container.{sidecar.name}"] = "".join(
                f"- path: /dev/{d}\n" for d in sidecar.devices
            )
        return annotations

    def pod(self) -> dict[str, Any]:
        """Give what it adds to a pod spec."""
        sidecar = self.sidecar
        volumes = self.mounts | (sidecar.mounts if sidecar else {})
        pod: dict[str, Any] = {
            "containers": [_container("main", _LIBRARY_PATH | self.env, self.mounts)],
            "volumes": [{"name": name, "hostPath": {"path": host}} for name, (host, _) in volumes.items()],
        }
        if sidecar:  # an init container that restarts runs beside the main one, and is ended with it
            own = {"image": sidecar.image, "command": [*sidecar.command], "restartPolicy": "Always"}
            rights = {"securityContext": {"capabilities": {"add": [*sidecar.capabilities]}}}
            pod["initContainers"] = [_container(sidecar.name, _LIBRARY_PATH, sidecar.mounts) | own | rights]
        return pod


def _container(name: str, env: dict[str, str], mounts: Mounts) -> dict[str, Any]:
    return {
        "name": name,
        "env": [{"name": variable, "value": value} for variable, value in env.items()],
        "volumeMounts": [{"name": volume, "mountPath": inside} for volume, (_, inside) in mounts.items()],
    }


_LIB64 = {"nvidia": (f"{_NVIDIA}/lib64", "/usr/local/nvidia/lib64")}
_DRIVER = {"nvidia": (_NVIDIA, "/usr/local/nvidia")}

TCPX = Network(
    interfaces=("default", *(f"vpc{index}" for index in range(1, 5))),
    mounts=_LIB64 | {"tcpx-socket": ("/run/tcpx", "/tmp")},
    env={"USE_GPUDIRECT": "tcpx"},
    sidecar=Sidecar(
        name="tcpx-daemon",
        image="us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.11",
        command=(
            *("/tcpgpudmarxd/build/app/tcpgpudmarxd", "--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd"),
            *("--uds_path", "/run/tcpx", "--setup_param", '"--verbose 128 2 0 "'),
        ),
        capabilities=("NET_ADMIN",),
        devices=_GPU_DEVICES,
        mounts=_LIB64 | {"tcpx-socket": ("/run/tcpx", "/run/tcpx")} | _KERNEL,
    ),
)
TCPXO = Network(
    interfaces=("default", *(f"vpc{index}" for index in range(1, 9))),
    mounts=_DRIVER | {"aperture-devices": ("/dev/aperture_devices", "/dev/aperture_devices")},
    env={"USE_GPUDIRECT": "tcpxo", "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices"},
    sidecar=Sidecar(
        name="tcpxo-daemon",
        image="us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.12",
        command=(
            "bash",
            "/fts/entrypoint_rxdm_container.sh",
            "--num_hops=2",
            "--num_nics=8",
            "--uid=",
            "--alsologtostderr",
        ),
        capabilities=("NET_ADMIN", "NET_BIND_SERVICE"),
        devices=(*_GPU_DEVICES, "dmabuf_import_helper"),
        mounts=_DRIVER | _KERNEL,
    ),
)


def rdma(links: int) -> Network:
    """Describe the network of nodes that have this many RDMA links."""
    return Network(
        interfaces=("default", "gvnic-1", *(f"rdma-{index}" for index in range(links))),
        mounts=_DRIVER | {"gib": ("/home/kubernetes/bin/gib", "/usr/local/gib")},
        env={"USE_GPUDIRECT": "rdma"},
    )
