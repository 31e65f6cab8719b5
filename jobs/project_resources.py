"""Bind the Dagster resources to a project."""

from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import create_model

from bench_assets.io_manager import IO_MANAGER, RowsIOManager
from bench_assets.scope import Scope
from bench_core.project import Project
from resources.dagster_resources import BenchArtifacts, BenchClusters, BenchLaunch, BenchRegistry, BenchWarehouse
from resources.services import Services


def project_resources(scope: Scope, services: Services) -> dict[str, Any]:
    """Give every resource, by its key. A run keeps the Helm recipes that `services` has read, and no connection."""
    project, name = scope.project, scope.name
    settings = project.settings
    clusters = [f"{key} ({each.kind}, {each.max_concurrent} at a time)" for key, each in settings.clusters.items()]
    clients = {
        name("bench_artifacts"): _bound(BenchArtifacts, project, project.storage(settings.artifacts)),
        name("bench_clusters"): _bound(BenchClusters, project, ", ".join(clusters)),
        name("bench_registry"): _bound(BenchRegistry, project, ", ".join(settings.registries)),
        name("bench_warehouse"): _bound(BenchWarehouse, project, _warehouse_name(project)),
    }

    @dg.resource(config_schema={}, required_resource_keys=set(clients))
    def bundle(context: dg.InitResourceContext) -> Services:
        """The project and all its clients, as one value."""

        def client(key: str) -> Any:
            return getattr(context.resources, name(key)).get_client()

        return replace(
            services,
            artifacts=client("bench_artifacts"),
            clusters=client("bench_clusters"),
            registry=client("bench_registry"),
            warehouses=client("bench_warehouse"),
        )

    @dg.io_manager(
        config_schema={},
        required_resource_keys=scope.resource_keys,
    )
    def rows(context: dg.InitResourceContext) -> RowsIOManager:
        """Gives `mfu_row` and `step_metrics` to other assets as DataFrames."""
        return RowsIOManager(*(getattr(context.resources, name(key)) for key in ("services", "bench_launch")))

    return clients | {name("bench_launch"): BenchLaunch(), name("services"): bundle, name(IO_MANAGER): rows}


def _bound(resource: type[dg.ConfigurableResource[Any]], project: Project, setting: str) -> Any:
    """The UI describes a resource by its class's docstring, so a subclass adds what `bench.yaml` says."""
    description = f"{resource.__doc__} In bench.yaml: {project.hide_secrets(setting) or 'nothing is set'}."
    described: Any = create_model(
        resource.__name__, __base__=resource, __module__=resource.__module__, __doc__=description
    )
    return described(project=project)


def _warehouse_name(project: Project) -> str:
    warehouse = project.settings.warehouse
    if warehouse.kind == "sqlite":
        return f"SQLite, in {project.state}"
    return f"BigQuery, {warehouse.project}.{project.settings.dataset_to_write(warehouse.dataset)}"
