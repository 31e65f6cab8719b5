"""Compare the step times of two runs or cells, and list what else differs between them."""

from dataclasses import dataclass

from bench_core.errors import BadInput
from bench_core.incidents.comparison import Estimate, change_pct, estimate
from bench_core.incidents.differences import differences
from bench_core.incidents.series import BASELINE, Series
from bench_core.rows import Difference, ResultRow, SeriesRun
from bench_engine.monitoring.history import History
from resources.services import Services
from resources.warehouse.schema import RESULTS


@dataclass(frozen=True, kw_only=True)
class Side:
    """One of the two things compared: a run, or a cell's recent runs up to that run."""

    cell: str
    run_id: str
    night: str
    step_time_s: float
    runs: int
    basis: str  # where its uncertainty comes from
    tokens_per_s: float | None
    mfu: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How one training's step time changes from A to B. Its fields are those of `bench compare --json`."""

    training: str
    a: Side
    b: Side
    change_pct: float
    interval_pct: list[float] | None  # at 95%; None where a side's uncertainty is unknown
    significant: bool | None
    changed: list[Difference]
    warnings: list[str]


def compare(services: Services, a: str, b: str) -> list[Comparison]:
    """Compare each training that A and B share. Each is a run id, or a cell, which stands for its recent runs.

    Where both have a single training, the two are compared whatever their names.
    """
    first = _timed_results(services, a)
    second = _timed_results(services, b)
    if len(first) == len(second) == 1:
        pairs = [(first[0], second[0])]
    else:
        pairs = [(one, other) for one in first for other in second if one["training"] == other["training"]]
    if not pairs:
        raise BadInput(f"{a} and {b} have no training of the same name.")
    history = History(services, cell=[first[0]["cell"], second[0]["cell"]])
    return [_comparison(history, a, one, b, other) for one, other in pairs]


def _timed_results(services: Services, name: str) -> list[ResultRow]:
    """Find the results with a step time of that run, or of that cell's latest run that has any."""
    warehouse = services.warehouse
    rows = warehouse.rows(RESULTS, run_id=name) or warehouse.rows(RESULTS, cell=name)
    if not rows and ("/" in name or name in services.project.suites):
        cell, *others = services.project.select([name])
        if others:
            raise BadInput(f"{name!r} matches {len(others) + 1} cells. Give one key, such as {cell.key}")
        rows = warehouse.rows(RESULTS, cell=cell.key)
    timed = [row for row in rows if row["step_time_s"]]
    if not timed:
        raise BadInput(f"{name!r} is no run or cell with a measured step time. `bench results --json` lists them.")
    return [row for row in timed if row["run_id"] == timed[-1]["run_id"]]


def _comparison(history: History, name_a: str, a: ResultRow, name_b: str, b: ResultRow) -> Comparison:
    side_a, estimate_a = _side(history, name_a, a)
    side_b, estimate_b = _side(history, name_b, b)
    change, interval = change_pct(estimate_a, estimate_b)
    facts = history.facts([a, b])
    warnings = []
    if unlike := [name for name in ("model", "chip", *BASELINE) if a.get(name) != b.get(name)]:
        warnings.append(f"They differ in {', '.join(unlike)}, so their steps are not the same work.")
    return Comparison(
        training=a["training"],
        a=side_a,
        b=side_b,
        change_pct=change,
        interval_pct=interval,
        significant=None if interval is None else not interval[0] <= 0 <= interval[1],
        changed=differences(facts[a["run_id"], a["training"]], facts[b["run_id"], b["training"]]),
        warnings=warnings,
    )


def _side(history: History, name: str, result: ResultRow) -> tuple[Side, Estimate]:
    """Estimate the step time of what `name` stands for, and scale the result's rates to that time."""
    series, run = _place_of(history, result)
    estimated = estimate(series, run, result, whole_cell=name != result["run_id"])

    def scaled(rate: float | None) -> float | None:
        return None if rate is None else rate * run["step_time_s"] / estimated.step_time_s

    side = Side(
        cell=result["cell"],
        run_id=result["run_id"],
        night=result["night"],
        step_time_s=estimated.step_time_s,
        runs=estimated.runs,
        basis=estimated.basis,
        tokens_per_s=scaled(result["tokens_per_s"]),
        mfu=scaled(result["mfu"]),
    )
    return side, estimated


def _place_of(history: History, result: ResultRow) -> tuple[Series, SeriesRun]:
    return next(
        (series, run)
        for series in history.series
        for run in series.runs
        if run["run_id"] == result["run_id"] and series.training == result["training"]
    )
