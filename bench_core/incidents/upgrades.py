"""Keep series true across an upgrade, while they hold rows that an earlier release read from their logs.

Such a row may name another precision for the same work, or another step time for the same speed.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from bench_core.catalogue.hardware import QUANTIZED
from bench_core.columnar import Rows
from bench_core.incidents.series import Series
from bench_core.rows import ResultRow, RowT, SeriesRun

_SAME_TIME = 0.002  # well below the smallest slowdown

Reread = Callable[[SeriesRun], ResultRow | None]  # gives a run's row as it would be stored today, if its log is there


def is_another_time(stored_s: float | None, today_s: float | None) -> bool:
    """Say whether two readings of one log give step times that a series would tell apart."""
    return bool(stored_s and today_s and not math.isclose(stored_s, today_s, rel_tol=_SAME_TIME))


def with_precisions_carried_back(results: Rows[ResultRow]) -> Rows[ResultRow]:
    """Give earlier rows today's precision where only the reading of it has changed, so that their series goes on.

    That is so if the same recipe's precision changes just at the upgrade, from one that needed no marker in the log.
    """
    if not _earlier(results):
        return results
    carried = {}  # today's precision, by run id and training
    timed = results.having("step_time_s")
    for rows in timed.grouped("cell", "training", "global_batch", "seq_len", "chips"):
        earlier = _earlier(rows)
        today = _later(rows)
        if not earlier or not today or earlier[-1]["recipe_hash"] != today[0]["recipe_hash"]:
            continue
        was = earlier[-1]["precision"]
        now = today[0]["precision"]
        both_ran = was in today.column("precision") or now in earlier.column("precision")
        if was not in QUANTIZED and not both_ran:
            for run_id, training, precision in earlier.values("run_id", "training", "precision"):
                if precision == was:
                    carried[run_id, training] = now
    keys = results.values("run_id", "training")
    return results.with_values("precision", {at: carried[key] for at, key in enumerate(keys) if key in carried})


def split_by_reading(found: Iterable[Series], reread: Reread) -> Iterator[Series]:
    """Make a retired series of those runs of each series that were timed otherwise than they would be today."""
    for series in found:
        runs = series.runs
        outdated = runs.test("outdated")
        if outdated.any():
            apart = runs.where(outdated)
            others = runs.where(~outdated)
            reason = "Its runs could not be recomputed with the others. Restore their logs, and run `bench recompute`."
        elif _was_timed_otherwise(series, reread):
            apart = _earlier(runs)
            others = _later(runs)
            reason = "An earlier release timed its runs otherwise. `bench recompute` joins them to the later ones."
        else:
            yield series
            continue
        if others:
            yield replace(series, runs=others)
            yield replace(series, runs=apart, is_current=False, retired_because=series.retired_because or reason)
        else:
            yield series


def _was_timed_otherwise(series: Series, reread: Reread) -> bool:
    """Check the series' last earlier run against its log. That costs a reading, so only if an episode depends on it."""
    earlier = _earlier(series.runs)
    if not earlier or not any(_later(episode.runs) for episode in series.episodes):
        return False
    last = earlier[-1]
    if today := reread(last):
        return is_another_time(last["step_time_s"], today["step_time_s"]) or today["precision"] != last["precision"]
    return last["step_time_source"] not in _later(series.runs).column("step_time_source")


def _earlier(rows: Rows[RowT]) -> Rows[RowT]:
    """Select the results that were stored by a release that did not yet check their FLOPs."""
    return rows.having("flops_check", lambda check: check is None)


def _later(rows: Rows[RowT]) -> Rows[RowT]:
    return rows.having("flops_check", lambda check: check is not None)
