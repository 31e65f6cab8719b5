"""The warehouse: tables derived from the artifact store, for people and dashboards to query."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from bench_core.rows import RowT
from resources.warehouse.schema import Table

Nights = tuple[str, str]  # the first and the last


class RunKey(NamedTuple):
    """Names a run whose rows are to be replaced."""

    run_id: str
    night: str | None  # where to look for its present rows; None if they could be in any night


class Warehouse(Protocol):
    """A place that stores the tables' rows and reads them back: a SQLite file or a BigQuery dataset."""

    name: str

    def replace(self, table: Table[RowT], rows_by_run: Mapping[RunKey, Sequence[RowT]]) -> None:
        """Make these the only rows of their runs. Doing it again changes nothing. A missing column is null."""

    def rows(
        self,
        table: Table[RowT],
        *,
        nights: Nights | None = None,
        columns: Sequence[str] = (),
        **among: str | Sequence[str] | Sequence[int],
    ) -> list[RowT]:
        """Read a table's rows, oldest first.

        `among` gives the values that some text or integer columns must have. With `columns`, each row has only those
        keys, although its type lists them all.
        """

    def check(self) -> None:
        """Check that the warehouse is usable. Raise unless the tables exist, or can be made, and can be read."""
