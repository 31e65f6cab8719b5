"""The night of a log that was made elsewhere."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from bench_core.errors import BadInput

_DATE = re.compile(r"(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)(?=\d{4}(?:\d\d)?(?!\d)|\D|$)", re.ASCII)


def date_in_name(path: Path) -> date | None:
    """Read the date in a file's name, such as 2026-03-01 or 20260301. Raise `BadInput` if it holds two."""
    found = set()
    for year, _, month, day in _DATE.findall(path.name):
        with suppress(ValueError):  # a number that only looks like one
            found.add(date(int(year), int(month), int(day)))
    if len(found) > 1:
        dates = " and ".join(map(str, sorted(found)))
        raise BadInput(f"The name of {path} holds the dates {dates}. Rename it, or ingest it alone with --night.")
    return found.pop() if found else None
