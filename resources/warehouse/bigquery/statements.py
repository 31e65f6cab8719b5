"""The SQL that we send. Values travel only as parameters, and every statement names the nights that it touches."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from google.cloud.bigquery import (
    ArrayQueryParameter,
    ScalarQueryParameter,
    ScalarQueryParameterType,
    StructQueryParameter,
    StructQueryParameterType,
)

from bench_core.hashing import short_hash
from bench_core.rows import AnyRow
from resources.warehouse import Nights, RunKey
from resources.warehouse.schema import AnyTable, Column
from resources.warehouse.values import stored

MAX_REQUEST_BYTES = 6_000_000  # of rows; BigQuery takes 10 MB in all
MAX_RUNS = 1_000  # so also partitions, of which a job may change 4,000
TYPES = {
    "text": "STRING",
    "json": "STRING",
    "integer": "INT64",
    "float": "FLOAT64",
    "boolean": "BOOL",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}

_ALL_NIGHTS = ("0001-01-01", "9999-12-31")
_MANY_ROWS = 100  # of a run. With fewer, a night of 1,000 runs is about the 10 MB that any statement bills
_PRESENT = "t.night BETWEEN @first AND @last AND t.run_id IN UNNEST(@runs)"

Parameter = ScalarQueryParameter | ArrayQueryParameter
_SizedStruct = tuple[StructQueryParameter, int]  # a row, and the bytes that it adds to a request


@dataclass(frozen=True)
class Statement:
    """One SQL statement with its named parameters."""

    sql: str
    parameters: Sequence[Parameter] = ()
    subject: str | None = None  # writes with one subject never overlap


def select(
    name: str, table: AnyTable, columns: Sequence[Column], among: Mapping[str, list[Any]], nights: Nights | None
) -> Statement:
    """Build the query for a table's rows. `name` is the table as SQL spells it."""
    where, parameters = _condition(among, nights)
    return Statement(
        f"SELECT {_names(columns)} FROM {name} WHERE {where} ORDER BY {', '.join(table.order)}", parameters
    )


def select_distinct(name: str, column: str, among: Mapping[str, list[str]], nights: Nights | None) -> Statement:
    """Build the query for the values of one column."""
    where, parameters = _condition(among, nights)
    return Statement(f"SELECT DISTINCT `{column}` FROM {name} WHERE {where} ORDER BY `{column}`", parameters)


def select_newest(name: str, among: Mapping[str, list[str]]) -> Statement:
    """Build the query for the run id and the night of the row that was created last."""
    where, parameters = _condition(among, None)
    newest = "AND suite IS NOT NULL ORDER BY created_at DESC LIMIT 1"
    return Statement(f"SELECT `run_id`, `night` FROM {name} WHERE {where} {newest}", parameters)


def merges(name: str, table: AnyTable, rows_by_run: Mapping[RunKey, Sequence[AnyRow]]) -> Iterator[Statement]:
    """Build the statements that replace these runs' rows.

    One statement replaces all of a run's rows at once, unless they are too many for one request.
    """
    runs: list[RunKey] = []
    rows: list[StructQueryParameter] = []
    size = 0
    is_continuation = False  # the statement holds further rows of a run that an earlier one began
    for run, own in rows_by_run.items():
        structs = _sized_structs(table, own)
        first, first_size = _about_a_request(structs)
        if runs and (is_continuation or size + first_size > MAX_REQUEST_BYTES or len(runs) == MAX_RUNS):
            yield _merge(name, table, runs, rows, is_continuation)
            runs = []
            rows = []
            size = 0
            is_continuation = False
        runs.append(run)
        for struct, its_size in chain(first, structs):
            if rows and size + its_size > MAX_REQUEST_BYTES:
                yield _merge(name, table, runs, rows, is_continuation)
                rows = []
                size = 0
                is_continuation = True
            rows.append(struct)
            size += its_size
    if runs:
        yield _merge(name, table, runs, rows, is_continuation)


def first_write(name: str, table: AnyTable, rows_by_run: Mapping[RunKey, Sequence[AnyRow]]) -> Statement | None:
    """Build the statement that stores one run's rows if it has none yet, and otherwise changes nothing.

    There is none for several runs, for too many rows for one request, or for so few that it would save nothing.
    """
    if len(rows_by_run) != 1:
        return None
    ((run, own),) = rows_by_run.items()
    if len(own) < _MANY_ROWS:
        return None
    first, size = _about_a_request(_sized_structs(table, own))
    if size > MAX_REQUEST_BYTES:
        return None
    return _statement(name, table, [run], [struct for struct, _ in first], f"{_PRESENT} AND t.`run_id` = s.`run_id`")


def _condition(among: Mapping[str, list[Any]], nights: Nights | None) -> tuple[str, list[Parameter]]:
    where = "night BETWEEN @first AND @last"
    parameters = _between(nights or _ALL_NIGHTS)
    for column, values in among.items():
        where += f" AND {column} IN UNNEST(@{column})"
        parameters.append(ArrayQueryParameter(column, "INT64" if column == "step" else "STRING", values))
    return where, parameters


def _merge(
    name: str, table: AnyTable, runs: list[RunKey], rows: list[StructQueryParameter], is_continuation: bool
) -> Statement:
    if is_continuation:
        on = " AND ".join([_PRESENT, *(f"t.`{key}` = s.`{key}`" for key in table.key)])
    else:  # only a condition that is always false lets BigQuery prune partitions for this deletion
        on = f"FALSE WHEN NOT MATCHED BY SOURCE AND {_PRESENT} THEN DELETE"
    return _statement(name, table, runs, rows, on)


def _statement(name: str, table: AnyTable, runs: list[RunKey], rows: list[StructQueryParameter], on: str) -> Statement:
    nights = [run.night for run in runs if run.night]
    parameters = [
        *_between((min(nights), max(nights)) if len(nights) == len(runs) else _ALL_NIGHTS),
        ArrayQueryParameter("runs", "STRING", [run.run_id for run in runs]),
        ArrayQueryParameter("new_rows", _struct_type(table), rows),
    ]
    sql = (
        f"MERGE {name} AS t USING (SELECT {_names(table.columns, 'r.')} FROM UNNEST(@new_rows) AS r) AS s ON {on} "
        f"WHEN NOT MATCHED THEN INSERT ({_names(table.columns)}) VALUES ({_names(table.columns, 's.')})"
    )
    return Statement(sql, parameters, f"{table.name}_{short_hash([name, sorted(run.run_id for run in runs)])}")


def _names(columns: Sequence[Column], alias: str = "") -> str:
    return ", ".join(f"{alias}`{column.name}`" for column in columns)


def _struct(table: AnyTable, row: AnyRow) -> StructQueryParameter:
    values = zip(table.columns, stored(table, row), strict=True)
    fields = (ScalarQueryParameter(column.name, TYPES[column.kind], value) for column, value in values)
    return StructQueryParameter(None, *fields)


def _sized_structs(table: AnyTable, rows: Sequence[AnyRow]) -> Iterator[_SizedStruct]:
    for row in rows:
        struct = _struct(table, row)
        yield struct, _request_bytes(struct)


def _about_a_request(structs: Iterator[_SizedStruct]) -> tuple[list[_SizedStruct], int]:
    """Take rows until they end, or are too many for one request. Give them with their size in all."""
    taken = []
    size = 0
    while size <= MAX_REQUEST_BYTES and (sized := next(structs, None)):
        taken.append(sized)
        size += sized[1]
    return taken, size


def _struct_type(table: AnyTable) -> StructQueryParameterType:
    """Give the type of a table's row, which an empty array of rows cannot take from its first."""
    fields = [ScalarQueryParameterType(TYPES[c.kind], name=c.name) for c in table.columns]  # type: ignore[no-untyped-call]
    return StructQueryParameterType(*fields)  # type: ignore[no-untyped-call]


def _request_bytes(row: StructQueryParameter) -> int:
    """Measure what a row adds to a request: its values and a separator. An array states its type only once."""
    return len(json.dumps(row.to_api_repr()["parameterValue"])) + len(", ")


def _between(nights: Nights) -> list[Parameter]:
    return [ScalarQueryParameter("first", "DATE", nights[0]), ScalarQueryParameter("last", "DATE", nights[1])]
