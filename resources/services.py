"""Connect a project to its clusters, its stores and its warehouse. Each is opened when first needed."""

import secrets
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.cell import Cell
from bench_core.config import project_file
from bench_core.errors import BadInput
from bench_core.image import Reference
from bench_core.manifests.pod import SCRATCH_OUTPUT
from bench_core.project import Project
from bench_engine.records.ledger import Ledger
from resources.clusters import Cluster
from resources.helm.recipes import Recipes
from resources.storage.attempts import Attempts
from resources.storage.checkpoints import Checkpoints
from resources.storage.store import FolderStore, Store
from resources.warehouse import Warehouse
from resources.warehouse.sqlite import SqliteWarehouse

if TYPE_CHECKING:
    from resources.registry import Lookup
    from resources.storage.bucket import BucketStore

PROJECT_ID_KEY = "project-id"


class Services:
    def __init__(self, project: Project, patience_s: float | None = None) -> None:
        """`patience_s` is for a caller that cannot wait as long for the warehouse as the project would."""
        self.project, self._patience_s = project, patience_s
        self._clusters: dict[str, Cluster] = {}
        self._buckets: dict[str, BucketStore] = {}

    @classmethod
    def load(cls, root: Path) -> "Services":
        return cls(Project.load(root))

    @cached_property
    def attempts(self) -> Attempts:
        self.project.require("artifacts")
        return Attempts(
            self._store_at(self.project.storage(self.project.settings.artifacts)), self.project.hide_secrets
        )

    @cached_property
    def warehouse(self) -> Warehouse:
        self.project.require("warehouse")
        if (settings := self.project.settings.warehouse).kind == "sqlite":
            return SqliteWarehouse(self.project.state / "warehouse.sqlite")
        from resources.warehouse.bigquery.warehouse import BigQueryWarehouse

        dataset = self.project.settings.dataset_to_write(settings.dataset)
        return BigQueryWarehouse(self.bigquery(settings.project, dataset))

    def bigquery(self, project: str, dataset: str) -> project_file.BigQueryWarehouse:
        """The settings for any dataset. It is reached as the project's own is, if that is in BigQuery."""
        if (own := self.project.settings.warehouse).kind != "bigquery":
            return project_file.BigQueryWarehouse.model_validate(
                {"kind": "bigquery", "project": project, "dataset": dataset}
            )
        self.project.require("warehouse")
        return own.model_copy(
            update={"project": project, "dataset": dataset, "patience": self._patience_s or own.patience}
        )

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.attempts, self.warehouse, self.project)

    def look_up(self, image: str, is_hasty: bool = False) -> "Lookup":
        from resources.registry import look_up

        reference = Reference.parse(image)
        self.project.require("registries", reference.host)
        return look_up(reference, self.project.settings.registries.get(reference.host), is_hasty)

    def resolved(self, cell: Cell) -> Cell:
        """With what its Helm recipes say. This may fetch their repository."""
        return self._recipes.resolve(cell) if cell.uses_helm else cell

    def resolved_if_possible(self, cell: Cell) -> Cell:
        with suppress(BadInput):
            return self.resolved(cell)
        return cell

    def workload(self, attempt: Attempt, cluster: str) -> Workload:
        """Ready to submit."""
        workload = Workload.of(attempt, self.project.catalogue)
        if not workload.stage.helm:
            return workload
        fields = {"release": workload.name, "image": workload.image, "output": self.output_uri(attempt, cluster)}
        return replace(
            workload, release=self._recipes.render(self.project.cells[attempt.cell], attempt.stage, **fields)
        )

    @cached_property
    def _recipes(self) -> Recipes:
        return Recipes(self.project)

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
        return self._store_at(self.project.storage_of(cluster))

    def bucket(self, root: str) -> "BucketStore":
        from resources.storage.bucket import BucketStore

        if root not in self._buckets:
            self._buckets[root] = BucketStore(root, self._copies_of(root))
        return self._buckets[root]

    def checkpoints(self, cluster: str) -> Checkpoints:
        return Checkpoints(self.store(cluster))

    def output_uri(self, attempt: Attempt, cluster: str) -> str:
        if not self.project.shares_storage(cluster):
            return SCRATCH_OUTPUT
        return self._as_seen_from(cluster, Attempts.key(attempt, "output"))

    def variables(self, workload: Workload, cluster: str) -> dict[str, str]:
        variables = workload.variables(self.output_uri(workload.attempt, cluster))
        key = self.copied_checkpoint(workload.attempt, cluster)
        return variables | ({"BENCH_CHECKPOINT": self._as_seen_from(cluster, key)} if key else {})

    def copied_checkpoint(self, attempt: Attempt, cluster: str) -> str | None:
        """Its key, if the workload is given a copy of its checkpoint."""
        root, uri = f"{self.project.storage_of(cluster)}/", attempt.checkpoint_uri or ""
        return uri.removeprefix(root) if self._works_on_copies(cluster) and uri.startswith(root) else None

    def _works_on_copies(self, cluster: str) -> bool:
        """A local command writes plain files, which we then put in the bucket."""
        is_local = self.project.settings.clusters[cluster].kind == "local"
        return is_local and self.project.storage_of(cluster).startswith("gs://")

    def _as_seen_from(self, cluster: str, key: str) -> str:
        root = self.project.storage_of(cluster)
        return f"{self._copies_of(root) if self._works_on_copies(cluster) else root}/{key}"

    def _copies_of(self, bucket: str) -> Path:
        return self.project.state / "copies" / bucket.removeprefix("gs://")

    def _store_at(self, root: str) -> Store:
        return self.bucket(root) if root.startswith("gs://") else FolderStore(Path(root))

    def _connect(self, name: str) -> Cluster:
        settings = self.project.settings.clusters[name]
        if settings.kind == "local":
            from resources.clusters.local.cluster import LocalCluster

            folder, withheld = self.project.state / "clusters" / name, self.project.settings.notifier_secrets - {""}
            return LocalCluster(folder, self.project.root, settings.max_concurrent, withheld)
        from resources.clusters.kubernetes.cluster import KubernetesCluster

        return KubernetesCluster(name, settings, self.project.root, self.project_id)
