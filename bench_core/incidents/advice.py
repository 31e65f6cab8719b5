"""When to put a cell into quarantine, and when to take it out."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from bench_core.cell import Cell
from bench_core.columnar import Rows
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.rows import AttemptRow

NIGHTS = 3
_NOTICE = timedelta(days=7)


@dataclass(frozen=True)
class Advice:
    """One suggested edit to quarantine.yaml, with its reason."""

    action: Literal["enter", "leave", "renew"]
    cells: str
    reason: str


def quarantine_advice(
    outcomes: Mapping[str, Rows[AttemptRow]],
    in_incidents: Container[str],
    cells: Mapping[str, Cell],
    file: QuarantineFile,
    today: date,
) -> Iterator[Advice]:
    """Suggest which cells should enter quarantine, and which entries should leave it or be renewed.

    `in_incidents` has the cells with an open slowdown or change of loss, which pass and are not well.
    """
    recent = {key: _recent(outcomes[key]) if key in outcomes else [] for key in cells}
    for key, cell in cells.items():
        if recent[key] == ["failed"] * NIGHTS and not file.holding(key, cell.suite_name, today):
            yield Advice("enter", key, f"It has failed on each of its last {NIGHTS} nights.")
    for entry in file.quarantine:
        covered = [key for key, cell in cells.items() if entry.covers(key, cell.suite_name)]
        if not covered:
            yield Advice("leave", entry.cells, "It matches no cell.")
        elif all(recent[key] == ["succeeded"] * NIGHTS and key not in in_incidents for key in covered):
            yield Advice("leave", entry.cells, f"Each of its cells has passed on its last {NIGHTS} nights.")
        elif not entry.holds_on(today + _NOTICE):
            yield Advice(
                "renew", entry.cells, f"It {'expires' if entry.holds_on(today) else 'expired'} on {entry.expires}."
            )


def _recent(rows: Rows[AttemptRow]) -> list[str]:
    by_night = {night: status for night, status in rows.values("night", "status") if status != "missed"}
    return list(by_night.values())[-NIGHTS:]
