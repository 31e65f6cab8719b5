"""The SQL that we send. Values travel only as parameters, and every statement names the nights that it touches."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench_core.hashing import short_hash
from resources.warehouse import Nights, Row, RunKey
from resources.warehouse.schema import Column, Table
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

Parameter = dict[str, Any]  # as the REST API spells one


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: Sequence[Parameter] = ()
    subject: str | None = None  # writes with one subject never overlap


def select(
    name: str, table: Table, columns: Sequence[Column], among: Mapping[str, list[str]], nights: Nights | None
) -> Statement:
    where, parameters = "night BETWEEN @first AND @last", _between(nights or _ALL_NIGHTS)
    for column, values in among.items():
        where += f" AND {column} IN UNNEST(@{column})"
        parameters.append(_array(column, {"type": "STRING"}, [{"value": value} for value in values]))
    return Statement(
        f"SELECT {_names(columns)} FROM {name} WHERE {where} ORDER BY {', '.join(table.order)}", parameters
    )


def merges(name: str, table: Table, rows_by_run: Mapping[RunKey, Sequence[Row]]) -> Iterator[Statement]:
    """One statement replaces each run's rows at once, unless they are too many for one request."""
    runs: list[RunKey] = []
    rows: list[Parameter] = []
    size, is_rest = 0, False
    for run, own in rows_by_run.items():
        structs = [_struct(table, row) for row in own]
        sizes = [len(json.dumps(struct)) + 2 for struct in structs]
        if runs and (is_rest or size + sum(sizes) > MAX_REQUEST_BYTES or len(runs) == MAX_RUNS):
            yield _merge(name, table, runs, rows, is_rest)
            runs, rows, size, is_rest = [], [], 0, False
        runs.append(run)
        for struct, its_size in zip(structs, sizes, strict=True):
            if rows and size + its_size > MAX_REQUEST_BYTES:
                yield _merge(name, table, runs, rows, is_rest)
                rows, size, is_rest = [], 0, True
            rows.append(struct)
            size += its_size
    if runs:
        yield _merge(name, table, runs, rows, is_rest)


def _merge(name: str, table: Table, runs: list[RunKey], rows: list[Parameter], is_rest: bool) -> Statement:
    nights = [run.night for run in runs if run.night]
    fields = [{"name": column.name, "type": {"type": TYPES[column.kind]}} for column in table.columns]
    parameters = [
        *_between((min(nights), max(nights)) if len(nights) == len(runs) else _ALL_NIGHTS),
        _array("runs", {"type": "STRING"}, [{"value": run.run_id} for run in runs]),
        _array("new_rows", {"type": "STRUCT", "structTypes": fields}, rows),
    ]
    present = "t.night BETWEEN @first AND @last AND t.run_id IN UNNEST(@runs)"
    if is_rest:
        on = " AND ".join([present, *(f"t.`{key}` = s.`{key}`" for key in table.key)])
    else:  # only a condition that is always false lets BigQuery prune partitions for this deletion
        on = f"FALSE WHEN NOT MATCHED BY SOURCE AND {present} THEN DELETE"
    sql = (
        f"MERGE {name} AS t USING (SELECT {_names(table.columns, 'r.')} FROM UNNEST(@new_rows) AS r) AS s ON {on} "
        f"WHEN NOT MATCHED THEN INSERT ({_names(table.columns)}) VALUES ({_names(table.columns, 's.')})"
    )
    return Statement(sql, parameters, f"{table.name}_{short_hash([name, sorted(run.run_id for run in runs)])}")


def _names(columns: Sequence[Column], alias: str = "") -> str:
    return ", ".join(f"{alias}`{column.name}`" for column in columns)


def _struct(table: Table, row: Row) -> Parameter:
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in stored(table, row))
    return {"structValues": {c.name: {"value": text} for c, text in zip(table.columns, texts, strict=True)}}


def _between(nights: Nights) -> list[Parameter]:
    return [_scalar("first", "DATE", nights[0]), _scalar("last", "DATE", nights[1])]


def _scalar(name: str, kind: str, value: str) -> Parameter:
    return {"name": name, "parameterType": {"type": kind}, "parameterValue": {"value": value}}


def _array(name: str, kind: Parameter, items: list[Parameter]) -> Parameter:
    return {
        "name": name,
        "parameterType": {"type": "ARRAY", "arrayType": kind},
        "parameterValue": {"arrayValues": items},
    }
