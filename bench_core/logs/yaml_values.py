"""Decode the YAML of an export one entry at a time, so that a damaged entry costs no other."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 100
_DOCUMENT_START = re.compile(r"\n---\r?\n")
_WHOLE = re.compile(r"-?\d{1,18}", re.ASCII)
_DECIMAL = re.compile(r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?", re.ASCII)
_WORDS = {
    "null": None,
    "true": True,
    "false": False,
    ".nan": float("nan"),
    ".inf": float("inf"),
    "-.inf": float("-inf"),
}


def documents(text: str) -> Iterator[tuple[str, bool]]:
    """Give the text of each document, and whether it is the last."""
    start = 0
    for found in _DOCUMENT_START.finditer(text):
        yield text[start : found.start() + 1], False
        start = found.start() + 1
    yield text[start:], True


def value_of(document: str) -> Any:
    """Decode a document, or raise `yaml.YAMLError`.

    Unlike `yaml.load`, this follows no alias, leaves a timestamp as text, and does not recurse.
    """
    open_items: list[list[Any]] = [[]]  # of each open collection. A mapping's keys and values alternate
    for event in yaml.parse(document, _LOADER):
        if isinstance(event, yaml.ScalarEvent):
            open_items[-1].append(event.value if event.style else unquoted(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_items) > _MAX_DEPTH:
                raise yaml.YAMLError("it is nested too deeply")
            open_items.append([])
        elif isinstance(event, yaml.MappingEndEvent):
            items = open_items.pop()
            open_items[-1].append(dict(zip(map(str, items[::2]), items[1::2], strict=True)))
        elif isinstance(event, yaml.SequenceEndEvent):
            items = open_items.pop()
            open_items[-1].append(items)
        elif isinstance(event, yaml.AliasEvent):
            open_items[-1].append(None)
    return open_items[0][0] if open_items[0] else None


@lru_cache(1024)  # every entry has the same keys
def unquoted(text: str) -> Any:
    """The number, truth value or null that a text without quotes stands for, or else the text."""
    if _WHOLE.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text, text)
