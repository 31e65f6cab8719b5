"""Decode the JSON of an export one record at a time, so that a limit can stop it before it fills the memory."""

import json
from typing import Any

from bench_core.errors import BadInput

MAX_RECORD_CHARS = 4 << 20


class JsonValues:
    """Decodes the JSON value at an offset of a text, seeing only as much of the text as a record may fill."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._decoder = json.JSONDecoder()
        self._start = 0
        self._window = text[: 2 * MAX_RECORD_CHARS]

    def at(self, offset: int) -> tuple[Any, int]:
        """The value and the offset of its end. Offsets must ascend. Raises `InvalidJson`."""
        if offset - self._start > MAX_RECORD_CHARS:
            self._start = offset
            self._window = self._text[offset : offset + 2 * MAX_RECORD_CHARS]
        try:
            value, end = self._decoder.raw_decode(self._window, offset - self._start)
        except json.JSONDecodeError as error:
            failed_at = self._start + error.pos
            goes_on = self._start + len(self._window) < len(self._text)
            if goes_on and (failed_at - offset > MAX_RECORD_CHARS - 10 or error.msg.startswith("Unterminated")):
                raise BadInput(
                    f"{self._name}:{line_at(self._text, offset)}: this record is longer than "
                    f"{MAX_RECORD_CHARS >> 20} MiB. Remove it."
                ) from None
            raise InvalidJson(error.msg, failed_at) from None
        except (ValueError, RecursionError):
            raise InvalidJson("a value is too long or nested too deeply", offset) from None
        return value, self._start + end


class InvalidJson(Exception):
    """A text is not JSON at an offset."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset


def line_at(text: str, offset: int) -> int:
    """The number of the line that holds an offset."""
    return 1 + text.count("\n", 0, offset) + text.count("\r", 0, offset) - text.count("\r\n", 0, offset)
