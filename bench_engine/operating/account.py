"""Gather what is known of an attempt that has no result: one that has failed, still runs, or only prepared another."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import LAST_LINES
from bench_core.errors import BadInput
from bench_core.nights import FutureNights
from bench_core.rows import AttemptRow, is_baseline
from bench_engine.launch.search import reason_to_skip
from bench_engine.operating.logs import show_log
from bench_engine.operating.status import Standing, standing_of
from bench_engine.records.ledger import Ledger
from bench_engine.records.queries import selected_rows
from resources.errors import ServiceError
from resources.services import Services
from resources.warehouse import Nights
from resources.warehouse.schema import ATTEMPTS


@dataclass(frozen=True, kw_only=True)
class Account:
    """An attempt, with what shows how it went."""

    attempt: Attempt
    row: AttemptRow
    standing: Standing | None  # while it is open
    why_no_row: str | None  # if it succeeded, and neither its failure nor its message says why
    last_lines: list[str]


def latest_without_a_row(services: Services, selectors: Sequence[str], nights: Nights | None) -> list[Attempt]:
    """Give the latest attempt of each selected cell, or of each of its `nights`, where that has not succeeded."""
    future = FutureNights(services.project.cells)
    latest = {}
    for row in (row for selector in selectors for row in _attempts_of(services, selector, nights)):
        is_to_come = (
            not nights and row["status"] != "running" and future.includes(row["cell"], row["night"], row["created_at"])
        )
        if is_baseline(row) and not row["excluded"] and not is_to_come:
            latest[row["cell"], nights and row["night"]] = row
    unsuccessful = (row for row in latest.values() if row["status"] != "succeeded" or row["failure"])
    return list(filter(None, (services.attempts.get(row["cell"], row["run_id"]) for row in unsuccessful)))


def _attempts_of(services: Services, selector: str, nights: Nights | None) -> list[AttemptRow]:
    try:
        return selected_rows(services, ATTEMPTS, [selector], nights)
    except BadInput:  # it selects only imported runs, which have no attempts
        return []


def why_skipped(services: Services, key: str) -> str | None:
    """Say why a point of a search was not run on the latest night of a smaller one, if that is so."""
    cell = services.project.cells.get(key)
    latest = (
        (next(services.attempts.newest_first(each.key), None) for each in services.project.smaller_points(cell))
        if cell
        else ()
    )
    nights = [attempt.night for attempt in latest if attempt]
    return reason_to_skip(Ledger(services), cell, max(nights)) if cell and nights else None


def account_of(services: Services, attempt: Attempt) -> Account:
    """Gather an attempt's account. Its record decides, since the warehouse's row may be behind."""
    ledger = Ledger(services)
    try:
        derived = ledger.derive(attempt)
    except BadInput:  # its log is missing or damaged
        derived = ledger.derive_without_its_log(attempt, ledger.corrections())
    standing = standing_of(services, attempt) if attempt.status == "running" else None
    why_no_row = None
    if attempt.status == "succeeded" and not derived.row["failure"]:
        why_no_row = f"A {attempt.stage} stage before a training gives none."
        if attempt.gives_rows:
            why_no_row = "The warehouse lacks it. `bench recompute` stores it, or says why it cannot."
    return Account(
        attempt=attempt,
        row=derived.row,
        standing=standing,
        why_no_row=why_no_row,
        last_lines=last_lines(services, attempt) if not standing or not standing.error else [],
    )


def last_lines(services: Services, attempt: Attempt) -> list[str]:
    """Give the end of an attempt's log, with secrets hidden."""
    if attempt.status != "running" and attempt.cluster:
        return services.attempts.tail(attempt, LAST_LINES) if attempt.logs else []
    lines: deque[str] = deque(maxlen=LAST_LINES)  # an ingested log may be packed, and a live one be on its cluster
    with suppress(BadInput, ServiceError):
        show_log(services, attempt, False, lambda text: lines.extend(text.splitlines()), lambda message: None)
    return list(lines)
