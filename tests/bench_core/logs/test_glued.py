"""What is printed right after a step, on the same line, counts as it would on a line of its own."""

import re

import pytest

from tests.bench_core.logs import test_automodel, test_deepspeed, test_mlperf
from tests.bench_core.logs.both_ways import read_both_ways
from tests.bench_core.logs.test_repeated_reports import FORMATS
from tests.bench_core.logs.test_repeats import HOSTS, IN_BULK, log_of, once
from tests.log_samples import TRACEBACK, nemo1_steps, read, row

OOM = "torch.OutOfMemoryError: CUDA out of memory."
MESSAGES = {
    "time_limit": "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***\n",
    "collective_timeout": "[rank3]:[E105 ProcessGroupNCCL.cpp:563] Watchdog caught collective operation timeout\n",
    "crashed": TRACEBACK,
    "oom": f'{{"level": "error", "message": "{OOM}"}}\n',
}
# Five steps of each format, with their loss and how a NaN is written in its place.
LOGS = {name: (steps([2.0] * 5), finite, nan) for name, (steps, finite, nan, _) in FORMATS.items()} | {
    "automodel": (test_automodel.steps(), "8.2000", "nan"),
    "mlperf": (test_mlperf.start() + test_mlperf.timed(test_mlperf.by_samples), "3.0", "NaN"),
    "nanogpt": ("".join(f"iter {n}: loss 3.5000, time 400.00ms, mfu 30.00%\n" for n in range(5)), "3.5000", "nan"),
    "nanotron": (
        "".join(f"iteration: {n} / 9 | time_per_iteration_ms: 2K | lm_loss: 3.5 | lr: 0.1\n" for n in range(1, 6)),
        "3.5",
        "nan",
    ),
    "deepspeed pipeline": (
        "".join(f"steps: {n} loss: 3.5000 iter time (s): 2.000 samples/sec: 16.000\n" for n in range(1, 6)),
        "3.5000",
        "nan",
    ),
}


@pytest.mark.parametrize("text", [*(text for text, _, _ in LOGS.values()), test_deepspeed.TIMER], ids=[*LOGS, "timer"])
@pytest.mark.parametrize("failure", MESSAGES)
def test_a_message_after_a_step_counts_unless_a_further_step_follows(text, failure):
    assert row(text.rstrip() + MESSAGES[failure]).failure == failure
    *earlier, last = text.splitlines(keepends=True)
    assert row("".join(earlier).rstrip() + MESSAGES[failure] + last).failure is None
    assert row("".join(earlier).rstrip() + MESSAGES["time_limit"].rstrip() + last).failure is None


def test_a_traceback_after_a_bar_is_quoted_by_its_exception():
    found = row(nemo1_steps([2.0] * 5) + TRACEBACK)
    assert found.failure_line == "ValueError: bad shape"
    assert found.steps == 5


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("between", ["", " ", "[rank1]:", "I0105 10:00:00.123456 1403 train.py:318] "])
def test_a_nan_stands_in_either_of_two_steps_on_a_line(name, between):
    text, finite, nan = LOGS[name]
    *earlier, healthy = text.splitlines(keepends=True)
    diverged = healthy.replace(finite, nan)
    for first, second in ((healthy, diverged), (diverged, healthy)):
        assert row("".join(earlier) + first.rstrip() + between + second).failure == "nan_loss"
    assert row("".join(earlier) + healthy.rstrip() + between + healthy).failure is None


@pytest.mark.parametrize("name", LOGS)
def test_each_step_on_a_line_keeps_its_own_figures(name):
    text = LOGS[name][0]
    *earlier, last = text.splitlines(keepends=True)
    assert read("".join(earlier).rstrip() + " " + last).trainings[0].steps == read(text).trainings[0].steps


@pytest.mark.parametrize("name", ["json", "maxtext metrics", "dllogger", "mlperf"])
@pytest.mark.parametrize(("old", "new"), [(r'\{"', f'{{"note": "}} {OOM}", "'), (r"\}$", f', "note": "{OOM}"}}')])
def test_a_field_of_a_steps_own_record_is_no_failure(name, old, new):
    *earlier, last = LOGS[name][0].splitlines(keepends=True)
    noted = re.sub(old, new, last, count=1)
    assert row("".join(earlier) + noted + noted).failure is None
    assert row("".join(earlier) + noted.rstrip() + OOM + "\n").failure == "oom"


@pytest.mark.parametrize(
    "text",
    [
        nemo1_steps([2.0] * 5).replace("]", f", note={OOM}]"),
        f'{{"message": "completed step: 4, seconds: 2.000, loss: 3.500 ", "retried": "{OOM}"}}\n',
        LOGS["maxtext"][0] + f"Config param note: completed step: 4, {OOM}\n",
        LOGS["maxtext"][0] + f"  note ............................ {OOM}, time 3\n",
    ],
)
def test_nor_is_other_text_of_a_record_or_a_config(text):
    assert row(text).failure is None


def test_a_record_that_is_no_step_may_still_report_a_failure():
    assert row(LOGS["json"][0] + f'{{"step_time_s": null, "error": "{OOM}"}}\n').failure == "oom"


@pytest.mark.parametrize("name", IN_BULK)
def test_reading_in_bulk_finds_the_same(name):
    fault = once(lambda line: line.rstrip() + re.sub(r'(loss"?: +)[\d.E+]+', r"\1NaN", line, count=1))
    assert read_both_ways(log_of(name, fault)).first_failure.failure == "nan_loss"
    text = log_of(name)
    last_lines = "".join(text.splitlines(keepends=True)[-HOSTS:])
    assert read_both_ways(text.rstrip() + MESSAGES["time_limit"] + last_lines).first_failure.failure == "time_limit"


def test_a_librarys_nan_stands_after_a_trainers_step():
    record = test_mlperf.record("train_loss", float("nan"), step=4)
    assert row(LOGS["nemo 2"][0].rstrip() + record).failure == "nan_loss"
