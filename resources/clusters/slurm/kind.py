"""How a Slurm cluster behaves."""

import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from bench_core.attempts.workload import Workload
from bench_core.catalogue.hardware import Hardware
from bench_core.cell import Cell
from bench_core.config.project_file import LOCAL_IMAGE, SlurmSettings
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.image import Reference
from bench_core.secrecy import without_secrets
from resources.clusters import Cluster
from resources.clusters.canaries import Canary, Untried
from resources.clusters.kind import ClusterKind, HealthCheck, RenderedStage, Submission
from resources.clusters.slurm.containers import is_file
from resources.clusters.slurm.layout import layout_of
from resources.clusters.slurm.options import check_options, sets_any
from resources.clusters.slurm.scripts import BATCH_SCRIPT, TASK_SCRIPT, VARIABLES, Site, job_files
from resources.storage.artifacts import Artifacts
from resources.storage.store import ClusterStore, Found, probe

if TYPE_CHECKING:
    from resources.clusters.slurm.login_node import LoginNode
    from resources.clusters.slurm.store import RemoteFolder

_FILES = {"script": BATCH_SCRIPT, "task_script": TASK_SCRIPT, "variables": VARIABLES}  # by their keys in a plan


class SlurmKind(ClusterKind[SlurmSettings]):
    """Runs each stage as a batch job, whose tasks run its command on every node."""

    scratch_output = None
    works_on_copies = False
    uses_our_cpu = False

    def connect(self, artifacts: Artifacts) -> Cluster:
        from resources.clusters.slurm.cluster import SlurmCluster

        return SlurmCluster(self._login_node(), self.settings, self._site(artifacts.project_id))

    def health_checks(self, client: Cluster, artifacts: Artifacts) -> list[HealthCheck]:
        from resources.clusters.slurm.health import slurm_checks

        storage = HealthCheck("storage", partial(probe, self.open_store(artifacts)), after="login node")
        return [*slurm_checks(self._login_node(), self.settings), storage]

    def canaries(self, client: Cluster, stages: Sequence[RenderedStage]) -> list[Canary | Untried]:
        from resources.clusters.slurm.canary import SlurmCanary
        from resources.clusters.slurm.cluster import SlurmCluster

        assert isinstance(client, SlurmCluster)
        if not stages:
            return [Untried("a job", "No selected stage was accepted here, so there is no workload to imitate.")]
        by_image = {stage.workload.image if self.runs_images else "": stage for stage in reversed(stages)}
        return [SlurmCanary(client, stage.workload, f"a job like {stage.title}") for stage in by_image.values()]

    @property
    def retries(self) -> int:
        return self.settings.retries

    @property
    def lease_timeout_s(self) -> float:
        return self.settings.lease_timeout

    def check_stage(self, cell: Cell, stage: StageName, image_ref: str) -> None:
        if cell.stages[stage].pathways:
            raise BadInput(f"`pathways` needs a Kubernetes cluster with TPUs, and {self.name!r} is Slurm.")
        if self.runs_images and image_ref == LOCAL_IMAGE:
            raise BadInput(
                f"the image {cell.image!r} is this machine's own software, and a container needs a real one."
            )
        if self.runs_images and not is_file(image_ref):
            Reference.parse(image_ref)
        if stage == "train" and "convert" in cell.stages:
            converter = self.project.cluster_name(cell, "convert")
            if self.project.storage_of(converter) != self.storage:
                raise BadInput(
                    f"its nodes are not given the checkpoint in {self.project.storage_of(converter)}. "
                    f"Give the clusters {converter!r} and {self.name!r} the same `artifacts`."
                )

    def render(self, workload: Workload, env: Mapping[str, str]) -> list[Submission]:
        shown = {name: self.project.hide_secrets(value) for name, value in without_secrets(env).items()}
        scripts = job_files(workload, shown, self.settings, self._site("planned"))
        return [{"kind": "SlurmJob", "name": workload.name} | {key: scripts[name] for key, name in _FILES.items()}]

    def hosts(self, hardware: Hardware) -> int:
        return layout_of(hardware, self.settings).nodes

    def plan_text(self, heading: str, submissions: list[Submission]) -> str:
        return "".join(f"{heading}: {name}\n{submissions[0][key]}\n" for key, name in _FILES.items())

    def plan_notes(self, workload: Workload, submissions: list[Submission]) -> list[str]:
        asks_for_cores = sets_any(self.settings.sbatch_options, "exclusive", "cpus-per-task", "cpus-per-gpu")
        if asks_for_cores or layout_of(workload.hardware, self.settings).has_whole_nodes:
            return []
        return [
            f"On {self.name}, {workload.hardware.name} takes no whole node, so it gets Slurm's default of cores, "
            "which may be one. Put --cpus-per-task or --exclusive in `sbatch_options`."
        ]

    @property
    def runs_images(self) -> bool:
        return self.settings.container != "none"

    def takes_digest(self, cell: Cell, stage: StageName) -> bool:
        return not is_file(self.project.image_template(cell.image))

    def open_store(self, artifacts: Artifacts) -> ClusterStore:
        return self._remote_folder() if self.settings.ssh else super().open_store(artifacts)

    def find_files(self, pattern: str) -> list[Found]:
        if self.settings.ssh or self.settings.workdir:
            return self._remote_folder().find(pattern, self._workdir() or ".")
        return super().find_files(pattern)

    @property
    def hosting_problem(self) -> str | None:
        return None if self.settings.ssh else "a pod is no login node. Give the cluster `ssh`."

    def _login_node(self) -> "LoginNode":
        from resources.clusters.slurm.login_node import LoginNode

        self.project.require("clusters", self.name)
        return LoginNode(self.name, self.settings, self.project.root, self.project.settings.notifier_secrets - {""})

    def _remote_folder(self) -> "RemoteFolder":
        from resources.clusters.slurm.store import RemoteFolder

        self._check_folders()
        return RemoteFolder(self._login_node(), self.storage)

    def _site(self, project_id: str) -> Site:
        self._check_folders()
        check_options(self.settings)
        folder = f"{self.storage}/slurm/{project_id}-{short_hash(self.name)[:6]}"
        python = None if self.settings.ssh or self.runs_images else sys.executable
        return Site(storage=self.storage, folder=folder, workdir=self._workdir(), python=python)

    def _workdir(self) -> str | None:
        if self.settings.workdir:
            return str(self.project.path(self.settings.workdir))
        return None if self.settings.ssh or self.runs_images else str(self.project.root)

    def _check_folders(self) -> None:
        settings = self.settings
        cluster = f"the cluster {self.name!r}"
        if self.storage.startswith("gs://") or (settings.ssh and not (settings.artifacts or "").startswith("/")):
            raise BadInput(f"{cluster} needs `artifacts`: the full path of a folder that all its nodes share.")
        if settings.ssh and not (settings.workdir or "/").startswith("/"):
            raise BadInput(f"the `workdir` of {cluster} is on its nodes, so write it as a full path.")
        if found := re.search(r"[%\\,:]" if self.runs_images else r"[%\\]", self.storage):
            raise BadInput(f"Slurm cannot be given a folder with {found[0]!r} in its path, as {self.storage} has.")


KIND = SlurmKind
