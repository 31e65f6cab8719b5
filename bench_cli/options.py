"""What several commands share: their common options, and the project that they act on."""

from datetime import date, timedelta
from typing import TYPE_CHECKING

import click

from bench_core.config.locate import require_project
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from resources.services import Services

json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON and nothing else.")
selectors_argument = click.argument("selectors", nargs=-1, metavar="[SELECTOR]...")
required_selectors_argument = click.argument("selectors", nargs=-1, required=True, metavar="SELECTOR...")


def load_services() -> "Services":
    """Load the project that the command acts on, with its clients."""
    from resources.services import Services

    return Services.load(require_project(click.get_current_context().obj))


def night_range(text: str) -> tuple[str, str]:
    """Read `--night DATE[..DATE]` as its first and its last night."""
    from bench_core.attempts.attempt import parse_night

    start, is_range, end = text.partition("..")
    first, last = parse_night(start), parse_night(end if is_range else start)
    if last < first:
        raise BadInput(f"--night {text} must give the earlier night first.")
    return first.isoformat(), last.isoformat()


def nights_in(text: str, most: int) -> list[str]:
    """List each night of `--night DATE[..DATE]`. Refuse more than `most`."""
    first, last = map(date.fromisoformat, night_range(text))
    if (last - first).days >= most:
        raise BadInput(f"--night {text} must span at most {most} nights.")
    return [(first + timedelta(days)).isoformat() for days in range((last - first).days + 1)]
