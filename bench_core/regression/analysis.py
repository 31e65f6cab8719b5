"""From a series to its changes, each with the evidence for it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.regression.drifts import LEAST_DRIFT, added_by_steps, partial_drifts, steady_drifts
from bench_core.regression.likelihood import Floats, Ints, noise_of
from bench_core.regression.modes import LONG_SLOW_STAY, Modes, find_modes, guess_modes
from bench_core.regression.nights import by_night, first_run, night_numbers
from bench_core.regression.relapses import with_relapses_settled
from bench_core.regression.staircase import BASELINE_NIGHTS, Staircase, Unfitted, fit_staircases

SMALLEST = 0.01  # the least slowdown that counts, unless a suite sets another
FOUND = 5.6  # the evidence that is enough to report a change

_LEAST_NOISE = 0.05  # of the smallest slowdown. Finer detail than this is not worth fitting
_CERTAIN = 11.0
_CERTAIN_IF_LASTING = 8.0
_LASTING_NIGHTS = 21
_SUSPECT_NOISES = 3
_NIGHTS_AT_ONCE = 8_000  # of the series that are fitted together, which bounds the memory


@dataclass(frozen=True)
class Change:
    """A move of a series from one level to another, by a step or by a drift."""

    at: int  # the index of its first value
    before: float
    after: float
    evidence: float
    is_drift: bool = False
    is_certain: bool = False  # the evidence is enough to alert a person
    size_error: float = 0  # the standard error of its size
    end: int | None = None  # of a drift that has gone again: the index of the first value without it

    @property
    def size(self) -> float:
        """The move as a fraction of the level before it. Positive is slower."""
        return self.after / self.before - 1


@dataclass(frozen=True)
class Switching:
    """A series' habit of switching between two levels, which is no slowdown."""

    at: int  # the index of the first value at the slow level
    size: float  # how much slower that level is, as a fraction
    first_fast: float  # the fast level when it began. `Analysis.level` is the fast level now
    slow_share: float  # of the values since


@dataclass(frozen=True)
class Analysis:
    """What `analyse` found in one series. Where it switches between two levels, all levels are the fast one."""

    changes: list[Change] = field(default_factory=list)  # in both directions, with some below FOUND
    level_noise: float | None = None  # `noise`, less what switching between two levels adds
    level: float | None = None  # the latest
    slow_tail: Change | None = None  # if the latest values are all well above that level
    switching: Switching | None = None  # if it is still going on
    smallest: float = SMALLEST

    @property
    def noise(self) -> float | None:
        """The standard deviation of one run among runs of other nights, as a fraction. None with too few nights."""
        if self.level_noise is None or self.switching is None:
            return self.level_noise
        share = self.switching.slow_share
        return math.hypot(self.level_noise, self.switching.size * math.sqrt(share * (1 - share)))

    @property
    def suspect_from(self) -> float | None:
        """The step time from which a run is well above the latest level."""
        if self.level is None or self.level_noise is None:
            return None
        return self.level * math.exp(_suspect_margin(self.level_noise, self.smallest))

    @property
    def slowdowns(self) -> list[Change]:
        """The changes for the slower that are large enough, and have evidence enough, to report."""
        return [each for each in self.changes if each.evidence >= FOUND and self._is_large_enough(each)]

    @property
    def smallest_visible(self) -> float | None:
        """The slowdown that is usually found within a week."""
        return None if self.noise is None else max(self.smallest, 2 * self.noise)

    def _is_large_enough(self, change: Change) -> bool:
        """Tell whether a change is half as large again as `smallest`, or is clear of both that and the noise."""
        clear = max(self.smallest + 2 * change.size_error, 2 * (self.level_noise or 0))
        return change.size >= min(1.5 * self.smallest, clear)


class StepTimes(NamedTuple):
    """A series to analyse. The fields are the arguments of `analyse`."""

    values: Sequence[float | None]
    smallest: float = SMALLEST
    nights: Sequence[Hashable] | None = None


class _Logarithms:
    """Those values of a series that are step times, in logarithms, and the nights that they fall in."""

    def __init__(self, series: StepTimes) -> None:
        if not series.smallest > 0:
            raise ValueError(f"The smallest slowdown must be above 0, and not {series.smallest}.")
        given = np.array(series.values, dtype=float)
        self.smallest = series.smallest
        self.least_noise = _LEAST_NOISE * min(series.smallest, SMALLEST)
        self.indices = np.flatnonzero(np.isfinite(given) & (given > 0))
        self.raw = np.log(given[self.indices])
        times = self.indices if series.nights is None else night_numbers(series.nights)[self.indices]
        self.starts = np.flatnonzero(np.diff(times, prepend=-1))  # the first run of each night
        self.times = times[self.starts]  # the number of each night
        self.night_of = np.searchsorted(self.times, times)

    def at_one_level(self, modes: Modes | None) -> tuple[Floats, NDArray[np.bool_]]:
        """Give them less the gap for those at the slow one of two levels, and which those are."""
        if not modes:
            return self.raw, np.zeros(len(self.raw), bool)
        is_slow = modes.are_slow(self.raw, self.night_of)
        return np.where(is_slow, self.raw - modes.gap, self.raw), is_slow

    def unfitted(self, modes: Modes | None) -> Unfitted:
        """Give the nights to which its staircase is fitted."""
        y, _ = self.at_one_level(modes)
        nights = by_night(y, self.starts, noise_of(y[self.starts], self.least_noise))
        return Unfitted(nights, self.times, self.least_noise)


class _Runs(NamedTuple):
    """The runs that have a step time, in logarithms."""

    indices: Ints  # of each among the values that were given
    starts: Ints  # the first run of each night
    raw: Floats
    flat: Floats  # less the drift, and less the gap for those at the slow one of two levels
    is_slow: NDArray[np.bool_]  # at that level


def find_slowdowns(values: Sequence[float | None], smallest: float = SMALLEST) -> list[int]:
    """Find the index of each slowdown's first night. Larger is slower, and None is a night without a result.

    `smallest` is the least slowdown that counts, as a fraction.
    """
    return [change.at for change in analyse(values, smallest).slowdowns]


def analyse(
    values: Sequence[float | None], smallest: float = SMALLEST, nights: Sequence[Hashable] | None = None
) -> Analysis:
    """Find a series' changes, its noise and its latest level. A series of too few nights gives an empty analysis.

    `nights` names the night of each value. Without it, each value is a night of its own.
    """
    return analyse_all([StepTimes(values, smallest, nights)])[0]


def analyse_all(series: Iterable[StepTimes]) -> list[Analysis]:
    """Give what `analyse` does for each series. This is faster, and no series has a bearing on another."""
    prepared = [_Logarithms(each) for each in series]
    found = {}
    for batch in _batches([each for each in prepared if len(each.starts) > BASELINE_NIGHTS]):
        guesses = [guess_modes(each.raw[each.starts], math.log1p(each.smallest), each.least_noise) for each in batch]
        modes = find_modes(guesses)
        fits = fit_staircases([each.unfitted(its_modes) for each, its_modes in zip(batch, modes, strict=True)])
        for each, its_modes, fit in zip(batch, modes, fits, strict=True):
            found[each] = _analysis(each, its_modes, with_relapses_settled(fit, _CERTAIN))
    return [found.get(each) or Analysis(smallest=each.smallest) for each in prepared]


def _batches(series: Sequence[_Logarithms]) -> Iterator[list[_Logarithms]]:
    """Put series of like lengths together, since each goes through as many nights as the longest of its batch."""
    remaining = sorted(series, key=lambda each: len(each.starts), reverse=True)
    while remaining:
        size = max(1, _NIGHTS_AT_ONCE // len(remaining[0].starts))
        yield remaining[:size]
        remaining = remaining[size:]


def _analysis(series: _Logarithms, modes: Modes | None, fit: Staircase) -> Analysis:
    smallest = series.smallest
    y, is_slow = series.at_one_level(modes)
    runs = _Runs(series.indices, series.starts, series.raw, y - fit.trend[series.night_of], is_slow)
    steps = Analysis(
        changes=list(_steps(fit, runs, modes)),
        level_noise=fit.noise,
        level=math.exp(fit.levels[-1] + fit.trend[-1]),
        slow_tail=_slow_tail(fit, runs, smallest),
        switching=_switching(fit, runs, modes) if modes else None,
        smallest=smallest,
    )
    changes = [*steps.changes, *_drifts(series, runs, fit, steps, modes)]
    return replace(steps, changes=sorted(changes, key=lambda each: each.at))


def _steps(fit: Staircase, runs: _Runs, modes: Modes | None) -> Iterator[Change]:
    """Give each step of the staircase as a change, at the run with which it came."""
    count = len(runs.starts)
    edges = [0, *(split.at for split in fit.splits), count]
    starts = [*runs.starts.tolist(), len(runs.flat)]
    run = 0
    since = 0  # the night of the last step that was given
    for index, (night, evidence, doubt) in enumerate(fit.splits):
        before, after = fit.levels[index : index + 2]
        start, end = edges[index], edges[index + 2]
        near = range(max(starts[night - 1], run) + 1, starts[night + 1])
        run = first_run(runs.flat, near, starts[night], (before, after), fit.noise)
        age = count - night
        is_certain = evidence >= (_CERTAIN_IF_LASTING if age >= _LASTING_NIGHTS else _CERTAIN)
        if modes and (modes.covers(night - 1) or modes.covers(night)):
            earlier, later = np.split(runs.raw[runs.starts[since:end]], [night - since])
            if (np.median(later) - np.median(earlier)) * np.sign(after - before) < abs(after - before) / 2:
                continue  # the usual step time has not moved: the fit has only taken it for the other level
            if after - before < modes.gap and age <= LONG_SLOW_STAY and not runs.is_slow[run:].any():
                is_certain = False  # until both levels have been seen, this may be the slow level of a speed-up
        since = night
        yield Change(
            at=int(runs.indices[run]),
            before=math.exp(before + fit.trend[night]),
            after=math.exp(after + fit.trend[night]),
            evidence=evidence - doubt,
            is_certain=is_certain,
            size_error=fit.noise * math.sqrt(1 / (night - start) + 1 / (end - night)),
        )


def _drifts(series: _Logarithms, runs: _Runs, fit: Staircase, steps: Analysis, modes: Modes | None) -> Iterator[Change]:
    """Give each drift that has added up as a change. `steps` has the series' other changes."""
    judged = [each for each in steps.changes if each in steps.slowdowns or abs(each.size) >= LEAST_DRIFT / 2]
    nights = series.night_of[np.searchsorted(runs.indices, [each.at for each in judged])].tolist()
    sizes = [math.log1p(each.size) for each in judged]
    of_steps = added_by_steps(list(zip(nights, sizes, strict=True)), len(runs.starts))
    found = steady_drifts(fit, of_steps, series.smallest)
    if not found and not modes:
        found = partial_drifts(runs.raw[runs.starts], of_steps, series.smallest)
    first_runs = runs.indices[runs.starts]
    for drift in found:
        yield Change(
            at=int(first_runs[drift.start]),
            before=math.exp(drift.before),
            after=math.exp(drift.after),
            evidence=_CERTAIN,
            is_drift=True,
            is_certain=True,
            end=None if drift.end is None else int(first_runs[drift.end]),
        )


def _switching(fit: Staircase, runs: _Runs, modes: Modes) -> Switching | None:
    """Describe the switching between two levels, unless it has stopped."""
    if not modes.covers(len(runs.starts) - 1):
        return None
    night = modes.spans[-1].start
    run = runs.starts[night]
    return Switching(
        at=int(runs.indices[run]),
        size=math.expm1(modes.gap),
        first_fast=math.exp(fit.level_on(night) + fit.trend[night]),
        slow_share=float(runs.is_slow[run:].mean()),
    )


def _suspect_margin(noise: float, smallest: float) -> float:
    return max(_SUSPECT_NOISES * noise, 1.5 * smallest)


def _slow_tail(fit: Staircase, runs: _Runs, smallest: float) -> Change | None:
    """Give the latest runs as a change, if all are well above the level."""
    level = fit.levels[-1]
    if fit.splits and fit.splits[-1].evidence - fit.splits[-1].doubt < FOUND:
        level = min(fit.levels[-2:])  # a last change that is not yet proven must not make its own values look usual
    usual = np.flatnonzero(runs.flat - level < _suspect_margin(fit.noise, smallest))
    if not len(usual) or (run := int(usual[-1]) + 1) == len(runs.flat):
        return None
    before = math.exp(level + fit.trend[-1])
    after = math.exp(np.median(runs.flat[run:]) + fit.trend[-1])
    return Change(int(runs.indices[run]), before, after, evidence=0)
