"""The warehouse as one BigQuery dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from bench_core.columnar import Rows
from bench_core.config import project_file
from bench_core.rows import RowT
from resources.warehouse import Nights, RunKey
from resources.warehouse.bigquery.connection import Connection, Missing
from resources.warehouse.bigquery.dataset import migrate, require_current
from resources.warehouse.bigquery.resource import BigQuery
from resources.warehouse.bigquery.statements import first_write, merges, select, select_distinct, select_newest
from resources.warehouse.schema import ATTEMPTS, AnyTable, Table
from resources.warehouse.values import listed, loaded, loaded_by_column

T = TypeVar("T")


def connect(settings: project_file.BigQuerySettings, name: str, job_wait_s: float | None = None) -> Connection:
    """Make a connection with these settings. `name` is what its errors call the warehouse."""
    resource = BigQuery(
        project=settings.project,
        location=settings.location,
        gcp_credentials=settings.credentials,
        endpoint=settings.endpoint or os.environ.get("BIGQUERY_EMULATOR_HOST"),
    )
    return Connection(resource, name, settings.patience, settings.max_gib_billed, job_wait_s)


class BigQueryWarehouse:
    """A `Warehouse` in one BigQuery dataset, which is made or migrated on first use unless `read_only`."""

    def __init__(
        self, settings: project_file.BigQuerySettings, read_only: bool = False, job_wait_s: float | None = None
    ) -> None:
        """`job_wait_s` is for a caller that cannot wait until a job ends or times out."""
        self._prepare = require_current if read_only else migrate
        self.name = f"{settings.project}.{settings.dataset}"
        self._connection = connect(settings, self.name, job_wait_s)
        self._migrated = False

    def replace(self, table: Table[RowT], rows_by_run: Mapping[RunKey, Sequence[RowT]]) -> None:
        """Make these the only rows of their runs, in as few statements as fit."""
        name = f"`{self.name}.{table.name}`"
        # A MERGE that may delete is billed for its whole partition, and one that only inserts for two columns of it.
        if (insertion := first_write(name, table, rows_by_run)) and self._on_tables(
            partial(self._connection.write, insertion)
        ):
            return
        for statement in merges(name, table, rows_by_run):
            self._on_tables(partial(self._connection.write, statement))

    def rows(
        self,
        table: Table[RowT],
        *,
        nights: Nights | None = None,
        columns: Sequence[str] = (),
        **among: str | Sequence[str] | Sequence[int],
    ) -> list[RowT]:
        """Read a table's rows, as `Warehouse.rows` describes."""
        chosen = table.chosen(columns)
        statement = select(f"`{self.name}.{table.name}`", table, chosen, listed(among), nights)
        return loaded(chosen, self._on_tables(partial(self._connection.read, statement)), has_dates=True)

    def columnar(
        self, table: Table[RowT], *, nights: Nights | None, columns: Sequence[str], **among: str | Sequence[str]
    ) -> Rows[RowT]:
        """Read a table's rows, as `Warehouse.columnar` describes."""
        chosen = table.chosen(columns)
        statement = select(f"`{self.name}.{table.name}`", table, chosen, listed(among), nights)
        found = self._on_tables(partial(self._connection.read, statement))
        return Rows(loaded_by_column(chosen, found, has_dates=True))

    def distinct(
        self, table: AnyTable, column: str, *, nights: Nights | None = None, **among: str | Sequence[str]
    ) -> set[str]:
        """Give a column's values, as `Warehouse.distinct` describes."""
        statement = select_distinct(f"`{self.name}.{table.name}`", column, listed(among), nights)
        return {value or "" for (value,) in self._on_tables(partial(self._connection.read, statement))}

    def newest(self, table: AnyTable, **among: str | Sequence[str]) -> RunKey | None:
        """Name the latest run, as `Warehouse.newest` describes."""
        statement = select_newest(f"`{self.name}.{table.name}`", listed(among))
        found = self._on_tables(partial(self._connection.read, statement))
        return next((RunKey(run_id, str(night)) for run_id, night in found), None)

    def check(self) -> None:
        """Check that the dataset can be queried, and raise if not. The query reads one empty night."""
        self.rows(ATTEMPTS, nights=("2000-01-01", "2000-01-01"), columns=["run_id"])

    def _on_tables(self, act: Callable[[], T]) -> T:
        if self._migrated:
            try:
                return act()
            except Missing:  # someone has dropped it since
                pass
        self._prepare(self._connection, self.name)
        self._connection.locate(self.name)
        self._migrated = True
        return act()
