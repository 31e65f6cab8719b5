"""`bench report`: one HTML file."""

from pathlib import Path

import click

from bench_cli.options import load_history
from bench_core.whole_file import write_whole


@click.command()
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True, metavar="FILE"
)
def report(out: Path) -> None:
    """Write the report, as one HTML file that works offline."""
    from bench_engine.monitoring.report import Report

    html = Report(load_history()).html()
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out.resolve() if out.is_symlink() and out.is_file() else out, [html.encode()])
    click.echo(f"Wrote {out.resolve().as_uri()}")
