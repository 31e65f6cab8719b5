"""`bench report`: one HTML file."""

from pathlib import Path

import click

from bench_cli.incidents import load_history


@click.command()
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True, metavar="FILE"
)
def report(out: Path) -> None:
    """Write the report, as one HTML file that works offline."""
    from bench_engine.monitoring.report import report_html

    html = report_html(load_history())
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(html, encoding="utf-8")
    click.echo(f"Wrote {out.resolve().as_uri()}")
