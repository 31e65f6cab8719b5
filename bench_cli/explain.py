"""`bench explain`: a row's lineage and arithmetic, or what became of an attempt that has no row."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from bench_cli import completion
from bench_cli.options import json_option, note, services_to_read
from bench_cli.output import clock_text, plain, print_json, print_labelled
from bench_core.errors import BadInput
from bench_core.rows import AnyRow, ResultRow

if TYPE_CHECKING:
    from bench_core.attempts.attempt import Attempt
    from bench_engine.operating.account import Account
    from resources.services import Services

Labelled = Iterator[tuple[str, Any]]


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="RUN|SELECTOR...", shell_complete=completion.cells_and_runs)
@click.option("--night", metavar="DATE[..DATE]", help="Show every row of these nights, in place of the latest.")
@json_option
def explain(names: tuple[str, ...], night: str | None, as_json: bool) -> None:
    """Show a row's lineage from recipe to MFU, or why a run has no row.

    A selector stands for each cell's latest row, and for its latest attempt if that has failed or still runs. An
    experiment's or a bisection's id shows what that has found.
    """
    from bench_core.attempts.ids import ANY_RUN_ID, is_bisection_id, is_experiment_id
    from bench_engine.operating.account import account_of, latest_without_a_row, why_skipped
    from bench_engine.records.queries import (
        latest_results,
        parse_nights,
        require_attempt,
        results_of_runs,
        selected_rows,
    )
    from resources.warehouse.schema import RESULTS

    services = services_to_read()
    if all(map(is_experiment_id, names)):
        _explain_experiments(services, names, as_json)
        return
    if all(map(is_bisection_id, names)):
        _explain_bisections(services, names, as_json)
        return
    nights = parse_nights(night) if night else None
    named = results_of_runs(services, names)
    others = [name for name in names if name not in {row["run_id"] for row in named}]
    selectors = [name for name in others if not ANY_RUN_ID.fullmatch(name)]
    attempts = [require_attempt(services, name) for name in others if name not in selectors]
    found = selected_rows(services, RESULTS, selectors, nights) if selectors else []
    rows = named + (found if night else latest_results(services, found))
    if found and not rows:
        raise BadInput(f"{' '.join(names)} has results only for nights to come. Give --night {found[-1]['night']}.")
    latest = [each for each in latest_without_a_row(services, selectors, nights) if each.run_id not in names]
    if as_json and rows:  # a program that asks for rows gets only rows
        for each in latest:
            note(f"the latest attempt of {each.cell} has no row. `bench explain {each.run_id}` says why.")
    else:
        attempts += latest
    for name in selectors:
        if skipped := why_skipped(services, name):
            note(f"{name}: {skipped}")
    if not rows and not attempts:
        raise BadInput(f"{' '.join(names)} has no result yet. `bench runs` lists its attempts; `bench run` makes one.")
    accounts = [account_of(services, attempt) for attempt in attempts]
    if as_json:
        _print_as_json(rows, accounts)
        return
    for row in rows:
        _print_row(services, row)
    for account in accounts:
        _print_account(services, account)


def _explain_bisections(services: "Services", ids: Sequence[str], as_json: bool) -> None:
    from bench_cli.bisect import print_answer
    from bench_engine.records.bisections import Bisections

    answers = list(filter(None, (Bisections(services).require(each).answer for each in ids)))
    if as_json:
        print_json([asdict(each) for each in answers])
        return
    for answer in answers:
        print_answer(answer)


def _explain_experiments(services: "Services", ids: Sequence[str], as_json: bool) -> None:
    from bench_cli.experiment import print_experiment
    from bench_engine.investigation.record import Experiment

    experiments = [Experiment.read(services.artifacts.store, each) for each in ids]
    if as_json:
        print_json([asdict(finding) for each in experiments for finding in each.findings or []])
        return
    for experiment in experiments:
        print_experiment(experiment)


def _print_as_json(rows: Sequence[ResultRow], accounts: Sequence["Account"]) -> None:
    from bench_core.mfu.explain import arithmetic

    explained: list[AnyRow] = [{**row, "arithmetic": dict(arithmetic(row))} for row in rows]
    for each in accounts:
        standing = asdict(each.standing) if each.standing else {}
        explained.append({**each.row, **standing, "warnings": each.attempt.warnings, "last_lines": each.last_lines})
    print_json(explained)


def _print_row(services: "Services", row: ResultRow) -> None:
    from bench_core.incidents.expectations import unmet_expectations
    from bench_core.mfu.explain import arithmetic

    unmet = [] if row["imported"] else unmet_expectations(services.project.cells.get(row["cell"]), row)
    figures = [
        *arithmetic(row),
        *(("expect", each) for each in unmet),
        *(("warning", each) for each in row["warnings"]),
    ]
    if row["imported"]:
        click.secho(plain(f"{row['cell']}, night {row['night']}"), bold=True)
        print_labelled([("run", row["run_id"]), *figures])
        return
    click.secho(plain(f"{row['cell']}, night {row['night']}, training {row['training']}"), bold=True)
    print_labelled([*_lineage(services, row, services.attempts.get(row["cell"], row["run_id"])), *figures])
    click.echo()


def _print_account(services: "Services", account: "Account") -> None:
    row = account.row
    outcome = f"{row['status']} ({row['failure']})" if row["failure"] else row["status"]
    click.secho(plain(f"{row['cell']}, night {row['night']}, {row['stage']}: {outcome}"), bold=True)
    print_labelled([*_outcome(account), *_lineage(services, row, account.attempt)])
    print_labelled(("warning", each) for each in account.attempt.warnings)
    if account.last_lines:
        click.echo(f"  The end of its log, all of which `bench logs {row['run_id']}` prints:")
        click.echo(plain("\n".join(f"    {line}" for line in account.last_lines)))
    click.echo()


def _outcome(account: "Account") -> Labelled:
    row = account.row
    if standing := account.standing:
        supervision = {True: "supervised", False: "not supervised", None: "supervision unknown"}[standing.supervised]
        yield "now", f"{standing.state or 'unknown'}, {supervision}"
        yield "step", standing.step
        yield "open for", None if standing.elapsed_s is None else clock_text(standing.elapsed_s)
        yield "note", standing.note
        yield "error", standing.error
        return
    yield "why", row["message"]
    yield "no row", account.why_no_row
    yield "retried", "its launch went on to another attempt" if row["retried"] else None
    yield "exit status", row["exit_code"]
    if row["cluster"] and row["status"] != "missed":
        yield "queued for", "unknown" if row["queue_s"] is None else clock_text(row["queue_s"])
        yield "ran for", "unknown" if row["run_s"] is None else clock_text(row["run_s"])
        yield "chip-hours", "unknown" if row["chip_hours"] is None else f"{row['chip_hours']:.4g}"
        yield "cost", None if row["cost"] is None else f"{row['cost']:,.2f}"
    yield "nodes", ", ".join(row["nodes"]) or None


def _lineage(services: "Services", row: AnyRow, attempt: "Attempt | None") -> Labelled:
    """Where a result's or an attempt's row comes from."""
    recipe = "no longer in any suite"
    if cell := services.project.cells.get(row["cell"]):
        cell = services.recipes.resolve_if_possible(cell)
        recipe = cell.place()
        is_comparable = not cell.uses_helm or cell.charts  # without its charts, a Helm recipe's hash is unknown
        if attempt and attempt.arm == "candidate":
            recipe += ", with the experiment's change"
        elif is_comparable and cell.recipe_hash != row["recipe_hash"]:
            recipe += ", edited since this run"
    yield "recipe", f"{row['recipe_hash']} ({recipe})"
    if attempt and attempt.is_probe:
        yield "bisection", f"{attempt.experiment}, as a probe of the {attempt.arm}"
    elif attempt and attempt.experiment:
        yield "experiment", f"{attempt.experiment}, as its {attempt.arm}"
    yield "recorded as", row["recorded_cell"]
    yield "commit", row["recipe_commit"]
    for name in ("convert", "compile", "train"):
        if attempt and row["cluster"] and (stage := attempt.recipe.get(name)):  # an ingested run had other commands
            yield name, (stage.get("command") or f"the chart {stage['helm']['chart']}").strip()
    yield "image", " ".join(filter(None, (row["image_ref"], row["image_digest"]))) or None
    yield "checkpoint", row["checkpoint_uri"]
    if attempt and attempt.status == "missed":
        yield "attempt", row["run_id"]
    else:
        yield "attempt", f"{row['run_id']}, " + (f"on {row['cluster']}" if row["cluster"] else "ingested")
    yield "Dagster run", row["dagster_run_id"]
    yield "log", row["log_uri"]
