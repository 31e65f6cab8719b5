"""Recognise a series that keeps switching between two levels, as when its runs land on two kinds of host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench_core.regression.likelihood import Floats, Ints, densities, levels_near, median_of
from bench_core.regression.paths import Paths, likeliest_paths

LONG_SLOW_STAY = 15  # nights at the slow level that make a slowdown, if its stays there are usually far shorter

_LONGEST_STAY = 45  # nights at either level, after which a series has stopped switching
_FEWEST_STAYS = 3  # at the slow level. Two may be a slowdown that came back
_FEWEST_NIGHTS = 6  # at each level, in stays that have ended. Fewer may be bad runs
_LEAST_SHARE = 0.12  # of the nights, at each level
_LEAST_GAP = 4.5  # in noises. The two halves of plain noise are 2.7 apart
_MOST_MISFITS = 0.15  # the share of nights that may be at neither level
_NIGHTS_TO_A_JUMP = 30  # a fit that needs more true changes than this has not found the levels

# In log-likelihood.
_SWITCH_COST = 1.5
_SLOW_NIGHT_COST = 0.2
_JUMP_COST = 9.0


class Stay(NamedTuple):
    """Consecutive nights at the slow level."""

    start: int
    end: int  # the night after its last


@dataclass(frozen=True)
class Modes:
    """The two levels of a series, in logarithms, and the spans of nights in which it switched between them."""

    gap: float  # from the fast level to the slow one
    fast: Floats  # the fast level on each night. A true change moves both
    spans: list[range]  # each from its first slow night until the switching has evidently stopped

    def covers(self, night: int) -> bool:
        """Tell whether the series was switching on that night."""
        return any(night in span for span in self.spans)

    def are_slow(self, y: Floats, night_of: Ints) -> NDArray[np.bool_]:
        """Tell which runs were at the slow level or above it, while the series was switching."""
        is_covered = np.zeros(len(self.fast), bool)
        for span in self.spans:
            is_covered[span.start : span.stop] = True
        return is_covered[night_of] & (y - self.fast[night_of] > self.gap / 2)


class Guess(NamedTuple):
    """A series that may switch between two levels, with what a fit of them starts from."""

    y: Floats
    smallest: float  # the least gap that counts
    noise: float
    gap: float
    levels: Floats  # that are tried as the fast one


def guess_modes(y: Floats, smallest: float, least_noise: float) -> Guess | None:
    """Guess how far apart two levels of `y` are, unless it plainly has none that are `smallest` or more apart."""
    noise = max(_noise_within_levels(y), least_noise)
    gap = _recurring_jump(y, noise, smallest)
    if gap is None:
        return None
    return Guess(y, smallest, noise, gap, levels_near(np.concatenate([y, y - gap]), noise, 1))


def find_modes(guesses: Sequence[Guess | None]) -> list[Modes | None]:
    """Find the two levels between which each series keeps switching, if it does."""
    found = iter(likeliest_paths([_scores(each) for each in guesses if each], _JUMP_COST, _SWITCH_COST))
    return [_modes(each, next(found)) if each else None for each in guesses]


def _modes(guess: Guess, paths: Paths) -> Modes | None:
    y = guess.y
    gap = guess.gap
    fast, is_slow = _traced_back(paths, guess.levels)
    residuals = y - fast - np.where(is_slow, gap, 0)
    fits = np.abs(residuals) < gap / 3
    jumps = np.count_nonzero(np.abs(np.diff(fast)) > gap / 3)
    if np.mean(~fits) > _MOST_MISFITS or jumps > 1 + len(y) // _NIGHTS_TO_A_JUMP:
        return None
    if not (fits & is_slow).any() or not (fits & ~is_slow).any():
        return None
    gap += median_of(residuals[fits & is_slow]) - median_of(residuals[fits & ~is_slow])
    spread = math.sqrt(np.mean(np.minimum(np.abs(residuals), gap / 2) ** 2))
    if gap < max(guess.smallest, _LEAST_GAP * spread):
        return None
    spans = _spans(is_slow)
    return Modes(gap, fast, spans) if spans else None


def _noise_within_levels(y: Floats) -> float:
    """Estimate the noise from the smaller differences alone, since half of them may be switches.

    A series that switches every night agrees only with the night before last, so that is tried too.
    """
    thirds = (np.sort(np.abs(y[lag:] - y[:-lag]))[len(y) // 3] for lag in (1, 2))
    return float(min(thirds)) / 0.61  # a third of the differences of normal noise are within so many deviations


def _recurring_jump(y: Floats, noise: float, smallest: float) -> float | None:
    """Find the size of jump that `y` most often takes both up and down. This spares most series the full fit."""
    jumps = np.diff(y)
    places = np.flatnonzero(np.abs(jumps) > max(0.8 * smallest, _LEAST_GAP * noise))
    if len(places) < 2 * _FEWEST_STAYS - 1:
        return None
    sizes = np.abs(jumps[places])
    is_up = jumps[places] > 0
    alike = np.abs(sizes[:, None] - sizes) < np.maximum(3 * noise, 0.1 * sizes[:, None])
    members = alike[np.minimum((alike & is_up).sum(axis=1), (alike & ~is_up).sum(axis=1)).argmax()]
    if members.sum() < 2 * _FEWEST_STAYS - 1:
        return None
    gap = median_of(sizes[members])
    slow_nights = 0
    for at in places[members & is_up]:
        is_back = y[at + 1 : at + 2 + _LONGEST_STAY] < y[at] + gap / 2
        slow_nights += int(is_back.argmax())  # 0 if it did not come back
    return gap if slow_nights >= _FEWEST_NIGHTS else None


def _scores(guess: Guess) -> Floats:
    """Give the log-likelihoods of a staircase with a second level above it, by night, mode and level."""
    residuals = guess.y[:, None, None] - np.array([guess.levels, guess.levels + guess.gap])
    scores: Floats = np.log(np.add(*densities(residuals, guess.noise)))
    scores[:, 1] -= _SLOW_NIGHT_COST
    return scores


def _traced_back(paths: Paths, levels: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Give the likeliest such staircase, and which nights were at the second level."""
    totals = paths.totals
    end = len(totals)
    fast = np.empty(end)
    is_slow = np.empty(end, bool)
    mode, level = divmod(int(totals[-1].argmax()), len(levels))
    while end:
        stayed = totals[: end - 1, mode, level]
        switched = totals[: end - 1, 1 - mode, level] - _SWITCH_COST
        jumped = paths.tops[: end - 1] - _JUMP_COST
        (moves,) = (np.maximum(jumped, switched) > stayed).nonzero()
        start = int(moves[-1]) + 1 if len(moves) else 0
        fast[start:end] = levels[level]
        is_slow[start:end] = mode
        if start and jumped[start - 1] > switched[start - 1]:
            mode, level = divmod(int(totals[start - 1].argmax()), len(levels))
        else:
            mode = 1 - mode
        end = start
    return fast, is_slow


def _spans(is_slow: NDArray[np.bool_]) -> list[range]:
    """Find the spans in which short stays at the slow level follow each other closely. A long stay is a slowdown."""
    count = len(is_slow)
    edges = np.flatnonzero(np.diff(is_slow, prepend=False, append=False))
    stays = [Stay(start, end) for start, end in edges.reshape(-1, 2).tolist()]
    longest = min(max(LONG_SLOW_STAY, 4 * median(stay.end - stay.start for stay in stays)), _LONGEST_STAY)
    spans = []
    group: list[Stay] = []
    for stay, next_start in zip(stays, [*(stay.start for stay in stays[1:]), count], strict=True):
        if stay.end - stay.start > longest:
            end = stay.start
        else:
            group.append(stay)
            if next_start < count and next_start - stay.end <= _LONGEST_STAY:
                continue
            end = min(stay.end + _LONGEST_STAY, count)
        if _is_switching(group, count):
            spans.append(range(group[0].start, end))
        group = []
    return spans


def _is_switching(stays: list[Stay], count: int) -> bool:
    if len(stays) < _FEWEST_STAYS:
        return False
    slow_nights = sum(stay.end - stay.start for stay in stays if stay.end < count)
    fast_nights = sum(later.start - earlier.end for earlier, later in pairwise(stays))
    return min(slow_nights, fast_nights) >= max(_FEWEST_NIGHTS, _LEAST_SHARE * (stays[-1].start - stays[0].start))
