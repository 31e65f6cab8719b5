"""`bench ingest`: store runs that were made elsewhere."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bench_cli import completion
from bench_cli.options import json_option, load_services
from bench_cli.output import plain, print_json, print_labelled
from bench_cli.tables import print_results
from bench_core.errors import BadInput
from resources.warehouse.schema import RESULTS

if TYPE_CHECKING:
    from bench_core.cell import Cell
    from bench_core.rows import ResultRow
    from bench_engine.records.ledger import Ledger

_MOST_FAULTS = 10


@click.command()
@click.argument("key", metavar="CELL", shell_complete=completion.cells)
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="LOG...")
@click.option("--night", metavar="DATE", help="The night that the run belongs to, as YYYY-MM-DD. By default today.")
@click.option(
    "--each",
    is_flag=True,
    help="One run for each file, on the date in its name, else that of its first timestamp, else --night.",
)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Its profile, or a folder of them. One that is among the logs is found by itself.",
)
@json_option
def ingest(
    key: str, paths: tuple[Path, ...], night: str | None, each: bool, profiles: tuple[Path, ...], as_json: bool
) -> None:
    """Store a run that was made elsewhere. Launches nothing."""
    from bench_core.corrections import Corrections
    from bench_core.nights import parse_night
    from bench_engine.records.ledger import Ledger

    if each and profiles:
        raise BadInput("A profile belongs to one run, and --each makes many. Ingest that run's log again, with it.")
    services = load_services()
    cell, *others = services.project.select([key])
    if others:
        raise BadInput(
            f"{key!r} matches {len(others) + 1} cells, and a run belongs to one. Give a key, such as {cell.key}"
        )
    Corrections.read(services.project.root)  # which refuses an invalid file
    night = None if night is None else parse_night(night).isoformat()
    runs = _one_run_for_each_file(cell, paths, night) if each else [(night or cell.night_at(), list(paths))]
    cell = services.recipes.resolve_if_possible(cell)
    if not each:
        _warn_of_other_dates(paths, runs[0][0], is_chosen=bool(night))
    # Dagster shows a cell's last materialisation as its state, so only the latest night is given one.
    latest = max((run for run in runs if run[0] <= cell.night_at()), default=runs[-1])
    ledger = Ledger(services)
    rows, failures = [], []
    for run in runs:
        run_rows, failure = _ingest(ledger, cell, *run, profiles, materializes=run is latest, named=each)
        rows += [row for row in run_rows if row not in rows]  # files of one content are one run
        if failure:
            failures.append(f"{run[1][0]}: {failure}" if each else failure)
    if as_json:
        print_json(rows)
    elif rows:
        print_results(rows)
        print_labelled(("warning", warning) for warning in dict.fromkeys(w for row in rows for w in row["warnings"]))
    for failure in failures:
        click.echo(plain(failure), err=True)
    click.get_current_context().exit(1 if failures else 0)


def _warn_of_other_dates(paths: Sequence[Path], night: str, is_chosen: bool) -> None:
    """Files whose names hold several dates are seldom one run, and one with an old date is seldom today's."""
    from bench_core.logs.dates import date_in_name
    from bench_core.logs.files import log_files

    dates = set()
    for path in log_files(paths):
        with suppress(BadInput):  # it holds two
            dates.add(date_in_name(path))
    named = sorted(str(each) for each in dates if each)
    if len(named) > 1 or (named and not is_chosen and named != [night]):
        span = f"{named[0]} to {named[-1]}" if len(named) > 1 else named[0]
        click.echo(
            f"warning: The names hold {span}, but this is one run, "
            f"for {night}. --each stores each file on its own date.",
            err=True,
        )


def _one_run_for_each_file(cell: "Cell", paths: Sequence[Path], fallback: str | None) -> list[tuple[str, list[Path]]]:
    """Give each file with its night, oldest first. If any is no log or has no date, none is stored."""
    from bench_core.logs.dates import date_in_name
    from bench_core.logs.files import STDIN, first_date, log_files, read_logs
    from bench_core.nights import parse_night
    from bench_core.profiles.files import is_profile

    if STDIN in paths:
        raise BadInput("--each takes files, and not standard input.")
    runs, faults = [], []
    for path in log_files(paths):
        try:
            if is_profile(path):
                raise BadInput(f"{path} is a profile, which belongs to one run. Ingest it with that run's log.")
            read_logs([path], step_pattern=cell.benchmark.step_pattern)
            if not (night := date_in_name(path) or first_date(path) or fallback):
                raise BadInput(
                    f"{path} has no date in its name, and no timestamp with a year. "
                    "Put YYYY-MM-DD in its name, or give --night for such files."
                )
            runs.append((parse_night(str(night)).isoformat(), [path]))
        except BadInput as error:
            faults.append(str(error) if str(path) in str(error) else f"{path}: {error}")
            if len(faults) == _MOST_FAULTS:
                break
    if faults or not runs:
        raise BadInput("\n".join([*(faults or ["There are no files."]), "Nothing was stored."]))
    return sorted(runs, key=lambda run: run[0])


def _ingest(
    ledger: "Ledger",
    cell: "Cell",
    night: str,
    paths: list[Path],
    profiles: Sequence[Path],
    *,
    materializes: bool,
    named: bool,
) -> tuple[list["ResultRow"], str | None]:
    """Store one run. Give its results, and why it failed if it did."""
    from bench_core.logs.files import log_files
    from bench_core.nights import warning_of_a_future_night
    from bench_core.profiles.files import is_profile
    from bench_engine.records.ingest import ingest, ingest_profile, other_facts

    dagster_run_id = str(uuid.uuid4())
    attempt, is_new = ingest(ledger, cell, paths, night, dagster_run_id if materializes else None)
    nights = (attempt.night, attempt.night)
    had_rows = bool(ledger.warehouse.rows(RESULTS, nights=nights, columns=["run_id"], run_id=attempt.run_id))
    traces = [*profiles, *filter(is_profile, log_files(paths))]
    problems, has_new_profile = ingest_profile(ledger, attempt, traces) if traces else ([], False)
    derived = ledger.store_again(attempt) if has_new_profile and not is_new else ledger.store(attempt)
    own = derived.row
    failure = own["message"] if own["failure"] and not own["excluded"] else None
    has_news = not had_rows or (has_new_profile and attempt.run_id == ledger.attempts.run_ids(attempt.cell)[-1])
    is_due = is_new or (attempt.gives_rows and has_news and not own["excluded"] and attempt.cell == cell.key)
    if materializes and is_due:
        from jobs.instance import open_instance
        from jobs.materialize import materialize_ingested

        ledger.attempts.forget_log()  # Dagster's resources read their own
        with open_instance(ledger.project) as instance:
            failure = materialize_ingested(ledger.services, instance, attempt, dagster_run_id)
    said = f"{'Stored' if is_new else 'Already stored'} as {attempt.run_id}, night {attempt.night}."
    if own["excluded"]:
        said += f" It is excluded: {own['excluded']}"
    elif edited := other_facts(attempt, cell.recipe):
        said += f" It keeps the {' and '.join(edited)} declared then. To mend that, exclude it and ingest it again."
    click.echo(plain(f"{paths[0]}: {said}" if named else said), err=True)
    if has_new_profile and derived.kept.profiles:
        click.echo(f"Its profile is kept. See `bench profile {attempt.run_id}`.", err=True)
    unkept = [each for each in problems if each not in derived.kept.problems]  # the rows show the others
    for warning in filter(None, (*unkept, warning_of_a_future_night(cell, attempt.night))):
        click.echo(f"warning: {plain(warning)}", err=True)
    return ledger.warehouse.rows(RESULTS, nights=nights, run_id=attempt.run_id), failure
