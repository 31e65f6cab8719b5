"""A value on its way into a table and back, the same for every warehouse."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from bench_core.rows import AnyRow
from resources.warehouse.schema import AnyTable, Column

if TYPE_CHECKING:
    from bench_core.columnar import Coded

_ROWS_AT_ONCE = 250
_TEXT_KINDS = ("text", "date", "timestamp")
_IDS = ("run_id", "dagster_run_id")  # which seldom repeat, and so get no codes
_UNIQUE = ("run_id", "created_at", "ended_at", "dagster_run_id", "log_uri")  # to a run, so not worth looking up


def stored(table: AnyTable, row: AnyRow) -> list[Any]:
    """Give a row's values as they are stored, in the table's order. A missing or non-finite value is null."""
    return [_stored(column, row.get(column.name)) for column in table.columns]


def loaded(columns: Sequence[Column], found: Iterable[Iterable[Any]], has_dates: bool) -> list[Any]:
    """Turn the values that a query found into rows.

    `has_dates` says that the client gives dates and times as objects, and not as text. A year of rows repeats a few
    texts, so each is kept once, and one that fills its column in a batch is not even set row by row.
    """
    rows: list[Any] = []
    texts: dict[str | None, str | None] = {}
    remaining = iter(found)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        blank = dict.fromkeys(column.name for column in columns)
        varying: dict[str, Iterable[Any]] = {}
        for column, stored_values in zip(columns, zip(*batch, strict=True), strict=True):
            values = _loaded_column(column, stored_values, has_dates)
            is_text = column.kind in _TEXT_KINDS
            if (is_text or values[0] is None) and values.count(values[0]) == len(values):
                blank[column.name] = values[0]
            elif is_text and column.name not in _UNIQUE:
                varying[column.name] = map(texts.setdefault, values, values)
            else:
                varying[column.name] = values
        new_rows = [blank.copy() for _ in batch]
        for name, own_values in varying.items():
            for row, value in zip(new_rows, own_values, strict=True):
                row[name] = value
        rows += new_rows
    return rows


def loaded_by_column(columns: Sequence[Column], found: Iterable[Iterable[Any]], has_dates: bool) -> "dict[str, Coded]":
    """Do as `loaded` does, but give each column by its name. A value that repeats is converted and kept once."""
    gathered = [_Gathered(column) for column in columns]
    remaining = iter(found)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        for each, values in zip(gathered, zip(*batch, strict=True), strict=True):
            each.add(values)
    return {column.name: each.coded(has_dates) for column, each in zip(columns, gathered, strict=True)}


class _Gathered:
    """Collects one column's stored values, a batch at a time."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._repeats = column.kind != "float" and column.name not in _IDS
        self._values: list[Any] = []  # of each row, unless it repeats
        self._codes: list[int] = []  # of each row, if it does
        self._code_of: dict[Any, int] = defaultdict(count().__next__)

    def add(self, values: Sequence[Any]) -> None:
        """Add the values of some more rows."""
        if self._repeats:
            self._codes += map(self._code_of.__getitem__, values)
        else:
            self._values += values

    def coded(self, has_dates: bool) -> "Coded":
        """Give the whole column, with its values converted."""
        from bench_core.columnar import Coded  # NumPy is slow to import, and most commands read few rows

        if self._repeats:
            return Coded.of(_loaded_column(self._column, list(self._code_of), has_dates), self._codes)
        return Coded.of(_loaded_column(self._column, self._values, has_dates))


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


def _loaded_column(column: Column, values: Sequence[Any], has_dates: bool) -> Sequence[Any]:
    if column.kind == "json":
        return _parsed(["null" if text is None else text for text in values])
    if column.kind == "boolean":
        return [None if value is None else bool(value) for value in values]
    if has_dates and column.kind in ("date", "timestamp"):
        return [_as_text(value) for value in values]
    return values


def _parsed(texts: list[str]) -> list[Any]:
    """Parse many JSON texts at once, which is several times as fast. That parser refuses half a surrogate pair."""
    with suppress(ValueError):
        values: list[Any] = from_json(f"[{','.join(texts)}]")
        if len(values) == len(texts):
            return values
    return [json.loads(text) for text in texts]


def _as_text(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds")
    return value.isoformat() if isinstance(value, date) else value
