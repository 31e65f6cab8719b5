"""A user's regular expression for the step lines of a trainer that no format knows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench_core.errors import BadInput, suggest

_TIME_GROUPS = ("step_time_ms", "step_time_s", "tokens_per_s")
_GROUPS = ("step", *_TIME_GROUPS, "loss")
_EXAMPLE = r"it (?P<step>\d+) took (?P<step_time_ms>[\d.]+) ms, loss (?P<loss>\S+)"
_SEARCHED_CHARS = 10_000
_TIMEOUT_S = 2.0  # of the processor, for one line

_REST_OF_A_NUMBER = re.compile(r"(?:\.\d+)?(?:\d*[eE][-+]?\d+)?")
_DIGITS = r"(?:\d+(?:\.\d*)?|(?<![\w.])\.\d*)(?:[eE][-+]?\d*)?"
_MINUS = r"(?<![\w-])-"  # and no hyphen
# What a group may lack at its start.
_FIRST_PARTS = dict.fromkeys(_TIME_GROUPS, re.compile(rf"{_DIGITS}\Z")) | {
    "step": re.compile(r"\d+\Z"),
    "loss": re.compile(rf"(?:(?:{_MINUS})?{_DIGITS}|{_MINUS}|\b(?:na|in|infinit))\Z", re.IGNORECASE),
}
_NUMBER_CHARS = 32
_BEFORE_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}\Z")
_THOUSANDS = re.compile(r",\d{3}(?!\d)")

Span = tuple[int, int]


class StepPattern:
    """A checked `step_pattern`. Making one raises `BadInput` unless it names a step and one measure of its time."""

    def __init__(self, text: str) -> None:
        import regex  # only those who give a pattern wait for this import

        try:
            self._compiled = regex.compile(text)
        except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
            raise BadInput(f"The step pattern is not a regular expression: {error}.") from None
        names = self._compiled.groupindex
        for name in names:
            if name not in _GROUPS:
                raise BadInput(f"The step pattern has the unknown group {name!r}. {suggest(name, _GROUPS)}")
        if "step" not in names:
            raise BadInput(f"The step pattern needs a group named step, as in {_EXAMPLE}")
        if sum(name in names for name in _TIME_GROUPS) != 1:
            raise BadInput(
                f"The step pattern needs exactly one of the groups {', '.join(_TIME_GROUPS)}, as in {_EXAMPLE}"
            )

    def spans(self, line: str) -> list[dict[str, Span]]:
        """Where the named groups of each match lie in a line. A group that took no part is left out."""
        return [
            {name: (_start(match, name), _end(match, name)) for name in _names(match)}
            for match in self._matches(line)
            if match.end() < _SEARCHED_CHARS  # else its last number may be cut
        ]

    def stops_at_a_comma(self, line: str) -> bool:
        """Whether a group starts or ends at a comma that may part thousands, and that the pattern does not ask for."""
        for match in self._matches(line):
            for name in _names(match):
                for comma in (_start(match, name) - 1, match.end(name)):
                    if _may_part_thousands(line, comma) and _is_passed_over(match, name, comma, comma + 1):
                        return True
        return False

    def _matches(self, line: str) -> list[Any]:
        with _in_time():
            return list(self._compiled.finditer(line, 0, _SEARCHED_CHARS, timeout=_TIMEOUT_S))


@contextmanager
def _in_time() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise BadInput(
            f"The step pattern took over {_TIMEOUT_S:g} s on one line. "
            "Start it with fixed text, and repeat nothing that itself repeats, as (a+)+ does."
        ) from None


def _names(match: Any) -> list[str]:
    return [name for name, text in match.groupdict().items() if text is not None]


def _start(match: Any, name: str) -> int:
    """Where a group starts. One that starts in mid-number gets what is before it, as `.*` takes 123. of 123.4."""
    start: int = match.start(name)
    if start == 0 or match.string[start - 1] in " =:":  # as most do, which spares the search
        return start
    before = _FIRST_PARTS[name].search(match.string, max(0, start - _NUMBER_CHARS), start)
    if not before:
        return start
    if name == "step_time_ms" and before[0] in ("0.", "00.") and len(match[name]) == 3:  # the 250 of 0.250s
        return start
    return before.start() if _is_passed_over(match, name, *before.span()) else start


def _end(match: Any, name: str) -> int:
    r"""Where a group ends. One that ends in mid-number gets the rest, as `[\d.]+` leaves e+04 of 3.2e+04."""
    end: int = match.end(name)
    if name == "step" or not match[name][-1:].isdigit():
        return end
    rest = _REST_OF_A_NUMBER.match(match.string, end)
    return rest.end() if rest and rest[0] and _is_passed_over(match, name, *rest.span()) else end


def _may_part_thousands(line: str, at: int) -> bool:
    return bool(at > 0 and _THOUSANDS.match(line, at) and _BEFORE_THOUSANDS.search(line, max(0, at - 3), at))


def _is_passed_over(match: Any, name: str, start: int, end: int) -> bool:
    """Whether some text beside a group could as well be letters or spaces. If not, the pattern asks for it."""
    for filler in "x ":
        masked = match.string[:start] + filler * (end - start) + match.string[end:]
        with _in_time():
            again = match.re.match(masked, match.start(), _SEARCHED_CHARS, timeout=_TIMEOUT_S)
        if again and again.span(name) == match.span(name):
            return True
    return False
