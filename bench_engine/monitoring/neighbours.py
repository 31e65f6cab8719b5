"""Compare cells with their neighbours: the points of one sweep, and one benchmark on hardware of several sizes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from bench_core.catalogue.hardware import kind_of
from bench_core.incidents.cell_states import why_unsound
from bench_core.incidents.comparison import Estimate
from bench_core.incidents.series import differing, unknown_in_one
from bench_core.mfu.best import best_of
from bench_core.rows import ResultRow
from bench_engine.monitoring.cell_evidence import CellEvidence, evidence_on
from bench_engine.records.queries import latest_results
from resources.services import Services

_ALIKE = ("seq_len", "precision")
_CONTEMPORARY = timedelta(days=30)  # runs further apart differ in their software too


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """One cell's throughput, against that of the smallest hardware of its kind. None stands for unknown."""

    cell: str
    training: str
    night: str
    chips: int | None
    tokens_per_s: float | None
    tokens_per_s_per_chip: float | None
    efficiency: float | None
    against: str | None  # the cell on that hardware
    mfu: float | None
    cost_per_billion_tokens: float | None
    note: str | None


def best_points(services: Services, rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Give the latest result of each sweep's best point that still runs as it should. `rows` are oldest first."""
    project = services.project
    latest = [row for row in latest_results(services, rows) if row["cell"] in project.cells and row["step_time_s"]]
    cells = [project.cells[row["cell"]] for row in latest]
    evidence = evidence_on(services, [row["cell"] for row in latest])
    sweeps = defaultdict(list)
    for row, cell in zip(latest, cells, strict=True):
        still_runs = not why_unsound(evidence.states(cell.key, row["training"]))
        if still_runs and (cell.sweep or cell.point_name):
            sweeps[cell.suite_name, cell.index, cell.hardware, cell.image, row["training"]].append(row)
    return [best_of(points) for points in sweeps.values()]


def scaling(services: Services, rows: Sequence[ResultRow]) -> list[Scaling]:
    """Hold each cell against the one that differs from it only in having the fewest of the same chips.

    A cell stands for its recent nights, as in `bench compare`. `rows` are oldest first.
    """
    latest = latest_results(services, [row for row in rows if row["step_time_s"]])
    return scaling_of(evidence_on(services, [row["cell"] for row in latest]), latest)


def scaling_of(evidence: CellEvidence, latest: Sequence[ResultRow]) -> list[Scaling]:
    """Do as `scaling` does, given the latest result of each cell."""
    estimates = {(each.runs[-1]["run_id"], each.training): evidence.estimate(each) for each in evidence.history.series}
    groups = defaultdict(list)
    for row in latest:
        model, hardware, *rest = row["cell"].split("/")
        estimate = estimates.get((row["run_id"], row["training"]))
        groups[model, row["chip"] or kind_of(hardware), *rest, row["training"]].append(_as_estimated(row, estimate))
    found = []
    for group in groups.values():
        group.sort(key=lambda row: row["chips"] or float("inf"))
        smallest = next((row for row in group if _per_chip(row)), None)
        found += [_scaling(evidence, row, smallest, len(group)) for row in group]
    return found


def _as_estimated(row: ResultRow, estimate: Estimate | None) -> ResultRow:
    """Scale a result's rates to the step time that stands for its cell. Its warnings say only if that is in doubt."""
    speed = row["step_time_s"] / estimate.step_time_s if estimate and row["step_time_s"] else 1
    cost = row["cost_per_billion_tokens"]
    return {
        **row,
        "tokens_per_s": row["tokens_per_s"] and row["tokens_per_s"] * speed,
        "mfu": row["mfu"] and row["mfu"] * speed,
        "cost_per_billion_tokens": cost and cost / speed,
        "warnings": [f"{row['cell']} is by {estimate.basis}."] if estimate and estimate.usual else [],
    }


def _per_chip(row: ResultRow) -> float | None:
    return row["tokens_per_s"] / row["chips"] if row["tokens_per_s"] and row["chips"] else None


def _change_between(evidence: CellEvidence, one: ResultRow, other: ResultRow) -> str | None:
    """Tell of a new level of the later run's cell that began after the earlier run, which may share its cause."""
    earlier, later = sorted((one, other), key=lambda row: row["night"])
    for series in evidence.baselines(later["cell"], later["training"]):
        steady = series.steady_runs
        if series.is_current and len(steady) < len(series.runs) and steady[0]["night"] > earlier["night"]:
            return f"the step time of {series.cell} changed on {steady[0]['night']}"
    return None


def _scaling(evidence: CellEvidence, row: ResultRow, smallest: ResultRow | None, count: int) -> Scaling:
    per_chip = _per_chip(row)
    base = smallest and _per_chip(smallest)
    states = evidence.states(row["cell"], row["training"])
    notes = [
        *(each.reason for each in states if not each.is_sound),
        *(row["mismatches"] or ()),
    ]
    if smallest and smallest is not row and why_unsound(evidence.states(smallest["cell"], row["training"])):
        notes.append(f"The figure of the smallest, {smallest['cell']}, does not stand today.")
    notes += dict.fromkeys([*row["warnings"], *(smallest["warnings"] if smallest else ())])
    if not per_chip or not smallest:
        notes.append("Its tokens a second or its chips are unknown. `bench explain` says why.")
    elif abs(date.fromisoformat(row["night"]) - date.fromisoformat(smallest["night"])) > _CONTEMPORARY:
        notes.append(
            f"Its efficiency is unknown: it last ran on {row['night']}, and the smallest on {smallest['night']}."
        )
        base = None
    elif change := _change_between(evidence, row, smallest):
        notes.append(f"Its efficiency is unknown: {change}, and the other has not run since.")
        base = None
    elif unlike := differing(row, smallest, _ALIKE):
        notes.append(f"It differs from the smallest in {' and '.join(unlike)} too.")
    elif unknown := unknown_in_one(row, smallest, _ALIKE):
        notes.append(f"Its {' and '.join(unknown)}, or the smallest's, is unknown, so they may differ in that too.")
    elif count == 1:
        notes.append("No other size of this chip has a result.")
    return Scaling(
        cell=row["cell"],
        training=row["training"],
        night=row["night"],
        chips=row["chips"],
        tokens_per_s=row["tokens_per_s"],
        tokens_per_s_per_chip=per_chip,
        efficiency=per_chip / base if per_chip and base else None,
        against=smallest["cell"] if smallest else None,
        mfu=row["mfu"],
        cost_per_billion_tokens=row["cost_per_billion_tokens"],
        note=" ".join(filter(None, notes)) or None,
    )
