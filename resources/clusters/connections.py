"""Connect to a project's clusters by name."""

from bench_core.project import Project
from resources.clusters import Cluster
from resources.storage.artifacts import Artifacts


class Clusters:
    """The clusters of one project. Each is connected when first needed."""

    def __init__(self, project: Project, artifacts: Artifacts) -> None:
        self._project, self._artifacts = project, artifacts
        self._connected: dict[str, Cluster] = {}

    def connect(self, name: str) -> Cluster:
        """Give the client of the cluster that `bench.yaml` calls `name`."""
        if name not in self._connected:
            self._project.require("clusters", name)
            self._connected[name] = self._connect(name)
        return self._connected[name]

    def _connect(self, name: str) -> Cluster:
        project = self._project
        settings = project.settings.clusters[name]
        if settings.kind == "local":
            from resources.clusters.local.cluster import LocalCluster

            folder, withheld = project.state / "clusters" / name, project.settings.notifier_secrets - {""}
            return LocalCluster(folder, project.root, settings.max_concurrent, withheld)
        from resources.clusters.kubernetes.cluster import KubernetesCluster

        return KubernetesCluster(name, settings, project.root, self._artifacts.project_id)
