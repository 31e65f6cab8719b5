"""The embedded warehouse: one SQLite file in WAL mode. It needs a local disk."""

import fcntl
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput
from resources.errors import WarehouseError
from resources.warehouse import Row, schema
from resources.warehouse.schema import Column, Table

_BUSY_TIMEOUT_S = 30
_TYPES = {"integer": "INTEGER", "boolean": "INTEGER", "float": "REAL"}


class SqliteWarehouse:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._migrated = False

    def replace(self, table: Table, rows_by_run: Mapping[str, Sequence[Row]]) -> None:
        rows = [[_stored(c, row[c.name]) for c in table.columns] for rows in rows_by_run.values() for row in rows]
        insert = f"INSERT INTO {table.name} ({_names(table)}) VALUES ({', '.join('?' * len(table.columns))})"
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany(f"DELETE FROM {table.name} WHERE run_id = ?", [(run_id,) for run_id in rows_by_run])
            db.executemany(insert, rows)
            db.execute("COMMIT")

    def rows(self, table: Table, *, run_id: str | None = None) -> list[Row]:
        where, values = ("", ()) if run_id is None else ("WHERE run_id = ?", (run_id,))
        with self._connection() as db:
            found = db.execute(
                f"SELECT {_names(table)} FROM {table.name} {where} ORDER BY {', '.join(table.order)}", values
            )
            return [{c.name: _loaded(c, value) for c, value in zip(table.columns, row, strict=True)} for row in found]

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
            raise WarehouseError(
                f"The warehouse {self.path} cannot be used: {error}. The attempts and logs are safe. "
                "Mend the cause, or move the file away, and then run: bench recompute"
            ) from error

    def _migrate(self, db: sqlite3.Connection) -> None:
        # SQLite does not wait for a lock when it changes its journal mode, so the first writers take turns here.
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > schema.VERSION:
                raise BadInput(
                    f"{self.path} has schema version {version}, and this release reads up to {schema.VERSION}. "
                    "Upgrade bench-assets."
                )
            if version < schema.VERSION:
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("BEGIN IMMEDIATE")
                for statement in _migration(version):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {schema.VERSION}")
                db.execute("COMMIT")


def _migration(version: int) -> Iterator[str]:
    def declared(column: Column) -> str:
        return f'"{column.name}" {_TYPES.get(column.kind, "TEXT")}'

    for table in schema.TABLES:
        if table.since > version:
            columns = ", ".join(map(declared, table.columns))
            yield f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({', '.join(table.key)}))"
            yield f"CREATE INDEX {table.name}_by_cell ON {table.name} (cell, night)"
        else:
            yield from (
                f"ALTER TABLE {table.name} ADD COLUMN {declared(c)}" for c in table.columns if c.since > version
            )


def _names(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.columns)


def _stored(column: Column, value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON in a log can spell half of a surrogate pair
    return json.dumps(value, allow_nan=False) if column.kind == "json" and value is not None else value


def _loaded(column: Column, value: Any) -> Any:
    if value is None:
        return None
    return json.loads(value) if column.kind == "json" else bool(value) if column.kind == "boolean" else value
