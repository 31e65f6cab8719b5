"""`bench run`: materialise cells through Dagster, with live progress and then their results."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli.gate import Gating, gate_options
from bench_cli.options import (
    INTERRUPTED,
    confirm_if_large,
    json_option,
    load_services,
    nights_in,
    note,
    required_selectors_argument,
    yes_option,
)
from bench_cli.output import plain, print_json
from bench_cli.tables import print_table
from bench_core.nights import warning_of_a_future_night
from resources.warehouse.schema import RESULTS

if TYPE_CHECKING:
    from bench_core.cell import Cell
    from bench_engine.launch.cost import Cost
    from resources.services import Services

MAX_NIGHTS = 366

Launches = list[tuple["Cell", str]]


@click.command()
@required_selectors_argument
@click.option("--night", metavar="DATE[..DATE]", help="Run for this night, or for each of these. By default today.")
@click.option("--missing", is_flag=True, help="Only where the night has no row yet, since it failed or never ran.")
@click.option("--dry-run", is_flag=True, help="Only list the runs and their cost.")
@yes_option
@click.option("--verbose", "-v", is_flag=True, help="Also print the workloads' own output.")
@json_option
@gate_options
def run(
    selectors: tuple[str, ...],
    night: str | None,
    missing: bool,
    dry_run: bool,
    yes: bool,
    verbose: bool,
    as_json: bool,
    gating: Gating,
) -> None:
    """Run cells through Dagster, and show their rows against their baselines."""
    from bench_core.config.quarantine_file import QuarantineFile
    from bench_engine.launch.preflight import preflight
    from bench_engine.records.ledger import Ledger

    services = load_services()
    gating.check(services.project)
    cells, nights = services.project.select(selectors), [None] if night is None else nights_in(night, MAX_NIGHTS)
    launches = [(cell, each or cell.night_at()) for each in nights for cell in cells]
    launches = _without_rows(services, launches) if missing else launches
    quarantine = QuarantineFile.read(services.project.root)
    if warning := next(filter(None, (warning_of_a_future_night(*launch) for launch in launches)), None):
        click.echo(f"warning: {warning}", err=True)
    if dry_run or not launches:
        _preview(services, launches, as_json)
        return
    preflight(Ledger(services), [cell for cell, _ in launches])
    _confirm(services, launches, yes)

    from bench_cli.interrupts import interrupted_line
    from bench_cli.progress import progress_display
    from bench_cli.run_pool import Task, run_tasks
    from bench_cli.run_report import report
    from bench_engine.launch.request import LaunchRequest

    tasks = [Task(LaunchRequest(cell=cell, night=each, only_if_missing=missing)) for cell, each in launches]
    with progress_display(tasks, live=not verbose) as show:
        interrupted = run_tasks(services, tasks, show, verbose)
    for task in tasks:
        if not task.ended_at:
            task.failure, task.cancelled = "It was not started.", True
    has_passed = report(services, tasks, quarantine, selectors, as_json, gating)
    if interrupted:
        click.echo(interrupted_line(services.project, "launch"), err=True)
    click.get_current_context().exit(INTERRUPTED if interrupted else int(not has_passed))


def _without_rows(services: "Services", launches: Launches) -> Launches:
    from bench_core.corrections import Corrections
    from bench_engine.launch.search import expected_end
    from bench_engine.records.ledger import Ledger
    from bench_engine.records.restore import bring_up_to_date

    Corrections.read(services.project.root)  # an invalid file could hide a night that has lost its row
    bring_up_to_date(Ledger(services), note, cells={cell.key for cell, _ in launches})
    nights = sorted(night for _, night in launches)
    rows = services.warehouse.rows(RESULTS, nights=(nights[0], nights[-1]), columns=("cell", "night"))
    done = {(row["cell"], row["night"]) for row in rows}
    ledger = Ledger(services)
    return [
        (cell, night)
        for cell, night in launches
        if (cell.key, night) not in done and not expected_end(ledger, cell, night)
    ]


def _preview(services: "Services", launches: Launches, as_json: bool) -> None:
    from bench_engine.launch.cost import costs, if_known, never_under_the_cap, past_attempts

    cells = dict.fromkeys(cell for cell, _ in launches)
    found = costs(services.project, launches, past_attempts(services, cells))
    for warning in never_under_the_cap(services.project, cells):
        click.echo(f"warning: {plain(warning)}", err=True)
    rows = [asdict(each) | {"worst_chip_hours": if_known(each.worst_chip_hours)} for each in found]
    if as_json:
        print_json(rows)
    elif rows:
        figures = {"usual chip-hours": ("usual_chip_hours", ".4g"), "at worst": ("worst_chip_hours", ",.1f")}
        if services.project.settings.prices:
            figures |= {"usual cost": ("usual_cost", ",.2f"), "worst cost": ("worst_cost", ",.2f")}
        print_table(rows, {"cell": ("cell", ""), "night": ("night", "")} | figures)
    click.echo(_cost_of(services, found) if rows else "Every night has its row. Nothing is left to run.", err=True)


def _confirm(services: "Services", launches: Launches, yes: bool) -> None:
    from bench_engine.launch.cost import costs

    found = costs(services.project, launches, [])
    worst = sum(each.worst_chip_hours for each in found)
    if worst > services.project.settings.ask_above_chip_hours:
        click.echo(f"{_cost_of(services, found)} --dry-run lists them.", err=True)
    confirm_if_large(services.project, worst, yes)


def _cost_of(services: "Services", found: Sequence["Cost"]) -> str:
    from bench_engine.launch.cost import worst_case_text

    chip_hours = [each.worst_chip_hours for each in found]
    return worst_case_text(services.project, f"{len(found):,}", chip_hours, [each.worst_cost for each in found])
