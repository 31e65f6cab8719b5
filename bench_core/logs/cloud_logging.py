"""Put a Cloud Logging export back into the order, and the pods, in which it was printed.

Exports come newest first by default, as JSON, JSON lines, YAML or CSV. Docker's JSON log files have the same shape.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import yaml

from bench_core.errors import BadInput

MAX_BYTES = 256 << 20  # an export is sorted in memory

_JSON_EXPORT = re.compile(rb'\s*(?:\[\s*)?\{\s*"(?:insertId|textPayload|jsonPayload|log|logName|labels|resource)"\s*:')
_JSON_ENTRY = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^\0]{0,4000}?"(?:textPayload|jsonPayload)"\s*:')
_CSV_EXPORT = re.compile(rb'(?:[\w."/-]{1,200}[,;]){0,300}"?textPayload"?[,;\r\n]')
_YAML_EXPORT = re.compile(rb"---\r?\n(?:insertId|jsonPayload|httpRequest):")
_WRAPPER = re.compile(r'\s*\{\s*"entries"\s*:')  # as the API itself answers
_NEXT_OBJECT = re.compile(r"[\s,\[\]]*")
_POD = re.compile(r"[^\w.-]")


def is_export(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a Cloud Logging export or a Docker JSON log."""
    if _JSON_EXPORT.match(head):
        return b'Payload"' in head or b'"stream"' in head
    return bool(_JSON_ENTRY.match(head) or _CSV_EXPORT.match(head) or _YAML_EXPORT.match(head))


def export_as_text(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Turn an export into the lines that `kubectl logs --prefix --timestamps` would give."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_BYTES:
            raise BadInput(
                f"{name}: a Cloud Logging export is limited to {MAX_BYTES >> 20} MiB. Export plain text instead, with "
                "gcloud logging read --order=asc --format='value(textPayload)'."
            )
    text = data.decode(errors="replace")
    if text.startswith("---"):
        entries = list(_yaml_entries(text))
    elif text.lstrip().startswith(("[", "{")):
        entries = list(_json_entries(text))
    else:
        entries = list(_csv_entries(text))
    if entries and _time(entries[0]) > _time(entries[-1]):
        entries.reverse()  # which keeps lines with one timestamp in order
    for stamp, pod, payload in sorted(entries, key=_time):
        prefix = f"[pod/{_POD.sub('', pod)}] {stamp} "
        yield "".join(f"{prefix}{line}\n" for line in payload.splitlines()).encode(errors="replace")


def _time(entry: tuple[str, str, str]) -> tuple[str, str]:
    """The key that sorts entries by time. Fractions of a second are written without their trailing zeros."""
    seconds, _, fraction = entry[0].rstrip("Z").partition(".")
    return seconds, fraction.ljust(9, "0")


def _json_entries(text: str) -> Iterator[tuple[str, str, str]]:
    decoder = json.JSONDecoder()
    wrapper = _WRAPPER.match(text)
    at = wrapper.end() if wrapper else 0
    while (gap := _NEXT_OBJECT.match(text, at)) and gap.end() < len(text):
        try:
            entry, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return  # cut short
        payload = _at(entry, "textPayload") or _at(entry, "log") or _at(entry, "jsonPayload", "message")
        if not payload and (structured := _at(entry, "jsonPayload")):
            payload = json.dumps(structured)  # a trainer's JSON line is stored parsed
        if isinstance(payload, str):
            pod = _at(entry, "resource", "labels", "pod_name") or ""
            yield str(_at(entry, "timestamp") or _at(entry, "time") or ""), str(pod), payload


def _yaml_entries(text: str) -> Iterator[tuple[str, str, str]]:
    """Read a YAML export from the parser's events, in which each value directly follows its key."""
    entry: dict[str, str] = {}
    key = ""
    with suppress(yaml.YAMLError):  # cut short
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.DocumentEndEvent):
                yield (
                    entry.get("timestamp", ""),
                    entry.get("pod_name", ""),
                    entry.get("textPayload") or entry.get("message", ""),
                )
                entry = {}
            value = getattr(event, "value", "")
            entry[key] = value
            key = value


def _csv_entries(text: str) -> Iterator[tuple[str, str, str]]:
    header = text.partition("\n")[0]
    delimiter = ";" if header.count(";") > header.count(",") else ","
    csv.field_size_limit(MAX_BYTES)
    try:
        for row in csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter):
            payload = row.get("textPayload") or row.get("jsonPayload.message") or ""
            yield row.get("timestamp") or "", row.get("resource.labels.pod_name") or "", payload
    except csv.Error:
        return


def _at(entry: Any, *path: str) -> Any:
    for key in path:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry
