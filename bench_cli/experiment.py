"""`bench try`: run cells with a change, and say what that did."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli.gate import Gating, gate_options
from bench_cli.options import (
    confirm_if_large,
    json_option,
    load_services,
    note,
    required_selectors_argument,
    yes_option,
)
from bench_cli.output import plain, print_json, print_labelled
from bench_cli.tables import print_table

if TYPE_CHECKING:
    from bench_core.incidents.findings import Against, Finding
    from bench_engine.investigation.plan import Plan
    from bench_engine.investigation.record import Experiment


@click.command("try")
@required_selectors_argument
@click.option("--image", metavar="REF", help="Another image: a reference, or a name from bench.yaml.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable, or with += append to it.")
@click.option("--set", "values", multiple=True, metavar="KEY=VALUE", help="Set a value of a Helm recipe.")
@click.option("--ref", metavar="REF", help="Another commit, tag or branch of a Helm recipe.")
@click.option("--repeat", type=int, metavar="N", help="This many runs. By default, until the answer is clear.")
@click.option(
    "--against",
    type=click.Choice(["history", "control"]),
    help="The cell's past nights, or the unchanged cell run in turn. By default the history, if it can tell.",
)
@click.option("--dry-run", is_flag=True, help="Only list the runs and their cost.")
@yes_option
@json_option
@gate_options
def try_(
    selectors: tuple[str, ...],
    image: str | None,
    env: tuple[str, ...],
    values: tuple[str, ...],
    ref: str | None,
    repeat: int | None,
    against: "Against | None",
    dry_run: bool,
    yes: bool,
    as_json: bool,
    gating: Gating,
) -> None:
    """Run cells with a change, and say whether they are slower.

    It touches no baseline, incident or partition.
    """
    from bench_cli.interrupts import watched
    from bench_core.change import Change
    from bench_engine.investigation.experiment import run_experiment
    from bench_engine.investigation.plan import Question, plan_experiment

    services = load_services()
    project = services.project
    gating.check(project)
    change = Change(image=image, env=list(env), set=list(values), ref=ref)
    question = Question(selectors=list(selectors), change=change, repeat=repeat, against=against, gate=gating.gate)
    plan = plan_experiment(services, question, note)
    for warning in dict.fromkeys(each for trial in plan.trials for each in trial.warnings):
        click.echo(f"warning: {plain(warning)}", err=True)
    if dry_run:
        _preview(plan, as_json)
        return
    plan.check()
    click.echo(plan.describe_cost(), err=True)
    confirm_if_large(project, plan.worst_chip_hours, yes)
    with watched(project, "experiment") as watcher:
        experiment = run_experiment(plan, watcher)
    findings = experiment.findings or []
    if as_json:
        print_json([asdict(each) for each in findings])
    elif not gating.as_markdown:
        click.echo()
        print_experiment(experiment)
    has_passed = gating.conclude(project, findings, ["try", *selectors], experiment.subject)
    click.get_current_context().exit(0 if has_passed else 1)


def print_experiment(experiment: "Experiment") -> None:
    """Print what an experiment has found."""
    click.secho(plain(f"{experiment.id}: {experiment.subject}"), bold=True)
    if experiment.findings is None:
        click.echo("It has no findings, since it still runs or was interrupted.")
        click.echo(f"`bench results --experiments {experiment.id}` lists the rows that it has.")
    for finding in experiment.findings or []:
        _print_finding(finding)


def _print_finding(finding: "Finding") -> None:
    from bench_core.incidents.differences import describe
    from bench_core.incidents.finding_text import change_text, loss_text, name_of
    from bench_core.incidents.step_patterns import where_it_went

    is_bad = finding.verdict in ("slower", "failed") or finding.loss_changed
    click.secho(plain(f"\n{name_of(finding)}: {finding.verdict}"), bold=True, fg="red" if is_bad else None)
    times = None
    if finding.step_time_s and finding.reference_step_time_s:
        times = f"{finding.step_time_s:.5g} s, against the {finding.against}'s {finding.reference_step_time_s:.5g} s"
        times += f" up to {finding.reference_night}" if finding.reference_night else ""
    print_labelled(
        [
            ("change", change_text(finding) if finding.shift else None),
            ("step time", times),
            ("loss", finding.loss_reason and f"{loss_text(finding.loss_changed)}. {finding.loss_reason}"),
            *(("time", each) for each in where_it_went(finding.profile, finding.steps_show)),
            *(("differs", describe(each)) for each in finding.changed),
            *(("warning", each) for each in finding.warnings),
            *(("" if index else "runs", each) for index, each in enumerate(finding.run_ids)),
            *(("" if index else "control", each) for index, each in enumerate(finding.control_run_ids)),
        ]
    )


def _preview(plan: "Plan", as_json: bool) -> None:
    from bench_engine.launch.cost import if_known

    rows = [
        {
            "cell": trial.cell.key,
            "night": trial.night,
            "against": trial.against,
            "most_runs": trial.most_runs,
            "worst_chip_hours": if_known(trial.worst_chip_hours),
            "worst_cost": trial.worst_cost,
        }
        for trial in plan.trials
    ]
    if as_json:
        print_json(rows)
    else:
        columns = {"cell": ("cell", ""), "against": ("against", ""), "runs a side": ("most_runs", "d")}
        print_table(rows, columns | {"chip-hours at worst": ("worst_chip_hours", ",.1f")})
    click.echo(plan.describe_cost(), err=True)
