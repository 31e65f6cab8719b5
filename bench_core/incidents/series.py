"""Sort results into series that can be compared, and find the episodes in which each was slower."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Literal, cast

from bench_core.regression.analysis import FOUND, SMALLEST, Analysis, Change, analyse
from bench_core.rows import ResultRow, SeriesRun

BASELINE: Final = ("global_batch", "seq_len", "precision", "chips")  # the runs of one series agree in these
COLUMNS = tuple(SeriesRun.__annotations__)

MOST_RERUNS = 2  # two bad runs in a row are too common to page for, where the noise hides how alike they are

_ABSENT_RUNS = 3  # of its cell, after which a training is taken to have been removed
_LEFT_OVER = 0.25  # of a slowdown, that may remain after its recovery


@dataclass(eq=False)
class Series:
    """The runs of one cell and training with one batch, sequence, precision and chip count, oldest first."""

    cell: str
    training: str
    runs: list[SeriesRun]
    is_current: bool = True

    @cached_property
    def analysis(self) -> Analysis:
        """The changes in its step times, and their noise."""
        return analyse([run["step_time_s"] for run in self.runs])

    @cached_property
    def episodes(self) -> list["Episode"]:
        """The stretches in which it was slower."""
        return list(_episodes(self))

    @property
    def steady_runs(self) -> list[SeriesRun]:
        """The runs since its last change."""
        return self.runs[max((c.at for c in self.analysis.changes if c.evidence >= FOUND), default=0) :]


@dataclass(eq=False)
class Episode:
    """A stretch of runs in which one series was slower than before."""

    series: Series
    change: Change
    status: Literal["suspect", "open", "resolved", "accepted"]
    end: int  # the index after its last run

    @property
    def last_good(self) -> SeriesRun:
        """The run before it began."""
        return self.series.runs[self.change.at - 1]

    @property
    def first_slow(self) -> SeriesRun:
        """The run with which it began."""
        return self.series.runs[self.change.at]

    @property
    def runs(self) -> list[SeriesRun]:
        """Its runs, oldest first."""
        return self.series.runs[self.change.at : self.end]

    @property
    def level(self) -> float:
        """The slow step time, less any part that has since been won back."""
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
    def wants_a_rerun(self) -> bool:
        """Whether it is a suspect with so few runs that one more could confirm or clear it."""
        return self.status == "suspect" and self.end - self.change.at <= MOST_RERUNS


def series_of(results: Iterable[ResultRow]) -> list[Series]:
    """Sort results, oldest first, into series. They need only `COLUMNS`.

    A failure has no result, and an imported run has no median, so neither enters a series.
    """
    runs = defaultdict(list)
    latest_key = {}  # of each cell and training
    run_ids: dict[str, dict[str, None]] = defaultdict(dict)  # of each cell, as an ordered set
    for row in results:
        if row["step_time_s"]:
            key = (row["cell"], row["training"], row["global_batch"], row["seq_len"], row["precision"], row["chips"])
            runs[key].append(cast(SeriesRun, row))
            latest_key[row["cell"], row["training"]] = key
            run_ids[row["cell"]][row["run_id"]] = None
    recent = {cell: list(own)[-_ABSENT_RUNS:] for cell, own in run_ids.items()}
    found = []
    for key, rows in runs.items():
        cell, training = key[:2]
        is_current = latest_key[cell, training] == key and rows[-1]["run_id"] in recent[cell]
        found.append(Series(cell, training, rows, is_current))
    return found


def _episodes(series: Series) -> Iterator[Episode]:
    analysis = series.analysis
    count = len(series.runs)
    for change in analysis.slowdowns:
        good_enough = change.before * (1 + max(SMALLEST / 2, _LEFT_OVER * change.size))
        back = (c.at for c in analysis.changes if c.at > change.at and c.after <= good_enough and not c.is_drift)
        end = next(back, count)
        is_certain = change.is_certain(count)
        if end == count and series.is_current and (analysis.level or 0) > good_enough:
            yield Episode(series, change, "open" if is_certain else "suspect", end)
        elif is_certain:
            yield Episode(series, change, "resolved", end)
    if series.is_current and (tail := analysis.slow_tail):
        yield Episode(series, tail, "suspect", count)
