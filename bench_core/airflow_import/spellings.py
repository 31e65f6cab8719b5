"""Read numbers, flags and times as spreadsheets spell them. The whole file decides what one value leaves open."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser, tz

from bench_core.airflow_import.columns import Kind

_NULLS = ("", "null", "none", "nan", "na", "n/a", "#n/a", "-", "\\n")
_TRUE = ("true", "1", "yes", "y", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "0", "no", "n", "f", "falsch", "faux", "falso", "onwaar")
_SPACE_IN_A_NUMBER = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))|\s(?=%)")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}%?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(?:\d\d){1,2}(?!\d)")
# The years 2000 to 2100, as spreadsheets and as Unix count them.
_SERIAL_DAYS = (36_526, 73_051)
_EPOCH_S = (946_684_800, 4_102_444_800)
_ZONES = {"CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "UTC": 0, "GMT": 0, "Z": 0}


@dataclass(frozen=True)
class Spelling:
    """How one file writes its numbers and dates."""

    decimal: str | None = None  # None where nothing tells
    day_first: bool | None = None

    @classmethod
    def of(cls, values: Iterable[tuple[Kind, Any]]) -> "Spelling":
        """Work out a file's spelling from all its values, each with the kind of its column."""
        marks: Counter[str] = Counter()
        day_first: set[bool] = set()  # what the dates prove, which may be both
        for kind, value in values:
            if not isinstance(value, str):
                continue
            if kind in ("integer", "float"):
                marks.update(_decimal_mark(_bare_number(value), kind))
            elif kind == "timestamp" and (date := _DAY_AND_MONTH.match(value.strip())):
                first, second = int(date[1]), int(date[3])
                if second > 12:
                    day_first.add(False)
                elif first > 12 or date[2] == ".":
                    day_first.add(True)
        return cls(
            decimal=marks.most_common(1)[0][0] if marks else None,
            day_first=day_first.pop() if len(day_first) == 1 else None,
        )

    def read(self, kind: Kind, value: Any) -> Any:
        """Read one value as its column's kind, or raise `ValueError` with what is wrong."""
        if value is None:
            return None
        if kind == "text" and not isinstance(value, str):
            return str(value)
        text = str(value).strip()
        if kind == "text":
            return None if text in ("", "null", "NULL") else text.encode(errors="replace").decode()
        if text.lower() in _NULLS:
            return None
        if kind == "boolean":
            if text.lower() not in _TRUE + _FALSE:
                raise ValueError("is neither true nor false")
            return text.lower() in _TRUE
        spelling = self if isinstance(value, str) else Spelling(".")
        if kind == "timestamp":
            return spelling._time(text).astimezone(UTC).isoformat(timespec="microseconds")
        number = spelling._number(text)
        if kind == "integer" and (number != int(number) or abs(number) >= 2**63):
            raise ValueError("is not a whole number")
        return int(number) if kind == "integer" else number

    def _number(self, text: str) -> float:
        text = _bare_number(text)
        if self.decimal is None and _EITHER_MARK.fullmatch(text):
            raise ValueError("could hold a decimal mark or a thousands mark. Give --decimal")
        mark = self.decimal or "."
        group = "," if mark == "." else "."
        whole = rf"[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*"
        found = re.fullmatch(rf"([-+]?(?:{whole})(?:[{mark}]\d*)?)(?:[eE]([-+]?\d{{1,3}}))?(%?)", text, re.ASCII)
        if not found or not re.search(r"\d", found[1]):
            raise ValueError(f"is not a number with {mark!r} as its decimal mark")
        exponent = int(found[2] or 0)
        if found[3] == "%":
            exponent -= 2
        if not math.isfinite(number := float(f"{found[1].replace(group, '').replace(mark, '.')}e{exponent}")):
            raise ValueError("is too large")
        return number

    def _time(self, text: str) -> datetime:
        if re.fullmatch(r"(?!20\d{6}$)\d+(?:[.,]\d+)?(?:[eE]\+?\d\d?)?", text):
            return _counted_time(float(text.replace(",", ".")))
        # The parser would read GMT+2 as POSIX does, two hours behind.
        text = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)", " ", text)
        if re.match(r"\d\d-\d\d-\d\d(?!\d)", text):
            raise ValueError("could start or end with its year. Format the column as 2025-03-01 14:00:00")
        date = _DAY_AND_MONTH.match(text)
        if date and self.day_first is None and int(date[1]) != int(date[3]):
            raise ValueError("could start with the day or the month. Give --dates dmy or --dates mdy")
        if date and int(date[3 if self.day_first else 1]) > 12:
            raise ValueError("has its day and month in the other order")
        try:
            # The parser fills in what is missing, so two defaults show whether the text holds a whole date.
            one, other = (
                parser.parse(text, default=default, dayfirst=bool(date and self.day_first), tzinfos=_zone)
                for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
            )
        except (ValueError, OverflowError, KeyError):
            raise ValueError("is not a date. Write it as 2025-03-01 14:00:00") from None
        if one != other or not 2000 <= one.year < 2100:
            raise ValueError("is not a whole date of this century. Format the column as 2025-03-01 14:00:00")
        return one if one.tzinfo else one.replace(tzinfo=UTC)


def _zone(name: str | None, offset_s: int | None) -> tz.tzoffset:
    return tz.tzoffset(name, offset_s if offset_s is not None else _ZONES[name or "UTC"] * 3600)


def _counted_time(number: float) -> datetime:
    if _SERIAL_DAYS[0] <= number < _SERIAL_DAYS[1]:
        return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(seconds=round(number * 86400))
    for unit in (1, 1e3, 1e6):
        if _EPOCH_S[0] <= number / unit < _EPOCH_S[1]:
            return datetime.fromtimestamp(number / unit, UTC)
    raise ValueError("is neither a spreadsheet's day number nor seconds since 1970")


def _bare_number(text: str) -> str:
    return _SPACE_IN_A_NUMBER.sub("", text.strip().lstrip("'").replace("\u2212", "-"))


def _decimal_mark(text: str, kind: Kind) -> str:
    """The decimal mark that this value proves, or the empty text."""
    marks = re.findall("[.,]", text)
    if not marks:
        return ""
    if _EITHER_MARK.fullmatch(text):
        if kind == "float" or text.endswith("000"):
            return ""
    elif len(marks) == 1 or marks[-1] != marks[0]:
        return str(marks[-1])
    return "," if marks[0] == "." else "."  # it groups thousands
