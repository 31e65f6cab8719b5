"""Tell steps from what only looks like them: a steady drift, or noise that lingers from one night to the next."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from bench_core.regression.likelihood import Floats

# What each part of an account costs, in log-likelihood.
_STEP_COST = 5.0
_DRIFT_COST = 6.0
_MEMORY_COST = 2.5

_LINGERING_DOUBT = 2.0  # steps that are fitted to lingering noise make it seem to linger less
_SAME_STEP = 3
_MEMORIES = (0.0, 0.35, 0.6, 0.85)  # the correlations between neighbours that are tried


class Background(NamedTuple):
    """One account of a series: its drift, the steps that it still needs, and how well it fits."""

    score: float
    support: dict[int, float]  # for each step, the log-likelihood that is lost without it
    slope: float  # for each night


def simplest_account(y: Floats, nights: Floats, runs: Floats, places: list[int], least_noise: float) -> Background:
    """Find the background that explains `y` best, and which of the steps at `places` it needs.

    Each background is fitted by least squares, dropping the steps that gain less than they cost. `runs` gives each
    value's index in the whole series.
    """
    places = list({int(np.searchsorted(runs, at)): at for at in places if runs[0] < at <= runs[-1]}.values())
    columns = np.column_stack(
        [np.ones(len(y)), nights - nights.mean(), runs[:, None] >= np.array(places), y - y.mean()]
    )
    accounts = []
    grams = {memory: _gram(columns, memory) for memory in _MEMORIES}
    for (memory, gram), drifts in product(grams.items(), (False, True)):
        fixed = [0, 1] if drifts else [0]  # the columns of the level and the drift, which are never dropped
        kept = [*fixed, *range(2, 2 + len(places))]
        while True:
            rows = gram.take(kept, axis=0)
            inverse = np.linalg.inv(rows.take(kept, axis=1) + 1e-9 * np.eye(len(kept)))
            with_y = rows[:, -1].copy()
            sizes = inverse @ with_y
            left = max(gram[-1, -1] - sizes @ with_y, len(y) * (least_noise / 2) ** 2)
            gains = (len(y) / 2 * np.log1p(sizes**2 / inverse.diagonal() / left))[len(fixed) :]
            if not len(gains) or gains.min() >= _STEP_COST:
                break
            del kept[len(fixed) + int(gains.argmin())]
        cost = _STEP_COST * len(gains)
        if drifts:
            cost += _DRIFT_COST
        if memory:
            cost += _MEMORY_COST
        score = math.log(1 - memory**2) / 2 - len(y) / 2 * math.log(left) - cost
        doubt = _LINGERING_DOUBT if memory else 0.0
        support = {
            places[column - 2]: gain - doubt for column, gain in zip(kept[len(fixed) :], gains.tolist(), strict=True)
        }
        accounts.append(Background(score, support, float(sizes[1]) if drifts else 0.0))
    best = max(accounts, key=lambda each: each.score)
    for at, other in product(list(best.support), accounts):
        if all(abs(at - place) > _SAME_STEP for place in other.support):  # another background may do without it
            best.support[at] = min(best.support[at], _STEP_COST + best.score - other.score)
    return best


def _gram(columns: Floats, memory: float) -> Floats:
    """Give the products of the columns with each other, once what lingers from the night before is taken out."""
    fresh = np.vstack([columns[:1] * math.sqrt(1 - memory**2), columns[1:] - memory * columns[:-1]])
    return fresh.T @ fresh
