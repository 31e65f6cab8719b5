"""The warehouse: tables derived from the artifact store, for people and dashboards to query."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from bench_core.rows import RowT
from resources.warehouse.schema import Table

Nights = tuple[str, str]  # the first and the last


class RunKey(NamedTuple):
    run_id: str
    night: str | None  # where to look for its present rows; None if they could be in any night


class Warehouse(Protocol):
    name: str

    def replace(self, table: Table[RowT], rows_by_run: Mapping[RunKey, Sequence[RowT]]) -> None:
        """Make these the only rows of their runs. Doing it again changes nothing. A missing column is null."""

    def rows(
        self,
        table: Table[RowT],
        *,
        nights: Nights | None = None,
        columns: Sequence[str] = (),
        **among: str | Sequence[str],
    ) -> list[RowT]:
        """Oldest first. With `columns`, only those. `among` gives the values that some text columns must have."""

    def check(self) -> None:
        """Raise unless the tables are there, or can be made, and can be read."""
