"""The warehouse: tables derived from the artifact store, for people and dashboards to query."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from resources.warehouse.schema import Table

Row = dict[str, Any]


class Warehouse(Protocol):
    def replace(self, table: Table, rows_by_run: Mapping[str, Sequence[Row]]) -> None:
        """Make these the only rows of their runs, all at once. Doing it again changes nothing."""

    def rows(self, table: Table, *, run_id: str | None = None) -> list[Row]:
        """Oldest first."""
