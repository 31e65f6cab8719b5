import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench_core.regression import find_slowdowns


def series(*levels, noise=0.003):
    rng = random.Random(0)
    return [level and level * rng.gauss(1, noise) for level, nights in levels for _ in range(nights)]


@pytest.mark.parametrize(
    ("levels", "onsets"),
    [
        ([(1, 60)], []),
        ([(1, 30), (1.5, 1)], []),
        ([(1, 30), (1.05, 1), (1, 9)], []),
        ([(1, 30), (0.9, 1), (1, 9)], []),
        ([(1, 30), (0.9, 30)], []),
        ([(1, 30), (1.03, 2)], [30]),
        ([(1, 20), (None, 10), (1.04, 1), (None, 3), (1.04, 5)], [30]),
        ([(1, 20), (1.04, 15), (1.1, 15)], [20, 35]),
        ([(1, 20), (1.04, 6), (1, 20), (1.04, 6)], [20, 46]),
        ([(1, 3), (2, 2)], []),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.003])
def test_it_finds_each_lasting_slowdown_and_nothing_else(levels, onsets, noise):
    assert find_slowdowns(series(*levels, noise=noise)) == onsets


def test_it_learns_each_series_noise():
    levels = (1, 40), (1.02, 3)
    assert (find_slowdowns(series(*levels)), find_slowdowns(series(*levels, noise=0.02))) == ([40], [])


def test_a_drift_is_one_slowdown_once_it_adds_up_and_hides_no_step():
    def drifting(nights, step=1):
        return series(*((1.001**night * (step if night >= 25 else 1), 1) for night in range(nights)))

    assert (find_slowdowns(drifting(40)), find_slowdowns(drifting(40, 1.03))) == ([], [25])
    assert len(find_slowdowns(drifting(90))) == 1


def test_a_smallest_slowdown_of_nothing_is_refused():
    with pytest.raises(ValueError, match="above 0"):
        find_slowdowns([1.0] * 10 + [2.0] * 10, smallest=0)


@given(st.lists(st.none() | st.floats() | st.sampled_from([1.0, 1.1, 2.0]), max_size=60))
def test_any_values_give_nights_that_have_a_result(values):
    assert all(values[night] > 0 for night in find_slowdowns(values))
