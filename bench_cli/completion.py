"""What the shell offers for an argument: suites, cells and run ids. A project that cannot be read offers nothing."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from bench_core.config.locate import require_project
from bench_core.errors import BadInput
from resources.errors import ServiceError

if TYPE_CHECKING:
    from resources.services import Services

_MOST_RUN_IDS = 200
_LISTINGS_AT_ONCE = 8
_BASH_BREAKS = ("=", ":")
_SPECIAL_TO_BASH = re.compile(r"[^\w@%+=:,./-]")

Source = Callable[["Services", str], Iterable[str]]
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _suites(services: "Services", typed: str) -> Iterable[str]:
    return services.project.suites


def _cells(services: "Services", typed: str) -> Iterable[str]:
    return services.project.cells


def _running(services: "Services", typed: str) -> Iterable[str]:
    return (each.run_id for each in services.attempts.open_attempts() if each.status == "running")


def _runs(services: "Services", typed: str) -> Iterable[str]:
    """The newest that fit. They come from the store's listings, since a query of the warehouse may be billed."""
    from multiprocessing.pool import ThreadPool

    from bench_core.attempts.ids import ANY_RUN_ID
    from resources.storage import keys

    store = services.attempts.store
    with ThreadPool(_LISTINGS_AT_ONCE) as pool:
        listings = pool.map(store.names, map(keys.listed_cell_folder, store.names(keys.ATTEMPTS)))
    fitting = (name for names in listings for name in names if name.startswith(typed) and ANY_RUN_ID.fullmatch(name))
    return sorted(fitting, reverse=True)[:_MOST_RUN_IDS]


def _runs_after_a_digit(services: "Services", typed: str) -> Iterable[str]:
    """Offered with no digit typed, they would bury the cells."""
    return _runs(services, typed) if typed[:1].isdigit() else ()


def _completer(*sources: Source) -> Completer:
    def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
        from resources.services import Services

        try:
            services = Services.load(require_project(ctx.find_root().params.get("root")))
            return [name for source in sources for name in source(services, typed) if name.startswith(typed)]
        except (BadInput, ServiceError, OSError):
            return []

    return complete


@add_completion_class
class _Bash(BashComplete):
    """Completes a sweep's key in bash, which breaks a word at each `=` and `:`, and quotes nothing that it inserts."""

    _kept = ""  # the start of the word, up to its last break

    def get_completion_args(self) -> tuple[list[str], str]:
        arguments, incomplete = super().get_completion_args()
        words: list[str] = []
        for piece in (*arguments, incomplete):
            if words and (piece in _BASH_BREAKS or words[-1].endswith(_BASH_BREAKS)):
                words[-1] += piece
            else:
                words.append(piece)
        self._kept = words[-1] if incomplete in _BASH_BREAKS else words[-1].removesuffix(incomplete)
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        rest = _SPECIAL_TO_BASH.sub(r"\\\\\g<0>", item.value.removeprefix(self._kept))  # `read` takes one backslash
        return f"{item.type},{rest}"


cells = _completer(_cells)
selectors = _completer(_suites, _cells)
runs = _completer(_runs)
cells_and_runs = _completer(_suites, _cells, _runs_after_a_digit)
cells_and_running = _completer(_running, _suites, _cells)
