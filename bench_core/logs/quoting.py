"""Choose what a message quotes from a log: a part of a long line, or the exception that a traceback ends in."""

import re
from dataclasses import dataclass

from bench_core.secrecy import hide_named

LINE_CHARS = 400
TRACEBACK = "Traceback (most recent call last)"

_USUAL_EXCEPTION = re.compile(r"(?<![\w.])[\w.]{0,200}(?:Error|Exception|KeyboardInterrupt)(?::|\s*$)")
_ANY_EXCEPTION = re.compile(r"(?:(?:[\w<>]{1,100}\.){1,20}\w{1,100}|_?[A-Z]\w{0,100}[a-z]\w{0,100})(?:: |:?\s*$)")
_SOURCE = re.compile(r"\b(?:except|raise|class) [\w.(, ]{0,200}$")
_ERROR_LEVEL = re.compile(r"(?<![\w=])(?:ERROR|FATAL|CRITICAL)\b")
_DIGITS = re.compile(r"\d+")
_SEARCHED_CHARS = 4000


def excerpt(line: str, around: str = "", chars: int = LINE_CHARS) -> str:
    """The part of a line to quote: `chars` from the first `around` on, with half as many before it."""
    line = hide_named(line).strip()
    at = max(0, line.find(around))
    return line[max(0, at - chars // 2) : at + chars].strip()


def exception_in(line: str) -> str | None:
    """The end of a line from the name of an exception on, if it reports one such as `ValueError: bad shard`."""
    found = _USUAL_EXCEPTION.search(line, 0, _SEARCHED_CHARS)
    if not found or _SOURCE.search(line, 0, found.start()):
        return None
    return line[found.start() :].strip()


@dataclass
class OpenTraceback:
    """A traceback whose exception has not been printed yet. It is given each line that follows its first."""

    prefix: str  # what its first line had before `Traceback`, such as a rank or a time
    _follows_a_frame: bool = False

    def exception(self, line: str) -> str | None:
        """The exception, if this line is the one that states it.

        One with an unusual name is known by its place: it is the first line after the frames that is not indented.
        """
        rest = self._without_prefix(line)
        if rest is not None and rest.startswith("  "):
            self._follows_a_frame = True
            if not rest.lstrip().startswith("|"):  # as the lines of an exception group do
                return None
        if usual := exception_in(line):
            return usual
        if rest and self._follows_a_frame and _ANY_EXCEPTION.match(rest):
            return rest.strip()
        return None

    def _without_prefix(self, line: str) -> str | None:
        """The line after a prefix that differs from ours only in its numbers, or None if it has another."""
        found = re.match(r"\d++".join(map(re.escape, _DIGITS.split(self.prefix))), line)
        return line[found.end() :] if found else None


def last_error(lines: list[str]) -> str | None:
    """Find the last line that names an exception, or else the last that is logged as an error."""
    exceptions = [line for line in lines if exception_in(line)]
    errors = exceptions or [line for line in lines if _ERROR_LEVEL.search(line)]
    return errors[-1] if errors else None
