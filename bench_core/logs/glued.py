"""Take apart a line in which another rank's step, or a failure's message, has been printed right after a step.

A rule that understands a line ends the reading of it, and reads only its first step.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from bench_core.logs.fields import json_object
from bench_core.logs.markers import FAILURE_MARKERS, MARKERS, PATTERN_MARKER, find_markers
from bench_core.logs.registry import PARSERS

_TEXTS = {MARKERS.index(marker): text for parser in PARSERS for marker, text in parser.step_texts.items()}
STEP_MARKERS = frozenset(_TEXTS)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]')


class Part(NamedTuple):
    """Text to read as a line of its own, by the rules of some markers."""

    text: str
    markers: Sequence[int]


def may_be_glued(markers: Sequence[int]) -> bool:
    """Whether a line with these markers may hold a step, and also a failure or another step."""
    steps = 0
    for marker in markers:
        if marker in STEP_MARKERS:
            steps += 1
    return steps > 1 or (steps == 1 and not FAILURE_MARKERS.isdisjoint(markers))


def parts(line: str, markers: Sequence[int]) -> Iterator[Part]:
    """Cut a line before each step but its first, and after each step whose end is known."""
    if PATTERN_MARKER in markers:
        yield Part(line, [PATTERN_MARKER])
    steps = _steps(line, STEP_MARKERS.intersection(markers))
    if not steps:
        yield Part(line, [marker for marker in dict.fromkeys(markers) if marker != PATTERN_MARKER])
        return
    start = 0
    for (opens, closes), (next_opens, _) in pairwise([*steps, (len(line), None)]):
        if closes is None:
            yield from _open_step(line[start:next_opens])
            start = next_opens
        else:
            yield _closed_step(line[start:opens], line[opens:closes])
            start = closes
    yield Part(line[start:], _markers_in(line[start:]))


def _open_step(text: str) -> Iterator[Part]:
    """Give a step whose end is not known, and then the same text for the messages that follow its marker."""
    markers = _markers_in(text)
    at = next((index for index, marker in enumerate(markers) if marker in STEP_MARKERS), len(markers))
    later = [marker for marker in markers[at:] if marker in FAILURE_MARKERS]
    yield Part(text, [marker for marker in markers if marker not in later])
    yield Part(text, later)


def _closed_step(before: str, record: str) -> Part:
    """Give a whole record. The messages inside it come last, so they count only if no rule understands it."""
    markers = _markers_in(before + record)
    inside = FAILURE_MARKERS.intersection(markers).difference(_markers_in(before))
    return Part(f"{before}{record}\n", sorted(markers, key=lambda marker: marker in inside))


def _markers_in(text: str) -> list[int]:
    return list(dict.fromkeys(marker for marker, _, _ in find_markers(text.encode())))


def _steps(line: str, markers: frozenset[int]) -> list[tuple[int, int | None]]:
    """Where each step starts, and where it ends if that is known. None is inside another."""
    found: list[tuple[int, int | None]] = []
    names = [MARKERS[marker].decode() for marker in markers]
    for start, end in _json_objects(line):
        marked = [at for name in names if (at := line.find(name, max(0, start - len(name)), end)) >= 0]
        if marked and json_object(line[start:end]) is not None:
            found.append((min(start, *marked), end))  # its marker is inside it, or just before it
    for pattern in filter(None, {_TEXTS[marker] for marker in markers}):
        found += [(each.start(), each.end() if each.lastgroup else None) for each in re.finditer(pattern, line)]
    steps = []
    taken = 0
    for opens, closes in sorted(found, key=lambda step: step[0]):
        if opens >= taken:
            steps.append((opens, closes))
            taken = closes or opens + 1
    return steps


def _json_objects(line: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each outermost JSON object, by its braces alone."""
    start = line.find('{"')
    while start >= 0:
        depth = 0
        for token in _JSON_TOKEN.finditer(line, start):
            if token[0] == "{":
                depth += 1
            elif token[0] == "}":
                depth -= 1
            if depth == 0:
                break
        if depth:
            return
        yield start, token.end()
        start = line.find('{"', token.end())
