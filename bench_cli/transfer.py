"""Commands that move history: `import` and `export`."""

import re
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from bench_cli.options import json_option, load_services, note
from bench_cli.output import plain, print_json
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.airflow_import.exports import Record
    from resources.services import Services
    from resources.warehouse import Warehouse

_SQLITE = (".sqlite", ".sqlite3", ".db")
_FILES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".gz", ".xlsx")


@click.command("import")
@click.argument("source")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the file does not show it.")
@click.option(
    "--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2025, where the file does not show it."
)
@click.option("--encoding", metavar="NAME", help="Such as cp932 or cp1250, where the file does not show it.")
@click.option("--night", metavar="DATE", help="The night of rows that have no time.")
@json_option
def import_(
    source: str, decimal: str | None, dates: str | None, encoding: str | None, night: str | None, as_json: bool
) -> None:
    """Load the Airflow system's run_summary.

    SOURCE is its CSV or JSON export, - for standard input, or the table as PROJECT.DATASET.TABLE.
    """
    from bench_core.airflow_import.runs import imported_runs
    from bench_core.nights import parse_night
    from bench_engine.records.ledger import Ledger
    from bench_engine.records.transfer import import_runs

    services = load_services()
    if night:
        night = parse_night(night).isoformat()
    runs = imported_runs(_records(services, source, encoding), decimal, dates == "dmy" if dates else None, night)
    counts = import_runs(Ledger(services), runs, Path(source).name)
    if as_json:
        print_json(asdict(counts))
        return
    click.echo(
        f"Imported {counts.added} new runs and {counts.changed} changed ones. Already there: {counts.unchanged}."
    )
    if counts.ours:
        click.echo(f"Left out {counts.ours} that are this project's own.")
    click.echo("See them with: bench results '*/imported*'")


@click.command()
@click.argument("target", required=False)
@click.option("--from", "source", metavar="SOURCE", help="The warehouse to copy. By default the project's.")
@json_option
def export(target: str | None, source: str | None, as_json: bool) -> None:
    """Copy one warehouse to another.

    TARGET and SOURCE are each a .sqlite file or PROJECT.DATASET. The one that is left out is the project's own.
    """
    from bench_core.corrections import Corrections
    from bench_engine.records.correct import apply_corrections
    from bench_engine.records.ledger import Ledger
    from bench_engine.records.memo import forget_memos
    from bench_engine.records.restore import bring_up_to_date
    from bench_engine.records.transfer import copy_warehouse

    services = load_services()
    corrections = Corrections.read(services.project.root)
    with TemporaryDirectory() as scratch:
        origin = _source(services, source, Path(scratch))
        destination = _target(services, target)
        if origin.name == destination.name:
            raise BadInput(
                f"That would copy {origin.name} onto itself. Name a TARGET, or another warehouse with --from."
            )
        if source is None:
            bring_up_to_date(Ledger(services), note)
        copied = copy_warehouse(origin, destination)
        if target is None:
            forget_memos(services)
            apply_corrections(Ledger(services), corrections, thoroughly=True)
    if as_json:
        print_json({"source": origin.name, "target": destination.name, "rows": copied})
    else:
        counts = ", ".join(f"{table} {count:,}" for table, count in copied.items())
        click.echo(plain(f"Copied {origin.name} to {destination.name}. Rows: {counts}."))


def _records(services: "Services", source: str, encoding: str | None) -> list["Record"]:
    from bench_core.airflow_import.exports import MAX_ROWS, Record, read_export

    table = _in_bigquery(source, 2)
    if not table or Path(source).exists() or source.lower().endswith(_FILES):
        return read_export(Path(source), encoding)
    from resources.warehouse.bigquery.connection import REQUEST_S
    from resources.warehouse.bigquery.warehouse import connect

    name = ".".join(table)
    connection = connect(services.warehouses.bigquery_settings(*table[:2]), name)
    rows = connection.call(  # no query, so it needs no job and no location
        lambda client: list(client.list_rows(name, max_results=MAX_ROWS + 1, timeout=REQUEST_S)),
        "bigquery.tables.get and bigquery.tables.getData",
    )
    return [Record(f"{name}: row {number}", dict(row.items())) for number, row in enumerate(rows, start=1)]


def _source(services: "Services", name: str | None, scratch: Path) -> "Warehouse":
    """Open the warehouse to copy from. One that is not the project's own is neither made nor migrated."""
    from resources.warehouse.sqlite import SqliteWarehouse

    if name is None:
        return services.warehouse
    if name.endswith(_SQLITE):
        return SqliteWarehouse.copy_of(Path(name).resolve(), scratch)
    from resources.warehouse.bigquery.warehouse import BigQueryWarehouse

    return BigQueryWarehouse(
        services.warehouses.bigquery_settings(*_dataset(name)).model_copy(update={"location": None}), read_only=True
    )


def _target(services: "Services", name: str | None) -> "Warehouse":
    from resources.warehouse.sqlite import SqliteWarehouse

    if name is None:
        return services.warehouse
    if name.endswith(_SQLITE):
        return SqliteWarehouse(Path(name).resolve())
    from resources.warehouse.bigquery.warehouse import BigQueryWarehouse

    project, dataset = _dataset(name)
    return BigQueryWarehouse(
        services.warehouses.bigquery_settings(project, services.project.settings.dataset_to_write(dataset))
    )


def _dataset(name: str) -> tuple[str, str]:
    if name.lower().endswith(_FILES) or not (parts := _in_bigquery(name, 1)):
        raise BadInput(
            f"{name!r} is no warehouse. Name a .sqlite file or PROJECT.DATASET. For CSV: bench results --csv"
        )
    return parts[0], parts[1]


def _in_bigquery(name: str, parts: int) -> tuple[str, ...] | None:
    """Split a BigQuery name into its project and so many more parts. A colon may follow the project, as in `bq`."""
    from bench_core.config.project_file import DATASET, GOOGLE_PROJECT

    found = re.fullmatch(f"({GOOGLE_PROJECT})[.:]" + r"\.".join([f"({DATASET})"] * parts), name, re.ASCII)
    return found.groups() if found else None
