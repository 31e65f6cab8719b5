"""The schema of `bench.yaml`: where things run."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bench_core.config.validation import Section, fault
from bench_core.config.values import Name, Text

LOCAL_IMAGE = "local"

Slots = Annotated[int, Field(gt=0, le=1000, description="How many workloads may run at once.")]


class LocalCluster(Section):
    kind: Literal["local"]
    max_concurrent: Slots = 1


class Gke(Section):
    project: Text
    location: Text
    name: Text


class KubernetesCluster(Section):
    kind: Literal["kubernetes"]
    kubeconfig: Text | None = None
    context: Text | None = None
    gke: Gke | None = None
    in_cluster: bool = False
    namespace: Text = "default"
    workload: Literal["jobset", "job"] = "jobset"
    queue: Text | None = Field(None, description="A Kueue LocalQueue.")
    max_concurrent: Slots = 1
    artifacts: Text | None = Field(None, description="Where this cluster's workloads write.")
    artifacts_mounted: bool = Field(False, description="Its pods see the artifacts folder at the same path.")

    @model_validator(mode="after")
    def _names_its_credentials(self) -> Self:
        if sum(map(bool, (self.kubeconfig, self.gke, self.in_cluster))) != 1:
            raise fault("say how to reach the cluster, with exactly one of kubeconfig, gke and in_cluster.")
        if self.kubeconfig and not self.context:
            raise fault("the current context is never used. Add the key 'context'.", "kubeconfig")
        return self


class SqliteWarehouse(Section):
    kind: Literal["sqlite"] = "sqlite"


class BigQueryWarehouse(Section):
    kind: Literal["bigquery"]
    project: Text
    dataset: Text


ClusterSettings = Annotated[LocalCluster | KubernetesCluster, Field(discriminator="kind")]


class Settings(Section):
    environment: Literal["dev", "prod"] = "dev"
    artifacts: Text = Field(".bench/artifacts", min_length=1, description="Where logs and checkpoints are kept.")
    warehouse: SqliteWarehouse | BigQueryWarehouse = Field(default_factory=SqliteWarehouse, discriminator="kind")
    images: dict[Name, Text] = Field({}, description="A reference for each name. `local` is this machine's software.")
    clusters: dict[Name, ClusterSettings] = {}
