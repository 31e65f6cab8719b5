"""Step times from timestamps, and from rates that are rounded."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate
from statistics import median

import pytest

from bench_core.logs.model import Step
from bench_core.mfu.clock_times import clock_times
from tests import log_samples as samples
from tests.bench_core.logs.test_formats import arguments
from tests.event_files import event_file
from tests.log_samples import row

ONE_SEQUENCE = {"global_batch": 1, "seq_len": 128, "hardware": "h100-1"}


def titan(step_s, every=1, stamp="%Y-%m-%d %H:%M:%S,%f", clock_s=None):
    lines = []
    for step in range(every, 12 * every, every):
        moment = datetime(2026, 1, 5, 23, 58, tzinfo=UTC) + timedelta(seconds=step * (clock_s or step_s))
        lines.append(f"[titan] {moment:{stamp}} - INFO - step: {step}  loss: 6.5  tps: {128 / step_s:.0f}  mfu: 0%\n")
    return "".join(lines)


def ending_at(ends):
    return [Step(number, ended_at=end) for number, end in enumerate(ends)]


@pytest.mark.parametrize("every", [1, 10])
def test_timestamps_replace_a_rate_that_is_more_rounded(every):
    found = row(titan(37.0, every), **ONE_SEQUENCE)
    assert found.step_time_source == "timestamps"
    assert found.step_time_s == pytest.approx(37.0)
    assert "rounded" not in " ".join(found.warnings)


def test_a_precise_rate_needs_no_clock():
    assert row(titan(0.05), **ONE_SEQUENCE).step_time_source == "tokens_per_s"


@pytest.mark.parametrize("log", [titan(37.0, stamp="-"), titan(37.0, clock_s=90.0)], ids=["none", "contradicting"])
def test_a_rounded_rate_without_a_usable_clock_warns_by_how_much(log):
    found = row(log, **ONE_SEQUENCE)
    assert found.step_time_s == pytest.approx(128 / 3)
    assert "may be 16.7% off" in " ".join(found.warnings)


@pytest.mark.parametrize("step_s", [0.3, 1.4, 7.7])
def test_a_clock_of_whole_seconds_is_read_over_many_steps(step_s):
    seconds = [60 if step % 500 == 0 else step_s for step in range(3000)]
    found = clock_times(ending_at(map(int, accumulate(seconds))), 0)
    assert median(found.seconds.values()) == pytest.approx(step_s, rel=0.005)
    assert found.seconds[500] == pytest.approx(60, abs=1)
    assert found.uncertainty < 0.01


def test_a_short_run_on_a_coarse_clock_states_its_uncertainty():
    found = clock_times(ending_at(int(1.4 * step) for step in range(16)), 1)
    assert found.uncertainty == pytest.approx(1 / 7)
    assert median(found.seconds.values()) == pytest.approx(1.4, rel=found.uncertainty)


@pytest.mark.parametrize("apart_s", [0, 0.00002])
def test_lines_that_were_stamped_in_bursts_give_no_time(apart_s):
    assert clock_times(ending_at(step // 40 * 80 + step * apart_s for step in range(200)), 0.000001) is None


def test_a_clock_that_starts_again_gives_no_negative_time():
    assert clock_times(ending_at([10.5, 12.5, 14.5, 0.5, 2.5]), 0.001).seconds == {1: 2, 2: 2, 4: 2}


def test_an_event_file_without_times_is_timed_by_its_records():
    found = row(event_file({"lm loss": [4.5] * 700}))
    assert found.step_time_source == "timestamps"
    assert found.step_time_s == 1


def maxtext_with(slow, steps=12, first=0, **config):
    lines = (
        f"completed step: {n}, seconds: {2.1 if n in slow else 2:.3f}, loss: 9.000\n"
        for n in range(first, first + steps)
    )
    return row(samples.maxtext_config(steps=first + steps, **config) + "".join(lines))


PROFILER = {"profiler": "ProfilerType.XPLANE", "skip_first_n_steps_for_profiler": 3, "profiler_steps": 5}


def test_the_steps_that_maxtext_profiles_do_not_move_the_step_time():
    assert maxtext_with(range(3, 10), 14, **PROFILER | {"profiler": "ProfilerType.NONE"}).step_time_s == 2.1
    found = maxtext_with(range(3, 10), 14, **PROFILER)
    assert (found.step_time_s, found.profiled_steps, found.window_spikes) == (2.0, list(range(3, 10)), 0)
    assert maxtext_with(range(103, 110), 14, first=100, **PROFILER).step_time_s == 2.0
    assert maxtext_with((), 25, **PROFILER, profile_periodically_period=20).profiled_steps[-3:] == [9, 23, 24]


def test_if_every_steady_step_is_profiled_the_step_time_says_so():
    found = maxtext_with(range(8), 8, **PROFILER | {"skip_first_n_steps_for_profiler": 1})
    assert (found.step_time_s, any("profiler ran in every" in each for each in found.warnings)) == (2.1, True)


def test_the_steps_that_megatron_profiles_are_known_from_its_arguments():
    stated = {"profile_step_start": 3, "profile_step_end": 4}
    rows = [row(arguments(profile=on, **stated) + samples.megatron_steps()) for on in (True, False)]
    assert [found.profiled_steps for found in rows] == [[3, 4, 5], None]
