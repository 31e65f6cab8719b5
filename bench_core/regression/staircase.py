"""Fit a series' nights as steps on a steady drift, and weigh each step against the series' own past."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bench_core.regression.background import simplest_account
from bench_core.regression.likelihood import (
    CONFIRMING_RUNS,
    Floats,
    Ints,
    Split,
    best_split,
    densities,
    levels_near,
    median_of,
    noise_of,
)
from bench_core.regression.nights import Nights
from bench_core.regression.paths import Paths, likeliest_paths
from bench_core.regression.tails import STRAY_NIGHTS, departures, excess_strays, tail_density, without_usual_bad_runs

BASELINE_NIGHTS = 5
BRIEF_NIGHTS = 7  # a level of no more nights may be only a cluster of strays

# In log-likelihood.
_CANDIDATE = 5.5
_WORTH_KEEPING = 3.0
_DOUBT = 3.5  # between the two scales of evidence in `_refined`
_SHORT_PAST_DOUBT = 4.5  # with no past at all, falling to nothing at `_LONG_PAST`
_CLUSTER_DOUBT = 2.0  # of a brief level
_UNSTEADY_DOUBT = 5.5  # of one that has ended, or that one of its nights fell well short of
_PRECEDENT_DOUBT = 2.0  # of two nights at a level to which the series has strayed before
_SHALLOW_DOUBT = 1.5  # of two nights, for each noise that they lack of `_CLEAR_NOISES`
_EARLY_PAIR_DOUBT = 9.5  # of two nights, which falls as `_SHORT_PAST_DOUBT` does
_PAIR_CREDIT = 2.0  # taken off the doubts of two nights, since waiting costs a night
_STRAYS_DOUBT = 20.0  # times the excess share of nights that strayed
_NOISY_DOUBT = 2.0  # of any step in a series whose noise is above `_NOISY`

_NOISY = 0.025  # real series with more noise than this wander further than normal noise would
_CLEAR_NOISES = 5.0  # two nights that are nearer to their level are common in real series
_LONG_PAST = 30  # nights, which show what a series' tails are like
_ENDED_RUNS = 3  # a level that has ended counts only if so many runs showed it
_LATEST_RUNS = 2  # and the latest level, if so many have
_REACH = 60  # nights on each side that bear on a step


class Staircase(NamedTuple):
    """A series' nights as steps on a steady drift, in logarithms."""

    splits: list[Split]
    levels: list[float]  # before the first step, and after each
    trend: Floats  # the drift so far, on each night
    noise: float  # of one run

    def level_on(self, night: int) -> float:
        """Give that night's level, without the drift."""
        return self.levels[sum(split.at <= night for split in self.splits)]


@dataclass(frozen=True)
class Unfitted:
    """A series to which a staircase is to be fitted."""

    nights: Nights
    times: Ints  # the number of each night
    least_noise: float

    @cached_property
    def rough_noise(self) -> float:
        """The noise of its nights' values, before any step is known."""
        return noise_of(self.nights.y, self.least_noise)

    @cached_property
    def noise(self) -> float:
        """The same of one run. However many runs a night has, it is given the noise of a single one."""
        return math.hypot(self.rough_noise, math.sqrt(self.nights.averaged_out))

    @cached_property
    def levels(self) -> Floats:
        """The levels that its first fit tries."""
        return levels_near(self.nights.y, self.noise, 2)

    def scores(self) -> Floats:
        """Give each night's log-likelihood at each of those levels, as a table with one mode."""
        residuals = self.nights.y[:, None] - self.levels
        scores: Floats = np.log(np.add(*densities(residuals, self.noise, self.nights.runs[:, None])))
        return scores[:, None]


def fit_staircases(series: Sequence[Unfitted]) -> list[Staircase]:
    """Find the steps and the drift of each series."""
    found = likeliest_paths([each.scores() for each in series], _CANDIDATE)
    return [_refined(each, *_candidates(paths, each.levels)) for each, paths in zip(series, found, strict=True)]


def _candidates(paths: Paths, levels: Floats) -> tuple[list[int], Floats]:
    """Trace the likeliest staircase back. Return the places where it steps, and its level on each night."""
    totals = paths.totals[:, 0]
    places = []
    end = len(totals)
    fitted = np.empty(end)
    while end:
        level = totals[end - 1].argmax()
        jumps = np.flatnonzero(totals[: end - 1, level] < paths.tops[: end - 1] - _CANDIDATE)
        start = int(jumps[-1]) + 1 if len(jumps) else 0
        fitted[start:end] = levels[level]
        if start:
            places.append(start)
        end = start
    return places[::-1], fitted


def _refined(series: Unfitted, places: list[int], fitted: Floats) -> Staircase:
    """Find the drift, and which steps of a first fit stand."""
    nights = series.nights
    times = series.times
    y = nights.y
    rough = series.rough_noise
    noise = series.noise
    if _ends_on_a_lone_run(nights.runs, places):
        shorter = replace(series, nights=replace(nights, y=y[:-1], runs=nights.runs[:-1]), times=times[:-1])
        (earlier,) = fit_staircases([shorter])
        return earlier._replace(trend=np.append(earlier.trend, earlier.trend[-1]))
    ordinary = np.flatnonzero(np.greater(*densities(y - fitted, noise)))
    trend: Floats = np.zeros(len(y))
    support: dict[int, float] = {}
    if places and len(ordinary) > BASELINE_NIGHTS:
        account = simplest_account(
            y[ordinary], times[ordinary].astype(float), ordinary.astype(float), places, series.least_noise
        )
        support = account.support
        trend = account.slope * times.astype(float)
    places = list(support)
    flat = y - trend
    residuals = np.concatenate([part - median_of(part) for part in np.split(flat, places)])
    if len(ordinary) > len(places) + 3:
        spread = math.sqrt(np.sum(residuals[ordinary] ** 2) / (len(ordinary) - len(places) - 3))
        noise = math.hypot(max(min(spread, 3 * rough), 0.8 * rough), math.sqrt(nights.averaged_out))
    # A staircase takes the noise and the background as known, so its evidence is capped by a fit that does not.
    splits = []
    for at, evidence, doubt in _weighed(flat, nights.runs, noise, places):
        nearest = places[int(np.abs(np.array(places) - at).argmin())]
        splits.append(Split(at, min(evidence, support[nearest] - _DOUBT), doubt))
    edges = [0, *(split.at for split in splits), len(y)]
    return Staircase(splits, [_level(flat[start:end], noise) for start, end in pairwise(edges)], trend, noise)


def _ends_on_a_lone_run(runs: Ints, places: list[int]) -> bool:
    """Tell whether only the last run has left a level that reruns confirmed. One run must not undo that level."""
    if len(places) < 2 or places[-1] != len(runs) - 1 or runs[-1] >= _LATEST_RUNS:
        return False
    return bool(runs[places[-2] : -1].max() >= CONFIRMING_RUNS)


def _weighed(y: Floats, runs: Ints, noise: float, places: list[int]) -> list[Split]:
    """Weigh the steps near `places`, and drop the weakest until all are worth keeping.

    `y` has a value for each night, and `runs` says how many runs agreed on it.
    """
    if not places:
        return []
    strayed = departures(y)
    splits: list[Split | None] = [None] * len(places)
    places = list(places)
    while True:
        for index in (index for index, split in enumerate(splits) if split is None):
            start = places[index - 1] if index else 0
            end = places[index + 1] if index + 1 < len(places) else len(y)
            splits[index] = split = _weigh(y, runs, strayed, noise, range(start, end), places[index])
            places[index] = split.at
        known = [split for split in splits if split]
        weakest = min(range(len(known)), key=lambda index: known[index].evidence, default=None)
        if weakest is None or known[weakest].evidence >= _WORTH_KEEPING:
            return known
        del places[weakest], splits[weakest]
        for index in range(max(0, weakest - 1), min(len(splits), weakest + 1)):
            splits[index] = None


def _weigh(y: Floats, runs: Ints, strayed: Floats, noise: float, between: range, near: int) -> Split:
    """Weigh one step near `near`, among the nights `between` its neighbours."""
    start = max(between.start, near - _REACH)
    end = min(between.stop, near + _REACH)
    if between.start:
        first = start + _nights_to_show(runs[start:end], _ENDED_RUNS)
        earliest = first
    else:
        first = start + BASELINE_NIGHTS - 1
        earliest = first - 1  # the first step may be one night too early, since `best_split` moves it
    last = end - _nights_to_show(runs[start:end][::-1], _ENDED_RUNS if between.stop < len(y) else _LATEST_RUNS)
    if not earliest <= near <= last or first > last:
        return Split(near, -math.inf)
    levels = levels_near(y[start:end], noise, 4)
    residuals = y[start:end, None] - levels
    likelihoods = np.add(*densities(residuals, noise, runs[start:end, None]))
    # Only earlier nights teach the tails, so that a step never explains itself away.
    past = strayed[:near]
    is_single = runs[start:end] == 1
    likelihoods[is_single] += tail_density(residuals[is_single], without_usual_bad_runs(past), noise)
    if not is_single.all():  # reruns rule out a bad run, so only the nights that strayed in several runs bear on them
        repeated = np.where(runs[:near] > 1, past, 0)
        if near - between.start <= STRAY_NIGHTS:
            repeated[between.start :] = 0  # so short a level is a stray itself, and must not explain its own end away
        likelihoods[~is_single] += tail_density(residuals[~is_single], repeated, noise)
    split = best_split(np.log(likelihoods), levels, noise, range(first - start, last - start + 1))
    at = start + split.at
    doubt = _SHORT_PAST_DOUBT * _shortness(at) + _STRAYS_DOUBT * excess_strays(strayed[:at], noise)
    if noise > _NOISY:
        doubt += _NOISY_DOUBT
    if between.stop - at <= BRIEF_NIGHTS and runs[at:end].max() == 1:
        moves = y[at:end] - median_of(y[start:at])
        doubt += _doubt_of_a_brief_level(moves, strayed[:at], noise, has_ended=between.stop < len(y))
    return Split(at, split.evidence, split.doubt + doubt)


def _doubt_of_a_brief_level(moves: Floats, past: Floats, noise: float, has_ended: bool) -> float:
    """Doubt a level of a few single runs, which `moves` from the level before it.

    Its nights are weighed as independent, but strays come in clusters, so its evidence grows faster than it should.
    `past` has the departures of the nights before it.
    """
    size = median_of(moves)
    if has_ended or np.min(moves * np.sign(size)) < abs(size) / 3:
        return _UNSTEADY_DOUBT
    if len(moves) > _LATEST_RUNS:
        return _CLUSTER_DOUBT
    doubt = _SHALLOW_DOUBT * max(0, _CLEAR_NOISES - abs(size) / noise) + _EARLY_PAIR_DOUBT * _shortness(len(past))
    if np.any(np.abs(past - size) < noise):
        doubt += _PRECEDENT_DOUBT
    return doubt - _PAIR_CREDIT


def _shortness(past_nights: int) -> float:
    """Give 1 for no past at all, falling to 0 for a long one."""
    return max(0, 1 - past_nights / _LONG_PAST)


def _nights_to_show(runs: Ints, needed: int) -> int:
    """Count the nights that it takes, from the first, to gather so many runs."""
    return int(np.searchsorted(np.cumsum(runs[:needed]), needed)) + 1


def _level(y: Floats, noise: float) -> float:
    middle = median_of(y)
    near = y[np.abs(y - middle) < 3 * noise]
    return float(near.mean()) if len(near) else middle
