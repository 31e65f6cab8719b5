"""Starts the BigQuery emulator, without two of its costs. It runs in the emulator's environment.

The emulator lists all its tables and columns several times for each statement, and keeps each query's result as one
more table. So a statement takes 0.4 s at first, and seconds by the end of the tests.
"""

from collections import deque
from functools import lru_cache

from local_bigquery import cli
from local_bigquery.catalog import tables
from local_bigquery.engine import database

KEPT_RESULTS = 20

fetch, write, results = database.fetch, tables.write, deque()


@lru_cache(1024)
def fetch_once(sql, parameters, schema_version):
    return fetch(sql, list(parameters))


def fetch_each_listing_once(sql, parameters=None):
    is_a_listing = "duckdb_tables()" in sql or "duckdb_columns()" in sql
    if not is_a_listing or not parameters or parameters[0] not in database._attached:
        return fetch(sql, parameters)
    snapshots = database.quote(f"__ducklake_metadata_{parameters[0]}", "ducklake_snapshot")
    return fetch_once(sql, tuple(parameters), *fetch(f"SELECT max(schema_version) FROM {snapshots}"))


def write_and_drop_old_results(cursor, query, parameters, reference, *arguments, **options):
    if reference[1] == tables.RESULTS:
        results.append(reference)
        if len(results) > KEPT_RESULTS:
            database.execute(f"DROP TABLE IF EXISTS {tables.name(*results.popleft())}")
    return write(cursor, query, parameters, reference, *arguments, **options)


database.fetch, tables.write = fetch_each_listing_once, write_and_drop_old_results
cli.main()
