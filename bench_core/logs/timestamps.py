"""The time at which a line was printed, from its prefix."""

import re
from datetime import UTC, date, datetime
from typing import Any

from bench_core.logs.fields import json_object, number

ISO_STAMP = re.compile(r"(\d{4})-(\d\d)-(\d\d)[T ](\d\d):(\d\d):(\d\d)(?:[.,](\d{1,6}))?", re.ASCII)
_GLOG = re.compile(r"\b[IWEF]()(\d\d)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{1,6})", re.ASCII)
PREFIX_CHARS = 200
_LONGEST_STARTUP_S = 24 * 3600

# What launchers and loggers put before a line's time. A setting's name is none of these.
_PREFIX_PARTS = (
    r"\[[^\[\]=]{0,400}\]",  # [rank0], [pod/a/main]
    r"\([\w .,=]{1,100}\)",  # Ray's worker
    r"\d{1,6}:",  # Slurm's task
    r"[\w.-]{1,100}/\d{1,6} ",  # TorchX's replica
    r"[\w.-]{1,100} +\| ",  # Docker Compose's service
    r"DEBUG|INFO|NOTICE|DEFAULT|WARNING|WARN|ERROR",
    r"(?<=\] )datetime: |XPK Start: ",
    r"[:|]|(?<=\S) - |(?<=\S)\s{1,8}",
)
_BEFORE_A_STAMP = rf"(?: {{1,3}}(?=\d+:|\[))?(?:{'|'.join(_PREFIX_PARTS)}){{0,12}}?(?:\[(?:NeMo [A-Z] )?)?"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"\d\d:\d\d:\d\d"
_ZONE = r"(?:[A-Z]{2,5} )"
_DATED_STYLES = (
    rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T :]{_CLOCK}",
    rf"[IWEF](?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d) {_CLOCK}",  # glog, where it is asked for the year
    rf"[A-Z][a-z]{{2}} (?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) {_CLOCK} {_ZONE}*(?P<year>\d{{4}})",  # `date`
)
_WRITTEN_TIME_KEYS = ("datetime", "timestamp", "@timestamp", "time", "asctime", "ts")
_EPOCH_KEYS = {"timestamp": (1, 1e3), "_timestamp": (1,), "wall_time": (1,), "time_ms": (1e3,)}  # with ticks a second
_RECORD = re.compile(r'(?:\[[^\]]{0,400}\]:? ?| *\d+: |DLLL |:::MLLOG ){0,4}\{"')
_YEARS = range(2000, 2100)


def seconds_between(earlier: str, later: str) -> float | None:
    """The time from one line to another, by their stamps.

    None unless both are stamped in one style: two styles may be in two timezones.
    """
    for style in (ISO_STAMP, _GLOG):
        start, end = _stamp(style, earlier), _stamp(style, later)
        if start and end and 0 <= (seconds := (end - start).total_seconds()) < _LONGEST_STARTUP_S:
            return seconds
    return None


def clock_of(line: str) -> float | None:
    """When a line was printed, in seconds on its own clock. Only the difference of two means anything."""
    stamp = _stamp(ISO_STAMP, line) or _stamp(_GLOG, line)
    return stamp.timestamp() if stamp else None


def date_of_line(line: str) -> date | None:
    """The date on which a line was printed: by the time that it starts with, or by its JSON record's own time."""
    for style in _DATED_STYLES:
        if found := re.match(_BEFORE_A_STAMP + style, line[: 4 * PREFIX_CHARS], re.ASCII):
            month = _MONTHS.index(found["month"]) + 1 if found["month"] in _MONTHS else int(found["month"])
            return _date(int(found["year"]), month, int(found["day"]))
    if _RECORD.match(line) and (record := json_object(line)):
        return _date_of_record(record)
    return None


def date_of_epoch(seconds: float) -> date | None:
    """The date in UTC of so many seconds since 1970, unless that is no date of this century."""
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError, OSError):
        return None
    return _date(moment.year, moment.month, moment.day)


def _date_of_record(record: dict[str, Any]) -> date | None:
    for key in _WRITTEN_TIME_KEYS:
        if found := ISO_STAMP.match(str(record.get(key))):
            return _date(int(found[1]), int(found[2]), int(found[3]))
    for key, rates in _EPOCH_KEYS.items():
        for rate in rates:
            if day := date_of_epoch((number(record.get(key)) or 0) / rate):
                return day
    return None


def _date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day) if year in _YEARS else None
    except ValueError:
        return None


def _stamp(style: re.Pattern[str], line: str) -> datetime | None:
    found = style.search(line, 0, PREFIX_CHARS)
    if not found:
        return None
    year, month, day, hour, minute, second, fraction = found.groups("")
    try:
        clock = (int(hour), int(minute), int(second), int(fraction.ljust(6, "0")))
        return datetime(int(year or 2000), int(month), int(day), *clock, tzinfo=UTC)  # glog has no year
    except ValueError:
        return None
