"""Split a CSV or JSON export into records, however a spreadsheet or `bq` saved it."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench_core.errors import BadInput
from bench_core.logs.files import opened, unpacked
from bench_core.text import best_reading, first_line_not_utf8, is_mostly_utf8

MAX_BYTES = 256 << 20

_KEY = "run_id"
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_NUL_STAND_IN = "\uffff"  # no text has this, and pandas would silently end a value at a NUL
_SPARE_COLUMNS = 10  # read beyond the header, to find values that have slipped
_FORMATS = "Save it as CSV, or export it as JSON."
_EXCEL_CODE_PAGES = ("cp1252", "cp932")  # of its plain CSV, in Western Europe and the Americas, and in Japan
_ENCODING_SAMPLES = 1000  # an export may have one accented letter in all its rows
_JSON_START = re.compile(r"[^\s\ufeff]")
_LINE_END = re.compile(r"\r\n?|\n")


class Record(NamedTuple):
    """One row of an export by column, with its place for error messages."""

    place: str
    values: dict[str, Any]


def read_export(path: Path, encoding: str | None = None) -> list[Record]:
    """Read the rows of an export, or of standard input for `-`. A CSV's values stay text."""
    text = _text(path, encoding)
    is_json = re.match(r'\s*(?:\{\s*"|\[\s*[{\]])', text)
    records = list(_json_records(text, path) if is_json else _csv_records(text, path))
    if not records:
        raise BadInput(f"{path} holds no rows.")
    return records


def _text(path: Path, encoding: str | None) -> str:
    data = bytearray()
    with opened(path) as file:
        for chunk in unpacked(file, str(path)):
            data += chunk
            if len(data) > MAX_BYTES:
                raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it, or import the table itself.")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"Obj\1")):
        raise BadInput(f"{path} is a workbook, an archive, Parquet or Avro. {_FORMATS}")
    try:
        text = data.decode(encoding) if encoding else _decoded(bytes(data), path)
    except (LookupError, UnicodeError) as error:
        raise BadInput(f"{path} cannot be read with --encoding {encoding}: {error}.") from None
    return text.removeprefix("\ufeff").rstrip("\x1a\0")


def _decoded(data: bytes, path: Path) -> str:
    """Turn an export into text.

    UTF-8 with a stray byte is refused, since a code page would garble its other letters.
    """
    reading = best_reading(data, also=_EXCEL_CODE_PAGES, samples=_ENCODING_SAMPLES)
    if reading is None or (reading.encoding in _EXCEL_CODE_PAGES and is_mostly_utf8(data)):
        raise BadInput(
            f"{path}:{first_line_not_utf8(data)}: this line is not UTF-8, and no other encoding clearly fits the whole "
            'file. Mend the line, save the file as UTF-8 ("CSV UTF-8" in Excel), or give --encoding, such as cp932.'
        )
    return str(reading)


def _column(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip("\ufeff\"' \t\u00a0").lower())


def _json_records(text: str, path: Path) -> Iterator[Record]:
    """Read one array, or one object after another. pandas would round large numbers, and names no line."""
    for number, item in enumerate(_json_items(text, path), start=1):
        place = f"{path}: row {number}"
        if not isinstance(item, dict):
            raise BadInput(f"{place}: expected an object with the columns of run_summary.")
        yield Record(place, {_column(key): value for key, value in item.items()})


def _json_items(text: str, path: Path) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    at = 0
    while start := _JSON_START.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}:{error.lineno}: not JSON: {error.msg}. Is the file cut short?") from None
        except (ValueError, RecursionError):
            raise BadInput(f"{path}: a value is too long or nested too deeply to be a row.") from None
        yield from value if isinstance(value, list) else [value]


def _csv_records(text: str, path: Path) -> Iterator[Record]:
    lines = list(io.StringIO(text, newline=""))
    start, delimiter, header = _header(lines, path)
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise BadInput(f"{path}:{start + 1}: the column {twice} is there twice. Remove one.")
    width = max(index for index, name in enumerate(header, start=1) if name)
    rows, ends_in_a_quote = _split("".join(lines[start:]), delimiter, len(header) + _SPARE_COLUMNS)
    for cells in rows:
        place = f"{path}:{start + 1}"
        if ends_in_a_quote and cells is rows[-1]:
            raise BadInput(f"{place}: a quote opens here and never closes.")
        # pandas pads a short row, so the row's own lines tell how many values it has.
        content = " ".join(cells)
        end = start + 1 + len(_LINE_END.findall(content))
        written = "".join(lines[start:end])
        start = end
        count = 1 + written.count(delimiter) - content.count(delimiter)
        if not content.strip() or any(_column(cell) == _KEY for cell in cells[: header.index(_KEY) + 1]):
            continue  # an empty row, or the header of a further export
        if not width <= count <= len(cells) or "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {count} values for {width} columns. Remove it if it is a note or a "
                f"total. Otherwise the file is cut short, or a value that holds {delimiter!r} lacks its quotes."
            )
        yield Record(place, {name: cell for name, cell in zip(header, cells[:count], strict=False) if name})


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """Find the header below any title rows: the index of its line, its delimiter and its columns."""
    for index, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            if delimiter in line and _KEY in _column(line):
                rows, _ = _split(line, delimiter, line.count(delimiter) + 1)
                names = [_column(cell) for cell in rows[0]]
                if _KEY in names and sum(map(bool, names)) > 1:
                    return index, delimiter, names
    raise BadInput(f"{path} is no export of run_summary: none of its first {_TITLE_ROWS} rows names a column {_KEY}.")


def _split(text: str, delimiter: str, columns: int) -> tuple[list[list[str]], bool]:
    """Split CSV into rows of `columns` texts, and tell whether a quote in the last row never closes."""
    import pandas as pd  # slow to import, and other commands import this module

    def read(csv: str) -> list[list[str]]:
        table = pd.read_csv(
            io.StringIO(delimiter * columns + "\n" + csv.replace("\0", _NUL_STAND_IN)),  # the first row sets the width
            sep=delimiter,
            header=None,
            usecols=range(columns),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        if "\0" in csv:
            table = table.replace(_NUL_STAND_IN, "\0", regex=True)
        return list(table.to_numpy().tolist()[1:])

    try:
        return read(text), False
    except pd.errors.ParserError:
        return read(text + '"'), True
