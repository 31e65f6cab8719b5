"""What some runs show against others: whether they are slower, and whether their loss is another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal

from bench_core.incidents.comparison import nightly_times, recent_runs
from bench_core.incidents.series import Series, why_maybe_other_work
from bench_core.regression.losses import Curve, loss_change
from bench_core.regression.sequential import Baseline, Shift, Verdict, against_control, against_history
from bench_core.rows import AnyRow, Difference, SeriesRun

Against = Literal["history", "control"]

_SLOW_STEPS_SHARE = 0.05
_SIZES = ("global_batch", "seq_len")


@dataclass(kw_only=True)
class Finding:
    """How one training of a cell compares. Its fields are those of `bench try --json`. None stands for unknown."""

    experiment: str | None = None
    cell: str
    training: str = "main"
    run_ids: list[str] = field(default_factory=list)
    control_run_ids: list[str] = field(default_factory=list)
    against: str
    verdict: Verdict | Literal["failed"] = "undecided"
    change_pct: float | None = None  # of the time that the same work takes
    interval_pct: list[float] | None = None
    step_time_s: float | None = None
    reference_step_time_s: float | None = None
    reference_night: str | None = None  # the last of the history's
    loss_changed: bool | None = None
    loss_reason: str | None = None
    changed: list[Difference] = field(default_factory=list)
    profile: dict[str, Any] | None = None
    steps_show: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_cut_short: bool = False  # by a cancellation or a cap
    has_new_slow_steps: bool = False  # which the median step does not show

    @property
    def shift(self) -> Shift | None:
        """Its change and its interval, if it has a change."""
        if self.change_pct is None:
            return None
        return Shift(self.change_pct, (self.interval_pct[0], self.interval_pct[1]) if self.interval_pct else None)


@dataclass(frozen=True)
class Usual:
    """What a cell's history says of one training."""

    baseline: Baseline
    latest: SeriesRun  # or its whole row
    curves: list[Curve]
    runs: list[SeriesRun]  # the recent ones, oldest first


def usual_of(series: Series, curves: list[Curve]) -> Usual:
    """Give the level at which a series now runs. Each of its recent nights counts once."""
    recent = list(recent_runs(series))
    times = nightly_times(recent)
    nights = len(set(series.nights))
    return Usual(Baseline(median(times), len(times), series.analysis.noise, nights), series.runs[-1], curves, recent)


def work_ratio(before: AnyRow, after: AnyRow) -> float:
    """Give the tokens of a step after, against before. A size that either leaves unknown is taken not to differ."""
    ratio = 1.0
    for name in _SIZES:
        if before[name] and after[name]:
            ratio *= after[name] / before[name]
    return ratio


def fill_in(
    finding: Finding,
    runs: Sequence[AnyRow],
    control: Sequence[AnyRow],
    usual: Usual | None,
    smallest_pct: float,
    limit_pct: float | None,
) -> None:
    """Compare timed results with those of a control, or with none, with what is usual. One of the two must be there."""
    reference = control[-1] if control else usual and usual.latest
    assert reference
    times = [run["step_time_s"] / work_ratio(reference, run) for run in runs]
    curves = [run["losses"] for run in runs if run["losses"]]
    if control:
        control_times = [run["step_time_s"] for run in control]
        shift = against_control(times, control_times, usual.baseline.noise if usual else None)
        finding.reference_step_time_s = median(control_times)
        loss = loss_change([run["losses"] for run in control if run["losses"]], curves, usual.curves if usual else ())
    else:
        assert usual
        shift = against_history(times, usual.baseline)
        finding.reference_step_time_s = usual.baseline.time_s
        finding.reference_night = usual.latest["night"]
        loss = loss_change(usual.curves, curves)
        if curves and not usual.curves:
            loss = loss._replace(reason="The history holds no loss. After an upgrade, `bench recompute` adds it.")
    finding.step_time_s = median(run["step_time_s"] for run in runs)
    finding.change_pct = shift.change_pct
    finding.interval_pct = list(shift.interval_pct) if shift.interval_pct else None
    finding.verdict = shift.verdict(smallest_pct, limit_pct)
    finding.loss_changed, finding.loss_reason = loss
    if (ratio := work_ratio(reference, runs[-1])) != 1:
        finding.warnings.append(f"A step has {ratio:.4g} times the tokens, so the time for a token is compared.")
    if doubt := why_maybe_other_work(reference, runs[-1], _SIZES):
        finding.warnings.append(doubt)
    excess, before = _excess_of_the_mean(runs), _excess_of_the_mean(control or [reference])
    if excess is not None and before is not None and excess - before > _SLOW_STEPS_SHARE:
        finding.has_new_slow_steps = True
        finding.warnings.append(
            f"Some steps are far slower: its mean step is {excess:.0%} above its median, in place of {before:.0%}. "
            "Only the median is compared."
        )
    if not shift.interval_pct:
        finding.warnings.append("The noise is unknown: that takes six nights of history, or repeats with a control.")
    elif len(runs) == 1 and finding.verdict == "slower":
        finding.warnings.append("It is one run, which may have had a bad host.")


def _excess_of_the_mean(runs: Sequence[AnyRow]) -> float | None:
    """Give how far the mean step lies above the median, in the run where that is least."""
    known = (run for run in runs if run.get("step_time_mean_s"))
    return min((max(0, run["step_time_mean_s"] / run["step_time_s"] - 1) for run in known), default=None)
