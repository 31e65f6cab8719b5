"""Compare the step times of two runs or cells, and list what else differs between them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, cast

from bench_core.errors import BadInput
from bench_core.incidents.comparison import (
    Estimate,
    change_pct,
    estimate,
    estimate_today,
    is_beyond_noise,
    with_margin_from_steps,
)
from bench_core.incidents.differences import differences
from bench_core.incidents.findings import Finding, work_ratio
from bench_core.incidents.numerics import LossHistory
from bench_core.incidents.series import BASELINE, Series, why_maybe_other_work, why_other_work
from bench_core.regression.losses import Curve, loss_change
from bench_core.regression.sequential import Shift
from bench_core.rows import Difference, ResultRow, SeriesRun
from bench_engine.monitoring.breakdowns import ComparedRuns, breakdowns_of
from bench_engine.monitoring.cell_evidence import CellEvidence, evidence_on
from bench_engine.monitoring.history import History
from bench_engine.monitoring.runs import facts_of
from bench_engine.records.queries import latest_results, results_of_runs, selected_rows
from resources.services import Services
from resources.warehouse.schema import RESULTS

_NOISE_UNKNOWN = "Telling the noise between runs takes six nights of each cell."

Results = dict[str, list[ResultRow]]  # those of one run of each cell, by its key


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
    hardware: str
    chips: int | None
    cost_per_billion_tokens: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How one training's step time changes from A to B. Its fields are those of `bench compare --json`."""

    training: str
    a: Side
    b: Side
    change_pct: float
    interval_pct: list[float] | None  # at 95%; None where a side's uncertainty is unknown
    significant: bool | None
    why_undecided: str | None  # where `significant` is None
    usual_change_pct: float  # over recent nights, also where a latest night contradicts them
    usual_interval_pct: list[float] | None
    changed: list[Difference]
    profile: dict[str, Any] | None
    steps_show: list[str]
    warnings: list[str]
    loss_changed: bool | None
    loss_reason: str
    work_ratio: float  # the tokens of B's step, against A's
    throughput_change_pct: float | None  # of the tokens a second
    efficiency: float | None  # B's tokens a second for each chip, as a fraction of A's

    def finding(self, smallest_pct: float, limit_pct: float | None) -> Finding:
        """Give it as a gate takes it, which is by the time for a token."""

        def for_a_token(pct: float) -> float:
            return (100 + pct) / self.work_ratio - 100

        def shift_of(change: float, ends: list[float] | None) -> Shift:
            return Shift(for_a_token(change), (for_a_token(ends[0]), for_a_token(ends[1])) if ends else None)

        shift = shift_of(self.change_pct, self.interval_pct)
        usual = shift_of(self.usual_change_pct, self.usual_interval_pct)
        if limit_pct is not None and shift.change_pct > limit_pct and usual.exceeds(limit_pct):
            shift = usual  # one odd night does not excuse a slowdown that the others show too
        interval = list(shift.interval_pct) if shift.interval_pct else None
        if self.significant is None and limit_pct is not None and not shift.exceeds(limit_pct):
            interval = None  # a run's own steps cannot rule a slowdown out
        doubts = [self.why_undecided] if self.why_undecided else []
        if self.efficiency and self.a.hardware != self.b.hardware:
            doubts.insert(
                0, f"On {self.b.hardware}, a chip has {self.efficiency:.1%} of the throughput of {self.a.hardware}'s."
            )
        return Finding(
            cell=self.b.cell,
            training=self.training,
            run_ids=[self.b.run_id],
            against="A",
            verdict=shift.verdict(smallest_pct, limit_pct) if self.significant is not None else "undecided",
            change_pct=shift.change_pct,
            interval_pct=interval,
            step_time_s=self.b.step_time_s,
            reference_step_time_s=self.a.step_time_s,
            loss_changed=self.loss_changed,
            loss_reason=self.loss_reason,
            changed=self.changed,
            profile=self.profile,
            steps_show=self.steps_show,
            warnings=[*self.warnings, *doubts],
        )


def compare(services: Services, a: str, b: str) -> list[Comparison]:
    """Compare each training that A and B share. Each is a run id, or a selector.

    A cell stands for its recent runs. Where both have a single training, the two are compared whatever their names.
    """
    first = _timed_results(services, a)
    second = _timed_results(services, b)
    if len(first) != 1 or len(second) != 1:
        cell_pairs = _counterparts(a, first, b, second)
    else:
        cell_pairs = list(zip(first.values(), second.values(), strict=True))
    pairs: list[tuple[ResultRow, ResultRow]] = []
    for ones, others in cell_pairs:
        if len(ones) == len(others) == 1:
            pairs.append((ones[0], others[0]))
        else:
            pairs += [(one, other) for one in ones for other in others if one["training"] == other["training"]]
    if not pairs:
        raise BadInput(f"{a} and {b} have no training of the same name.")
    evidence = evidence_on(services, [*first, *second])
    return [_comparison(evidence, a, one, b, other) for one, other in pairs]


def _timed_results(services: Services, name: str) -> Results:
    """Find the results with a step time of that run, or of the latest run that has any of each selected cell."""
    if rows := results_of_runs(services, [name]):
        timed = [row for row in rows if row["step_time_s"]]
    else:
        rows = selected_rows(services, RESULTS, [name], None)
        timed = latest_results(services, [row for row in rows if row["step_time_s"]])
    if not timed:
        raise BadInput(f"{name!r} is no run or cell with a measured step time. `bench results --json` lists them.")
    by_cell = defaultdict(list)
    for row in timed:
        by_cell[row["cell"]].append(row)
    return by_cell


def _counterparts(a: str, first: Results, b: str, second: Results) -> list[tuple[list[ResultRow], list[ResultRow]]]:
    """Pair the cells of two selections, such as `*/stable` and `*/nightly`, by the parts of their keys that vary."""
    parts = [[dict(enumerate(key.split("/"))) for key in side] for side in (first, second)]
    varying = sorted({at for side in parts for key in side for at in key if any(key[at] != k.get(at) for k in side)})
    ones, others = (
        {tuple(key.get(at) for at in varying): rows for key, rows in zip(keys, side.values(), strict=True)}
        for keys, side in zip(parts, (first, second), strict=True)
    )
    pairs = [(rows, others[shared]) for shared, rows in ones.items() if shared in others]
    pairs = [(one, other) for one, other in pairs if one[0]["cell"] != other[0]["cell"]]
    if not pairs or min(len(first), len(second)) == 1:
        name, side = (a, first) if len(first) > 1 else (b, second)
        raise BadInput(
            f"{name!r} matches {len(side)} cells, which the other side does not mirror. Give one key, such as "
            f"{next(iter(side))}, or two globs such as '*/stable' and '*/nightly'."
        )
    return pairs


def _comparison(evidence: CellEvidence, name_a: str, a: ResultRow, name_b: str, b: ResultRow) -> Comparison:
    history = evidence.history
    side_a, estimate_a = _side(history, name_a, a)
    side_b, estimate_b = _side(history, name_b, b)
    change, interval = change_pct(estimate_a, estimate_b)
    usual_change, usual_interval = change_pct(estimate_a.usual or estimate_a, estimate_b.usual or estimate_b)
    facts = facts_of(history.services, [[a, b]])
    warnings = []
    if reason := why_other_work(a, b, ("model", "chip", *BASELINE)):
        warnings.append(reason)
    if doubt := why_maybe_other_work(a, b, ("chip", *BASELINE)):
        warnings.append(doubt)
    switching = {row["cell"] for row in (a, b) if (series := _series_of(history, row)) and series.analysis.switching}
    warnings += [
        f"{cell} switches between two levels, so a difference may only be the level at which its runs landed."
        for cell in sorted(switching)
    ]
    for name, row in ((name_a, a), (name_b, b)):
        states = evidence.states(row["cell"], row["training"]) if name != row["run_id"] else []
        if hidden := [each.reason for each in states if not each.is_sound or each.name in ("suspect", "missed")]:
            warnings.append(" ".join([f"The figure of {row['cell']} may not hold today.", *hidden]))
    usual = _curves(history, a, as_a_cell=True) if name_a == a["run_id"] else []
    curves = [_curves(history, row, as_a_cell=name != row["run_id"]) for name, row in ((name_a, a), (name_b, b))]
    loss = loss_change(curves[0], curves[1], like_before=usual)
    throughput = side_a.tokens_per_s and side_b.tokens_per_s and side_b.tokens_per_s / side_a.tokens_per_s
    significant = is_beyond_noise(estimate_a, estimate_b)
    why_undecided = _NOISE_UNKNOWN if significant is None else None
    if unsettled := [side.cell for side, each in ((side_a, estimate_a), (side_b, estimate_b)) if each.usual]:
        why_undecided = f"The latest night of {' and of '.join(unsettled)} is unlike those before, and may not last."
    before, after = (_runs_of(history, name, row) for name, row in ((name_a, a), (name_b, b)))
    sides = ComparedRuns(before=before[::-1], after=after[::-1], change=change / 100, is_certain=bool(significant))
    return Comparison(
        **breakdowns_of(history.services, [sides])[0],
        loss_changed=loss.changed,
        loss_reason=loss.reason,
        work_ratio=work_ratio(a, b),
        throughput_change_pct=100 * (throughput - 1) if throughput else None,
        efficiency=throughput * a["chips"] / b["chips"] if throughput and a["chips"] and b["chips"] else None,
        training=a["training"],
        a=side_a,
        b=side_b,
        change_pct=change,
        interval_pct=interval,
        significant=significant,
        why_undecided=why_undecided,
        usual_change_pct=usual_change,
        usual_interval_pct=usual_interval,
        changed=differences(facts[a["run_id"], a["training"]], facts[b["run_id"], b["training"]]),
        warnings=warnings,
    )


def _curves(history: History, result: ResultRow, as_a_cell: bool) -> list[Curve]:
    """Give the loss curves that stand for a result's series now, or only the result's own."""
    if as_a_cell and (series := _series_of(history, result)):
        return LossHistory(series, history.accepted).curves
    return [result["losses"]] if result["losses"] else []


def _series_of(history: History, result: ResultRow) -> Series | None:
    wanted = (result["cell"], result["training"], [result[each] for each in BASELINE])
    return next((each for each in history.series if (each.cell, each.training, each.baseline) == wanted), None)


def _runs_of(history: History, name: str, result: ResultRow) -> list[SeriesRun]:
    """Give the runs that `name` stands for, oldest first: a cell's recent ones, or the one that it names."""
    series = _series_of(history, result)
    return list(estimate_today(series)[1]) if series and name != result["run_id"] else [cast(SeriesRun, result)]


def _side(history: History, name: str, result: ResultRow) -> tuple[Side, Estimate]:
    """Estimate the step time of what `name` stands for, and scale the result's rates to that time."""
    run = cast(SeriesRun, result)
    series = _series_of(history, result)
    estimated = estimate_today(series)[0] if series and name != result["run_id"] else estimate(series, [run])
    if not estimated.knows_noise and not estimated.usual and estimated.runs == 1:
        estimated = with_margin_from_steps(estimated, result)

    def scaled(rate: float | None) -> float | None:
        return None if rate is None else rate * run["step_time_s"] / estimated.step_time_s

    cost = result["cost_per_billion_tokens"]
    side = Side(
        cell=result["cell"],
        run_id=result["run_id"],
        night=result["night"],
        step_time_s=estimated.step_time_s,
        runs=estimated.runs,
        basis=estimated.basis,
        tokens_per_s=scaled(result["tokens_per_s"]),
        mfu=scaled(result["mfu"]),
        hardware=result["hardware"],
        chips=result["chips"],
        cost_per_billion_tokens=cost and cost * estimated.step_time_s / run["step_time_s"],
    )
    return side, estimated
