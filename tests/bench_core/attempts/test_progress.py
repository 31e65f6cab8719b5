"""When to end a workload, on a clock that the test sets."""

import pytest

from bench_core.attempts.progress import Progress
from bench_core.mfu.facts import Declared
from tests.log_samples import maxtext_config, maxtext_steps


def watched(events, **declared):
    progress = Progress(Declared(**declared), stall_timeout_s=100, now=0)
    for at, text in events:
        progress.feed(text.encode(), at)
    return lambda now: getattr(progress.reason_to_end(now), "failure", None)


def stepping(count, every=1):
    return [(0, maxtext_config()), *((n * every, maxtext_steps([1.0], start=n)) for n in range(count))]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_long_compilation_is_no_stall(count):
    assert watched(stepping(count))(10_000) is None


def test_steps_that_stop_are_a_stall_however_much_else_is_printed():
    ending_at = watched([*stepping(5), (104, "still alive\n")])
    assert (ending_at(100), ending_at(105)) == (None, "stalled")


def test_slow_steps_earn_patience():
    ending_at = watched(stepping(6, every=60))
    assert (ending_at(300 + 590), ending_at(300 + 610)) == (None, "stalled")


def test_a_finished_training_is_ended_only_once_it_is_silent():
    ending_at = watched([*stepping(8), (500, "saving the checkpoint\n")])
    assert (ending_at(590), ending_at(610)) == (None, "stalled")


def test_the_next_training_may_compile_for_long():
    assert watched(stepping(8), trainings=2)(10_000) is None
    assert watched([*stepping(8), (9, maxtext_config(run_name="second"))])(10_000) is None


def test_a_nan_ends_it_at_once():
    assert watched([(1, maxtext_steps([1.0], loss="nan"))])(1) == "nan_loss"
