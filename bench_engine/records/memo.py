"""Keep what has been worked out from past rows in the artifact store, so that BigQuery does not bill for them again.

A memo is never the truth. One that is missing, damaged or out of date costs only the queries that it would have saved.
"""

import gzip
import json
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from importlib.metadata import version
from typing import Any, TypeVar

from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.rows import RowT
from bench_engine.records.corrected_rows import rows_of_corrections
from resources.errors import StoreError
from resources.services import Services
from resources.storage import keys
from resources.warehouse import Nights
from resources.warehouse.schema import CORRECTIONS, Table

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_RECENT_NIGHTS = 14  # new runs are expected in these, so no memo stands for all their rows


def remembered(
    services: Services,
    name: str,
    questions: Sequence[Question],
    answer: Callable[[list[Question]], Sequence[Answer | None]],
    period: date | None = None,
) -> list[Answer | None]:
    """Give the answer to each question. `answer` is called only for those that the memo `name` lacks.

    Both must be JSON. An answer is kept until `forget_memos` is called, or the corrections or `period` change. That is
    today's date by default. None is no answer, and is not kept. A warehouse that bills nothing has no memos.
    """
    if not questions:
        return []
    # Read before the rows are, so that a rewrite which overtakes us leaves this memo out of date.
    rewrite = _last_rewrite(services) if services.warehouses.bills_queries else None
    if rewrite is None:
        return list(answer(list(questions)))
    store = services.artifacts.store
    key = keys.memo(services.warehouse.name, name)
    valid_for = [rewrite.hex(), _hash_of_corrections(services), str(period or _today()), version("bench-assets")]
    known = _answers(store.read(key), valid_for)
    hashes = [short_hash(question) for question in questions]
    if new := {its_hash: each for its_hash, each in zip(hashes, questions, strict=True) if its_hash not in known}:
        found = zip(new, answer(list(new.values())), strict=True)
        known |= {its_hash: each for its_hash, each in found if each is not None}
        text = json.dumps({"valid_for": valid_for, "answers": known})
        with suppress(StoreError, OSError):  # someone who may only read asks again the next time
            store.write(key, [gzip.compress(text.encode(), compresslevel=1)])
    return [known.get(its_hash) for its_hash in hashes]


def forget_memos(services: Services) -> None:
    """Put every memo out of date. Call it after changing stored rows, or adding some to a night that is not recent."""
    if services.warehouses.bills_queries:
        _note_a_rewrite(services)


def note_corrections_followed(services: Services) -> None:
    """Put every memo out of date if the corrections are new here. Call it once the rows are known to follow them.

    A memo may have been made after the files changed, and before a project with another store corrected the rows.
    """
    if not services.warehouses.bills_queries:
        return
    store = services.artifacts.store
    key = keys.followed_corrections(services.warehouse.name)
    followed = _hash_of_corrections(services).encode()
    if store.read(key) != followed:
        with suppress(StoreError, OSError):  # someone who may only read leaves it to a writer
            forget_memos(services)
            store.write(key, [followed])


def is_recent(night: str | None) -> bool:
    """Say whether a new run can be added to a night without putting any memo out of date."""
    return night is not None and night > str(_today() - timedelta(_RECENT_NIGHTS))


def rows_of_a_cell(
    services: Services, table: Table[RowT], columns: Sequence[str], cell: str, nights: Nights
) -> list[RowT]:
    """Read one cell's rows, oldest first. `columns` must include `night`.

    BigQuery may bill for every cell of the nights that are read, so the older ones are read only once a fortnight.
    """
    rows = services.warehouse.rows
    first, last = nights
    if not services.warehouses.bills_queries:
        return rows(table, nights=nights, columns=columns, cell=cell)
    fortnight = _today().toordinal() // _RECENT_NIGHTS
    last_old = date.fromordinal((fortnight - 1) * _RECENT_NIGHTS)
    (old,) = remembered(
        services,
        f"{table.name} of {cell}",
        [list(columns)],
        lambda _: [rows(table, nights=(str(date.min), str(last_old)), columns=columns, cell=cell)],
        last_old,
    )
    found = [row for row in old or () if first <= str(row["night"]) <= last]
    if last > str(last_old):
        found += rows(table, nights=(max(first, str(last_old + timedelta(1))), last), columns=columns, cell=cell)
    return found


def _last_rewrite(services: Services) -> bytes | None:
    """Give the token of the last rewrite. A missing one may have hidden any, so it is made anew, or else is None."""
    if token := services.artifacts.store.read(keys.last_rewrite(services.warehouse.name)):
        return token
    with suppress(StoreError, OSError):
        return _note_a_rewrite(services)
    return None


def _note_a_rewrite(services: Services) -> bytes:
    token = secrets.token_hex(8).encode()
    services.artifacts.store.write(keys.last_rewrite(services.warehouse.name), [token])
    return token


def _hash_of_corrections(services: Services) -> str:
    try:
        return short_hash(rows_of_corrections(Corrections.read(services.project.root)))
    except BadInput:  # while a file is invalid, those that the warehouse follows stand
        return short_hash(services.warehouse.rows(CORRECTIONS))


def _answers(data: bytes | None, valid_for: list[str]) -> dict[str, Any]:
    with suppress(OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        memo: Mapping[str, Any] = json.loads(gzip.decompress(data or b""))
        if memo["valid_for"] == valid_for:
            return dict(memo["answers"])
    return {}


def _today() -> date:
    return datetime.now(UTC).date()
