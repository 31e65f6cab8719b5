"""What several commands share: their common options, and the project that they act on."""

from typing import TYPE_CHECKING

import click

from bench_core.config.locate import require_project

if TYPE_CHECKING:
    from resources.services import Services

json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON and nothing else.")
selectors_argument = click.argument("selectors", nargs=-1, metavar="[SELECTOR]...")
required_selectors_argument = click.argument("selectors", nargs=-1, required=True, metavar="SELECTOR...")


def load_services() -> "Services":
    from resources.services import Services

    return Services.load(require_project(click.get_current_context().obj))
