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
        return analyse([run["step_time_s"] for run in self.runs])

    @cached_property
    def episodes(self) -> list["Episode"]:
        return list(_episodes(self))

    @property
    def steady_runs(self) -> list[SeriesRun]:
        """Those since its last change."""
        return self.runs[max((c.at for c in self.analysis.changes if c.evidence >= FOUND), default=0) :]


@dataclass(eq=False)
class Episode:
    series: Series
    change: Change
    status: Literal["suspect", "open", "resolved", "accepted"]
    end: int  # the index after its last run

    @property
    def last_good(self) -> SeriesRun:
        return self.series.runs[self.change.at - 1]

    @property
    def first_slow(self) -> SeriesRun:
        return self.series.runs[self.change.at]

    @property
    def runs(self) -> list[SeriesRun]:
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
        return self.level / self.change.before - 1

    @property
    def wants_a_rerun(self) -> bool:
        return self.status == "suspect" and self.end - self.change.at <= MOST_RERUNS


def series_of(results: Iterable[ResultRow]) -> list[Series]:
    """A failure has no result, and an imported run has no median, so neither enters a baseline."""
    runs, latest = defaultdict(list), {}
    ids: dict[str, dict[str, None]] = defaultdict(dict)
    for row in results:
        if row["step_time_s"]:
            key = (row["cell"], row["training"], row["global_batch"], row["seq_len"], row["precision"], row["chips"])
            runs[key].append(cast(SeriesRun, row))
            latest[key[:2]], ids[key[0]][row["run_id"]] = key, None
    recent = {cell: list(own)[-_ABSENT_RUNS:] for cell, own in ids.items()}
    return [
        Series(key[0], key[1], rows, latest[key[:2]] == key and rows[-1]["run_id"] in recent[key[0]])
        for key, rows in runs.items()
    ]


def _episodes(series: Series) -> Iterator[Episode]:
    analysis, count = series.analysis, len(series.runs)
    for change in analysis.slowdowns:
        good_enough = change.before * (1 + max(SMALLEST / 2, _LEFT_OVER * change.size))
        back = (c.at for c in analysis.changes if c.at > change.at and c.after <= good_enough and not c.is_drift)
        end, is_certain = next(back, count), change.is_certain(count)
        if end == count and series.is_current and (analysis.level or 0) > good_enough:
            yield Episode(series, change, "open" if is_certain else "suspect", end)
        elif is_certain:
            yield Episode(series, change, "resolved", end)
    if series.is_current and (tail := analysis.slow_tail):
        yield Episode(series, tail, "suspect", count)
