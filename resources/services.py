"""Connect a project to its clusters, its artifact store and its warehouse. Each is opened when first needed."""

from functools import cached_property
from pathlib import Path

from bench_core.attempt import Attempt
from bench_core.project import Project
from resources.artifacts import FolderStore
from resources.attempts import Attempts
from resources.checkpoints import Checkpoints
from resources.clusters import Cluster
from resources.ledger import Ledger
from resources.warehouse import Warehouse
from resources.warehouse.sqlite import SqliteWarehouse


class Services:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._clusters: dict[str, Cluster] = {}

    @classmethod
    def load(cls, root: Path) -> "Services":
        return cls(Project.load(root))

    @cached_property
    def attempts(self) -> Attempts:
        return Attempts(self._store(self.project.settings.artifacts, "artifacts"))

    @cached_property
    def warehouse(self) -> Warehouse:
        if self.project.settings.warehouse.kind != "sqlite":
            raise self.project.document.error(
                ("warehouse", "kind"), "this release has no BigQuery warehouse. Use sqlite."
            )
        return SqliteWarehouse(self.project.state / "warehouse.sqlite")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.attempts, self.warehouse, self.project.catalogue)

    def cluster(self, name: str) -> Cluster:
        if name not in self._clusters:
            self.project.require("clusters", name)
            self._clusters[name] = self._connect(name)
        return self._clusters[name]

    def checkpoints(self, cluster: str | None) -> Checkpoints:
        return Checkpoints(self.attempts.store)

    def output_uri(self, attempt: Attempt) -> str:
        return self.attempts.store.uri(self.attempts.key(attempt, "output"))

    def make_output(self, attempt: Attempt) -> str:
        self.attempts.store.make_folder(self.attempts.key(attempt, "output"))
        return self.output_uri(attempt)

    def _connect(self, name: str) -> Cluster:
        settings = self.project.settings.clusters[name]
        if settings.kind != "local":
            raise self.project.document.error(("clusters", name, "kind"), "this release runs only on local clusters.")
        from resources.clusters.local import LocalCluster

        return LocalCluster(self.project.state / "clusters" / name, self.project.root, settings.max_concurrent)

    def _store(self, root: str, *location: str) -> FolderStore:
        self.project.require(*location)
        if "://" in root:
            raise self.project.document.error(location, "this release keeps artifacts only in a folder. Give a path.")
        return FolderStore(self.project.path(root))
