"""Find the attempts that run ids and selectors name. It reads only the store, and so needs no warehouse."""

from collections.abc import Callable, Sequence

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import ANY_RUN_ID, is_investigation_id
from bench_core.errors import BadInput
from bench_core.project import selects
from bench_engine.launch.ownership import own_origin
from resources.services import Services

_MOST_NAMED = 10


def running_attempts(services: Services, names: Sequence[str], warn: Callable[[str], None]) -> list[Attempt]:
    """List the open attempts of this folder or environment that any name selects, oldest first. No name means all.

    A cell that has left its suite is still found. `warn` is told of each open attempt whose record cannot be read.
    """
    running = {}
    for pointer in services.attempts.pointers.read():
        attempt = pointer.attempt
        if attempt and attempt.status == "running" and _concerns_us(services, attempt):
            running[attempt.run_id] = attempt
        elif not attempt and pointer.damage:
            warn(pointer.damage)
    chosen = {} if names else running
    for name in names:
        found = {
            run_id: each
            for run_id, each in running.items()
            if name in (run_id, each.experiment) or _selects(services, name, each)
        }
        if not found and not ANY_RUN_ID.fullmatch(name) and not is_investigation_id(name):
            services.project.select([name])  # refuses one that names nothing at all
        chosen |= found
    return [chosen[run_id] for run_id in sorted(chosen)]


def attempt_of(services: Services, run_id: str) -> Attempt:
    """Read the attempt with this run id, or raise `BadInput`."""
    open_ones = (each for each in services.attempts.open_attempts() if each.run_id == run_id)
    return next(open_ones, None) or services.attempts.require(run_id)


def one_attempt(services: Services, name: str, warn: Callable[[str], None]) -> Attempt:
    """Give the attempt that a name stands for: a run id's own, else the one that is running, else the cell's latest."""
    if ANY_RUN_ID.fullmatch(name):
        return attempt_of(services, name)
    if name not in services.project.cells and services.attempts.run_ids(name):  # it has left its suite
        return _latest(services, name)
    running = running_attempts(services, [name], warn)
    if len(running) == 1:
        return running[0]
    if running:
        raise _too_many(name, "attempts that are running", [f"{each.run_id}  {each.cell}" for each in running])
    cells = [cell.key for cell in services.project.select([name])]
    if len(cells) > 1:
        raise _too_many(name, "cells", cells)
    return _latest(services, cells[0])


def _latest(services: Services, cell: str) -> Attempt:
    for key in (cell, *services.project.former_keys(cell)):
        if attempt := next(
            (each for each in services.attempts.newest_first(key, of_any_purpose=True) if each.logs), None
        ):
            return attempt
    raise BadInput(f"{cell} has no attempt with a log. `bench run` makes one.")


def _too_many(name: str, what: str, choices: list[str]) -> BadInput:
    more = [f"and {len(choices) - _MOST_NAMED} more"] if len(choices) > _MOST_NAMED else []
    return BadInput("\n  ".join([f"{name} names {len(choices)} {what}. Choose one:", *choices[:_MOST_NAMED], *more]))


def _selects(services: Services, selector: str, attempt: Attempt) -> bool:
    if selector in services.project.cells:  # a key that holds `*` or `[` is still no glob
        return attempt.cell in (selector, *services.project.former_keys(selector))
    return selects(selector, attempt.cell, attempt.suite)


def _concerns_us(services: Services, attempt: Attempt) -> bool:
    return attempt.belongs_to(services.attempts.environment) or attempt.origin == own_origin(services)


def why_not_ours(services: Services, attempt: Attempt) -> str:
    """Say why this project may not look after an attempt that `is_ours` has refused, and which project may."""
    if attempt.cluster not in services.project.settings.clusters:
        return f"Its cluster, {attempt.cluster}, is not in bench.yaml."
    origin = attempt.origin
    where = f"in {origin['project']} on {origin['machine']}" if origin else "that launched it"
    if not attempt.belongs_to(services.attempts.environment):
        where += f", whose `environment` is {attempt.environment}"
    return f"It belongs to the project {where}."
