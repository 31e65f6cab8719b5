"""Print JSON, CSV and labelled lines. Users' text stays text: it is never markup, a terminal code or a formula."""

import csv
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

from bench_core.printable import UNPRINTABLE
from bench_core.rows import AnyRow

# A spreadsheet passes over spaces, also invisible ones, and some take the full-width signs too.
_FORMULA = re.compile(r"\t|[\s\u200b-\u200f\u2060\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_UNBOUNDED = 100_000
_LABEL_CHARS = 14


def plain(text: str) -> str:
    """Remove terminal codes and control characters from text that is to be printed."""
    return UNPRINTABLE.sub("", text)


def print_json(value: Any) -> None:
    """Print a value as strict JSON, which has no NaN."""
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_csv(rows: Iterable[AnyRow], columns: Sequence[str]) -> None:
    """Print these columns of the rows as CSV.

    Text loses its terminal codes, and gets a leading quote if a spreadsheet would run it as a formula.
    """

    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(value)
        if not isinstance(value, str):
            return value
        text = plain(value)
        return f"'{text}" if _FORMULA.match(text) else text

    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    writer.writerows([cell(row[column]) for column in columns] for row in rows)


def print_labelled(lines: Iterable[tuple[str, Any]]) -> None:
    """Print each value beside its label, wrapped to the terminal. A value of None is left out."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNBOUNDED
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent = " " * (_LABEL_CHARS + 2)
    for label, value in lines:
        if value is not None:
            wrapper.initial_indent = f"  {label:<{_LABEL_CHARS}}"
            click.echo(wrapper.fill(plain(str(value))))


def clock_text(seconds: float) -> str:
    """Write a length of time as hours, minutes and seconds, such as `1:02:03`."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
