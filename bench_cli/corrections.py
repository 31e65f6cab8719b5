"""Commands that correct the record: `exclude` and `rename`, which write a file, and `recompute`."""

import os
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from bench_cli import completion
from bench_cli.options import checked_reason, json_option, load_services, note, selectors_argument
from bench_cli.output import plain, print_json
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.rows import AnyRow
    from bench_engine.records.ledger import Ledger


@click.command()
@click.argument("run_ids", nargs=-1, required=True, metavar="RUN...", shell_complete=completion.runs)
@click.option("--reason", required=True, metavar="TEXT", help="Why these runs do not count.")
@json_option
def exclude(run_ids: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Take runs out of results, baselines, incidents, views and the report, in excluded.yaml.

    Their attempts stay. Remove an entry from the file to count its run again.
    """
    from bench_core.config.excluded_file import Exclusion, append_exclusions
    from resources.warehouse.schema import ATTEMPTS, IMPORTED

    reason = checked_reason(reason)
    ledger = _ledger()
    columns = ("run_id", "cell", "night", "status")
    rows: list[AnyRow] = [*ledger.warehouse.rows(ATTEMPTS, columns=columns, run_id=run_ids)]
    rows += ledger.warehouse.rows(IMPORTED, columns=columns, run_id=run_ids)
    if unknown := sorted({*run_ids} - {row["run_id"] for row in rows}):
        raise BadInput(
            f"There is no run {', '.join(map(repr, unknown[:5]))}. `bench runs` lists the ids. None is excluded."
        )
    for row in rows:
        if row.get("status") == "running" and ledger.attempts.get(row["cell"], row["run_id"]):
            raise BadInput(f"{row['run_id']} is still running. Exclude it once it has ended. None is excluded.")
    before = ledger.corrections().exclusions
    who = {"by": os.environ.get("USER") or None, "date": str(datetime.now(UTC).date())}
    entries = [
        Exclusion.model_validate({name: row[name] for name in ("run_id", "cell", "night")} | {"reason": reason} | who)
        for row in rows
        if row["run_id"] not in before
    ]
    for run_id in sorted({*run_ids} & before.keys()):
        note(f"{run_id} is already excluded: {before[run_id].reason}")
    path = append_exclusions(ledger.project.root, entries) if entries else None
    _apply(ledger)
    if as_json:
        print_json([each.model_dump() for each in entries])
    elif path:
        click.echo(plain("\n".join(f"{each.run_id}  {each.cell}  {each.night}" for each in entries)))
        click.echo(plain(f"Excluded in {path}. Commit the file."))


@click.command()
@click.argument("old")
@click.argument("new", shell_complete=completion.cells)
@click.option("--reason", metavar="TEXT", help="Why the key has changed.")
@json_option
def rename(old: str, new: str, reason: str | None, as_json: bool) -> None:
    """Show the history of the key OLD under NEW, in renamed.yaml.

    Each may hold one *, as in '*/nightly' '*/latest'. Edit the suite first, so that NEW is a cell.
    """
    from bench_core.attempts.attempt import timestamp
    from bench_core.config.renamed_file import Rename, append_rename
    from bench_core.renaming import keys_to_move, other_hardware, require_one_history
    from resources.warehouse.schema import ATTEMPTS, IMPORTED

    reason = None if reason is None else checked_reason(reason)
    ledger = _ledger()
    cells = ledger.project.cells
    attempts = ledger.warehouse.rows(ATTEMPTS, columns=("cell", "night", "status", "excluded"))
    rows: list[AnyRow] = [*attempts, *ledger.warehouse.rows(IMPORTED, columns=["cell"])]
    matched = keys_to_move(old, new, {row["cell"] for row in rows}, cells)
    moves = {key: target for key, target in matched.items() if target in cells}
    require_one_history(moves, attempts)
    for key in matched.keys() - moves.keys():
        note(f"{key} keeps its history, since no suite has the cell {matched[key]}.")
    for key in moves.keys() & cells.keys():
        note(f"{key} is still a cell. Its runs from now on start a new history.")
    for key, target in moves.items():
        if hardware := other_hardware(key, target, ledger.project.catalogue):
            note(f"{key} ran on {hardware}, so its figures do not stand for {target}.")
    entry = Rename(keys=moves, before=timestamp(), reason=reason, by=os.environ.get("USER") or None)
    path = append_rename(ledger.project.root, entry)
    _apply(ledger)
    if as_json:
        print_json(entry.model_dump())
    else:
        click.echo(plain("\n".join(f"{key} → {target}" for key, target in moves.items())))
        click.echo(plain(f"Renamed in {path}. Commit the file."))


@click.command()
@selectors_argument
@json_option
def recompute(selectors: tuple[str, ...], as_json: bool) -> None:
    """Rebuild the rows from the stored logs, and say what changed."""
    from bench_engine.records.ledger import Ledger
    from bench_engine.records.recompute import recompute

    report = recompute(Ledger(load_services()), selectors)
    if as_json:
        print_json(asdict(report))
    else:
        click.echo(plain("\n".join([*(change.describe() for change in report.changes), report.summary()])))
    for problem in report.problems:
        click.echo(f"error: {plain(problem)}", err=True)
    click.get_current_context().exit(1 if report.problems else 0)


def _ledger() -> "Ledger":
    """Open the project's ledger, with every run in the warehouse and the corrections so far applied."""
    from bench_core.corrections import Corrections
    from bench_engine.records.ledger import Ledger
    from bench_engine.records.restore import WHILE_A_PERSON_WAITS_S, bring_up_to_date

    ledger = Ledger(load_services())
    Corrections.read(ledger.project.root)  # which refuses an invalid file
    bring_up_to_date(ledger, note, WHILE_A_PERSON_WAITS_S)
    return ledger


def _apply(ledger: "Ledger") -> None:
    from bench_engine.records.correct import apply_corrections

    apply_corrections(ledger, ledger.corrections())
