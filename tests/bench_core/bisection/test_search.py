"""The search alone, against made-up truths."""

import random
from collections import Counter

import pytest

from bench_core.bisection.levels import Levels
from bench_core.bisection.search import MOST_RUNS
from bench_core.bisection.slowdown import expected_runs, search_slowdown
from bench_core.bisection.verdicts import search_verdicts
from benchmarks import accelerator_series
from benchmarks.bisection import ours, world_of

KNOWN = Levels(good_s=2.0, bad_s=2.06, good_nights=14, bad_nights=3, noise=0.001)
UNKNOWN = Levels()
either_levels = pytest.mark.parametrize("levels", [KNOWN, UNKNOWN], ids=["history", "none"])


def search(run, last=64, levels=KNOWN, slots=1):
    """`run` gives a position's step time, or whether it looks bad where `levels` is None, or None if it is broken."""
    runs, broken, order = [], Counter(), []
    while len(order) < 2 * MOST_RUNS:
        if levels:
            decision = search_slowdown(last, runs, broken, levels, slots)
        else:
            decision = search_verdicts(last, runs, broken, slots)
        if not decision.to_run:
            break
        assert len(set(decision.to_run)) == len(decision.to_run) <= slots
        for position in decision.to_run:
            order.append(position)
            if (value := run(position)) is None:
                broken[position] += 1
            else:
                runs.append((position, value))
    return decision, order


def step_at(culprit, broken=(), good=2.0, bad=2.06):
    return lambda at: None if at in broken else bad if at >= culprit else good


@either_levels
@pytest.mark.parametrize(
    ("last", "culprit"), [(1, 1), (2, 1), (2, 2), (7, 4), (64, 1), (64, 37), (64, 64), (5000, 4321)]
)
def test_it_runs_both_ends_first_and_names_the_culprit(levels, last, culprit):
    decision, order = search(step_at(culprit), last, levels)
    assert (decision.why, list(decision.in_doubt), set(order[:2])) == ("found", [culprit], {0, last})
    assert decision.confidence >= 0.99
    assert len(order) <= expected_runs(last, levels) + 1


@either_levels
@pytest.mark.parametrize("factor", [1.03, 1.02, 1.1, 1 / 1.03])
@pytest.mark.parametrize("culprit", [1, 37, 64])
def test_a_cluster_that_changes_meanwhile_blames_nobody_else(levels, factor, culprit):
    for since in range(1, 13):
        count = iter(range(1000))
        decision, _ = search(
            lambda at, c=count, s=since: step_at(culprit)(at) * (factor if next(c) >= s else 1), levels=levels
        )
        assert decision.why != "found" or list(decision.in_doubt) == [culprit], since


def test_a_fault_that_begins_everywhere_meanwhile_blames_nobody_else():
    for since in range(1, 16):
        count = iter(range(1000))
        decision, _ = search(lambda at, c=count, s=since: next(c) >= s or at >= 37, levels=None)
        assert decision.why != "found" or list(decision.in_doubt) == [37], since


@either_levels
@pytest.mark.parametrize(("between", "culprit"), [(2.0, 56), (2.06, 12)])
def test_a_larger_slowdown_that_was_undone_is_no_culprit_and_one_that_was_mended_in_part_is(levels, between, culprit):
    decision, order = search(
        lambda at: 2.0 if at < 12 else 2.6 if at < 40 else between if at < 56 else 2.06, levels=levels
    )
    assert (decision.why, list(decision.in_doubt), len(order) < 30) == ("found", [culprit], True)


@either_levels
def test_a_speed_up_before_the_culprit_hides_nothing(levels):
    decision, _ = search(lambda at: 2.0 if at < 12 else 1.8 if at < 40 else 2.06, levels=levels)
    assert list(decision.in_doubt) == [40]


@either_levels
@pytest.mark.parametrize("seconds", [2.06, 2.1, 3.0])
@pytest.mark.parametrize("number", range(11))
def test_one_bad_run_blames_nobody_else_even_if_it_is_as_slow_as_the_culprit(levels, seconds, number):
    count = iter(range(1000))
    decision, _ = search(lambda at: max(step_at(37)(at), seconds if next(count) == number else 0), levels=levels)
    assert (decision.why, list(decision.in_doubt)) == ("found", [37])


@either_levels
@pytest.mark.parametrize("seconds", [2.0, 2.06, 2.03, 5.0])
def test_ends_that_are_alike_today_stop_it_after_a_few_runs(levels, seconds):
    decision, order = search(lambda at: seconds, levels=levels)
    assert (decision.why, set(order)) == ("same", {0, 64})
    assert len(order) <= 6


def test_a_step_is_found_though_the_whole_machine_is_slower_today():
    decision, _ = search(step_at(20, good=2.5, bad=2.575))
    assert list(decision.in_doubt) == [20]


@pytest.mark.parametrize(
    ("broken", "in_doubt"),
    [({32, 16, 48}, [37]), ({37}, [37, 38]), ({36}, [36, 37]), (range(33, 41), range(33, 42)), (range(2, 34), [37])],
)
def test_it_steps_around_broken_builds_and_gives_a_range_where_it_must(broken, in_doubt):
    decision, order = search(step_at(37, broken))
    assert (decision.why, list(decision.in_doubt)) == ("found" if len(in_doubt) == 1 else "broken", list(in_doubt))
    assert len(order) <= 20


def test_a_build_that_broke_once_by_chance_gets_a_second_try_where_that_names_the_culprit():
    tries = Counter()

    def run(at):
        tries[at] += 1
        return None if (at, tries[at]) == (37, 1) else step_at(37)(at)

    assert search(run)[0].why == "found"


@pytest.mark.parametrize(("end", "why"), [(0, "good_end_broken"), (64, "bad_end_broken")])
def test_an_end_that_never_runs_stops_it(end, why):
    decision, order = search(step_at(37, {end}))
    assert (decision.why, order.count(end)) == (why, 2)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("first", "second", "culprit"), [(0.08, 0.02, 10), (0.02, 0.08, 50), (0.07, 0.03, 10)])
def test_of_two_changes_it_names_the_larger(known, first, second, culprit):
    levels = Levels(good_s=2.0, bad_s=2.2, good_nights=14, bad_nights=3, noise=0.001) if known else UNKNOWN
    decision, _ = search(lambda at: 2 * (1 + first * (at >= 10) + second * (at >= 50)), levels=levels)
    assert (decision.why, list(decision.in_doubt)) == ("found", [culprit])


@either_levels
@pytest.mark.parametrize("last", [8, 16, 64])
def test_a_slowdown_to_which_every_commit_adds_has_no_culprit(levels, last):
    decision, order = search(lambda at: 2 + 0.2 * at / last, last, levels)
    assert (decision.why, len(order) <= 14) == ("several_changes", True)


def test_side_by_side_it_takes_fewer_rounds():
    runs = [(0, 2.0), (64, 2.06)]
    assert search_slowdown(64, runs, {}, KNOWN, slots=8).to_run == [16, 32, 48]
    assert list(search(step_at(37), slots=3)[0].in_doubt) == [37]


def test_a_failure_is_found_among_chance_failures():
    named = []
    for seed in range(200):
        rng = random.Random(seed)
        decision, _ = search(lambda at, rng=rng: at >= 37 or rng.random() < 0.05, levels=None)
        named += decision.in_doubt if decision.why == "found" else []
    assert (len(named) >= 190, named.count(37) >= 0.98 * len(named)) == (True, True)


@pytest.mark.parametrize("share", [0.8, 0.6])
def test_a_fault_that_shows_in_only_some_runs_is_seldom_pinned_on_a_later_commit(share):
    rng = random.Random(0)
    decisions = [search(lambda at: at >= 13 and rng.random() < share, 32, levels=None)[0] for _ in range(200)]
    named = [each.in_doubt[0] for each in decisions if each.why == "found"]
    assert (len(named) >= 100, named.count(13) >= 0.97 * len(named)) == (True, True)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
def test_a_test_that_fails_at_random_on_every_commit_seldom_blames_one(share):
    rng = random.Random(0)
    found = [search(lambda at: rng.random() < share, levels=None)[0].why == "found" for _ in range(200)]
    assert sum(found) <= 2


def test_on_a_real_tpus_noise_it_meets_its_goals(reference):
    cases = accelerator_series.generate(reference / "regression", [7], accelerator_series.TPUS)
    rng = random.Random(0)
    series = [[value for value in case.values if value] for case in cases if not case.slowdowns]
    worlds = [world_of(values, rng, has_a_culprit=True) for values in series]
    outcomes = [ours(world) for world in worlds]
    right = [w.culprit in each.in_doubt for w, each in zip(worlds, outcomes, strict=True) if len(each.in_doubt) == 1]
    assert len(right) >= 0.8 * len(worlds)
    assert sum(right) >= 0.98 * len(right)
    assert sum(each.runs for each in outcomes) <= 12 * len(worlds)
    assert [values for values in series if len(ours(world_of(values, rng, False)).in_doubt) == 1] == []
