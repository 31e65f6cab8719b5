"""Record edited recipes, so that Dagster shows their cells as stale without running anything."""

from contextlib import suppress

import dagster as dg

from bench_assets.assets import recipe_materialization
from bench_assets.dagster_internals import latest_data_versions
from bench_assets.scope import Scope
from bench_core.errors import BadInput
from resources.services import Services

_BATCH = 500


def record_edited_recipes(instance: dg.DagsterInstance, services: Services, prefix: str | None = None) -> list[str]:
    """Record each recipe that differs from what Dagster last saw, and give their cells. Those never run are left."""
    scope, cells = Scope(services.project, prefix), services.project.cells
    asset = scope.asset_key("recipe")
    seen = sorted(instance.get_materialized_partitions(asset) & cells.keys())
    edited = []
    for start in range(0, len(seen), _BATCH):
        for key, version in latest_data_versions(instance, asset, seen[start : start + _BATCH]).items():
            with suppress(BadInput):  # a Helm recipe that cannot be read now; its next launch says why
                cell = services.recipes.resolve(cells[key])
                if cell.recipe_hash != version:
                    instance.report_runless_asset_event(recipe_materialization(scope, cell))
                    edited.append(key)
    return edited
