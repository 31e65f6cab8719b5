"""A drift's episode, as steps come on top of it and as it ends."""

import math
import random
from datetime import date, timedelta

import pytest

from bench_core.columnar import Rows
from bench_core.incidents.series import Series


def episodes(shape, nights, seed=0, noise=0.003):
    """`shape` gives the logarithm of a night's step time."""
    rng = random.Random(seed)
    runs = [
        {"night": str(date(2026, 1, 1) + timedelta(n)), "step_time_s": math.exp(shape(n)) * rng.gauss(1, noise)}
        for n in range(nights)
    ]
    return Series("cell", "main", Rows.of(runs)).episodes


def drifts(*arguments):
    return [(each.status, each.size) for each in episodes(*arguments) if each.change.is_drift]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "nights", "status", "size"),
    [
        (lambda n: 0.002 * n - 0.03 * (n >= 20), 90, "open", 0.16),
        (lambda n: 0.002 * n - 0.03 * (n >= 70), 90, "open", 0.16),
        (lambda n: 0.002 * n - 0.3 * (n >= 10), 90, "open", 0.17),
        (lambda n: 0.002 * n * (n < 60), 75, "resolved", 0.12),
        (lambda n: 0.0006 * max(0, n - 200), 365, "open", 0.1),
    ],
    ids=["an early gain", "a late gain", "since a large gain", "mended", "after a steady half year"],
)
def test_a_drift_has_its_net_size_and_ends_only_when_it_has_gone(shape, nights, status, size, seed):
    assert drifts(shape, nights, seed) == [(status, pytest.approx(size, abs=0.015))]


def test_its_levels_hold_no_step_that_has_gone():
    found = episodes(lambda n: 0.0012 * n + 0.3 * (5 <= n < 25), 70)
    (drift,) = (each for each in found if each.change.is_drift)
    assert (drift.change.before, drift.level) == pytest.approx((1, 1.085), abs=0.015)


@pytest.mark.parametrize("nights", [80, 120, 160, 240, 365])
def test_one_that_has_stopped_stays_open(nights):
    found = episodes(lambda n: 0.0012 * min(n, 80), nights)
    assert {each.status for each in found} == {"open"}
    assert sum(each.size for each in found) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(
    "shape", [lambda n: 0.001 * (n % 30), lambda n: 0.1 * (n >= 50)], ids=["each rise is won back", "a step"]
)
def test_what_adds_up_to_no_drift(shape):
    assert drifts(shape, 90) == []
