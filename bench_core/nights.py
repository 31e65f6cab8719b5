"""Read a night's date, and tell one that had not come when its run was made. That is usually a typo."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING

from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.cell import Cell

_EARLIEST_TIMEZONE = timedelta(hours=14)


def parse_night(text: str) -> date:
    """Read a night's date, or raise `BadInput`."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            if (night := date.fromisoformat(text)).year > datetime.now(UTC).year + 1:
                raise BadInput(f"The night {text} is years away. Check its year.")
            return night
    except ValueError:
        pass
    raise BadInput(f"The night {text!r} is not a date. Write it as YYYY-MM-DD.")


def warning_of_a_future_night(cell: "Cell", night: str) -> str | None:
    """Give the warning for a run that is made now for a night which has not come, if this one has not."""
    if night <= cell.night_at():
        return None
    return (
        f"The night {night} has not come: today is {cell.night_at()}. The run is stored, but is in no baseline "
        "and is not its cell's latest. If the date is a typo, see `bench exclude`."
    )


class FutureNights:
    """Tells which runs have a future night.

    A run that was made one day early counts once its night has come. One that was made earlier never does.
    """

    def __init__(self, cells: Mapping[str, "Cell"]) -> None:
        self._cells = cells
        self._now = datetime.now(UTC)
        self._today = self._now.date().isoformat()

    def includes(self, cell: str, night: str, created_at: str | None) -> bool:
        """Say whether a cell's run for a night, recorded at a time, is one of them."""
        if night <= self._today and (created_at is None or night <= created_at):
            return False
        made_on = min(date.fromisoformat((created_at or self._today)[:10]), self._now.date())
        if date.fromisoformat(night) > made_on + timedelta(1):
            return True
        if cell in self._cells:
            return night > self._cells[cell].night_at(self._now)
        return night > (self._now + _EARLIEST_TIMEZONE).date().isoformat()
