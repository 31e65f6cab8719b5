"""`bench bisect`: find the first bad image or commit."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli import completion
from bench_cli.options import confirm_if_large, json_option, load_services, note, yes_option
from bench_cli.output import plain, print_json, print_labelled
from bench_cli.tables import print_table

if TYPE_CHECKING:
    from bench_core.bisection.record import Answer
    from bench_engine.investigation.bisection.plan import Plan


@click.command()
@click.argument("target", metavar="INCIDENT|CELL", shell_complete=completion.selectors)
@click.option("--good", metavar="A", help="With a cell: a date, a run id or a commit that is good.")
@click.option("--bad", metavar="B", help="A later one that is bad.")
@click.option("--chip-hours", type=float, metavar="N", help="The most that all its probes may take.")
@click.option(
    "--for",
    "look_for",
    type=click.Choice(["slowdown", "failure", "loss"]),
    help="What is wrong at the bad end. By default, what the ends' runs show.",
)
@click.option("--image", metavar="REF", help="The image in which to run commits. By default the latest that ran.")
@click.option("--recipe", "of_recipe", is_flag=True, help="The commits are of the Helm recipe, not of the source.")
@click.option("--afresh", is_flag=True, help="Do not count the probes of an earlier search.")
@click.option("--dry-run", is_flag=True, help="Only say what it would search, and at what cost.")
@yes_option
@json_option
def bisect(
    target: str,
    good: str | None,
    bad: str | None,
    chip_hours: float | None,
    look_for: str | None,
    image: str | None,
    of_recipe: bool,
    afresh: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Find the first bad image or commit.

    The same command goes on with a search that was stopped, and so does its id in place of the incident's.
    """
    from bench_cli.interrupts import watched
    from bench_core.bisection.symptom import KINDS
    from bench_engine.investigation.bisection.plan import Question, plan_bisection
    from bench_engine.investigation.bisection.run import Terms, run_bisection

    services = load_services()
    project = services.project
    terms = Terms(chip_hours=chip_hours, afresh=afresh)
    kind = KINDS.get(look_for or "")
    question = Question(target=target, good=good, bad=bad, kind=kind, image=image, of_recipe=of_recipe, afresh=afresh)
    plan = plan_bisection(services, question, note)
    click.echo(plain(f"{plan.describe()}\n{plan.describe_cost(chip_hours)}"), err=True)
    if dry_run:
        _preview(plan, chip_hours, as_json)
        return
    has_ended = not afresh and plan.bisection.answer and plan.bisection.answer.status == "found"
    if not has_ended:
        confirm_if_large(project, plan.worst_chip_hours(chip_hours), yes)
    with watched(project, "bisection") as watcher:
        answer = run_bisection(services, plan, terms, watcher)
    if as_json:
        print_json(asdict(answer))
    else:
        click.echo()
        print_answer(answer)
    click.get_current_context().exit(0 if answer.status == "found" else 1)


def print_answer(answer: "Answer") -> None:
    """Print what a bisection has found, and its probes."""
    click.secho(plain(f"{answer.id}  {answer.status}: {answer.summary}"), bold=True)
    print_labelled(
        [
            ("cell", answer.cell),
            ("culprit", answer.culprit),
            ("link", answer.link),
            ("image", answer.first_bad_image),
            *(("" if index else "why", each) for index, each in enumerate(answer.notes)),
            ("cost", f"{answer.runs} run{'' if answer.runs == 1 else 's'}, {answer.chip_hours:,.4g} chip-hours"),
        ]
    )
    if answer.probes:
        click.echo()
        in_order = sorted(answer.probes, key=lambda each: (each["over"] != "image", each["over"], each["position"]))
        rows = [each | {"candidate": each["candidate"][: None if each["over"] == "image" else 7]} for each in in_order]
        columns = {"candidate": ("candidate", ""), "side": ("side", ""), "step s": ("step_time_s", ".5g")}
        columns |= {"loss": ("loss", ".5g"), "failure": ("failure", ""), "run": ("run_id", "")}
        print_table(rows, {title: column for title, column in columns.items() if any(row[column[0]] for row in rows)})


def _preview(plan: "Plan", chip_hours: float | None, as_json: bool) -> None:
    for each in plan.bisection.notes:
        note(each)
    if as_json:
        usual = plan.cost.usual_chip_hours
        print_json(
            {
                "id": plan.bisection.id,
                "cell": plan.cell.key,
                "searches": [
                    {"over": each.over, "candidates": [c.name for c in each.candidates[1:]]} for each in plan.searched
                ],
                "expected_runs": plan.expected_runs,
                "expected_chip_hours": None if usual is None else usual * plan.expected_runs,
                "worst_chip_hours": plan.worst_chip_hours(chip_hours),
            }
        )
