"""A value on its way into a table and back, the same for every warehouse."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from bench_core.rows import AnyRow
from resources.warehouse.schema import AnyTable, Column


def stored(table: AnyTable, row: AnyRow) -> list[Any]:
    """Give a row's values as they are stored, in the table's order. A missing or non-finite value is null."""
    return [_stored(column, row.get(column.name)) for column in table.columns]


def loaded(columns: Sequence[Column], found: Iterable[Iterable[Any]], has_dates: bool) -> list[Any]:
    """Turn the values that a query found into rows.

    `has_dates` says that the client gives dates and times as objects, and not as text.
    """
    names = [column.name for column in columns]
    to_convert = {"json", "boolean", "date", "timestamp"} if has_dates else {"json", "boolean"}
    rows = [dict(zip(names, values, strict=True)) for values in found]
    for column in (column for column in columns if column.kind in to_convert):
        for row in rows:
            if row[column.name] is not None:
                row[column.name] = _loaded(column, row[column.name])
    return rows


def listed(among: Mapping[str, str | Sequence[str] | Sequence[int]]) -> dict[str, list[Any]]:
    """Give each column's allowed values as a list, even where there is only one."""
    return {name: [values] if isinstance(values, str) else list(values) for name, values in among.items()}


def _stored(column: Column, value: Any) -> Any:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if column.kind == "json":
        return json.dumps(value, allow_nan=False)
    # JSON in a log can spell half of a surrogate pair.
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _loaded(column: Column, value: Any) -> Any:
    if column.kind == "json":
        return json.loads(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds")
    if isinstance(value, date):
        return value.isoformat()
    return bool(value) if column.kind == "boolean" else value
