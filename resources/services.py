"""Connect a project to its clusters, its stores and its warehouse. Each is opened when first needed."""

import secrets
from functools import cached_property
from pathlib import Path

from bench_core.attempt import Attempt
from bench_core.manifests.pod import SCRATCH_OUTPUT
from bench_core.project import Project
from resources.artifacts import FolderStore, Store
from resources.attempts import Attempts
from resources.checkpoints import Checkpoints
from resources.clusters import Cluster
from resources.ledger import Ledger
from resources.warehouse import Warehouse
from resources.warehouse.sqlite import SqliteWarehouse

PROJECT_ID_KEY = "project-id"


class Services:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._clusters: dict[str, Cluster] = {}
        self._stores: dict[str, Store] = {}

    @classmethod
    def load(cls, root: Path) -> "Services":
        return cls(Project.load(root))

    @cached_property
    def attempts(self) -> Attempts:
        self.project.require("artifacts")
        if "://" in self.project.settings.artifacts:
            message = (
                "this release keeps logs and records in a folder. Give a path here, and the bucket to each cluster."
            )
            raise self.project.document.error(("artifacts",), message)
        return Attempts(FolderStore(self.project.path(self.project.settings.artifacts)))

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

    @cached_property
    def project_id(self) -> str:
        """Labels what we put on a cluster. It lives with the records, since they say which of it is still wanted."""
        store = self.attempts.store
        return (store.read(PROJECT_ID_KEY) or store.write_once(PROJECT_ID_KEY, secrets.token_hex(5).encode())).decode()

    def cluster(self, name: str) -> Cluster:
        if name not in self._clusters:
            self.project.require("clusters", name)
            self._clusters[name] = self._connect(name)
        return self._clusters[name]

    def store(self, cluster: str) -> Store:
        """Where that cluster's workloads write."""
        root = self.project.storage_of(cluster)
        if root not in self._stores:
            if root.startswith("gs://"):
                from resources.bucket import BucketStore

                self._stores[root] = BucketStore(root)
            else:
                self._stores[root] = FolderStore(Path(root))
        return self._stores[root]

    def checkpoints(self, cluster: str) -> Checkpoints:
        return Checkpoints(self.store(cluster))

    def output_uri(self, attempt: Attempt, cluster: str) -> str:
        if not self.project.shares_storage(cluster):
            return SCRATCH_OUTPUT
        return f"{self.project.storage_of(cluster)}/{Attempts.key(attempt, 'output')}"

    def _connect(self, name: str) -> Cluster:
        settings = self.project.settings.clusters[name]
        if settings.kind == "local":
            from resources.clusters.local import LocalCluster

            return LocalCluster(self.project.state / "clusters" / name, self.project.root, settings.max_concurrent)
        from resources.clusters.kubernetes.cluster import KubernetesCluster

        return KubernetesCluster(name, settings, self.project.root, self.project_id)
