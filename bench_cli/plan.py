"""`bench plan`: show what a launch would send to its clusters."""

from typing import TYPE_CHECKING

import click

from bench_cli.options import json_option, load_services, required_selectors_argument
from bench_cli.output import plain, print_json

if TYPE_CHECKING:
    from bench_engine.launch.plan import Planned
    from resources.services import Services


@click.command()
@required_selectors_argument
@click.option("--night", metavar="DATE", help="The night whose images to name. By default today.")
@json_option
def plan(selectors: tuple[str, ...], night: str | None, as_json: bool) -> None:
    """Print the manifests, and the worst-case chip-hours. Only a Helm recipe may need the network."""
    from bench_core.nights import parse_night
    from bench_engine.launch.cost import never_under_the_cap
    from bench_engine.launch.plan import plan_stage

    services = load_services()
    if night:
        night = parse_night(night).isoformat()
    cells = services.project.select(selectors)
    stages = [plan_stage(services, cell, name, night or cell.night_at()) for cell in cells for name in cell.stages]
    if as_json:
        print_json([submission for stage in stages for submission in stage.submissions])
    else:
        click.echo("".join(_plan_text(services, stage) for stage in stages), nl=False)
    notes = never_under_the_cap(services.project, cells)
    for stage in stages:
        notes += services.clusters.kind(stage.cluster).plan_notes(stage.workload, stage.submissions)
    for note in dict.fromkeys(notes):
        click.echo(plain(note), err=True)
    click.echo(_worst_case(services, stages), err=True)


def _plan_text(services: "Services", stage: "Planned") -> str:
    attempt = stage.workload.attempt
    heading = " ".join(plain(f"# {attempt.cell}: {attempt.stage} on {stage.cluster}").splitlines())
    return services.clusters.kind(stage.cluster).plan_text(heading, stage.submissions)


def _worst_case(services: "Services", stages: list["Planned"]) -> str:
    from bench_engine.launch.cost import chip_hours_text, cost_sentence, worst_cost

    hours = [stage.workload.worst_case for stage in stages]
    tries = [1 + services.clusters.kind(stage.cluster).retries for stage in stages]
    retried = sum(each * count for each, count in zip(hours, tries, strict=True))
    message = f"Worst case: {chip_hours_text(hours, '.10g')}, with every stage running to its timeout."
    cells = [services.project.cells[key] for key in dict.fromkeys(stage.workload.attempt.cell for stage in stages)]
    message += cost_sentence(services.project, [worst_cost(services.project, cell) for cell in cells])
    if retried > sum(hours):
        message += f" If the cluster also forced every retry: {retried:.10g}."
    return message
