"""The embedded warehouse: one SQLite file in WAL mode. It needs a local disk."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bench_core.errors import BadInput
from bench_core.rows import RowT
from resources.errors import WarehouseError
from resources.full_disk import full_disk_message
from resources.warehouse import Nights, RunKey, schema
from resources.warehouse.schema import AnyTable, Column, Table
from resources.warehouse.values import listed, loaded, loaded_by_column, stored
from resources.warehouse.views import view_queries

if TYPE_CHECKING:  # NumPy is slow to import, and most commands read few rows
    from bench_core.columnar import Coded, Rows

_BUSY_TIMEOUT_S = 30
_BUNDLE = Column("bundle", "text", "The values of several columns, as a JSON array.")
_EXACT_IN_JSON = ("text", "integer", "boolean")  # SQLite would round a float to 15 digits
_CHANGING = ("run_id", "dagster_run_id", "image_digest")  # with each run, or each night
_NO_WAREHOUSE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)  # the last, for a missing table
_TYPES = {"integer": "INTEGER", "boolean": "INTEGER", "float": "REAL"} | dict.fromkeys(
    ("text", "json", "date", "timestamp"), "TEXT"
)


class SqliteWarehouse:
    """A `Warehouse` in one SQLite file, which is made or migrated on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self._migrated = False

    @classmethod
    def copy_of(cls, path: Path, folder: Path) -> "SqliteWarehouse":
        """Open a copy of the file, made in `folder`, so that reading it does not migrate the original."""
        copy = cls(folder / "copy.sqlite")
        copy.name = str(path)
        try:
            with (
                closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db,
                closing(sqlite3.connect(copy.path)) as to,
            ):
                db.execute("SELECT recipe_hash FROM attempts LIMIT 1")
                db.backup(to)
        except sqlite3.Error as error:
            if message := full_disk_message(error, folder, path):
                raise WarehouseError(message) from None
            if path.is_file() and _code(error) not in _NO_WAREHOUSE:
                raise WarehouseError(_explain(error, path)) from None
            raise BadInput(f"{path} is no warehouse of bench-assets: {error}.") from None
        return copy

    def replace(self, table: Table[RowT], rows_by_run: Mapping[RunKey, Sequence[RowT]]) -> None:
        """Make these the only rows of their runs, in one transaction."""
        rows = (stored(table, row) for rows in rows_by_run.values() for row in rows)
        insert = f"INSERT INTO {table.name} ({_names(table.columns)}) VALUES ({', '.join('?' * len(table.columns))})"
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany(f"DELETE FROM {table.name} WHERE run_id = ?", [(run.run_id,) for run in rows_by_run])
            db.executemany(insert, rows)
            db.execute("COMMIT")

    def rows(
        self,
        table: Table[RowT],
        *,
        nights: Nights | None = None,
        columns: Sequence[str] = (),
        **among: str | Sequence[str] | Sequence[int],
    ) -> list[RowT]:
        """Read a table's rows, as `Warehouse.rows` describes."""
        where, values = _condition(nights, among)
        chosen = table.chosen(columns)
        query = f"SELECT {_names(chosen)} FROM {table.name} WHERE {where} ORDER BY {', '.join(table.order)}"
        with self._connection() as db:
            return loaded(chosen, db.execute(query, values), has_dates=False)

    def columnar(
        self, table: Table[RowT], *, nights: Nights | None, columns: Sequence[str], **among: str | Sequence[str]
    ) -> "Rows[RowT]":
        """Read a table's rows, as `Warehouse.columnar` describes."""
        from bench_core.columnar import Rows

        where, values = _condition(nights, among)
        chosen = [column.name for column in table.chosen(columns)]
        read = table.chosen([*chosen, *table.order])
        # Python's driver is slow for each value, so those that seldom change between a cell's runs come as one.
        bundled = [column for column in read if column.kind in _EXACT_IN_JSON and column.name not in _CHANGING]
        single = [column for column in read if column not in bundled]
        # With an ORDER BY, SQLite would copy every row to a temporary file.
        query = f"SELECT {_names(single)}, json_array({_names(bundled)}) FROM {table.name} WHERE {where}"
        with self._connection() as db:
            found = loaded_by_column([*single, _BUNDLE], db.execute(query, values), has_dates=False)
        rows: Rows[RowT] = Rows(found | _unbundled(found[_BUNDLE.name], bundled))
        return rows.sorted_by(*table.order).with_only(chosen)

    def distinct(
        self, table: AnyTable, column: str, *, nights: Nights | None = None, **among: str | Sequence[str]
    ) -> set[str]:
        """Give a column's values, as `Warehouse.distinct` describes."""
        where, values = _condition(nights, among)
        query = f"SELECT {column} FROM {table.name} WHERE {where}"
        if column == "cell" and not among:  # its index leads from each cell to the next, past all its rows
            query = (
                f"WITH RECURSIVE cells(found) AS (SELECT MIN(cell) FROM {table.name} UNION ALL SELECT "
                f"(SELECT MIN(cell) FROM {table.name} WHERE cell > found) FROM cells WHERE found NOT NULL) "
                f"SELECT * FROM cells WHERE EXISTS (SELECT 1 FROM {table.name} WHERE cell = found AND {where})"
            )
        with self._connection() as db:  # as one value, since Python's driver is slow for each row
            gathering = f"WITH chosen(text) AS ({query}) SELECT json_group_array(IFNULL(text, '')) FROM chosen"
            return set(json.loads(db.execute(gathering, values).fetchone()[0]))

    def newest(self, table: AnyTable, **among: str | Sequence[str]) -> RunKey | None:
        """Name the latest run, as `Warehouse.newest` describes."""
        where, values = _condition(None, among)
        with self._connection() as db:  # beside MAX, SQLite takes the other columns from the row that has it
            query = f"SELECT run_id, night, MAX(created_at) FROM {table.name} WHERE {where} AND suite NOT NULL"
            run_id, night, created_at = db.execute(query, values).fetchone()
        return RunKey(run_id, night) if created_at else None

    def check(self) -> None:
        """Check that the file can be opened and read, and raise if not."""
        self.rows(schema.ATTEMPTS, run_id="")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)) as db:
                if not self._migrated:
                    self._migrate(db)
                    self._migrated = True
                yield db
        except (sqlite3.Error, OSError) as error:
            raise WarehouseError(_explain(error, self.path)) from error

    def _migrate(self, db: sqlite3.Connection) -> None:
        if _version(db) == schema.VERSION:
            return
        from filelock import FileLock  # slow to import, and most commands find the warehouse up to date

        # SQLite does not wait for a lock when it changes its journal mode, so the first writers take turns here.
        with FileLock(self.path.with_suffix(".lock")):
            version = _version(db)
            schema.require_readable(self.name, version)
            if not version and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise BadInput(f"{self.name} holds tables that bench-assets did not make. Name another file.")
            if version < schema.VERSION:
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("BEGIN IMMEDIATE")
                for statement in _migration(version):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {schema.VERSION}")
                db.execute("COMMIT")


def _condition(
    nights: Nights | None, among: Mapping[str, str | Sequence[str] | Sequence[int]]
) -> tuple[str, list[str]]:
    """Give the SQL that chooses some rows, and its parameters."""
    conditions = [f"{name} IN (SELECT value FROM json_each(?))" for name in among]
    values = [json.dumps(allowed) for allowed in listed(among).values()]
    if nights:
        conditions.append("night BETWEEN ? AND ?")
        values += nights
    return " AND ".join(conditions) or "1", values


def _unbundled(bundles: "Coded", columns: Sequence[Column]) -> "dict[str, Coded]":
    """Give the columns that a `_BUNDLE` holds. Each distinct one is parsed once."""
    distinct = loaded_by_column(columns, map(json.loads, bundles.values), has_dates=False)
    return {name: each._replace(codes=each.codes.take(bundles.codes)) for name, each in distinct.items()}


def _explain(error: Exception, path: Path) -> str:
    """Say why the file cannot be used, and what to do. Only one that is damaged should be moved away."""
    if message := full_disk_message(error, path):
        return message
    fault = f"The warehouse {path} cannot be used: {error}."
    code = _code(error)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return f"{fault} Another program holds a transaction open in it. End that, and try again."
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN) or isinstance(error, OSError):
        return f"{fault} Check that you may write to the file and to its folder."
    if code in _NO_WAREHOUSE:
        return f"{fault} If the file is damaged, move it away, and then run: bench recompute."
    return fault


def _code(error: Exception) -> int:
    """Give SQLite's primary result code, or 0 for an error that is not SQLite's."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migration(version: int) -> Iterator[str]:
    def declared(column: Column) -> str:
        return f'"{column.name}" {_TYPES[column.kind]}'

    for table in schema.TABLES:
        if table.since > version:
            columns = ", ".join(map(declared, table.columns))
            yield f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({', '.join(table.key)}))"
            yield f"CREATE INDEX {table.name}_by_cell ON {table.name} (cell, night)"
        else:
            yield from (
                f"ALTER TABLE {table.name} ADD COLUMN {declared(c)}" for c in table.columns if c.since > version
            )
    for name, query in view_queries(str, _TYPES).items():
        yield f"DROP VIEW IF EXISTS {name}"
        yield f"CREATE VIEW {name} AS {query}"


def _names(columns: Sequence[Column]) -> str:
    return ", ".join(f'"{column.name}"' for column in columns)
