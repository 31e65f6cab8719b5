"""`bench ui`: Dagster's UI and daemon on loopback, kept in step with the project's files."""

import json
import os
import signal
import subprocess
import sys
import time
from typing import TYPE_CHECKING

import click

from bench_cli.options import load_services
from bench_cli.output import plain
from bench_core.config.locate import PROJECT_VARIABLE
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from resources.services import Services

_HOST = "127.0.0.1"
_POLL_S = 0.5


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, metavar="N")
def ui(port: int) -> None:
    """Start Dagster's UI and daemon on this machine."""
    project = (services := load_services()).project
    _require_free(port)
    from bench_core.project import modification_times
    from jobs import last_valid
    from jobs.instance import dagster_home

    home = dagster_home(project)
    files = modification_times(project.root)
    _prepare(services)
    location = {"python_module": {"module_name": "jobs.definitions", "attribute": "defs", "location_name": "bench"}}
    workspace = home / "bench-workspace.yaml"
    workspace.write_text(json.dumps({"load_from": [location]}))
    for number in (signal.SIGINT, signal.SIGTERM):  # if it inherited an ignored SIGINT, Dagster would ignore both
        signal.signal(number, signal.default_int_handler)
    places = {
        "DAGSTER_HOME": home,
        PROJECT_VARIABLE: project.root,
        last_valid.VARIABLE: last_valid.keep_copies(project),
    }
    options = ["-w", str(workspace), "-h", _HOST, "-p", str(port), "--log-level", "warning"]
    server = subprocess.Popen(
        [sys.executable, "-m", "dagster", "dev", *options],
        cwd=home,  # a jobs.py among the project's files would hide our package
        env=os.environ | {name: str(path) for name, path in places.items()} | {"PYTHONWARNINGS": _warnings()},
    )
    try:
        while server.poll() is None and not _ask(port, "{version}"):
            time.sleep(_POLL_S)
        if server.poll() is None:
            click.echo(f"Dagster is at http://{_HOST}:{port}/asset-groups. Ctrl-C ends it.")
        while server.poll() is None:
            time.sleep(_POLL_S)
            if (now := modification_times(project.root)) != files:
                files = now
                _reload(port)
    except KeyboardInterrupt:
        return
    finally:
        server.terminate()
        server.wait()
    click.get_current_context().exit(1 if server.returncode else 0)


def _warnings() -> str:
    """`dagster dev` advertises `dg dev`, which is the same program in another package."""
    return ",".join(filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:Function `dev_command` is superseded"]))


def _require_free(port: int) -> None:
    import socket

    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise BadInput(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give another with --port."
        ) from None


def _reload(port: int) -> None:
    from jobs.last_valid import keep_copies

    try:
        services = load_services()
    except BadInput as error:
        click.echo(
            f"error: {plain(str(error))}\nUntil that is mended, runs use the last files that were valid.", err=True
        )
        return
    keep_copies(services.project)
    _ask(port, "mutation {reloadWorkspace {__typename}}")
    _record_edits(services)
    click.echo(f"Reloaded {len(services.project.cells)} cells.")


def _prepare(services: "Services") -> None:
    from jobs.coordinator import BenchRunCoordinator
    from jobs.instance import SETTINGS, open_instance
    from jobs.janitor import fail_dead_runs

    with open_instance(services.project) as instance:
        fail_dead_runs(instance, services.project)
        if not isinstance(instance.run_coordinator, BenchRunCoordinator) or not instance.run_retries_enabled:
            click.echo(f"note: your dagster.yaml lacks the run coordinator or the retries of {SETTINGS}.", err=True)
    _record_edits(services)


def _record_edits(services: "Services") -> None:
    from jobs.instance import open_instance
    from jobs.staleness import record_edited_recipes

    with open_instance(services.project) as instance:
        if edited := record_edited_recipes(instance, services):
            click.echo(f"Cells that an edit has made stale: {len(edited)}.")


def _ask(port: int, query: str) -> bool:
    from http.client import HTTPConnection, HTTPException

    connection = HTTPConnection(_HOST, port, timeout=120)
    try:
        connection.request("POST", "/graphql", json.dumps({"query": query}), {"Content-Type": "application/json"})
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
