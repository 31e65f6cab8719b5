"""The entry point, and the exit statuses: 0 fine, 1 something failed, 2 bad input."""

import atexit
import gc
from collections import UserDict
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from bench_cli import completion  # noqa: F401  # click must know its class for bash before any command is looked up
from bench_cli.output import plain
from bench_core.errors import BadInput
from resources.errors import ServiceError

# Each command as `module:function` in this package, by the task that it serves, in the order of the help.
_TASKS = {
    "Set up": {
        "init": "project:init",
        "demo": "demo:demo",
        "validate": "project:validate",
        "ls": "project:ls",
        "plan": "plan:plan",
        "doctor": "doctor:doctor",
    },
    "Run and watch": {
        "run": "run:run",
        "try": "experiment:try_",
        "status": "operating:status",
        "logs": "operating:logs",
        "cancel": "operating:cancel",
        "ui": "ui:ui",
    },
    "Read the results": {
        "runs": "history:runs",
        "results": "history:results",
        "explain": "explain:explain",
        "compare": "compare:compare",
        "profile": "profile:profile",
        "scaling": "scaling:scaling",
        "report": "report:report",
    },
    "Handle incidents": {
        "incidents": "incidents:incidents",
        "bisect": "bisect:bisect",
        "accept": "incidents:accept",
        "quarantine": "incidents:quarantine",
    },
    "Measure without a project": {"mfu": "mfu:mfu", "flops": "flops:flops"},
    "Load and correct the history": {
        "ingest": "ingest:ingest",
        "import": "transfer:import_",
        "export": "transfer:export",
        "recompute": "corrections:recompute",
        "exclude": "corrections:exclude",
        "rename": "corrections:rename",
    },
    "Maintain": {"gc": "garbage:gc", "schemas": "project:schemas"},
}
_COMMANDS = {name: place for commands in _TASKS.values() for name, place in commands.items()}


class _LazyCommands(UserDict[str, Any]):
    """The commands by name. Each is imported when it is looked up, so that one command does not pay for the rest."""

    def __getitem__(self, name: str) -> Any:
        module, _, function = self.data[name].partition(":")
        return getattr(import_module(f"bench_cli.{module}"), function)


class _Bench(click.Group):
    """The `bench` group, which turns our errors into a message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and report an error that the user can act on without a traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `bench ls | head` expects
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if not isinstance(error, ServiceError) and (message := _full_disk(ctx, error)):
                click.echo(f"error: {plain(message)}", err=True)
                ctx.exit(1)
            if not isinstance(error, BadInput | ServiceError | OSError):
                raise
            click.echo(f"error: {plain(str(error))}", err=True)
            ctx.exit(1 if isinstance(error, ServiceError) else 2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of their use, not of the alphabet."""
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands under their tasks."""
        width = max(map(len, _COMMANDS))
        for task, names in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(120)) for name in names])


def _full_disk(ctx: click.Context, error: Exception) -> str | None:
    """Name the full disk that is behind an error, if one is. It may reach us as any library's own error."""
    from resources.full_disk import full_disk_message, is_full, written_folders

    if isinstance(error, BadInput):
        return full_disk_message(error)
    from bench_core.config.locate import require_project
    from bench_core.project import Project

    try:
        folders = written_folders(Project.load(require_project(ctx.obj)))
    except (BadInput, OSError):
        folders = []
    output = Path("/dev/stdout").resolve()
    if output.is_file() and is_full(output):
        folders.insert(0, output)
    return full_disk_message(error, *folders)


@click.group(
    cls=_Bench,
    commands=_LazyCommands(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--project",
    "root",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The project's folder. By default $BENCH_PROJECT, else the nearest bench.yaml.",
)
@click.version_option(package_name="bench-assets")
@click.pass_context
def main(ctx: click.Context, root: Path | None) -> None:
    """Run training benchmarks as a Dagster asset graph, and turn each into an MFU row.

    A selector is a suite's name, a cell's key, or a glob over keys such as 'mixtral-*/v6e-256/*'.
    """
    ctx.obj = root


def collect_less_often() -> None:
    """Make the garbage collector run less often.

    At Python's defaults, a fifth of a run's CPU goes to looking for cycles among Dagster's modules and our rows.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def start() -> None:
    """Run `bench` as a program."""
    collect_less_often()
    main()
