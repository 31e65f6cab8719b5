"""The schema of `bench.yaml`: where things run."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bench_core.config.validation import Section, fault
from bench_core.config.values import (
    ChipHours,
    Duration,
    Line,
    Lines,
    Name,
    Pod,
    Quantity,
    Secrets,
    Text,
    Volumes,
    WorkloadAnnotations,
    listed,
)

LOCAL_IMAGE = "local"
BUILT_IN_IMAGES = {"host": LOCAL_IMAGE}
GOOGLE_PROJECT = r"(?:[a-z0-9.-]+:)?[a-z][a-z0-9-]*"
DATASET = r"\w{1,1000}"

Slots = Annotated[int, Field(gt=0, le=1000, description="How many workloads may run at once.")]


class CommonClusterSettings(Section):
    """What the settings of every kind of cluster have. Its behaviour is in its folder of `resources/clusters/`."""

    kind: str
    max_concurrent: Slots = 1

    @property
    def own_artifacts(self) -> str | None:
        """The key `artifacts`, for a kind whose workloads may write somewhere other than the project's store."""
        return None

    @property
    def cloud_project(self) -> str | None:
        """The cloud project that the cluster belongs to, if that is known."""
        return None


class LocalSettings(CommonClusterSettings):
    """This machine as a cluster."""

    kind: Literal["local"]


class Gke(Section):
    """A GKE cluster, reached with Google's application default credentials."""

    project: Text
    location: Text
    name: Text
    endpoint: Literal["auto", "dns", "ip"] = Field(
        "auto", description="By default the DNS endpoint, if it is open to us, and else the IP endpoint."
    )


class KubernetesSettings(CommonClusterSettings):
    """One namespace of a Kubernetes cluster: how to reach it, and what its pods are given."""

    kind: Literal["kubernetes"]
    kubeconfig: Text | None = None
    context: Text | None = None
    gke: Gke | None = None
    in_cluster: bool = False
    namespace: Text = "default"
    workload: Literal["jobset", "job"] = "jobset"
    queue: Text | None = Field(None, description="A Kueue LocalQueue.")
    artifacts: Text | None = Field(None, description="Where this cluster's workloads write.")
    artifacts_mounted: bool = Field(False, description="Its pods see the artifacts folder at the same path.")
    priority_class: Text | None = None
    service_account: Text | None = None
    workload_annotations: WorkloadAnnotations = {}
    secrets: Secrets = {}
    volumes: Volumes = {}
    annotations: dict[str, Text] = Field({}, description="For every pod.")
    gpu_networks: list[Text] = Field(
        [], description="The networks of a GPU node's interfaces, from eth0 on. By default, read from the cluster."
    )
    pod: Pod = {}
    queue_timeout: Duration = Field(5 * 3600, description="The longest wait for admission and for nodes.")
    start_grace: Duration = Field(45, description="How long an obstacle that looks permanent gets to pass.")
    gang_timeout: Duration = Field(900, description="How long started pods may wait for the rest to start.")
    retries: int = Field(2, ge=0, le=20, description="Further attempts after the cluster ends a pod.")
    eviction_retries: int = Field(20, ge=0, le=1000, description="Further attempts after Kueue evicts a workload.")
    lease_timeout: Duration = Field(30, description="How long a launch may be silent before another adopts its work.")

    @property
    def own_artifacts(self) -> str | None:
        return self.artifacts

    @property
    def cloud_project(self) -> str | None:
        return self.gke.project if self.gke else None

    @model_validator(mode="after")
    def _names_its_credentials(self) -> Self:
        if sum(map(bool, (self.kubeconfig, self.gke, self.in_cluster))) != 1:
            raise fault("say how to reach the cluster, with exactly one of kubeconfig, gke and in_cluster.")
        if self.kubeconfig and not self.context:
            raise fault("the current context is never used. Add the key 'context'.", "kubeconfig")
        return self


class SlurmSettings(CommonClusterSettings):
    """A Slurm cluster: how to reach a login node, and what its jobs ask for."""

    kind: Literal["slurm"]
    ssh: Line | None = Field(None, description="The login node, as you give it to ssh. By default this machine is one.")
    ssh_options: Lines = Field([], description="More arguments for ssh, such as [-F, ssh_config].")
    artifacts: Line | None = Field(None, description="A folder that the login node and all nodes share.")
    workdir: Line | None = Field(None, description="The folder in which a command starts.")
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    reservation: Line | None = None
    constraint: Line | None = None
    sbatch_options: Lines = Field([], description="More options for sbatch, each as --name=value.")
    srun_options: Lines = Field([], description="More options for srun, such as --mpi=pmix.")
    gpus_per_node: int | None = Field(None, gt=0, le=1000, description="By default, the usual number for the chip.")
    gres: Line = Field("gpu", description="Slurm's name for the GPUs, such as gpu:h100, or none if it counts none.")
    task_per_gpu: bool = Field(False, description="Runs the command once for each GPU, and not once for each node.")
    container: Literal["none", "pyxis", "apptainer"] = "none"
    mounts: Lines = Field([], description="Folders for a container, each as SOURCE:TARGET or as one path for both.")
    queue_timeout: Duration = Field(5 * 3600, description="The longest wait for nodes.")
    start_grace: Duration = Field(15, description="How long an obstacle that looks permanent gets to pass.")
    retries: int = Field(2, ge=0, le=20, description="Further attempts after a preemption or a node's failure.")
    lease_timeout: Duration = Field(30, description="How long a launch may be silent before another adopts its work.")
    poll_interval: Duration = Field(10, description="The time between two questions to Slurm, for all our jobs.")

    @property
    def own_artifacts(self) -> str | None:
        return self.artifacts


class RegistrySettings(Section):
    """How to log in to one image registry."""

    username: Text | None = None
    password: Text | None = Field(default=None, description="Write it as ${env:NAME}.")
    plain_http: bool | None = Field(default=None, description="By default, only a registry on loopback has no TLS.")


class SqliteSettings(Section):
    """A warehouse in a SQLite file, inside the project's folder."""

    kind: Literal["sqlite"] = "sqlite"


class BigQuerySettings(Section):
    """A warehouse in a BigQuery dataset."""

    kind: Literal["bigquery"]
    project: Text
    dataset: Text = Field(description="Outside `environment: prod`, dev_ is put before it.")
    location: Text | None = Field(None, description="Where to make the dataset, such as europe-west1.")
    credentials: Text | None = Field(None, description="A key file in base64, as ${env:NAME}. By default, gcloud's.")
    endpoint: Text | None = Field(None, description="An emulator's address. It is sent no credentials.")
    patience: Duration = Field(120, description="How long to keep trying while BigQuery is down or busy.")
    max_gib_billed: float = Field(
        1024, ge=0.01, le=2**30, description="BigQuery refuses a statement that would bill more GiB than this."
    )


class _Notifier(Section):
    """What the settings of every notifier have."""

    owners: Annotated[list[Text], BeforeValidator(listed)] = Field([], description="Whose incidents. By default all.")


class SlackNotifier(_Notifier):
    """A Slack channel that is told of incidents."""

    kind: Literal["slack"]
    url: Text = Field(description="The incoming webhook. Write it as ${env:NAME}.")


class GitHubNotifier(_Notifier):
    """A GitHub repository that gets an issue for each incident."""

    kind: Literal["github"]
    repo: Text = Field(description="Such as my-org/benchmarks.")
    token: Text = Field(description="Write it as ${env:NAME}.")
    api: Text = "https://api.github.com"
    labels: Annotated[list[Text], BeforeValidator(listed)] = []
    assignees: Annotated[list[Text], BeforeValidator(listed)] = []


NotifierSettings = Annotated[SlackNotifier | GitHubNotifier, Field(discriminator="kind")]
# Naming a kind's settings here registers the kind.
ClusterSettings = Annotated[LocalSettings | KubernetesSettings | SlurmSettings, Field(discriminator="kind")]


class RunPod(Section):
    """What the pod of a hosted Dagster run requests. It only supervises: the workload has pods of its own."""

    cpu: Quantity = "250m"
    memory: Quantity = "1Gi"
    disk: Quantity = Field(default="2Gi", description="A log grows on this disk until it is uploaded.")


class Settings(Section):
    """All of `bench.yaml`: the clusters, images, storage, warehouse and notifiers of one project."""

    environment: Literal["dev", "prod"] = "dev"
    artifacts: Text = Field(".bench/artifacts", min_length=1, description="A folder, or gs://bucket/prefix.")
    warehouse: SqliteSettings | BigQuerySettings = Field(default_factory=SqliteSettings, discriminator="kind")
    images: dict[Name, Text] = Field({}, description="A reference for each name. `local` is this machine's software.")
    clusters: dict[Name, ClusterSettings] = {}
    registries: dict[str, RegistrySettings] = Field({}, description="How to ask each host for an image's digest.")
    checkpoint_retention: Duration = Field(
        14 * 86400, description="`bench gc` removes checkpoints unused for this long."
    )
    notifiers: dict[Name, NotifierSettings] = Field({}, description="Where incidents are sent, in prod.")
    run_pod: RunPod = Field(default_factory=RunPod, description="What the pod of each hosted Dagster run requests.")
    ui_url: Text = Field(
        "http://127.0.0.1:3000",
        description="Dagster's address, for links. If it is not given, that of the last `bench ui` is preferred.",
    )
    confirm_chip_hours: ChipHours = Field(100, description="For running suspect slowdowns again, in any 24 hours.")
    bisect_chip_hours: ChipHours = Field(0, description="For the bisections that a sensor starts, in any 24 hours.")
    ask_above_chip_hours: ChipHours = Field(1000, description="`bench run` asks first if its worst case is more.")
    prices: dict[Name, Annotated[float, Field(ge=0, le=1e12)]] = Field(
        {}, description="The price of a chip-hour, in any one currency, by the name of a chip or of some hardware."
    )

    @property
    def notifier_secrets(self) -> set[str]:
        """The notifiers' webhooks and tokens, which no workload may inherit."""
        return {each.url if each.kind == "slack" else each.token for each in self.notifiers.values()}

    @property
    def secrets(self) -> set[str]:
        """Every password, key and token that the file holds."""
        secrets = [each.password for each in self.registries.values()]
        if self.warehouse.kind == "bigquery":
            secrets.append(self.warehouse.credentials)
        return self.notifier_secrets | set(filter(None, secrets))

    def dataset_to_write(self, dataset: str) -> str:
        """Give the name under which a dataset is written. Outside prod it starts with `dev_`."""
        return dataset if self.environment == "prod" or dataset.startswith("dev_") else f"dev_{dataset}"
