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
from bench_core.logs.splitting import MAX_RECORD_CHARS, CsvRows, InvalidJson, JsonValues, Row, line_at
from bench_core.text import best_reading, first_line_not_utf8, is_mostly_utf8

MAX_BYTES = 256 << 20
MAX_ROWS = 500_000
MAX_COLUMNS = 10_000  # with a name, as in BigQuery

_KEY = "run_id"
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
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
    # Counting first costs a second reading, and keeps nothing of a file that will be refused.
    rows = _json_objects(text, path) if is_json else _csv_rows(text, path)
    if next(islice(rows, MAX_ROWS, None), None) is not None:
        raise BadInput(f"{path} has more than {MAX_ROWS:,} rows. Import them in parts.")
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
    """Read arrays of objects, or one object after another."""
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
    start, delimiter, header = _header(text, path)
    columns = {index: name for index, name in enumerate(header) if name}
    width = max(columns) + 1
    before_key = header.index(_KEY) + 1
    for line, cells, is_unclosed in CsvRows(text, str(path), delimiter, start):
        place = f"{path}:{line}"
        if is_unclosed:
            raise BadInput(f"{place}: a quote opens here and never closes.")
        if not "".join(cells).strip() or any(_column(cell) == _KEY for cell in filter(None, cells[:before_key])):
            continue  # an empty row, or a header, which a further export repeats
        if len(cells) < width or "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {len(cells)} values for {width} columns. Remove it if it is a note or a "
                f"total. Otherwise the file is cut short, or a value that holds {delimiter!r} lacks its quotes."
            )
        yield Record(place, {name: cells[index] for index, name in columns.items()})


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    """The rows below the header, before any is checked."""
    start, delimiter, _ = _header(text, path)
    return islice(CsvRows(text, str(path), delimiter, start), 1, None)


def _header(text: str, path: Path) -> tuple[int, str, list[str]]:
    """Find the header below any title rows: the offset of its line, its delimiter and its columns."""
    for number, line in enumerate(islice(_LINE.finditer(text), _TITLE_ROWS), start=1):
        if line.end() - line.start() > MAX_RECORD_CHARS:
            raise BadInput(f"{path}:{number}: this row is longer than {MAX_RECORD_CHARS >> 20} MiB. {_TOO_WIDE}")
        if _KEY not in _column(line[0]):
            continue
        for delimiter in _DELIMITERS:
            cells = next(iter(CsvRows(line[0], str(path), delimiter))).cells
            if sum(map(bool, cells)) > MAX_COLUMNS:
                raise BadInput(f"{path}:{number}: {_TOO_WIDE}")
            names = [cell and _column(cell) for cell in cells]
            counts = Counter(filter(None, names))
            if _KEY in counts and counts.total() > 1:
                if twice := next((name for name, count in counts.items() if count > 1), None):
                    raise BadInput(f"{path}:{number}: the column {twice} is there twice. Remove one.")
                return line.start(), delimiter, names
    raise BadInput(f"{path} is no export of run_summary: none of its first {_TITLE_ROWS} rows names a column {_KEY}.")
