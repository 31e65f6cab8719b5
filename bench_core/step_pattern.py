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
_DIGITS = r"\d+(?:\.\d*)?(?:[eE][-+]?\d*)?"
_MINUS = r"(?<![\w-])-"  # and no hyphen
_FIRST_PART_OF_A_TIME = re.compile(rf"{_DIGITS}\Z")
_FIRST_PARTS = {
    "step": re.compile(r"\d+\Z"),
    "loss": re.compile(rf"(?:(?:{_MINUS})?{_DIGITS}|{_MINUS}|\b(?:na|in|infinit))\Z", re.IGNORECASE),
}
_NUMBER_CHARS = 32
_THOUSANDS_GO_ON = re.compile(r"\d,\d{3}(?!\d)")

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
                start, end = _start(match, name), match.end(name)
                if start >= 2 and _THOUSANDS_GO_ON.match(line, start - 2) and _is_passed_over(match, name, start - 1):
                    return True
                if end == match.end() and _THOUSANDS_GO_ON.match(line, end - 1):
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
    first_part = _FIRST_PARTS.get(name, _FIRST_PART_OF_A_TIME)
    before = first_part.search(match.string, max(0, start - _NUMBER_CHARS), start)
    return before.start() if before and _is_passed_over(match, name, before.start()) else start


def _is_passed_over(match: Any, name: str, start: int) -> bool:
    """Whether the text from here to a group could as well be letters. If not, the pattern asks for what is there."""
    line, end = match.string, match.start(name)
    masked = line[:start] + "x" * (end - start) + line[end:]
    with _in_time():
        again = match.re.match(masked, match.start(), _SEARCHED_CHARS, timeout=_TIMEOUT_S)
    return bool(again) and again.span(name) == match.span(name)


def _end(match: Any, name: str) -> int:
    r"""Where a group ends. One that ends the match in mid-number gets the rest, as `[\d.]+` does of 3.2e+04."""
    end: int = match.end(name)
    is_cut = name != "step" and end == match.end() and match[name][-1:].isdigit()
    rest = _REST_OF_A_NUMBER.match(match.string, end) if is_cut else None
    return rest.end() if rest else end
