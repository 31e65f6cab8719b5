"""`bench doctor`: check what a launch will need."""

import signal
from dataclasses import asdict

import click

from bench_cli.options import json_option, load_services, selectors_argument
from bench_cli.output import plain, print_json

_CANARY_WAIT_S = 60
_MARKS = {
    True: click.style("ok  ", fg="green"),
    False: click.style("FAIL", fg="red"),
    None: click.style("?   ", fg="yellow"),
}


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
