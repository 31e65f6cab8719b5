"""Record edited recipes, so that Dagster shows their cells as stale without running anything."""

from contextlib import suppress

import dagster as dg

from bench_assets.assets import recipe_materialization
from bench_core.errors import BadInput
from resources.services import Services

_RECIPE = dg.AssetKey("recipe")
_BATCH = 500


def record_edited_recipes(instance: dg.DagsterInstance, services: Services) -> list[str]:
    """Returns the cells whose recipe is not the one that Dagster last saw. A cell that never ran is left alone."""
    cells = services.project.cells
    seen, edited = sorted(instance.get_materialized_partitions(_RECIPE) & cells.keys()), []
    for start in range(0, len(seen), _BATCH):
        versions = instance.event_log_storage.get_latest_tags_by_partition(
            _RECIPE, dg.DagsterEventType.ASSET_MATERIALIZATION, ["dagster/data_version"], seen[start : start + _BATCH]
        )
        for key, tags in versions.items():
            with suppress(BadInput):  # a Helm recipe that cannot be read now; its next launch says why
                if (cell := services.recipes.resolve(cells[key])).recipe_hash != tags["dagster/data_version"]:
                    instance.report_runless_asset_event(recipe_materialization(cell))
                    edited.append(key)
    return edited
