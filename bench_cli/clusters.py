"""Commands on the clusters: `plan`, `doctor` and `gc`."""

import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli.options import json_option, load_services, required_selectors_argument, selectors_argument
from bench_cli.output import plain, print_json
from resources.errors import ServiceError

if TYPE_CHECKING:
    from bench_engine.launch.plan import Planned
    from bench_engine.maintenance.garbage import Garbage
    from resources.services import Services

_CANARY_WAIT_S = 60
_MARKS = {
    True: click.style("ok  ", fg="green"),
    False: click.style("FAIL", fg="red"),
    None: click.style("?   ", fg="yellow"),
}


@click.command()
@required_selectors_argument
@click.option("--night", metavar="DATE", help="The night whose images to name. By default today.")
@json_option
def plan(selectors: tuple[str, ...], night: str | None, as_json: bool) -> None:
    """Print the manifests, and the worst-case chip-hours. Only a Helm recipe may need the network."""
    from bench_core.attempts.attempt import parse_night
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
    notes = []
    for stage in stages:
        notes += services.clusters.kind(stage.cluster).plan_notes(stage.workload, stage.submissions)
    for note in dict.fromkeys(notes):
        click.echo(plain(note), err=True)
    click.echo(_worst_case(services, stages), err=True)


@click.command()
@selectors_argument
@click.option("--launch", is_flag=True, help="Also run tiny pods, which write to the storage as workloads would.")
@click.option(
    "--wait",
    "wait_s",
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    help=f"How long --launch waits for its pods. By default {_CANARY_WAIT_S}.",
)
@json_option
def doctor(selectors: tuple[str, ...], launch: bool, wait_s: int | None, as_json: bool) -> None:
    """Check access to the clusters, queues, images and storage."""
    from bench_engine.maintenance.doctor import examine

    if wait_s and not launch:
        raise click.UsageError("--wait needs --launch.")
    if launch:
        wait_s = wait_s or _CANARY_WAIT_S
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so a cancelled CI job removes its pods too
    services = load_services()
    project = services.project
    findings = []
    cells = project.select(selectors)
    used = {project.cluster_name(cell, name) for cell in cells for name in cell.stages}
    clusters = [name for name in project.settings.clusters if name in used or not selectors]
    for finding in examine(services, cells, clusters, wait_s):
        findings.append(finding)
        if not as_json:
            mark = _MARKS[finding.ok]
            text = f"{finding.subject}: {finding.check}"
            if finding.ok is None:
                text += ": unknown"
            if finding.detail:
                text += f": {finding.detail}" if finding.ok else f"\n{finding.detail}"
            click.echo(f"{mark}  {plain(text)}".replace("\n", "\n      "))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    passing = (True,) if launch else (True, None)  # --launch is asked for proof
    click.get_current_context().exit(0 if all(finding.ok in passing for finding in findings) else 1)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list.")
@click.option("--yes", is_flag=True, help="On a terminal, do not ask.")
@json_option
def gc(dry_run: bool, yes: bool, as_json: bool) -> None:
    """List, and then remove, what this project has left behind."""
    from bench_core.errors import BadInput
    from bench_engine.maintenance.garbage import find_garbage, on_unknown_clusters, open_workloads

    services = load_services()
    failed = False
    found: list[tuple[str, Garbage]] = []
    damage = on_unknown_clusters(services)
    still_open: set[str] = set()
    for cluster in services.project.settings.clusters:
        try:
            found += [(cluster, garbage) for garbage in find_garbage(services, cluster, damage.append)]
            still_open |= open_workloads(services, cluster)
        except (BadInput, ServiceError) as error:
            if services.project.is_set_up(cluster):
                click.echo(f"Skipped {cluster}: {plain(str(error))}", err=True)
                failed = True
            else:
                click.echo(f"Skipped {cluster}: it is not set up.", err=True)
    for message in dict.fromkeys(damage):
        click.echo(f"warning: {plain(message)}", err=True)
    lines = [plain(f"{cluster}: {each.kind} {each.name}: {each.reason}") for cluster, each in found]
    click.echo("\n".join(lines) or ("Nothing to remove." if still_open else "Nothing is left behind."), err=as_json)
    for name in sorted(still_open - {each.name for _, each in found}):
        click.echo(f"{plain(name)} is still open. It is left to its launch, or to the next one.", err=True)
    asks = sys.stdin.isatty() and not yes
    removes = bool(found) and not dry_run and (not asks or click.confirm("Remove these?", err=True))
    if removes:
        for _, garbage in found:
            garbage.remove()
        click.echo(f"Removed {len(found)}.", err=True)
    if as_json:
        print_json(
            [{"cluster": c, "kind": g.kind, "name": g.name, "reason": g.reason, "removed": removes} for c, g in found]
        )
    click.get_current_context().exit(1 if failed or damage else 0)


def _plan_text(services: "Services", stage: "Planned") -> str:
    attempt = stage.workload.attempt
    heading = " ".join(plain(f"# {attempt.cell}: {attempt.stage} on {stage.cluster}").splitlines())
    return services.clusters.kind(stage.cluster).plan_text(heading, stage.submissions)


def _worst_case(services: "Services", stages: list["Planned"]) -> str:
    from bench_engine.launch.cost import cost_sentence, worst_cost

    hours = [stage.workload.hardware.chip_hours(stage.workload.stage.timeout) for stage in stages]
    tries = [1 + services.clusters.kind(stage.cluster).retries for stage in stages]
    once = sum(filter(None, hours))
    retried = sum((each or 0) * count for each, count in zip(hours, tries, strict=True))
    message = f"Worst case: {once:.10g} chip-hours, with every stage running to its timeout."
    cells = [services.project.cells[key] for key in dict.fromkeys(stage.workload.attempt.cell for stage in stages)]
    message += cost_sentence(services.project, [worst_cost(services.project, cell) for cell in cells])
    if retried > once:
        message += f" If the cluster also forced every retry: {retried:.10g}."
    if None in hours:
        message += " Stages on unknown hardware are left out."
    return message
