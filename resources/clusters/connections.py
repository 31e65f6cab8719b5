"""A project's clusters by name: what each answers without a connection, and its client."""

from typing import Any

from bench_core.cell import Cell
from bench_core.config.project_file import LOCAL_IMAGE
from bench_core.config.suite_file import StageName
from bench_core.project import Project
from resources.clusters import Cluster
from resources.clusters.kind import ClusterKind, cluster_kind
from resources.storage.artifacts import Artifacts


class Clusters:
    """The clusters of one project. Only `connect` connects to one, when it is first needed."""

    def __init__(self, project: Project, artifacts: Artifacts) -> None:
        self._project = project
        self._artifacts = artifacts
        self._connected: dict[str, Cluster] = {}

    def connect(self, name: str) -> Cluster:
        """Give the client of the cluster that `bench.yaml` calls `name`."""
        if name not in self._connected:
            self._project.require("clusters", name)
            self._connected[name] = self.kind(name).connect(self._artifacts)
        return self._connected[name]

    def kind(self, name: str) -> ClusterKind[Any]:
        """Give the answers of the cluster that `bench.yaml` calls `name`."""
        return cluster_kind(self._project, name)

    def kind_for(self, cell: Cell, stage: StageName) -> ClusterKind[Any]:
        """Give the answers of the cluster that a cell's stage runs on."""
        return self.kind(self._project.cluster_name(cell, stage))

    def digest_decides(self, cell: Cell, stage: StageName) -> bool:
        """Say whether an image digest that a launch is given decides what the stage runs.

        What a Helm chart says of pulling counts only once `Recipes` has resolved the cell.
        """
        if self._project.image_template(cell.image) == LOCAL_IMAGE:
            return False
        return self.kind_for(cell, stage).takes_digest(cell, stage)

    def repeats_without_digest(self, cell: Cell, stage: StageName) -> bool:
        """Say whether running the stage again repeats an earlier run exactly, although no digest is known."""
        return not self.kind_for(cell, stage).runs_images

    def measures_cpu(self, cell: Cell) -> bool:
        """Say whether the cell trains on this machine's CPU, whose peak we measure."""
        return cell.hardware == "cpu" and "train" in cell.stages and self.kind_for(cell, "train").uses_our_cpu
