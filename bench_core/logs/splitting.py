"""Take the text of an export apart one record at a time, so that a limit can stop it before it fills the memory."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench_core.errors import BadInput

MAX_RECORD_CHARS = 4 << 20

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")


class Row(NamedTuple):
    """One row of a CSV."""

    line: int  # the number of its first line
    cells: list[str]
    is_unclosed: bool  # the text ends inside one of its quotes


class CsvRows:
    """The rows of a CSV from an offset on. Lines of only spaces and delimiters are passed over, however many."""

    def __init__(self, text: str, name: str, delimiter: str, start: int = 0, keeps_spaces: bool = False) -> None:
        """Without `keeps_spaces`, those that follow a delimiter are dropped."""
        self._keeps_spaces = keeps_spaces
        self._text = text
        self._name = name
        self._delimiter = delimiter
        self._blank = re.compile(rf"[ \t\r\n{re.escape(delimiter)}]*(?:[\r\n]|\Z)")
        self._at = start
        self._row_start = start
        self._line = 1 + _line_ends(text, 0, start)  # where the row starts
        self._has_run_out = False

    def __iter__(self) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
        reader = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=not self._keeps_spaces)
        while True:
            if blank := self._blank.match(self._text, self._at):
                self._at = blank.end()
            if self._at == len(self._text):
                return
            self._line += _line_ends(self._text, self._row_start, self._at)
            self._row_start = self._at
            cells = next(reader)
            yield Row(self._line, cells, self._has_run_out)

    def _lines(self) -> Iterator[str]:
        while self._at < len(self._text):
            line = _LINE.match(self._text, self._at, self._row_start + MAX_RECORD_CHARS + 1)
            if not line or line.end() - self._row_start > MAX_RECORD_CHARS:
                raise BadInput(
                    f"{self._name}:{self._line}: this row is longer than {MAX_RECORD_CHARS >> 20} MiB. "
                    "Remove its empty columns, or close its quote."
                )
            self._at = line.end()
            yield line[0]
        self._has_run_out = True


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
    return 1 + _line_ends(text, 0, offset)


def _line_ends(text: str, start: int, end: int) -> int:
    return text.count("\n", start, end) + text.count("\r", start, end) - text.count("\r\n", start, end)
