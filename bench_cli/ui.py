"""`bench ui`: Dagster's UI and daemon on loopback, kept in step with the project's files."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from bench_cli.options import load_services
from bench_cli.output import plain
from bench_core.config.locate import PROJECT_VARIABLE
from bench_core.errors import BadInput
from bench_core.report.page import SERVED_AT
from bench_core.whole_file import write_whole
from resources.full_disk import full_disk_message, written_folders

if TYPE_CHECKING:
    from bench_cli.ui_front import Front
    from bench_core.project import Project
    from resources.services import Services

_HOST = "127.0.0.1"
_POLL_S = 0.5
_FILE_CHECK = "project_files"
_LOCATIONS = {"bench": "jobs.definitions", _FILE_CHECK: "jobs.file_check"}


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, metavar="N")
def ui(port: int) -> None:
    """Start Dagster's UI and daemon on this machine, and serve the report."""
    from bench_engine.monitoring.ui_address import note_ui_address

    services = load_services()
    project = services.project
    front = _listen(port, project)
    address = f"http://{_HOST}:{port}"
    files = _watched_files(project.root)
    _prepare(services)
    for number in (signal.SIGINT, signal.SIGTERM):  # if it inherited an ignored SIGINT, Dagster would ignore both
        signal.signal(number, signal.default_int_handler)
    note_ui_address(project, address)
    server = _start_dagster(project, front.dagster_address[1])
    threading.Thread(target=front.serve_forever, daemon=True).start()
    try:
        while server.poll() is None and not _ask(port, "{version}"):
            time.sleep(_POLL_S)
        if server.poll() is None:
            click.echo(
                f"Dagster is at {address}/asset-groups, and the report at {address}{SERVED_AT}. Ctrl-C ends both."
            )
        while server.poll() is None:
            time.sleep(_POLL_S)
            now = _watched_files(project.root)
            if now.cells != files.cells:
                _reload(port)
            elif now != files:
                _reload_file_check(port)
            files = now
    except KeyboardInterrupt:
        return
    finally:
        server.terminate()
        server.wait()
    click.get_current_context().exit(1 if server.returncode else 0)


class _Files(NamedTuple):
    """When each of the project's files was last saved."""

    cells: dict[Path, int]  # of those that make the cells
    every: dict[Path, int]


def _watched_files(root: Path) -> _Files:
    from bench_core.config.decision_files import DECISION_FILES
    from bench_core.project import modification_times

    return _Files(modification_times(root), modification_times(root, *DECISION_FILES))


def _start_dagster(project: "Project", port: int) -> "subprocess.Popen[bytes]":
    from bench_assets.report import SERVED_VARIABLE
    from jobs import last_valid
    from jobs.instance import dagster_home

    home = dagster_home(project)
    locations = [
        {"python_module": {"module_name": module, "attribute": "defs", "location_name": name}}
        for name, module in _LOCATIONS.items()
    ]
    workspace = home / "bench-workspace.yaml"
    write_whole(workspace, [json.dumps({"load_from": locations}).encode()])
    variables = {
        "DAGSTER_HOME": str(home),
        PROJECT_VARIABLE: str(project.root),
        last_valid.VARIABLE: str(last_valid.keep_copies(project)),
        SERVED_VARIABLE: "1",
        "PYTHONWARNINGS": _warnings(),
    }
    # Dagster imports from its working directory first, where a jobs.py of the user's would hide our package.
    hides_ours = any(
        Path(home, name + end).exists() for name in ("jobs", "resources") for end in (".py", "/__init__.py")
    )
    options = ["-w", str(workspace), "-h", _HOST, "-p", str(port), "--log-level", "warning"]
    return subprocess.Popen(
        [sys.executable, "-m", "dagster", "dev", *options],
        cwd=project.state if hides_ours else home,
        env=os.environ | variables,
    )


def _warnings() -> str:
    """`dagster dev` advertises `dg dev`, which is the same program in another package.

    And it would repeat, with a traceback, the fault in a file that we have just printed.
    """
    filters = ["ignore:Function `dev_command` is superseded", f"ignore:Error loading repository location {_FILE_CHECK}"]
    return ",".join(filter(None, [os.environ.get("PYTHONWARNINGS"), *filters]))


def _listen(port: int, project: "Project") -> "Front":
    from bench_cli.ui_front import Front

    try:
        return Front((_HOST, port), project.root)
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
        _reload_file_check(port)
        return
    try:
        keep_copies(services.project)
        _ask(port, "mutation {reloadWorkspace {__typename}}")
        _record_edits(services)
    except Exception as error:  # ending here would end the daemon, and with it the nights to come
        if not (message := full_disk_message(error, *written_folders(services.project))):
            raise
        click.echo(f"error: {plain(message)} Then save the file again.", err=True)
        return
    click.echo(f"Reloaded {len(services.project.cells)} cells.")


def _reload_file_check(port: int) -> None:
    _ask(port, f'mutation {{reloadRepositoryLocation(repositoryLocationName: "{_FILE_CHECK}") {{__typename}}}}')


def _prepare(services: "Services") -> None:
    from bench_assets.scope import Scope
    from jobs.coordinator import BenchRunCoordinator
    from jobs.dead_runs import fail_dead_runs
    from jobs.instance import SETTINGS, open_instance

    with open_instance(services.project) as instance:
        fail_dead_runs(instance, Scope(services.project))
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
