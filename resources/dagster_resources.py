"""The Dagster resources: one for each of a project's clients, and the run config of a launch.

Where things run and are stored is said in `bench.yaml` alone. A run that used another store or warehouse would hide its
workload from the next launch, or its rows from everyone, so run config cannot move them.
"""

import dagster as dg
from pydantic import Field

from bench_core.project import Project
from resources.clusters.connections import Clusters
from resources.registry import Registry
from resources.storage.artifacts import Artifacts
from resources.warehouse.connections import Warehouses


class BenchArtifacts(dg.ConfigurableResource["BenchArtifacts"]):
    """The artifact store, which holds the attempts, their logs and the checkpoints."""

    project: dg.ResourceDependency[Project]

    def get_client(self) -> Artifacts:
        """Open the project's stores."""
        return Artifacts(self.project)


class BenchClusters(dg.ConfigurableResource["BenchClusters"]):
    """The clusters that the stages run on."""

    project: dg.ResourceDependency[Project]

    def get_client(self) -> Clusters:
        """Give the project's clusters, each of which connects when first used."""
        return Clusters(self.project, Artifacts(self.project))


class BenchRegistry(dg.ConfigurableResource["BenchRegistry"]):
    """The image registries, which say what digest a tag stands for."""

    project: dg.ResourceDependency[Project]

    def get_client(self) -> Registry:
        """Give the client that looks up digests."""
        return Registry(self.project)


class BenchWarehouse(dg.ConfigurableResource["BenchWarehouse"]):
    """The warehouse, which holds the rows."""

    project: dg.ResourceDependency[Project]

    def get_client(self) -> Warehouses:
        """Give the project's warehouses. `own` is the one that `bench.yaml` names."""
        return Warehouses(self.project)


class BenchLaunch(dg.ConfigurableResource["BenchLaunch"]):
    """What one run of a cell is asked to do. Set it in the Launchpad."""

    night: str | None = Field(
        default="", description="The night to run for, as YYYY-MM-DD. If empty, today in the suite's timezone."
    )
    image_digest: str | None = Field(
        default="", description="The image to run, as sha256:…. If empty, what that night's tag stands for."
    )
    only_if_missing: bool = Field(default=False, description="Run nothing if the night already has its row.")
