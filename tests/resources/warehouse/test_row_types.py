"""mypy trusts the row types, so they must say what the tables hold."""

from types import NoneType, UnionType
from typing import get_args, get_origin, get_type_hints

import pytest

from bench_core.rows import ResultRow, SeriesRun
from resources.warehouse import schema

PYTHON_TYPES = {
    "text": {str},
    "date": {str},
    "timestamp": {str},
    "integer": {int},
    "float": {float},
    "boolean": {bool},
    "json": {list, dict},
}
ROW_TYPES = {
    getattr(schema, name): get_args(hint)[0]
    for name, hint in get_type_hints(schema).items()
    if get_origin(hint) is schema.Table
}
TYPED_TABLES = [table for table in schema.TABLES if table is not schema.IMPORTED]

each_table = pytest.mark.parametrize("table", TYPED_TABLES, ids=lambda table: table.name)


def alternatives(hint):
    members = get_args(hint) if isinstance(hint, UnionType) else [hint]
    return {get_origin(member) or member for member in members}


@each_table
def test_a_row_type_has_exactly_its_tables_columns(table):
    assert set(get_type_hints(ROW_TYPES[table])) == {column.name for column in table.columns}


@each_table
def test_each_field_has_the_type_of_its_column(table):
    hints = get_type_hints(ROW_TYPES[table])
    for column in table.columns:
        (python_type,) = alternatives(hints[column.name]) - {NoneType}
        assert python_type in PYTHON_TYPES[column.kind], column.name


@each_table
def test_a_column_that_a_migration_added_may_be_null(table):
    hints = get_type_hints(ROW_TYPES[table])
    for column in table.columns:
        if column.since > table.since:
            assert NoneType in alternatives(hints[column.name]), column.name


def test_a_run_of_a_series_is_part_of_a_result_that_has_a_step_time():
    timed_result = get_type_hints(ResultRow) | {"step_time_s": float}
    assert get_type_hints(SeriesRun).items() <= timed_result.items()
