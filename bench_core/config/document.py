"""Read a YAML file into plain values that remember their lines.

Every scalar but null stays the text that the author wrote. The schema decides what is a number or a flag, so `no`,
`1e-4`, `24.10` and `1:30` are never turned into something else on the way.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from bench_core.errors import BadInput
from bench_core.text import best_reading, first_line_not_utf8

MAX_BYTES = 8 << 20
MAX_VALUES = 1_000_000  # with every alias written out
MAX_DEPTH = 40

Location = Sequence[str | int]

_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = (None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "map", "seq")))
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_HINTS = {
    "cannot start any token": "Indent with spaces, not tabs, and quote a value that starts with @, ` or %.",
    "tab character": "Indent with spaces, not tabs.",
    "alphabetic or numeric": "Quote a value that starts with * or &.",
    "mapping values": "Check the indentation, and quote a value that holds ': '.",
    "expected ',' or": "Inside {...} or [...], quote a value that holds a brace, a bracket or a comma.",
}


class Unquoted(str):
    """A scalar written without quotes, which free-form parts of the schema may read as a number or a flag."""


class Mapping(dict[str, Any]):
    """A YAML mapping that knows the line of each key."""

    lines: dict[str | int, int]


class Items(list[Any]):
    """A YAML list that knows the line of each item."""

    lines: dict[str | int, int]


@dataclass(frozen=True)
class Document:
    """The values of a YAML file, with the means to name the place of any of them."""

    path: Path
    data: Any

    def place(self, location: Location) -> str:
        """Name a location as `file:line: key`. A part of it that the file lacks is left to the message."""
        line, key = self._find(location)
        place = f"{shown(self.path)}:{line}"
        return f"{place}: {key.removeprefix('.')}" if key else place

    def line(self, location: Location) -> int:
        """The line of a location, or of as much of it as the file has."""
        return self._find(location)[0]

    def _find(self, location: Location) -> tuple[int, str]:
        node = self.data
        line = 1
        key = ""
        for part in location:
            if part in getattr(node, "lines", ()):
                line = node.lines[part]
                node = node[part]
                key += f"[{part}]" if isinstance(part, int) else f".{part[:60]}"
        return line, key

    def error(self, location: Location, message: str) -> BadInput:
        """Make the error for a fault at a location."""
        return BadInput(f"{self.place(location)}: {message}")


def shown(path: Path) -> Path:
    """A path as messages show it: relative, if it is inside the current folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def read_document(path: Path) -> Document:
    """Read a YAML file, or raise `BadInput` with the line that is not YAML and a hint."""
    text = read_text(path)
    try:
        return Document(
            path, _Builder(path, yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
        )
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = next(
            (hint for sign, hint in _HINTS.items() if sign in str(error.problem)), "Check the indentation and quotes."
        )
        if "\u00a0" in text:
            hint = "Replace the file's no-break spaces with plain ones."
        begun = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise BadInput(
            f"{shown(path)}:{mark.line + 1 if mark else 1}: not YAML: {error.problem}{begun}. {hint}"
        ) from None


def read_text(path: Path) -> str:
    """Read one of the project's files as text. It must be Unicode, without control characters."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {shown(path)}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{shown(path)}:1: the file is larger than {MAX_BYTES >> 20} MiB. Split it, or use a sweep.")
    reading = best_reading(raw)
    if reading is None:
        line = first_line_not_utf8(raw)
        raise BadInput(f"{shown(path)}:{line}: this line is not UTF-8 or UTF-16. Save the file as UTF-8.")
    text = str(reading)
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BadInput(f"{shown(path)}:{line}: this line holds the control character {control[0]!r}. Remove it.")
    return text


class _Builder:
    """Builds values from the parser's events. PyYAML's own composer has no bound on depth or on aliases."""

    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # each with its size and its height
        self._size = self._deepest = 0

    def document(self) -> Any:
        """Build the file's one document. An empty file gives None."""
        data = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                more = self._value(next(self._events), 0)
                if data is not None and more is not None:
                    raise self._error(event, "a second document starts here. Keep one in each file.")
                if more is not None:
                    data = more
        return data

    def _value(self, event: Any, depth: int) -> Any:
        size_before = self._size
        deepest_before = self._deepest
        self._deepest = depth
        self._size += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(
                    event, f"no anchor &{event.anchor} is complete before here. Define it, or quote the *."
                )
            value, size, height = self._anchors[event.anchor]
            self._size += size
            self._deepest = depth + height
        if self._size > MAX_VALUES:
            raise self._error(event, f"the file expands to more than {MAX_VALUES:,} values. Use fewer nested aliases.")
        if self._deepest > MAX_DEPTH:
            raise self._error(event, f"values are nested more than {MAX_DEPTH} deep. Flatten them.")
        if not isinstance(event, yaml.AliasEvent):
            value = self._build(event, depth)
            if event.anchor:
                self._anchors[event.anchor] = (value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        if event.tag not in _TAGS or (event.tag == "!" and isinstance(event, yaml.ScalarEvent)):
            raise self._error(event, f"the tag {event.tag} is not supported. Quote a value that starts with !.")
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            items = Items()
            items.lines = {}
            while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
                items.lines[len(items)] = _line(event)
                items.append(self._value(event, depth + 1))
            return items
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return event.value
        return None if event.value in _NULLS else Unquoted(event.value)

    def _mapping(self, depth: int) -> Mapping:
        mapping = Mapping()
        mapping.lines = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise self._error(event, "a key must be text. Quote a value that starts with { or [.")
            if key in mapping:
                raise self._error(event, f"{key[:60]}: this key is repeated from line {mapping.lines[key]}. Keep one.")
            mapping[str(key)] = self._value(next(self._events), depth)
            mapping.lines[key] = _line(event)
        if "<<" in mapping:
            merged = mapping.pop("<<")
            line = mapping.lines.pop("<<")
            others = merged if isinstance(merged, list) else [merged]
            for other in others:
                if not isinstance(other, Mapping):
                    raise BadInput(f"{shown(self._path)}:{line}: <<: only a mapping can be merged. Name one's anchor.")
                for key in other:
                    if key not in mapping:
                        mapping[key] = other[key]
                        mapping.lines[key] = other.lines[key]
        return mapping

    def _error(self, event: Any, message: str) -> BadInput:
        return BadInput(f"{shown(self._path)}:{_line(event)}: {message}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
