"""Split a CSV or JSON export into records, however a spreadsheet or `bq` saved it."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bench_core.errors import BadInput
from bench_core.logs.files import opened, unpacked
from bench_core.logs.json_values import MAX_RECORD_CHARS, InvalidJson, JsonValues, line_at
from bench_core.text import best_reading, first_line_not_utf8, is_mostly_utf8

MAX_BYTES = 256 << 20
MAX_ROWS = 500_000
MAX_COLUMNS = 16_384  # as in a spreadsheet
MAX_VALUES = 50_000_000  # of a CSV, with its empty ones

_KEY = "run_id"
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_NUL_STAND_IN = "\uffff"  # no text has this, and pandas would silently end a value at a NUL
_SPARE_COLUMNS = 10  # read beyond the header, to find values that have slipped
_TOO_WIDE = f"An export may have {MAX_COLUMNS:,} columns. Remove those that run_summary lacks."
_FORMATS = "Save it as CSV, or export it as JSON."
_EXCEL_CODE_PAGES = ("cp1252", "cp932")  # of its plain CSV, in Western Europe and the Americas, and in Japan
_ENCODING_SAMPLES = 1000  # an export may have one accented letter in all its rows
_SPACE = re.compile(r"\s*")
_BETWEEN_VALUES = re.compile(r"(?:[\s\ufeff]++|\[\s*+\])*+")
_AFTER_ITEM = re.compile(r"\s*+([,\]])\s*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")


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
    data = _content(path)
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"Obj\1")):
        raise BadInput(f"{path} is a workbook, an archive, Parquet or Avro. {_FORMATS}")
    try:
        text = data.decode(encoding) if encoding else _decoded(data, path)
    except (LookupError, UnicodeError) as error:
        raise BadInput(f"{path} cannot be read with --encoding {encoding}: {error}.") from None
    return text.removeprefix("\ufeff").rstrip("\x1a\0")


def _content(path: Path) -> bytes:
    data = io.BytesIO()
    with opened(path) as file:
        for chunk in unpacked(file, str(path)):
            data.write(chunk)
            if data.tell() > MAX_BYTES:
                raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it, or import the table itself.")
    return data.getvalue()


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
    """Read arrays of objects, or one object after another. pandas would round large numbers, and names no line."""
    _refuse_too_many(_json_objects(text, path), path)  # a second reading, so that nothing is kept of a refused file
    for number, item in enumerate(_json_objects(text, path), start=1):
        yield Record(f"{path}: row {number}", {_column(key): value for key, value in item.items()})


def _json_objects(text: str, path: Path) -> Iterator[dict[str, Any]]:
    try:
        for number, item in enumerate(_json_items(text, JsonValues(text, str(path))), start=1):
            if not isinstance(item, dict):
                raise BadInput(f"{path}: row {number}: expected an object with the columns of run_summary.")
            if len(item) > MAX_COLUMNS:
                raise BadInput(f"{path}: row {number}: {_TOO_WIDE}")
            yield item
    except InvalidJson as error:
        raise BadInput(f"{path}:{line_at(text, error.offset)}: not JSON: {error}. Is the file cut short?") from None


def _json_items(text: str, values: JsonValues) -> Iterator[Any]:
    """Give each value of a text. An array's items come one at a time, so it is never in memory whole."""
    at = 0
    while (at := _end_of(_BETWEEN_VALUES, text, at)) < len(text):
        in_array = text[at] == "["
        if in_array:
            at = _end_of(_SPACE, text, at + 1)
        while True:
            value, at = values.at(at)
            yield value
            if not in_array:
                break
            separator = _AFTER_ITEM.match(text, at)
            if not separator:
                raise InvalidJson("Expecting ',' delimiter", _end_of(_SPACE, text, at))
            at = separator.end()
            if separator[1] == "]":
                break


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _csv_records(text: str, path: Path) -> Iterator[Record]:
    offset, delimiter, header = _header(text, path)
    number = line_at(text, offset)
    text = text[offset : _end_of(_LINE, text, len(text.rstrip(f"{delimiter} \t\r\n")))]  # less the last, empty rows
    columns = len(header) + _SPARE_COLUMNS
    _refuse_a_large_table(text, delimiter, columns, path)
    width = max(index for index, name in enumerate(header, start=1) if name)
    rows, ends_in_a_quote = _split(text, delimiter, columns)
    lines = io.StringIO(text, newline="")
    for cells in rows:
        place = f"{path}:{number}"
        if ends_in_a_quote and cells is rows[-1]:
            raise BadInput(f"{place}: a quote opens here and never closes.")
        # pandas pads a short row, so the row's own lines tell how many values it has.
        content = " ".join(cells)
        height = line_at(content, len(content))
        count = 1 + "".join(islice(lines, height)).count(delimiter) - content.count(delimiter)
        number += height
        if not content.strip() or any(_column(cell) == _KEY for cell in cells[: header.index(_KEY) + 1]):
            continue  # an empty row, or a header, which a further export repeats
        if not width <= count <= len(cells) or "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {count} values for {width} columns. Remove it if it is a note or a "
                f"total. Otherwise the file is cut short, or a value that holds {delimiter!r} lacks its quotes."
            )
        yield Record(place, {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _refuse_a_large_table(text: str, delimiter: str, columns: int, path: Path) -> None:
    """Measure a CSV from its text alone, since its table would take many times the memory."""
    filled_lines = re.finditer(rf"[^\s{re.escape(delimiter)}][^\r\n]*", text)
    _refuse_too_many(islice(filled_lines, 1, None), path)
    if max(line_at(text, len(text)) * columns, text.count(delimiter)) > MAX_VALUES:
        raise BadInput(
            f"{path} has more than {MAX_VALUES:,} values. Remove its empty rows and columns, or import it in parts."
        )


def _refuse_too_many(rows: Iterator[object], path: Path) -> None:
    if next(islice(rows, MAX_ROWS, None), None) is not None:
        raise BadInput(f"{path} has more than {MAX_ROWS:,} rows. Import them in parts.")


def _header(text: str, path: Path) -> tuple[int, str, list[str]]:
    """Find the header below any title rows: the offset of its line, its delimiter and its columns."""
    for number, line in enumerate(islice(_LINE.finditer(text), _TITLE_ROWS), start=1):
        if len(line[0]) > MAX_RECORD_CHARS or any(line[0].count(each) >= MAX_COLUMNS for each in _DELIMITERS):
            raise BadInput(f"{path}:{number}: {_TOO_WIDE}")
        for delimiter in _DELIMITERS:
            if delimiter in line[0] and _KEY in _column(line[0]):
                rows, _ = _split(line[0], delimiter, line[0].count(delimiter) + 1)
                names = [_column(cell) for cell in rows[0]]
                counts = Counter(filter(None, names))
                if _KEY in counts and counts.total() > 1:
                    if twice := next((name for name, count in counts.items() if count > 1), None):
                        raise BadInput(f"{path}:{number}: the column {twice} is there twice. Remove one.")
                    return line.start(), delimiter, names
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
