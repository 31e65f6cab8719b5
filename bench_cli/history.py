"""Commands on what is stored: `runs` and `results`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import click

from bench_cli import completion
from bench_cli.options import json_option, services_to_read
from bench_cli.output import print_csv, print_json
from bench_cli.tables import print_results, print_table
from bench_core.attempts.attempt import Status
from bench_core.errors import BadInput
from bench_core.rows import ResultRow, RowT
from resources.warehouse.schema import ATTEMPTS, EXPERIMENT_RESULTS, RESULTS, AnyTable, Table

if TYPE_CHECKING:
    from resources.services import Services

_IF_LOST = "If the warehouse was lost, `bench recompute` rebuilds it."
_nights_option = click.option("--night", metavar="DATE[..DATE]", help="Only these nights, and their partitions.")
_last_option = click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N of the list.")
_names_argument = click.argument(
    "names", nargs=-1, metavar="[RUN|SELECTOR]...", shell_complete=completion.cells_and_runs
)


@click.command()
@_names_argument
@_nights_option
@click.option(
    "--status", "statuses", type=click.Choice(get_args(Status)), multiple=True, help="Only these. It may be repeated."
)
@_last_option
@json_option
def runs(names: tuple[str, ...], night: str | None, statuses: tuple[str, ...], last: int | None, as_json: bool) -> None:
    """List the attempts, oldest first."""
    stored = _stored(services_to_read(), ATTEMPTS, names, night)
    rows = [row for row in stored if not statuses or row["status"] in statuses]
    rows = rows[-last:] if last else rows
    if as_json:
        print_json(rows)
    elif stored and not rows:
        click.echo(f"None of the {len(stored):,} attempts has the status {' or '.join(statuses)}.")
    elif not rows:
        click.echo(f"There are no attempts. `bench run SELECTOR` makes one. {_IF_LOST}")
    else:
        columns = {name: (name, "") for name in ("run_id", "cell", "night", "stage", "status", "failure")}
        columns |= {"run s": ("run_s", ".1f"), "chip-hours": ("chip_hours", ".2f")}
        if any(row["excluded"] for row in rows):
            columns["excluded"] = ("excluded", "")
        if any(row["cost"] is not None for row in rows):
            columns["cost"] = ("cost", ",.2f")
        if any(row["experiment"] for row in rows):
            columns |= {"experiment": ("experiment", ""), "arm": ("arm", "")}
        print_table(rows, columns, below=("excluded", "experiment", "arm", "failure", "cost"))


@click.command()
@_names_argument
@json_option
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV, with every field, the variant and the sweep's variables."
)
@_nights_option
@_last_option
@click.option("--experiments", is_flag=True, help="The rows of experiments and probes, in place of the baselines'.")
@click.option("--best", is_flag=True, help="Only each sweep's best point that still runs, with its peak memory.")
def results(
    names: tuple[str, ...],
    night: str | None,
    last: int | None,
    experiments: bool,
    best: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List the MFU rows, oldest first."""
    if as_json and as_csv:
        raise BadInput("Give --json or --csv, not both.")
    if experiments and best:
        raise BadInput("Give --experiments or --best, not both.")
    services = services_to_read()
    table: AnyTable = EXPERIMENT_RESULTS if experiments else RESULTS
    rows: list[ResultRow] = _stored(services, table, names, night)
    if experiments:
        from bench_core.corrections import Corrections

        excluded = Corrections.read(services.project.root).exclusions
        rows = [row for row in rows if row["run_id"] not in excluded]
    if best:
        from bench_core.mfu.best import MAY_NOT_BE_BEST
        from bench_engine.monitoring.neighbours import best_points

        rows = best_points(services, rows)
    rows = rows[-last:] if last else rows
    if as_json:
        print_json(rows)
    elif as_csv:
        _print_csv(services, table, rows)
    elif rows:
        print_results(rows, with_reasons=True, with_memory=best)
        for row in rows:
            if best and MAY_NOT_BE_BEST in row["warnings"]:
                click.echo(f"{row['cell']}: {MAY_NOT_BE_BEST}")
    elif experiments or best:
        click.echo("No sweep has a point that still runs." if best else "There are none. `bench try` makes some.")
    else:
        click.echo(f"There are no results. `bench runs` lists the attempts, also those excluded. {_IF_LOST}")


def _stored(services: "Services", table: Table[RowT], names: Sequence[str], night: str | None) -> list[RowT]:
    from bench_engine.records.queries import named_rows, parse_nights

    return named_rows(services, table, names, parse_nights(night) if night else None)


def _print_csv(services: "Services", table: AnyTable, rows: Sequence[ResultRow]) -> None:
    from bench_engine.records.points import point_columns

    points = point_columns(services, rows)
    extended = ({**row, **{name: values[index] for name, values in points.items()}} for index, row in enumerate(rows))
    print_csv(extended, [*(column.name for column in table.columns), *points])
