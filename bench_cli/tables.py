"""Print tables that fit the terminal. Nothing is cut or folded, since a key that is cannot be copied."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import click

from bench_cli.output import plain
from bench_core.mfu.missing import why_no_mfu
from bench_core.rows import AnyRow

_GAP = "  "
_NULL = "-"

Line = dict[str, str]  # a row's text, by heading


def print_table(
    rows: Iterable[AnyRow],
    columns: Mapping[str, tuple[str, str]],
    *,
    above: Sequence[str] = ("cell",),
    below: Sequence[str] = (),
    remark: str | None = None,
) -> None:
    """Print rows as a table. `columns` maps each heading to its field and its format. One with a format is a number.

    While it is too wide, columns leave it. First those of `above` go to a line over the rows that share their values.
    Then those of `below`, and the rest from the right, go under each row. So does the field `remark`, always.
    """
    from rich.cells import cell_len

    rows = list(rows)
    lines = [{heading: _text(row[field], spec) for heading, (field, spec) in columns.items()} for row in rows]
    widths = {heading: max(map(cell_len, [heading, *(line[heading] for line in lines)])) for heading in columns}
    limit = shutil.get_terminal_size().columns
    for heading in (*above, *below, *reversed(list(columns))):
        if len(widths) > 1 and sum(widths.values()) + len(_GAP) * (len(widths) - 1) > limit:
            widths.pop(heading, None)
    over = [heading for heading in columns if heading not in widths and heading in above]
    under = [heading for heading in columns if heading not in widths and heading not in above]

    def aligned(line: Line) -> str:
        parts = []
        for heading, width in widths.items():
            padding = " " * (width - cell_len(line[heading]))
            parts.append(padding + line[heading] if columns[heading][1] else line[heading] + padding)
        return _GAP.join(parts).rstrip()

    click.secho(aligned({heading: heading for heading in widths}), bold=True)
    title = ""
    for row, line in zip(rows, lines, strict=True):
        if title != (title := _labelled(line, over)):
            click.secho(f"\n{_wrapped(title, limit, '')}", bold=True)
        click.echo(aligned(line))
        for text in (_labelled(line, under), remark and row[remark]):
            if text:
                click.echo(_wrapped(plain(text), limit, _GAP))


def print_results(rows: Sequence[AnyRow], *, with_reasons: bool = False, with_memory: bool = False) -> None:
    """Print results as a table of their main figures. A row may bring a `remark` to go under it."""
    columns = {name: (name, "") for name in ("run_id", "cell", "night")}
    if any(row["training"] != "main" for row in rows):
        columns["training"] = ("training", "")
    columns["step s"] = ("step_time_s", "#.4g")
    if any(row["imported"] for row in rows):
        columns["mean s"] = ("step_time_mean_s", "#.4g")  # an imported run has no median
    columns["tokens/s"] = ("tokens_per_s", ",.0f")
    columns["TFLOP/s/chip"] = ("tflops_per_chip", "#.4g")
    columns["MFU"] = ("mfu", ".1%")
    if any(row["flops_check"] in ("agrees", "disagrees") for row in rows):
        columns["FLOPs check"] = ("flops_check", "")
    if with_memory:
        columns["peak GiB"] = ("peak_gib", ",.1f")
    if any(row["cost_per_billion_tokens"] is not None for row in rows):
        columns["cost/Gtoken"] = ("cost_per_billion_tokens", ",.2f")
    if any("experiment" in row for row in rows):
        columns |= {"experiment": ("experiment", ""), "arm": ("arm", "")}
    shown = (
        {"remark": None, "peak_gib": row["peak_memory_bytes"] and row["peak_memory_bytes"] / 2**30, **row}
        for row in rows
    )
    above = ("cell", "experiment", "FLOPs check", "training")
    print_table(shown, columns, above=above, below=("mean s", "TFLOP/s/chip", "tokens/s"), remark="remark")
    missing = [row for row in rows if with_reasons and row["mfu"] is None and row["steps"]]
    for cell, reason in {row["cell"]: why_no_mfu(row) for row in missing}.items():
        click.echo(plain(f"No MFU for {cell}: {reason}"))
    if any(row["peak_measured"] for row in rows):
        click.echo("On `cpu`, the MFU is against a peak measured on this machine.")


def _text(value: object, spec: str) -> str:
    if value is None:
        return _NULL
    text = format(value, spec).removesuffix(".") if spec.startswith("#") else format(value, spec)
    return " ".join(plain(text).expandtabs(1).splitlines())


def _labelled(line: Line, headings: Sequence[str]) -> str:
    """Join the values that have left the table. A cell's key needs no label, and a null no mention."""
    known = [heading for heading in headings if line[heading] != _NULL]
    return _GAP.join(line[heading] if heading == "cell" else f"{heading}: {line[heading]}" for heading in known)


def _wrapped(text: str, limit: int, indent: str) -> str:
    return textwrap.fill(
        text, limit, initial_indent=indent, subsequent_indent=_GAP, break_long_words=False, break_on_hyphens=False
    )
