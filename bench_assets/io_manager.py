"""The IO manager, which gives `mfu_row` and `step_metrics` to a team's own assets as DataFrames."""

from typing import TYPE_CHECKING, Any

import dagster as dg

from resources.services import Services
from resources.warehouse.schema import RESULTS, STEPS, AnyTable

if TYPE_CHECKING:
    import pandas as pd

IO_MANAGER = "bench_io_manager"

_TABLES: dict[str, AnyTable] = {"mfu_row": RESULTS, "step_metrics": STEPS}


class RowsIOManager(dg.IOManager):
    """Loads the warehouse's rows for the latest materialisation of each cell that an input covers."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Store nothing. Rows are stored as their attempt closes, so that a crash before their asset loses none."""

    def load_input(self, context: dg.InputContext) -> "pd.DataFrame":
        """Give the rows. Of several cells, those that were never materialised are left out."""
        from bench_assets.frames import frame_of  # pandas is slow to import, and our own steps do without it

        asset = context.asset_key.to_user_string()
        if not (table := _TABLES.get(context.asset_key.path[-1])):
            raise dg.Failure(f"{asset} has no rows to load. Name it in `deps`, or take {' or '.join(_TABLES)}.")
        cells = context.asset_partition_keys
        latest = [shown for cell in cells if (shown := _latest_metadata(context, cell))]
        if not latest and len(cells) == 1:
            raise dg.Failure(f"{asset} has never been materialised for {cells[0]}. Materialise it first.")
        made = [shown for shown in latest if "run_id" in shown]  # a cell that only compiles has no steps
        rows = []
        if made:
            nights = [shown.get("night") for shown in made]  # an earlier release gave `step_metrics` none
            rows = self._services.warehouse.rows(
                table,
                nights=None if None in nights else (min(filter(None, nights)), max(filter(None, nights))),
                run_id=[shown["run_id"] for shown in made],
            )
        if lost := {shown["run_id"] for shown in made} - {row["run_id"] for row in rows}:
            raise dg.Failure(
                f"The warehouse has no {table.name} for {', '.join(sorted(lost)[:5])}, which {asset} was "
                "materialised from. `bench recompute` stores them again, or says why it cannot."
            )
        return frame_of(self._services, table, rows)


def _latest_metadata(context: dg.InputContext, cell: str) -> dict[str, Any] | None:
    among = dg.AssetRecordsFilter(context.asset_key, asset_partitions=[cell])
    for record in context.instance.fetch_materializations(among, limit=1).records:
        if materialization := record.asset_materialization:
            return {name: value.value for name, value in materialization.metadata.items()}
    return None
