"""`bench compare`: two runs or cells, and how sure their difference is."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli import completion
from bench_cli.gate import Gating, gate_options
from bench_cli.options import json_option, services_to_read
from bench_cli.output import plain, print_json, print_labelled

if TYPE_CHECKING:
    from bench_engine.monitoring.comparison import Comparison, Side


@click.command()
@click.argument("a", shell_complete=completion.cells_and_runs)
@click.argument("b", shell_complete=completion.cells_and_runs)
@json_option
@gate_options
def compare(a: str, b: str, as_json: bool, gating: Gating) -> None:
    """Compare the speed and the loss of two runs or cells.

    A and B are each a run id, or a cell, which stands for its recent runs. Two globs such as '*/stable' and
    '*/nightly' compare each cell with its counterpart.
    """
    from bench_core.regression.analysis import SMALLEST
    from bench_engine.monitoring import comparison

    services = services_to_read()
    project = services.project
    gating.check(project)
    found = comparison.compare(services, a, b)
    if as_json:
        print_json([asdict(each) for each in found])
    elif not gating.as_markdown:
        for each in found:
            _print(each)
    findings = []
    for each in found:
        cell = project.cells.get(each.b.cell)
        smallest_pct = cell.suite.smallest_slowdown_pct if cell else 100 * SMALLEST
        findings.append(each.finding(smallest_pct, gating.gate.limit_pct))
    name = ["compare", *(each.cell for each in findings)]  # a run id would be another on the next push
    has_passed = gating.conclude(project, findings, name, f"A is {a}, and B is {b}")
    click.get_current_context().exit(0 if has_passed else 1)


def _print(found: "Comparison") -> None:
    from bench_core.incidents.differences import describe
    from bench_core.incidents.finding_text import loss_text
    from bench_core.incidents.step_patterns import where_it_went

    heading = f"B's steps take {abs(found.change_pct):.2f}% {'longer' if found.change_pct >= 0 else 'less time'}"
    if (interval := found.interval_pct) and found.significant is not None:
        heading += f" (95% interval {interval[0]:+.2f}% to {interval[1]:+.2f}%)"
        if not found.significant:
            heading += ", which is within the noise"
    if found.training != "main":
        heading += f", in {found.training}"
    is_other_work = found.a.hardware != found.b.hardware or found.work_ratio != 1
    if is_other_work and found.throughput_change_pct is not None:
        lead = f"B trains on {1 + found.throughput_change_pct / 100:.3g} times A's tokens a second"
        if found.efficiency and found.a.hardware != found.b.hardware:
            lead += f", with {found.efficiency:.1%} of A's for each chip"
        click.secho(lead, bold=True)
        print_labelled([("step time", heading)])
    else:
        click.secho(plain(heading), bold=True)
    if found.why_undecided:
        click.echo(plain(f"  Whether that is noise is unknown. {found.why_undecided}"))
    _print_side("A", found.a)
    _print_side("B", found.b)
    print_labelled([("loss", f"{loss_text(found.loss_changed)}. {found.loss_reason}")])
    print_labelled(("time", each) for each in where_it_went(found.profile, found.steps_show))
    print_labelled(("differs", describe(each)) for each in found.changed)
    print_labelled(("warning", each) for each in found.warnings)


def _print_side(label: str, side: "Side") -> None:
    which = f"the median of {side.runs} runs to {side.night}" if side.runs > 1 else f"run {side.run_id}"
    figures = f"{side.step_time_s:.5g} s"
    if side.mfu:
        figures += f", MFU {side.mfu:.2%}"
    if side.tokens_per_s:
        figures += f", {side.tokens_per_s:,.0f} tokens/s"
    if side.cost_per_billion_tokens is not None:
        figures += f", {side.cost_per_billion_tokens:,.2f} for a billion tokens"
    print_labelled([(label, f"{figures}: {side.cell}, {which}"), ("", f"uncertainty from {side.basis}")])
