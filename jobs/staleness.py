"""Record edited recipes, so that Dagster shows their cells as stale without running anything."""

import dagster as dg

from bench_assets.assets import recipe_materialization
from bench_core.project import Project

_RECIPE = dg.AssetKey("recipe")
_BATCH = 500


def record_edited_recipes(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """Returns the cells whose recipe is not the one that Dagster last saw. A cell that never ran is left alone."""
    seen = sorted(instance.get_materialized_partitions(_RECIPE) & project.cells.keys())
    edited = []
    for start in range(0, len(seen), _BATCH):
        versions = instance.event_log_storage.get_latest_tags_by_partition(
            _RECIPE, dg.DagsterEventType.ASSET_MATERIALIZATION, ["dagster/data_version"], seen[start : start + _BATCH]
        )
        edited += [
            key for key, tags in versions.items() if tags["dagster/data_version"] != project.cells[key].recipe_hash
        ]
    for key in edited:
        instance.report_runless_asset_event(recipe_materialization(project.cells[key]))
    return edited
