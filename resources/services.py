"""The clients of one project, as the one value that the workflows are given."""

from dataclasses import dataclass
from pathlib import Path

from bench_core.project import Project
from resources.clusters import Cluster
from resources.clusters.connections import Clusters
from resources.helm.recipes import Recipes
from resources.registry import Registry
from resources.storage.artifacts import Artifacts
from resources.storage.attempts import Attempts
from resources.warehouse import Warehouse
from resources.warehouse.connections import Warehouses


@dataclass(frozen=True, eq=False, kw_only=True)
class Services:
    """A project and its clients. Making one connects to nothing."""

    project: Project
    artifacts: Artifacts
    clusters: Clusters
    warehouses: Warehouses
    registry: Registry
    recipes: Recipes

    @classmethod
    def of(cls, project: Project, retry_timeout_s: float | None = None) -> "Services":
        """Make the clients that `bench.yaml` describes. `retry_timeout_s` shortens the wait for the warehouse."""
        artifacts = Artifacts(project)
        return cls(
            project=project,
            artifacts=artifacts,
            clusters=Clusters(project, artifacts),
            warehouses=Warehouses(project, retry_timeout_s),
            registry=Registry(project),
            recipes=Recipes(project),
        )

    @classmethod
    def load(cls, root: Path) -> "Services":
        """Read the project in a folder, and make its clients."""
        return cls.of(Project.load(root))

    @property
    def attempts(self) -> Attempts:
        """The project's stored attempts."""
        return self.artifacts.attempts

    @property
    def warehouse(self) -> Warehouse:
        """The project's own warehouse."""
        return self.warehouses.own

    def cluster(self, name: str) -> Cluster:
        """Give the client of one of the project's clusters."""
        return self.clusters.connect(name)
