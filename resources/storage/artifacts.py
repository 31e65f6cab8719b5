"""Open a project's stores: its own, those of its clusters, and any bucket that its workloads write to."""

import re
import secrets
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bench_core.errors import BadInput
from bench_core.project import Project
from resources.clusters.kind import cluster_kind
from resources.storage import keys
from resources.storage.attempts import Attempts
from resources.storage.checkpoints import Checkpoints
from resources.storage.folder import FolderStore
from resources.storage.store import ClusterStore, Store

if TYPE_CHECKING:
    from resources.storage.bucket import BucketStore


class Artifacts:
    """The stores of one project. Each is opened when first needed."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._buckets: dict[str, BucketStore] = {}

    @cached_property
    def store(self) -> Store:
        """The project's own store, which holds the records and logs."""
        self._project.require("artifacts")
        return self.store_at(self._project.storage(self._project.settings.artifacts))

    @cached_property
    def attempts(self) -> Attempts:
        """The attempts in the project's own store."""
        project = self._project
        return Attempts(self.store, project.settings.environment, project.settings.secrets, project.former_keys)

    @cached_property
    def project_id(self) -> str:
        """The label of what we put on a cluster. It lives with the records, which say what is still wanted there."""
        stored = self.store.read(keys.PROJECT_ID)
        if stored is None:
            stored = self.store.write_once(keys.PROJECT_ID, secrets.token_hex(5).encode())
        if not re.fullmatch(b"[0-9a-f]{10}", stored.strip()):  # under another label, our workloads would seem lost
            raise BadInput(
                f"{self.store.uri(keys.PROJECT_ID)} is damaged. Write into it the ten characters of the project's "
                "label on its workloads. If none is left on any cluster, delete the file."
            )
        return stored.strip().decode()

    def store_of(self, cluster: str) -> ClusterStore:
        """Open the store that a cluster's workloads write to."""
        return cluster_kind(self._project, cluster).open_store(self)

    def store_at(self, root: str) -> Store:
        """Open a folder or a `gs://` prefix."""
        return self.bucket(root) if root.startswith("gs://") else FolderStore(Path(root))

    def checkpoints(self, cluster: str) -> Checkpoints:
        """Open the checkpoints that a cluster has converted."""
        return Checkpoints(self.store_of(cluster))

    def bucket(self, root: str) -> "BucketStore":
        """Open any `gs://` prefix."""
        from resources.storage.bucket import BucketStore  # Google's client is slow to import

        if root not in self._buckets:
            self._buckets[root] = BucketStore(root, self.copies_of(root))
        return self._buckets[root]

    def copies_of(self, root: str) -> Path:
        """Give the folder where this machine keeps its copies of the files under a `gs://` prefix."""
        return self._project.state / "copies" / root.removeprefix("gs://")
