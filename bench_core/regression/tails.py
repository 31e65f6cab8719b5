"""Learn from a series' own past how often, and how far, it strays from its level and comes back."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench_core.regression.likelihood import BAD_RUNS, Floats

STRAY_NIGHTS = 4  # a series that is back within so many nights has only strayed

_STRAY_NOISES = 2.0
_USUAL_STRAYS = 0.08  # the share of nights that stray in a series with normal noise and the usual bad runs
_BAD_RUN = 0.035  # a night that is slower by this much may be a bad run
_RARE_BAD_RUN = 0.13  # few are slower than this, so one that is says something about its series
_SPARE_BAD_RUNS = 2  # that a series may have by chance, beyond the usual share
_BLUR = 0.25  # the next stray may be larger or smaller than an earlier one by about this share
_PRIOR_NIGHTS = 10  # without a stray, which are added to the past so that a short one cannot teach too much
_GRID = np.sinh(np.linspace(-10, 10, 201))  # in noises: close together near the level, and far apart in the tails


def departures(y: Floats) -> Floats:
    """Give each value's distance from the median around it, which follows lasting changes and ignores brief ones."""
    windows = sliding_window_view(np.pad(y, STRAY_NIGHTS, mode="reflect"), 2 * STRAY_NIGHTS + 1)
    middles: Floats = np.sort(windows, axis=1)[:, STRAY_NIGHTS]
    return y - middles


def excess_strays(past: Floats, noise: float) -> float:
    """Give the share of the `past` departures that strayed, beyond what is usual."""
    return max(0.0, float(np.mean(np.abs(past) > _STRAY_NOISES * noise)) - _USUAL_STRAYS)


def without_usual_bad_runs(past: Floats) -> Floats:
    """Blank the worst of the `past` departures, as many as `densities` expects of any series."""
    worst = np.argsort(-past)[: _SPARE_BAD_RUNS + int(BAD_RUNS * len(past))]
    rest = past.copy()
    rest[worst[(past[worst] > _BAD_RUN) & (past[worst] < _RARE_BAD_RUN)]] = 0
    return rest


def tail_density(residuals: Floats, past: Floats, noise: float) -> Floats:
    """Give the density of straying by each residual. Each of the `past` departures makes another like it likelier."""
    strays = past[np.abs(past) > _STRAY_NOISES * noise]
    if not len(strays):
        return np.zeros(residuals.shape)
    widths = np.maximum(noise, _BLUR * np.abs(strays))
    distances = noise * _GRID
    bumps = np.exp(-0.5 * np.minimum(((distances[:, None] - strays) / widths) ** 2, 200)) / widths
    table = bumps.sum(axis=1) / math.sqrt(2 * math.pi) / (len(past) + _PRIOR_NIGHTS)
    density: Floats = np.interp(residuals, distances, table, left=0, right=0)
    return density
