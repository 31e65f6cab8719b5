"""What is usual for some cells, and how new results stand against that."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import cast

from bench_core.incidents.findings import Finding, Usual, fill_in, usual_of
from bench_core.incidents.numerics import LossHistory
from bench_core.incidents.series import BASELINE, Series
from bench_core.rows import ResultRow, SeriesRun
from bench_engine.monitoring.breakdowns import add_to_finding
from bench_engine.monitoring.history import History
from bench_engine.monitoring.runs import rows_of
from resources.services import Services
from resources.warehouse.schema import RESULTS

BASELINE_SPAN = timedelta(days=365)


def history_up_to(services: Services, cells: Sequence[str], first_night: str, last_night: str) -> History:
    """Open some cells' history, from a year before a night."""
    since = str(date.fromisoformat(first_night) - BASELINE_SPAN)
    return History(services, forgiving=True, cell=sorted(set(cells)), nights=(since, last_night))


def usual_now(history: History, cell: str) -> dict[str, Usual]:
    """Give what is usual now for each training of a cell, with the whole row of its latest run."""
    found = {each.training: _usual(history, each) for each in history.series if each.cell == cell and each.is_current}
    for row in rows_of(history.services, RESULTS, [each.latest for each in found.values()]):
        if (usual := found.get(row["training"])) and usual.latest["run_id"] == row["run_id"]:
            found[row["training"]] = replace(usual, latest=cast(SeriesRun, row))
    return found


def against_baselines(services: Services, rows: Sequence[ResultRow], limit_pct: float | None) -> list[Finding]:
    """Compare each result with the nights before its own in its series, or if that is new, in the cell's last one."""
    if not rows:
        return []
    nights = [row["night"] for row in rows]
    history = history_up_to(services, [row["cell"] for row in rows], min(nights), max(nights))
    of_training = defaultdict(list)
    for series in history.series:
        of_training[series.cell, series.training].append(series)
    findings = []
    for row in rows:
        finding = Finding(cell=row["cell"], training=row["training"], run_ids=[row["run_id"]], against="history")
        finding.step_time_s = row["step_time_s"]
        findings.append(finding)
        earlier = _series_before(of_training[row["cell"], row["training"]], row)
        if earlier and row["step_time_s"]:
            usual = _usual(history, earlier)
            fill_in(finding, [row], [], usual, 100 * earlier.smallest, limit_pct)
            if finding.verdict == "slower":
                add_to_finding(services, finding, usual.runs, [row])
        else:
            finding.warnings.append("It has no earlier night." if row["step_time_s"] else "It has no step time.")
    return findings


def _series_before(candidates: Sequence[Series], row: ResultRow) -> Series | None:
    cut = [replace(each, runs=each.runs[: bisect_left(each.nights, row["night"])]) for each in candidates]
    cut = [
        each for each in cut if each.runs and not each.runs[-1]["outdated"] and each.runs[0]["chips"] == row["chips"]
    ]
    baseline = [row[name] for name in BASELINE]
    return max(cut, key=lambda each: (each.baseline == baseline, each.runs[-1]["night"]), default=None)


def _usual(history: History, series: Series) -> Usual:
    return usual_of(series, LossHistory(series, history.accepted).curves)
