"""`bench compare`: two runs or cells, and how sure their difference is."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from bench_cli.options import json_option, load_services
from bench_cli.output import plain, print_json, print_labelled
from bench_core.errors import BadInput
from resources.warehouse import Row
from resources.warehouse.schema import RESULTS

if TYPE_CHECKING:
    from bench_engine.monitoring.history import History
    from resources.services import Services


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def compare(a: str, b: str, as_json: bool) -> None:
    """Compare the step times of two runs or cells.

    A and B are each a run id, or a cell, which stands for its recent runs.
    """
    from bench_engine.monitoring.history import History

    services = load_services()
    first, second = _rows(services, a), _rows(services, b)
    pairs = [(one, other) for one in first for other in second if one["training"] == other["training"]]
    if not (pairs := pairs or [(first[0], second[0])] * (len(first) == len(second) == 1)):
        raise BadInput(f"{a} and {b} have no training of the same name.")
    history = History(services, cell=[first[0]["cell"], second[0]["cell"]])
    found = [_compared(history, (a, b), pair) for pair in pairs]
    if as_json:
        print_json(found)
    else:
        for each in found:
            _print(each)


def _rows(services: "Services", name: str) -> list[Row]:
    """Of that run, or of that cell's latest."""
    warehouse = services.warehouse
    rows = warehouse.rows(RESULTS, run_id=name) or warehouse.rows(RESULTS, cell=name)
    if not rows and ("/" in name or name in services.project.suites):
        cell, *others = services.project.select([name])
        if others:
            raise BadInput(f"{name!r} matches {len(others) + 1} cells. Give one key, such as {cell.key}")
        rows = warehouse.rows(RESULTS, cell=cell.key)
    if not (rows := [row for row in rows if row["step_time_s"]]):
        raise BadInput(f"{name!r} is no run or cell with a measured step time. `bench results --json` lists them.")
    return [row for row in rows if row["run_id"] == rows[-1]["run_id"]]


def _compared(history: "History", names: tuple[str, str], rows: tuple[Row, Row]) -> dict[str, Any]:
    from bench_core.incidents.comparison import change_pct, estimate
    from bench_core.incidents.differences import differences
    from bench_core.incidents.series import BASELINE

    keys = [(row["run_id"], row["training"]) for row in rows]
    series = [next(s for s in history.series if any((r["run_id"], s.training) == key for r in s.runs)) for key in keys]
    estimates = [estimate(s, row, name != row["run_id"]) for s, row, name in zip(series, rows, names, strict=True)]
    change, interval = change_pct(*estimates)
    sides = []
    for row, each in zip(rows, estimates, strict=True):
        rates = {
            name: row[name] and row[name] * row["step_time_s"] / each.step_time_s for name in ("tokens_per_s", "mfu")
        }
        known = {name: row[name] for name in ("cell", "run_id", "night")}
        sides.append(known | {name: value for name, value in asdict(each).items() if name != "margin"} | rates)
    unlike = [name for name in ("model", "chip", *BASELINE) if rows[0][name] != rows[1][name]]
    facts = history.facts(rows)
    return {
        "training": rows[0]["training"],
        "a": sides[0],
        "b": sides[1],
        "change_pct": change,
        "interval_pct": interval,
        "significant": interval and not interval[0] <= 0 <= interval[1],
        "changed": differences(facts[keys[0]], facts[keys[1]]),
        "warnings": [f"They differ in {', '.join(unlike)}, so their steps are not the same work."] * bool(unlike),
    }


def _print(found: dict[str, Any]) -> None:
    from bench_core.incidents.differences import describe

    change, interval = found["change_pct"], found["interval_pct"]
    heading = f"B's steps take {abs(change):.2f}% {'longer' if change >= 0 else 'less time'}"
    if interval:
        heading += f" (95% interval {interval[0]:+.2f}% to {interval[1]:+.2f}%)"
        heading += ", which is within the noise" * (not found["significant"])
    click.secho(plain(heading + f", in {found['training']}" * (found["training"] != "main")), bold=True)
    for label in "AB":
        side = found[label.lower()]
        which = f"the median of {side['runs']} runs to {side['night']}" if side["runs"] > 1 else f"run {side['run_id']}"
        figures = f"{side['step_time_s']:.5g} s" + (f", MFU {side['mfu']:.2%}" if side["mfu"] else "")
        print_labelled([(label, f"{figures}: {side['cell']}, {which}"), ("", f"uncertainty from {side['basis']}")])
    print_labelled(
        [*(("differs", describe(each)) for each in found["changed"]), *(("warning", w) for w in found["warnings"])]
    )
