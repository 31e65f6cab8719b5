"""The warehouse: tables derived from the artifact store, for people and dashboards to query."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from bench_core.rows import RowT
from resources.warehouse.schema import AnyTable, Table

if TYPE_CHECKING:  # NumPy is slow to import, and most commands read few rows
    from bench_core.columnar import Rows

Nights = tuple[str, str]  # the first and the last

_IDS_IN_A_QUERY = 50_000  # about 2 MB of a request to BigQuery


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

        `among` gives the values that some text columns, or `step`, must have. With `columns`, each row has only those
        keys, although its type lists them all.
        """

    def columnar(
        self, table: Table[RowT], *, nights: Nights | None, columns: Sequence[str], **among: str | Sequence[str]
    ) -> "Rows[RowT]":
        """Read what `rows` would, and hold it by columns. Equal JSON values are one object, so change none."""

    def distinct(
        self, table: AnyTable, column: str, *, nights: Nights | None = None, **among: str | Sequence[str]
    ) -> set[str]:
        """Give the values that a text column has in the rows which `rows` would give. A null counts as empty text."""

    def newest(self, table: AnyTable, **among: str | Sequence[str]) -> RunKey | None:
        """Name the run with the latest `created_at` among those rows that name a suite, as no imported run does."""

    def check(self) -> None:
        """Check that the warehouse is usable. Raise unless the tables exist, or can be made, and can be read."""


def in_batches(run_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Split run ids into lists that each fit in one query."""
    return (run_ids[start : start + _IDS_IN_A_QUERY] for start in range(0, len(run_ids), _IDS_IN_A_QUERY))
