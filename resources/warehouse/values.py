"""A value on its way into a table and back, the same for every warehouse."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from bench_core.rows import AnyRow
from resources.warehouse.schema import AnyTable, Column


def stored(table: AnyTable, row: AnyRow) -> list[Any]:
    return [_stored(column, row.get(column.name)) for column in table.columns]


def loaded(columns: Sequence[Column], found: Iterable[Iterable[Any]], has_dates: bool) -> list[Any]:
    """`has_dates`: dates and times come as objects, and not as text."""
    names, changed = [column.name for column in columns], ("json", "boolean", *("date", "timestamp") * has_dates)
    rows = [dict(zip(names, values, strict=True)) for values in found]
    for column in (column for column in columns if column.kind in changed):
        for row in rows:
            if row[column.name] is not None:
                row[column.name] = _loaded(column, row[column.name])
    return rows


def listed(among: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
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
    return value.isoformat() if isinstance(value, date) else bool(value) if column.kind == "boolean" else value
