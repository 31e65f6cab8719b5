"""What a kind of cluster answers for itself, and how the answers for one of a project's clusters are found."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from bench_core.attempts.workload import Workload
from bench_core.catalogue.hardware import Hardware
from bench_core.cell import Cell
from bench_core.config.project_file import CommonClusterSettings
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.project import Project
from resources.clusters import Cluster
from resources.clusters.canaries import Canary, Untried
from resources.storage.store import ClusterStore, Found

if TYPE_CHECKING:
    from resources.storage.artifacts import Artifacts

S = TypeVar("S", bound=CommonClusterSettings)

Submission = dict[str, Any]  # one thing that a cluster is sent, as JSON: a manifest, say, or a batch script


@dataclass(frozen=True)
class HealthCheck:
    """One of `bench doctor`'s questions to a cluster."""

    name: str
    run: Callable[[], object]  # raises if something is wrong or `Unknown`; text that it returns is shown
    after: str | None = None  # an earlier check that must have passed, or this one is left out


@dataclass(frozen=True)
class RenderedStage:
    """A stage that `bench doctor` has found its cluster to accept, with what `render` gave for it."""

    title: str
    workload: Workload
    submissions: list[Submission]


@dataclass(frozen=True)
class HelmTarget:
    """Where a chart is rendered for."""

    namespace: str
    queue: str | None


class ClusterKind(ABC, Generic[S]):
    """How one of a project's clusters behaves, given its kind and its settings.

    Only `connect`, `open_store`, `find_files` and the methods that are given a client may use the network or a store,
    import a client library, or need real values in place of placeholders. `bench plan` and the sensors ask the rest.
    """

    def __init__(self, project: Project, name: str, settings: S) -> None:
        self.project = project
        self.name = name
        self.settings = settings

    # Its client

    @abstractmethod
    def connect(self, artifacts: "Artifacts") -> Cluster:
        """Make the client that submits and follows its workloads."""

    @abstractmethod
    def health_checks(self, client: Cluster, artifacts: "Artifacts") -> list[HealthCheck]:
        """List what `bench doctor` asks of it, in order. `client` is what `connect` gave."""

    def stage_checks(self, client: Cluster, stage: RenderedStage) -> list[HealthCheck]:
        """List what `bench doctor` asks about a stage, beyond whether it is accepted. By default nothing."""
        return []

    def canaries(self, client: Cluster, stages: Sequence[RenderedStage]) -> list[Canary | Untried]:
        """List what `bench doctor --launch` runs to learn what these stages would meet, and what it cannot learn."""
        return [Untried("a canary", f"A {self.settings.kind} cluster cannot run one.")]

    @property
    @abstractmethod
    def retries(self) -> int:
        """How many further attempts follow when the cluster, and not the workload, is at fault."""

    @property
    def eviction_retries(self) -> int:
        """How many further attempts follow when its queue takes the chips back. They use none of `retries`."""
        return 0

    @property
    @abstractmethod
    def lease_timeout_s(self) -> float:
        """How long the lease of a launch that died may keep others waiting."""

    # Rendering a stage

    @abstractmethod
    def check_stage(self, cell: Cell, stage: StageName, image_ref: str) -> None:
        """Raise `BadInput` if the stage could never run here. The caller adds the place in the suite."""

    @abstractmethod
    def render(self, workload: Workload, env: Mapping[str, str]) -> list[Submission]:
        """Give what the cluster would be sent for a workload, as `bench plan --json` prints it."""

    @abstractmethod
    def plan_text(self, heading: str, submissions: list[Submission]) -> str:
        """Write what `render` gave as `bench plan` prints it. `heading` is a `#` comment that names the stage."""

    def plan_notes(self, workload: Workload, submissions: list[Submission]) -> list[str]:
        """Say where a run may differ from what `render` gave, or from what its stage asks. By default nowhere."""
        return []

    def hosts(self, hardware: Hardware) -> int | None:
        """Give how many machines a job takes here. None, the default, leaves it to the catalogue."""
        return None

    def helm_target(self) -> HelmTarget:
        """Say where a stage's Helm chart goes. By default a chart is refused."""
        raise BadInput(f"a Helm recipe needs a Kubernetes cluster, and this stage's is {self.settings.kind}.")

    # Images

    @property
    @abstractmethod
    def runs_images(self) -> bool:
        """Whether it starts a command inside the image, and does not only name the image in `BENCH_IMAGE`.

        If so, a launch pins the tag to a digest, and only that digest identifies a checkpoint or a run to repeat.
        """

    @abstractmethod
    def takes_digest(self, cell: Cell, stage: StageName) -> bool:
        """Say whether the stage can be given a registry's digest in place of its image's tag."""

    @property
    def unpinned_warning(self) -> str:
        """What an attempt is told when the registry gave no digest for the image that it runs."""
        return "The tag ran unpinned."

    # Storage

    @property
    def storage(self) -> str:
        """The folder or `gs://` prefix where its workloads' output and checkpoints are kept."""
        return self.project.storage_of(self.name)

    def open_store(self, artifacts: "Artifacts") -> ClusterStore:
        """Open `storage`. By default it is a bucket, or a folder that this machine sees."""
        return artifacts.store_at(self.storage)

    def find_files(self, pattern: str) -> list[Found]:
        """Find the files that a stage's glob names outside any bucket, event files first. By default, on this disk."""
        from bench_core.logs.files import log_files  # the readers are slow to import

        base = self.project.root
        matches = [base / name for name in sorted(glob.glob(pattern, root_dir=base, recursive=True))]  # noqa: PTH207
        return [Found.on_disk(path) for path in log_files(matches) if path.is_file()]

    @property
    @abstractmethod
    def scratch_output(self) -> str | None:
        """The `BENCH_OUTPUT` of workloads that cannot reach `storage`, or None if they can."""

    @property
    @abstractmethod
    def works_on_copies(self) -> bool:
        """Whether its workloads get this machine's copies of what is in `storage`, which we download and upload."""

    # This machine

    @property
    @abstractmethod
    def uses_our_cpu(self) -> bool:
        """Whether its workloads run on this machine's CPU, so that a peak measured here is theirs."""

    @property
    @abstractmethod
    def hosting_problem(self) -> str | None:
        """Why a run in a pod of a hosted Dagster cannot use it, or None if it can."""


def cluster_kind(project: Project, name: str) -> ClusterKind[Any]:
    """Give the answers for the cluster that `bench.yaml` calls `name`.

    For `kind: x` they are the class `KIND` of the module `resources.clusters.x.kind`.
    """
    settings = project.settings.clusters[name]
    kind: type[ClusterKind[Any]] = import_module(f"resources.clusters.{settings.kind}.kind").KIND
    return kind(project, name, settings)
