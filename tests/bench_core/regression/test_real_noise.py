"""Series as real hardware gives them: heavy tails, two levels, several runs a night, and very little noise."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench_core.columnar import Rows
from bench_core.incidents.series import Series
from bench_core.regression import find_slowdowns
from bench_core.regression.analysis import StepTimes, analyse, analyse_all

SEEDS = range(10)


def series_of(nights, **options):
    """`nights` has a list of step times for each night."""
    runs = [{"night": str(night), "step_time_s": time} for night, times in enumerate(nights) for time in times]
    return Series("cell", "main", Rows.of(runs, ["night", "step_time_s"]), **options)


def statuses(nights):
    return [episode.status for episode in series_of(nights).episodes]


def noisy(levels, noise, seed=0):
    rng = random.Random(seed)
    return [level * rng.gauss(1, noise) for level in levels]


def alike_runs(counts, seed, run_noise=0.001):
    """Nights that differ by 1%, with so many runs each."""
    rng = random.Random(seed)
    levels = [rng.gauss(1, 0.01) for _ in counts]
    return [[level * rng.gauss(1, run_noise) for _ in range(n)] for level, n in zip(levels, counts, strict=True)]


def one_a_night(values):
    return [[value] for value in values]


def two_levels(nights, stay=3):
    """Of every ten stays, three are 5% slower."""
    return [1.05 if night // stay % 10 in (2, 5, 7) else 1 for night in range(nights)]


@pytest.mark.parametrize(
    "counts",
    [[4] * 40, [1, 5, 2, 1, 8] * 8, [1] * 30 + [12] * 3],
    ids=["four a night", "uneven", "a burst"],
)
def test_runs_that_share_their_night_never_page(counts):
    for seed in SEEDS:
        nights = alike_runs(counts, seed)
        for tonight in range(10, len(nights) + 1):
            assert "open" not in statuses(nights[:tonight])


def test_the_noise_is_that_between_runs_of_different_nights():
    assert series_of(alike_runs([4] * 200, 0)).analysis.noise == pytest.approx(0.01, rel=0.15)
    assert series_of(alike_runs([8] * 200, 0, run_noise=0.02)).analysis.noise == pytest.approx(0.0224, rel=0.15)


@pytest.mark.parametrize("nights", [1, 5])
def test_many_runs_of_too_few_nights_tell_nothing(nights):
    series = series_of([*alike_runs([20] * (nights - 1), 0), [1] * 20 + [1.1] * 20])
    assert series.analysis.noise is None
    assert series.episodes == []


def test_a_slowdown_among_several_runs_a_night_begins_at_its_first_run():
    nights = alike_runs([4] * 36, 0)
    nights[30:] = [[1.08 * time for time in times] for times in nights[30:]]
    (episode,) = series_of(nights).episodes
    assert episode.status == "open"
    assert episode.change.at == 120
    assert episode.size == pytest.approx(0.08, abs=0.01)


@pytest.mark.parametrize("fast_runs", [1, 2, 3])
def test_a_slowdown_that_came_during_a_night_begins_there(fast_runs):
    times = noisy([1] * (80 + fast_runs) + [1.05] * (20 - fast_runs), 0.003)
    (episode,) = series_of(times[at : at + 4] for at in range(0, 100, 4)).episodes
    assert episode.change.at == 80 + fast_runs


@pytest.mark.parametrize(
    ("tonight", "expected"),
    [
        ([1.1], ["suspect"]),
        ([1.1, 1], []),
        ([1.1, 1.1], ["suspect"]),
        ([1.1, 1.1, 1], []),
        ([1.1, 1.1, 1.1], ["open"]),
        ([1, 1, 1.1], ["suspect"]),
        ([1, 1, 1.1, 1.1, 1.1], ["open"]),
        ([1.04] * 12, ["suspect"]),
    ],
)
def test_reruns_rule_out_a_bad_run_but_not_a_slow_night(tonight, expected):
    assert statuses([*alike_runs([1] * 40, 0), tonight]) == expected


def test_earlier_bad_runs_do_not_keep_reruns_from_confirming():
    history = noisy([1.1 if night in (8, 21) else 1 for night in range(40)], 0.003)
    assert statuses([*one_a_night(history), [1.1] * 3]) == ["open"]


def test_a_confirmed_slowdown_of_one_night_stays_open_until_it_has_recovered():
    nights = [*one_a_night(noisy([1] * 30, 0.003)), [1.1] * 3]
    assert statuses([*nights, [1]]) == ["open"]
    assert statuses([*nights, [1], [1]]) == ["resolved"]
    assert statuses([*nights, *one_a_night(noisy([1] * 20, 0.003, seed=1))]) == ["resolved"]


def test_a_series_that_has_strayed_as_far_before_needs_more_nights():
    strays = [1.03 if night in (9, 22, 31) else 1 for night in range(40)]
    assert find_slowdowns(noisy([1] * 40 + [1.03] * 2, 0.002)) == [40]
    assert find_slowdowns(noisy(strays + [1.03] * 2, 0.002)) == []
    assert find_slowdowns(noisy(strays + [1.03] * 4, 0.002)) == [40]


def test_two_very_bad_runs_in_a_row_are_no_slowdown_where_such_runs_have_come_before():
    spikes = [1.27 if night in (13, 48) else 1 for night in range(60)]
    assert find_slowdowns(noisy([1] * 60 + [1.27] * 2, 0.02)) == [60]
    assert find_slowdowns(noisy(spikes + [1.27] * 2, 0.02)) == []
    assert find_slowdowns(noisy(spikes + [1.27] * 4, 0.02)) == [60]


def test_a_cluster_of_strays_with_a_usual_night_among_them_is_no_slowdown():
    assert find_slowdowns(noisy([1] * 12 + [1.045, 1.047, 0.98, 1.045, 1.047], 0.008)) == []


@pytest.mark.parametrize("stay", [1, 3])
@pytest.mark.parametrize("noise", [0, 0.0005, 0.005])
def test_two_levels_are_one_suspect(stay, noise):
    (episode,) = series_of(one_a_night(noisy(two_levels(90, stay), noise))).episodes
    assert episode.switches
    assert episode.status == "suspect"
    assert episode.change.at == 2 * stay
    assert episode.size == pytest.approx(0.05, abs=0.004)
    assert not episode.wants_a_rerun


def test_a_series_that_switches_every_night_is_recognised():
    (episode,) = series_of(one_a_night(noisy([1, 1.05] * 20, 0.001))).episodes
    assert episode.switches


def test_two_levels_within_each_night_never_page():
    rng = random.Random(0)
    nights = [noisy([1.05 if rng.random() < 0.4 else 1 for _ in range(4)], 0.001, seed) for seed in range(60)]
    assert [episode.switches for episode in series_of(nights).episodes] == [True]


def test_switching_retires_with_its_series_and_ends_when_it_stops():
    nights = one_a_night(noisy(two_levels(60) + [1] * 50, 0.001))
    assert [each.status for each in series_of(nights[:60], retired_because="It is gone.").episodes] == ["retired"]
    assert statuses(nights) == []


@pytest.mark.parametrize("step", [1.02, 1.05, 1.1])
def test_a_step_on_top_of_two_levels_is_found(step):
    levels = [level * (step if night >= 60 else 1) for night, level in enumerate(two_levels(90))]
    slowdown, switching = series_of(one_a_night(noisy(levels, 0.001))).episodes
    assert slowdown.status == "open"
    assert slowdown.change.at == 60
    assert slowdown.size == pytest.approx(step - 1, abs=0.003)
    assert switching.switches


def test_staying_at_the_slow_level_is_a_slowdown():
    (episode,) = series_of(one_a_night(noisy(two_levels(60) + [1.05] * 20, 0.001))).episodes
    assert not episode.switches
    assert episode.status == "open"
    assert episode.change.at == 60


def test_the_slow_level_of_a_speed_up_does_not_page():
    assert "open" not in statuses(one_a_night(noisy(two_levels(60) + [0.97 * 1.05] * 6, 0.001)))


def test_a_suite_can_lower_the_floor():
    for seed in SEEDS:
        slowed = one_a_night(noisy([1] * 30 + [1.003] * 6, 0.0005, seed))
        (episode,) = series_of(slowed, smallest=0.002).episodes
        assert episode.status == "open"
        assert episode.change.at == 30
        assert statuses(slowed) == []
        assert series_of(slowed[:30], smallest=0.002).episodes == []


def test_a_suite_can_raise_the_floor():
    assert series_of(one_a_night(noisy([1] * 30 + [1.03] * 6, 0.003)), smallest=0.05).episodes == []


@given(st.lists(st.lists(st.sampled_from([1, 1.001, 1.05, 1.1, 2]), min_size=1, max_size=4), max_size=50))
def test_any_runs_give_episodes_with_a_run_before_them(nights):
    series = series_of(nights)
    for episode in series.episodes:
        assert 0 < episode.change.at < episode.end <= len(series.runs)


def test_series_that_are_analysed_together_come_out_exactly_as_each_does_alone():
    levels = ([1] * 3, [1] * 20 + [1.1] * 9, two_levels(90), [], [1, 1.05] * 20, two_levels(60) + [1.05] * 20)
    series = [noisy(each, 0.001) for each in levels]
    together = analyse_all(map(StepTimes, series))
    assert together == [analyse(each) for each in series]
    assert [bool(each.switching) for each in together[:5]] == [False, False, True, False, True]
