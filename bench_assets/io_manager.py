"""The IO manager, which gives `mfu_row` and `step_metrics` to a team's own assets as DataFrames."""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import dagster as dg

from bench_core.corrections import Corrections
from bench_core.nights import FutureNights
from resources.dagster_resources import BenchLaunch
from resources.services import Services
from resources.warehouse.schema import RESULTS, STEPS, AnyTable

if TYPE_CHECKING:
    import pandas as pd

IO_MANAGER = "bench_io_manager"

_TABLES: dict[str, AnyTable] = {"mfu_row": RESULTS, "step_metrics": STEPS}
_PAGE = 200


class RowsIOManager(dg.IOManager):
    """Loads the warehouse's rows for the latest materialisation of each cell that an input covers.

    If the run's config gives a night, it is the latest for that night. Excluded runs are passed over.
    """

    def __init__(self, services: Services, launch: BenchLaunch) -> None:
        self._services, self._launch = services, launch

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Store nothing. Rows are stored as their attempt closes, so that a crash before their asset loses none."""

    def load_input(self, context: dg.InputContext) -> "pd.DataFrame":
        """Give the rows. Of several cells, those that were never materialised are left out."""
        from bench_assets.frames import frame_of  # pandas is slow to import, and our own steps do without it

        asset = context.asset_key.to_user_string()
        if not (table := _TABLES.get(context.asset_key.path[-1])):
            raise dg.Failure(f"{asset} has no rows to load. Name it in `deps`, or take {' or '.join(_TABLES)}.")
        cells = context.asset_partition_keys
        night = (self._launch.night or "").strip()
        excluded = Corrections.read(self._services.project.root).exclusions
        future = FutureNights(self._services.project.cells)
        latest = [shown for cell in cells if (shown := _latest_metadata(context, cell, night, excluded, future))]
        if not latest and len(cells) == 1:
            wanted = f"{cells[0]} and the night {night}" if night else cells[0]
            raise dg.Failure(f"{asset} has never been materialised for {wanted}. Materialise it first.")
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


def _latest_metadata(
    context: dg.InputContext, cell: str, night: str, excluded: Container[str], future: FutureNights
) -> dict[str, Any] | None:
    among, cursor = dg.AssetRecordsFilter(context.asset_key, asset_partitions=[cell]), None
    while True:
        page = context.instance.fetch_materializations(among, limit=_PAGE if night or cursor else 1, cursor=cursor)
        for materialization in filter(None, (record.asset_materialization for record in page.records)):
            shown = {name: value.value for name, value in materialization.metadata.items()}
            if shown.get("run_id") in excluded or (
                not night and future.includes(cell, str(shown.get("night", "")), None)
            ):
                continue
            if not night or shown.get("night") == night or "skipped" in shown:
                return shown
        if not page.has_more:
            return None
        cursor = page.cursor
