"""What one project's assets, jobs and sensors share: their names, their tags and how a step begins."""

import json
import re
from dataclasses import dataclass

import dagster as dg

from bench_assets import tags
from bench_assets.dagster_internals import BACKFILL_TAG, K8S_CONFIG_TAG, PARTITION_TAG
from bench_assets.run_process import mark_processes
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.manifests.pod import STAY
from bench_core.project import Project
from resources.dagster_resources import BenchLaunch
from resources.services import Services

StepContext = dg.OpExecutionContext | dg.AssetExecutionContext


@dataclass(frozen=True)
class Scope:
    """One project's part of a Dagster deployment. Every name that we give Dagster comes from here."""

    project: Project
    prefix: str | None = None

    def __post_init__(self) -> None:
        if self.prefix is not None and not re.fullmatch(r"[A-Za-z]\w{0,39}", str(self.prefix), re.ASCII):
            raise BadInput(
                f"The prefix {self.prefix!r} cannot start Dagster's names. "
                "Use up to 40 letters, digits and _, starting with a letter."
            )

    def name(self, name: str) -> str:
        """Give the full name of a job, op, sensor, group or resource."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def asset_key(self, name: str) -> dg.AssetKey:
        """Give the full key of an asset."""
        return dg.AssetKey([self.prefix, name] if self.prefix else name)

    @property
    def step_tags(self) -> dict[str, str]:
        """The tags of each of our steps. They tell our runs from those of another team."""
        return {tags.PROJECT: short_hash(str(self.project.root))} | self.pod_tags

    @property
    def pod_tags(self) -> dict[str, str]:
        """The tags that give a hosted run's pod its requests, and keep the autoscaler from evicting it."""
        pod = self.project.settings.run_pod
        requests = {"cpu": pod.cpu, "memory": pod.memory, "ephemeral-storage": pod.disk}
        config = {
            "container_config": {"resources": {"requests": requests}},
            "pod_template_spec_metadata": {"annotations": STAY},
        }
        return {K8S_CONFIG_TAG: json.dumps(config)}

    @property
    def sensor_status(self) -> dg.DefaultSensorStatus:
        """Whether sensors run until someone stops them, which is only in prod."""
        if self.project.settings.environment == "prod":
            return dg.DefaultSensorStatus.RUNNING
        return dg.DefaultSensorStatus.STOPPED

    @property
    def resource_keys(self) -> set[str]:
        """The resources that a step needs in order to `begin`."""
        return {self.name("services"), self.name("bench_launch")}

    def begin(self, context: StepContext) -> tuple[Services, BenchLaunch]:
        """Tag the run with its processes, for the janitor, and give the step's resources."""
        mark_processes(context.instance, context.run.run_id, context.op_def.name)
        return getattr(context.resources, self.name("services")), getattr(context.resources, self.name("bench_launch"))

    def begin_without_a_cell(self, context: StepContext) -> Services:
        """Begin a step that runs no cell. It refuses the config of a launch, unless that is for the cells before it."""
        services, config = self.begin(context)
        follows_cells = PARTITION_TAG in context.run.tags or BACKFILL_TAG in context.run.tags
        if (config.night or config.image_digest or config.only_if_missing) and not follows_cells:
            resource = self.name("bench_launch")
            raise dg.Failure(f"This run launches no cell, so nothing reads the config of {resource}. Remove it.")
        return services
