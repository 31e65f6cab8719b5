"""Put a Cloud Logging export back into the order, and the pods, in which it was printed.

Exports come newest first by default, as JSON, JSON lines, YAML or CSV. Docker's JSON log files have the same shape.
"""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import yaml

from bench_core.errors import BadInput
from bench_core.logs import yaml_values
from bench_core.logs.json_values import MAX_RECORD_CHARS, InvalidJson, JsonValues, line_at

MAX_BYTES = 256 << 20  # an export is sorted in memory
MAX_LINES = 3_000_000

Entry = tuple[str, str, str]  # its timestamp, its pod and its text
Unreadable = Callable[[str, str], None]  # takes a damaged entry as one line, and what is wrong with it

_ADVICE = "Export plain text instead, with gcloud logging read --order=asc --format='value(textPayload)'."
_MAX_DELIMITERS = 50_000_000
_STAMP_CHARS = 40
_POD_CHARS = 253
_BATCH_LINES = 1000
_MOST_DAMAGED = 100
_JSON_EXPORT = re.compile(rb'\s*(?:\[\s*)?\{\s*"(?:insertId|textPayload|jsonPayload|log|logName|labels|resource)"\s*:')
_JSON_ENTRY = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^\0]{0,4000}?"(?:textPayload|jsonPayload)"\s*:')
_CSV_EXPORT = re.compile(rb'(?:[\w."/-]{1,200}[,;]){0,300}"?(?:textPayload|jsonPayload\.[\w./-]{1,200})"?[,;\r\n]')
_YAML_EXPORT = re.compile(rb"---\r?\n(?:insertId|jsonPayload|httpRequest):")
_WRAPPER = re.compile(r'\s*\{\s*"entries"\s*:')  # as the API itself answers
_NEXT_OBJECT = re.compile(r"[\s,\[\]]*")
_ENTRY_START = re.compile(r"\n {0,4}\{")
_POD = re.compile(r"[^\w.-]")


def is_export(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a Cloud Logging export or a Docker JSON log."""
    if _JSON_EXPORT.match(head):
        return b'Payload"' in head or b'"stream"' in head
    return bool(_JSON_ENTRY.match(head) or _CSV_EXPORT.match(head) or _YAML_EXPORT.match(head))


def export_as_text(chunks: Iterable[bytes], name: str, unreadable: Unreadable) -> Iterator[bytes]:
    """Turn an export into the lines that `kubectl logs --prefix --timestamps` would give.

    `unreadable` is given each damaged entry but the file's last, which is taken to be cut short.
    """
    entries = []
    lines = 0
    for stamp, pod, payload in _entries(whole_text(chunks, name), name, unreadable):
        lines += len(payload[:MAX_RECORD_CHARS].splitlines()) or 1
        if lines > MAX_LINES or len(payload) > MAX_RECORD_CHARS:
            limit = f"{MAX_LINES:,} lines, and {MAX_RECORD_CHARS >> 20} MiB in an entry"
            raise BadInput(f"{name}: a Cloud Logging export is limited to {limit}. {_ADVICE}")
        if payload:
            entries.append((stamp[:_STAMP_CHARS], sys.intern(pod[:_POD_CHARS]), payload))
    if entries and _time(entries[0]) > _time(entries[-1]):
        entries.reverse()  # which keeps lines with one timestamp in order
    entries.sort(key=_time)
    printed = _printed(entries)
    while batch := "".join(islice(printed, _BATCH_LINES)):
        yield batch.encode(errors="replace")


def whole_text(chunks: Iterable[bytes], name: str, kind: str = "a Cloud Logging export", advice: str = _ADVICE) -> str:
    """Read all of a file that cannot be read a line at a time, within a limit."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_BYTES:
            raise BadInput(f"{name}: {kind} is limited to {MAX_BYTES >> 20} MiB. {advice}")
    return data.decode(errors="replace")


def _entries(text: str, name: str, unreadable: Unreadable) -> Iterator[Entry]:
    if text.startswith("---"):
        return _yaml_entries(text, name, unreadable)
    if re.match(r"\s*[\[{]", text):
        return _json_entries(text, name, unreadable)
    return _csv_entries(text, name, unreadable)


def _printed(entries: Iterable[Entry]) -> Iterator[str]:
    for stamp, pod, payload in entries:
        prefix = f"[pod/{_POD.sub('', pod)}] {stamp} "
        for line in payload.splitlines():
            yield f"{prefix}{line}\n"


def _time(entry: Entry) -> tuple[str, str]:
    """The key that sorts entries by time. Fractions of a second are written without their trailing zeros."""
    seconds, _, fraction = entry[0].rstrip("Z").partition(".")
    return seconds, fraction.ljust(9, "0")


def _json_entries(text: str, name: str, unreadable: Unreadable) -> Iterator[Entry]:
    values = JsonValues(text, name)
    wrapper = _WRAPPER.match(text)
    at = wrapper.end() if wrapper else 0
    damaged = 0
    while (gap := _NEXT_OBJECT.match(text, at)) and gap.end() < len(text):
        try:
            entry, at = values.at(gap.end())
        except InvalidJson:
            following = _ENTRY_START.search(text, gap.end())
            if not following:
                return  # cut short
            damaged += 1
            if damaged > _MOST_DAMAGED:
                raise BadInput(f"{name}: over {_MOST_DAMAGED} entries are not valid JSON. Export it again.") from None
            at = following.start()
            unreadable(text[gap.end() : at].replace("\n", " ") + "\n", "is not valid JSON")
            continue
        yield _entry(entry)


def _yaml_entries(text: str, name: str, unreadable: Unreadable) -> Iterator[Entry]:
    damaged = 0
    for document, is_last in yaml_values.documents(text):
        try:
            entry = yaml_values.value_of(document)
        except yaml.YAMLError:
            if is_last:
                return  # cut short
            damaged += 1
            if damaged > _MOST_DAMAGED:
                raise BadInput(f"{name}: over {_MOST_DAMAGED} entries are not valid YAML. Export it again.") from None
            unreadable(document.replace("\n", " ") + "\n", "is not valid YAML")
            continue
        if is_last and not document.endswith("\n") and not _at(entry, "timestamp"):
            return  # cut short, perhaps inside a number
        yield _entry(entry)


def _csv_entries(text: str, name: str, unreadable: Unreadable) -> Iterator[Entry]:
    first_line = text[:MAX_RECORD_CHARS].partition("\n")[0]
    delimiter = ";" if first_line.count(";") > first_line.count(",") else ","
    if line_at(text, len(text)) > MAX_LINES + 2 or text.count(delimiter) > _MAX_DELIMITERS:
        limit = f"{MAX_LINES:,} lines, and {_MAX_DELIMITERS:,} values in a CSV"
        raise BadInput(f"{name}: a Cloud Logging export is limited to {limit}. {_ADVICE}")
    csv.field_size_limit(MAX_BYTES)
    file = io.StringIO(text, newline="")
    rows = csv.reader(file, delimiter=delimiter)
    columns = next(rows)
    for values in filter(None, rows):
        is_short = len(values) < len(columns)
        if is_short and file.tell() == len(text) and not text.endswith("\n"):
            return  # cut short
        # A row may lack its empty last values, or have more. After a lost quote, it swallows other rows.
        if any(values[len(columns) :]) or (is_short and any("\n" in each for each in values)):
            unreadable(delimiter.join(values).replace("\n", " ") + "\n", "does not fit the CSV's columns")
            continue
        row = dict(zip(columns, values, strict=False))
        payload = row.get("textPayload") or row.get("jsonPayload.message") or _structured(row)
        yield row.get("timestamp") or "", row.get("resource.labels.pod_name") or "", payload


def _structured(row: dict[str, str]) -> str:
    """Put a JSON line together again from a CSV's columns, such as `jsonPayload.config.seq_len`."""
    record: dict[str, Any] = {}
    for column, value in row.items():
        if value and column.startswith("jsonPayload."):
            outer, _, inner = column.removeprefix("jsonPayload.").partition(".")
            if not inner:
                record[outer] = yaml_values.unquoted(value)
            elif isinstance(record.setdefault(outer, {}), dict):
                record[outer][inner] = yaml_values.unquoted(value)
    return json.dumps(record) if record else ""


def _entry(entry: Any) -> Entry:
    payload = _at(entry, "textPayload") or _at(entry, "log") or _at(entry, "jsonPayload", "message")
    if not payload and (structured := _at(entry, "jsonPayload")):
        payload = json.dumps(structured)  # a trainer's JSON line is stored parsed
    pod = _at(entry, "resource", "labels", "pod_name") or ""
    stamp = _at(entry, "timestamp") or _at(entry, "time") or ""
    return str(stamp), str(pod), payload if isinstance(payload, str) else ""


def _at(entry: Any, *path: str) -> Any:
    for key in path:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry
