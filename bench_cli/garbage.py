"""`bench gc`: remove what the project has left behind."""

import sys
from typing import TYPE_CHECKING

import click

from bench_cli.options import json_option, load_services
from bench_cli.output import plain, print_json
from resources.errors import ServiceError

if TYPE_CHECKING:
    from bench_engine.maintenance.garbage import Garbage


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
