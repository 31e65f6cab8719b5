"""The time at which a line was printed, from its prefix."""

import re
from datetime import UTC, datetime

_ISO = re.compile(r"(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,6}))?", re.ASCII)
_GLOG = re.compile(r"\b[IWEF]()(\d\d)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{1,6})", re.ASCII)
_PREFIX_CHARS = 200
_LONGEST_STARTUP_S = 24 * 3600


def seconds_between(earlier: str, later: str) -> float | None:
    """The time from one line to another, by their stamps.

    None unless both are stamped in one style: two styles may be in two timezones.
    """
    for style in (_ISO, _GLOG):
        start, end = _stamp(style, earlier), _stamp(style, later)
        if start and end and 0 <= (seconds := (end - start).total_seconds()) < _LONGEST_STARTUP_S:
            return seconds
    return None


def _stamp(style: re.Pattern[str], line: str) -> datetime | None:
    found = style.search(line, 0, _PREFIX_CHARS)
    if not found:
        return None
    year, month, day, hour, minute, second = (int(part or 2000) for part in found.groups()[:6])  # glog has no year
    try:
        return datetime(year, month, day, hour, minute, second, int((found[7] or "").ljust(6, "0")), UTC)
    except ValueError:
        return None
