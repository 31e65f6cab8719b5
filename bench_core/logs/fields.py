"""Read numbers out of log lines, config values and JSON. Whatever is not a usable number gives None."""

import json
import math
import re
from functools import cached_property
from typing import Any

from bench_core.logs.model import Config

LARGEST = 1e15  # of a plausible figure

_NUMBER = (
    r"[-+]?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.?\d*(?:e[-+]?\d+)?|(?:nan|inf)(?:inity|\.0)?)"  # Lightning prints nan.0
)
_VALUE = rf"((?>(?i:{_NUMBER})))(?=,\D|[^\w.,+-])"
_LABELLED = re.compile(rf"(?:^|(?<=[|,\s]))([A-Za-z](?:[\w/().-]| (?! )){{0,60}}?) ?[:=] *{_VALUE}", re.ASCII)
_LOOSE_NUMBER = re.compile(r'": ?(-?)(nan\b|inf\b|\.(?=\d))', re.IGNORECASE | re.ASCII)
_NOT_FINITE = re.compile(r"\b(?:nan|inf|infinity)\b", re.IGNORECASE)
_BETWEEN_RECORDS = re.compile(r'(?<=\})(?= {0,3}\{")')
_JSON = json.JSONDecoder()


class Field:
    """Reads the number after a label in a line.

    Something must follow it, so that a line cut short gives no half number.
    """

    def __init__(self, *labels: str, separator: str = " ?[:=] *") -> None:
        self._labels = labels
        self._separator = separator

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """Compiled on first use, since a log needs only its own format's fields."""
        # Each label leads its pattern, since a search for one that starts with a look-behind is far slower.
        labels = map(re.escape, self._labels)
        return [re.compile(rf"{label}(?<![A-Za-z_/]{label}){self._separator}{_VALUE}", re.ASCII) for label in labels]

    def __call__(self, line: str) -> float | None:
        for pattern in self._patterns:
            if found := pattern.search(line):
                return float(found[1].replace(",", "").removesuffix(".0"))
        return None


def labelled_numbers(line: str, start: str) -> dict[str, float]:
    """Read every `label: number` or `label=number` from the first match of `start` on."""
    begin = re.search(start, line)
    pairs = _LABELLED.findall(line[begin.end() :][:5000]) if begin else []
    return {label: float(value.replace(",", "").removesuffix(".0")) for label, value in pairs}


def number(value: Any) -> float | None:
    """Read a value as a float, which may be NaN or infinite."""
    if value is None:  # as most are, and raising an error for each is slow
        return None
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def json_loss(value: Any) -> float | None:
    """Read a record's loss. Text such as `tensor(nan)` counts as NaN."""
    found = number(value)
    if found is None and isinstance(value, str) and _NOT_FINITE.search(value):
        return math.nan
    return found


def positive(value: Any) -> float | None:
    """Read a value as a number above zero and of a plausible size."""
    found = number(value)
    return found if found is not None and 1 / LARGEST < found < LARGEST else None


def from_gibibytes(value: Any) -> float | None:
    """Read a size in GiB as bytes."""
    gibibytes = positive(value)
    return gibibytes * 2**30 if gibibytes else None


def whole(value: Any) -> int | None:
    """Read a value as a whole number, zero or more. Some trainers print their step as a float."""
    if type(value) is int:  # as most are
        return value if 0 <= value < LARGEST else None
    found = number(value)
    return int(found) if found is not None and 0 <= found < LARGEST and found == math.floor(found) else None


def count(config: Config, *keys: str) -> int | None:
    """The first of these keys that holds a whole number above zero."""
    return next(filter(None, (whole(config.get(key)) for key in keys)), None)


def word(config: Config, *keys: str) -> str | None:
    """The first of these keys that is set, in lower case. `QuantizationType.INT8` gives `int8`."""
    for key in keys:
        value = re.sub(r"^[A-Z]\w{0,60}Type\.", "", config.get(key, "").strip("'\" ")).lower()
        if value not in ("", "none", "null", "false"):
            return value
    return None


def json_object(line: str) -> dict[str, Any] | None:
    """The JSON object that follows whatever prefix the line has, also with numbers as printf and bc write them."""
    start = line.find('{"')
    text = line[start if start >= 0 else line.find("{") :]
    for attempt in range(2):
        try:  # `suppress` costs as much as decoding a step's record
            value, _ = _JSON.raw_decode(_LOOSE_NUMBER.sub(_as_json, text) if attempt else text)
        except (ValueError, RecursionError):
            continue
        return value if isinstance(value, dict) else None
    return None


def split_records(line: str, key: str) -> list[str]:
    """Split a line in which several hosts' JSON records have run together. Each of them holds `key`."""
    return _BETWEEN_RECORDS.split(line) if line.count(key) > 1 else [line]


def json_scalars(line: str) -> dict[str, Any]:
    """Read all that a JSON line states besides its step, by tag."""
    return {tag: value for tag, value in (json_object(line) or {}).items() if tag != "step"}


def _as_json(found: re.Match[str]) -> str:
    sign = found[1]
    word = found[2].lower()
    return '": ' + {"nan": "NaN", ".": f"{sign}0.", "inf": f"{sign}Infinity"}[word]
