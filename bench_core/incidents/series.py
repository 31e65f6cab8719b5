"""Sort results into series that can be compared, and find the episodes in which each was slower."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Final, cast

import numpy as np

from bench_core.columnar import Mask, Rows
from bench_core.incidents import Status
from bench_core.regression.analysis import FOUND, SMALLEST, Analysis, Change, StepTimes, analyse_all
from bench_core.regression.drifts import LEFT_OVER
from bench_core.rows import AnyRow, ResultRow, SeriesRun

if TYPE_CHECKING:  # the benchmark of the detectors runs where only NumPy is installed
    from bench_core.cell import Cell

BASELINE: Final = ("global_batch", "seq_len", "precision", "chips")  # the runs of one series agree in these
COLUMNS = tuple(SeriesRun.__annotations__)

MOST_RERUNS = 2  # two bad runs in a row are too common to page for, where the noise hides how alike they are

_ABSENT_NIGHTS = 3  # with results of its cell, after which a training or a baseline is taken to be gone for good


@dataclass(eq=False)
class Series:
    """The runs of one cell and training with one batch, sequence, precision and chip count, oldest first."""

    cell: str
    training: str
    runs: Rows[SeriesRun]
    is_current: bool = True  # it holds the latest run of its cell and training, and is not retired
    retired_because: str | None = None  # set once no further run of it is expected
    smallest: float = SMALLEST  # the least slowdown that counts, as a fraction

    @property
    def baseline(self) -> list[int | str | None]:
        """Its values of `BASELINE`."""
        first = self.runs[0]
        return [first[name] for name in BASELINE]

    @cached_property
    def nights(self) -> list[str]:
        """The night of each run."""
        return self.runs.column("night")

    @cached_property
    def times_s(self) -> list[float]:
        """The step time of each run."""
        return self.runs.column("step_time_s")

    @cached_property
    def analysis(self) -> Analysis:
        """The changes in its step times, and their noise. The runs of one night count as one sample."""
        return analyse_all([_step_times(self)])[0]

    @cached_property
    def episodes(self) -> list["Episode"]:
        """The stretches in which it was slower."""
        return list(_episodes(self))

    @property
    def steady_runs(self) -> Rows[SeriesRun]:
        """The runs since its last change."""
        return self.runs[max((c.at for c in self.analysis.changes if c.evidence >= FOUND), default=0) :]


@dataclass(eq=False)
class Episode:
    """A stretch of runs in which one series was slower than before, or kept switching between two levels."""

    series: Series
    change: Change
    status: Status
    end: int  # the index after its last run
    switches: bool = False  # then its change leads from the fast level to the slow one, as they were at first

    @cached_property
    def last_good(self) -> SeriesRun:
        """The run before it began."""
        return self.series.runs[self.change.at - 1]

    @cached_property
    def first_slow(self) -> SeriesRun:
        """The run with which it began."""
        return self.series.runs[self.change.at]

    @property
    def runs(self) -> Rows[SeriesRun]:
        """Its runs, oldest first."""
        return self.series.runs[self.change.at : self.end]

    @property
    def good_runs(self) -> Rows[SeriesRun]:
        """The runs at the level that it left, the nearest to its start first."""
        if self.switches:
            return self.series.runs.where(~self._are_at_the_slow_level(self.series.runs))[::-1]
        at = self.change.at
        since = max((c.at for c in self.series.analysis.changes if c.at < at and c.evidence >= FOUND), default=0)
        return self.series.runs[since:at][::-1]

    @property
    def slow_runs(self) -> Rows[SeriesRun]:
        """Those of its runs that show it best first: a step's earliest, and a drift's or a switching's latest."""
        if self.switches:
            return self.runs.where(self._are_at_the_slow_level(self.runs))[::-1]
        if self.change.is_drift:
            return self.runs[::-1]
        until = (c.at for c in self.series.analysis.changes if self.change.at < c.at < self.end and c.evidence >= FOUND)
        return self.series.runs[self.change.at : min(until, default=self.end)]

    def _are_at_the_slow_level(self, runs: Rows[SeriesRun]) -> Mask:
        halfway_s = (self.series.analysis.level or self.change.before) * (1 + self.change.size / 2)
        return np.array(runs.column("step_time_s")) > halfway_s

    @property
    def level(self) -> float:
        """The slow step time, less any part that has since been won back."""
        if self.switches or self.change.is_drift:
            return self.change.after
        later = [
            each.after
            for each in self.series.analysis.changes
            if each.at > self.change.at and each.evidence >= FOUND and not each.is_drift
        ]
        return min(self.change.after, later[-1]) if later and self.status != "resolved" else self.change.after

    @property
    def size(self) -> float:
        """How much slower it is, as a fraction."""
        return self.level / self.change.before - 1

    @property
    def recovery_s(self) -> float:
        """The step time to which the series must return for the episode to be resolved."""
        return _recovery_s(self.series, self.change)

    @property
    def wants_a_rerun(self) -> bool:
        """Whether it is a suspect with so few runs that one more could confirm or clear it."""
        if self.switches:
            return False
        return self.status == "suspect" and self.series.is_current and self.end - self.change.at <= MOST_RERUNS


def series_of(results: Rows[ResultRow], cells: Mapping[str, "Cell"]) -> list[Series]:
    """Sort results, oldest first, into series. They need only `COLUMNS`. `cells` are those that the suites have now.

    A failure has no result, and an imported run has no median, so neither enters a series.
    """
    timed = cast(Rows[SeriesRun], results.having("step_time_s"))
    latest_runs = {}  # of each cell and training
    nights: dict[str, set[str]] = defaultdict(set)  # of each cell
    for runs in timed.grouped("cell", "training"):
        last = runs[-1]
        latest_runs[last["cell"], last["training"]] = last
        nights[last["cell"]].update(runs.column("night"))
    recent = {cell: sorted(own)[-_ABSENT_NIGHTS:] for cell, own in nights.items()}
    found = []
    for runs in timed.grouped("cell", "training", *BASELINE):
        last = runs[-1]
        series = Series(last["cell"], last["training"], runs)
        latest = latest_runs[series.cell, series.training]
        if cell := cells.get(series.cell):
            series.smallest = cell.suite.smallest_slowdown_pct / 100
        if not cell:
            series.retired_because = left_its_suite(series.cell)
        elif last["night"] not in recent[series.cell]:
            series.retired_because = _what_replaced(series, latest)
        series.is_current = all(last[name] == latest[name] for name in BASELINE) and not series.retired_because
        found.append(series)
    return found


def analyse_together(series: Sequence[Series]) -> None:
    """Work out the `analysis` of many series, which is faster than leaving it to each."""
    for each, analysis in zip(series, analyse_all(map(_step_times, series)), strict=True):
        each.analysis = analysis


def _step_times(series: Series) -> StepTimes:
    return StepTimes(series.times_s, series.smallest, series.nights)


def differing(one: AnyRow, other: AnyRow, names: Iterable[str]) -> list[str]:
    """Pick those of some facts in which two runs are known to differ."""
    return [name for name in names if one.get(name) and other.get(name) and one[name] != other[name]]


def unknown_in_one(one: AnyRow, other: AnyRow, names: Iterable[str]) -> list[str]:
    """Pick those of some facts that only one of two runs is known to have."""
    return [name for name in names if bool(one.get(name)) != bool(other.get(name))]


def why_other_work(one: AnyRow, other: AnyRow, names: Iterable[str]) -> str | None:
    """Say that two runs' steps are not the same work, if they differ in any of some facts."""
    unlike = differing(one, other, names)
    return f"They differ in {', '.join(unlike)}, so their steps are not the same work." if unlike else None


def why_maybe_other_work(one: AnyRow, other: AnyRow, names: Iterable[str]) -> str | None:
    """Say that they may not be, if only one is known to have any of those facts."""
    unknown = unknown_in_one(one, other, names)
    return f"One side's {' and '.join(unknown)} is unknown, so a step may not be the same work." if unknown else None


def left_its_suite(cell: str) -> str:
    """Give the reason for retiring an incident of a cell that no suite has."""
    return f"{cell} is no longer in any suite. If it has a new key, `bench rename` brings its history along."


def _what_replaced(series: Series, latest: SeriesRun) -> str:
    last = series.runs[-1]
    moved = [f"{name} {latest[name]} in place of {last[name]}" for name in BASELINE if latest[name] != last[name]]
    if not moved:
        return f"{series.cell} has not run the training {series.training} since {last['night']}."
    return f"After {last['night']}, {series.cell} has run with {' and '.join(moved)}, which is another baseline."


def _recovery_s(series: Series, change: Change) -> float:
    return change.before * (1 + max(series.smallest / 2, LEFT_OVER * change.size))


def _episodes(series: Series) -> Iterator[Episode]:
    analysis = series.analysis
    count = len(series.runs)
    for change in analysis.slowdowns:
        if change.is_drift:
            end = change.end or count
            has_recovered = end < count
        else:
            recovery_s = _recovery_s(series, change)
            back = (c.at for c in analysis.changes if c.at > change.at and c.after <= recovery_s and not c.is_drift)
            end = next(back, count)
            has_recovered = end < count or (analysis.level is not None and analysis.level <= recovery_s)
        if not has_recovered and not series.retired_because:
            yield Episode(series, change, "open" if change.is_certain else "suspect", end)
        elif change.is_certain:
            yield Episode(series, change, "resolved" if has_recovered else "retired", end)
    if not series.retired_because and (tail := analysis.slow_tail):
        yield Episode(series, tail, "suspect", count)
    if switching := analysis.switching:
        change = Change(switching.at, switching.first_fast, switching.first_fast * (1 + switching.size), evidence=0)
        yield Episode(series, change, "retired" if series.retired_because else "suspect", count, switches=True)
