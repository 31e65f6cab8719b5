"""Split a CSV or JSON export into records, however a spreadsheet or `bq` saved it."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bench_core.encoding import detect_encoding
from bench_core.errors import BadInput
from bench_core.logs.files import opened, unpacked

MAX_BYTES = 256 << 20

_KEY = "run_id"
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_FORMATS = "Save it as CSV, or export it as JSON."


class Record(NamedTuple):
    place: str
    values: dict[str, Any]


def read_export(path: Path) -> list[Record]:
    text = _text(path)
    is_json = re.match(r'\s*(?:\{\s*"|\[\s*[{\]])', text)
    records = list(_json_records(text, path) if is_json else _csv_records(text, path))
    if not records:
        raise BadInput(f"{path} holds no rows.")
    return records


def _text(path: Path) -> str:
    data = bytearray()
    with opened(path) as file:
        for chunk in unpacked(file, str(path)):
            data += chunk
            if len(data) > MAX_BYTES:
                raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MiB. Split it, or import the table itself.")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"Obj\1")):
        raise BadInput(f"{path} is a workbook, an archive, Parquet or Avro. {_FORMATS}")
    try:
        return data.decode(detect_encoding(bytes(data[:512]))).rstrip("\x1a\0")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # what Excel's plain CSV is


def _column(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip("\ufeff\"' \t\u00a0").lower())


def _json_records(text: str, path: Path) -> Iterator[Record]:
    """One array, or one object after another."""
    decoder, space, at, count = json.JSONDecoder(), re.compile(r"[\s\ufeff]*"), 0, 0
    while (blank := space.match(text, at)) and (at := blank.end()) < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}:{error.lineno}: not JSON: {error.msg}. Is the file cut short?") from None
        except (ValueError, RecursionError):
            raise BadInput(f"{path}: a value is too long or nested too deeply to be a row.") from None
        for item in value if isinstance(value, list) else [value]:
            place = f"{path}: row {(count := count + 1)}"
            if not isinstance(item, dict):
                raise BadInput(f"{place}: expected an object with the columns of run_summary.")
            yield Record(place, {_column(key): each for key, each in item.items()})


def _csv_records(text: str, path: Path) -> Iterator[Record]:
    csv.field_size_limit(MAX_BYTES)
    lines = list(io.StringIO(text, newline=""))
    start, delimiter, header = _header(lines, path)
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise BadInput(f"{path}:{start + 1}: the column {twice} is there twice. Remove one.")
    reader, read = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), 0
    width = max(index for index, name in enumerate(header, start=1) if name)
    for cells in reader:
        place, read = f"{path}:{start + read + 1}", reader.line_num
        if not "".join(cells).strip() or any(_column(cell) == _KEY for cell in cells[: header.index(_KEY) + 1]):
            continue  # an empty row, or the header of a further export
        if len(cells) < width or "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {len(cells)} values for {width} columns. Remove it if it is a note or a "
                f"total. Otherwise the file is cut short, or a value that holds {delimiter!r} lacks its quotes."
            )
        if start + read == len(lines) and "\n" in cells[-1] and not text.rstrip().endswith('"'):
            raise BadInput(f"{place}: a quote opens here and never closes.")
        yield Record(place, {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for index, line in enumerate(islice(lines, _TITLE_ROWS)):
        for delimiter in _DELIMITERS:
            names = [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if _KEY in names and sum(map(bool, names)) > 1:
                return index, delimiter, names
    raise BadInput(f"{path} is no export of run_summary: none of its first {_TITLE_ROWS} rows names a column {_KEY}.")
