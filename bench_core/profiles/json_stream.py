"""Read a JSON object whose one long list does not fit in memory, an item at a time.

It is built on the standard decoder. ijson refuses a whole trace for a raw tab or a stray byte in a name, or a number
past 63 bits, and deep nesting takes it gigabytes.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from bench_core.profiles.timeline import Unreadable, require_size

MAX_VALUE_CHARS = 16 << 20

_CHUNK_CHARS = 1 << 20
_GAP = re.compile(r"[\s,]*")
_CUT_SHORT = "is cut short: its JSON stops before its end. It may still be being written."


class JsonStream:
    """A place in a JSON text, which only moves on. Commas are passed over like spaces."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._passed = 0  # characters before `_text`
        self._decode = json.JSONDecoder(strict=False).raw_decode

    def takes(self, sign: str) -> bool:
        """Pass a sign, such as a bracket, if it comes next. Say whether it did."""
        self._pass_the_gap()
        is_next = self._text[self._at] == sign
        self._at += is_next
        return is_next

    def keys(self) -> Iterator[Any]:
        """Give the keys of an object whose brace has been passed. The caller reads each one's value."""
        while not self.takes("}"):
            key = self.value()
            if not self.takes(":"):
                raise self._invalid("a colon is missing", self._at)
            yield key

    def items(self) -> Iterator[Any]:
        """Give the items of a list whose bracket has been passed."""
        while not self.takes("]"):
            yield self.value()

    def value(self) -> Any:
        """Read the value that comes next."""
        self._pass_the_gap()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) - 10 and not error.msg.startswith("Unterminated"):
                    raise self._invalid(error.msg, error.pos) from None
            except (ValueError, RecursionError):
                raise self._invalid("a value is too long or nested too deeply", self._at) from None
            else:
                if end < len(self._text) and self._text[end] not in ".eE":  # else a number may go on
                    self._at = end
                    return value
            if len(self._text) - self._at > MAX_VALUE_CHARS:
                raise Unreadable(
                    f"is JSON with a value of over {MAX_VALUE_CHARS >> 20} MiB, as no trace of PyTorch is."
                )
            self._read_on()

    def _pass_the_gap(self) -> None:
        while True:
            self._at = _GAP.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text):
                return
            self._read_on()

    def _read_on(self) -> None:
        if not (more := self._file.read(_CHUNK_CHARS)):
            raise Unreadable(_CUT_SHORT)
        self._passed += self._at
        self._text = self._text[self._at :] + more
        self._at = 0
        require_size(self._passed + len(self._text))

    def _invalid(self, reason: str, at: int) -> Unreadable:
        return Unreadable(f"is damaged: its JSON is invalid at character {self._passed + at + 1:,} ({reason}).")
