"""What several commands share: their common options, and the project that they act on."""

import sys
from datetime import date, timedelta
from typing import TYPE_CHECKING

import click

from bench_cli import completion
from bench_cli.output import plain
from bench_core.config.locate import require_project
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.project import Project
    from bench_engine.monitoring.history import History
    from resources.services import Services

INTERRUPTED = 130  # the exit status
COUNT = click.IntRange(1, 10**12)

_MOST_REASON_CHARS = 2000

json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON and nothing else.")
yes_option = click.option("--yes", is_flag=True, help="On a terminal, do not ask before a large launch.")
selectors_argument = click.argument("selectors", nargs=-1, metavar="[SELECTOR]...", shell_complete=completion.selectors)
required_selectors_argument = click.argument(
    "selectors", nargs=-1, required=True, metavar="SELECTOR...", shell_complete=completion.selectors
)


def load_services() -> "Services":
    """Load the project that the command acts on, with its clients."""
    from resources.services import Services

    return Services.load(require_project(click.get_current_context().obj))


def services_to_read() -> "Services":
    """Load the project for a command that reads its rows, and note each way in which they may be incomplete."""
    from bench_engine.records.queries import prepare_to_read

    services = load_services()
    for message in prepare_to_read(services):
        note(message)
    return services


def load_history() -> "History":
    """Open the project's history, after trying briefly to store the rows that the warehouse lacks."""
    from bench_engine.monitoring.history import History
    from bench_engine.records.restore import WHILE_A_PERSON_WAITS_S

    return History.up_to_date(load_services(), note, budget_s=WHILE_A_PERSON_WAITS_S)


def confirm_if_large(project: "Project", worst_chip_hours: float, yes: bool) -> None:
    """On a terminal, ask before a launch that could take more than `ask_above_chip_hours`."""
    if worst_chip_hours > project.settings.ask_above_chip_hours and sys.stdin.isatty() and not yes:
        click.confirm("Launch them?", abort=True, err=True)


def checked_reason(text: str) -> str:
    """Give `--reason` as a file of decisions keeps it, or refuse it."""
    reason = plain(text).strip()
    if not reason:
        raise BadInput("--reason is empty. Say why.")
    if len(reason) > _MOST_REASON_CHARS:
        raise BadInput(f"--reason is longer than {_MOST_REASON_CHARS:,} characters. Link to the rest.")
    return reason


def note(message: str) -> None:
    """Print something that the user should know, on standard error."""
    click.echo(f"note: {plain(message)}", err=True)


def nights_in(text: str, most: int) -> list[str]:
    """List each night of `--night DATE[..DATE]`. Refuse more than `most`."""
    from bench_engine.records.queries import parse_nights

    first, last = map(date.fromisoformat, parse_nights(text))
    if (last - first).days >= most:
        raise BadInput(f"--night {text} must span at most {most} nights.")
    return [(first + timedelta(days)).isoformat() for days in range((last - first).days + 1)]
