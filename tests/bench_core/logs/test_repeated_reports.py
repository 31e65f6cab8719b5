"""Where two reports of one step disagree, a NaN stands, and different times are told."""

import json
import math
from itertools import chain

import pytest

from bench_core.attempts.progress import Progress
from bench_core.attempts.verdict import Ending, judge_training
from bench_core.logs import files
from bench_core.mfu.facts import Declared
from tests import log_samples as samples
from tests.event_files import event_file
from tests.log_samples import maxtext_steps, read, row


def maxtext_metrics(times):
    records = ({"learning/loss": 3.5, "perf/step_time_seconds": t, "step": n} for n, t in enumerate(times))
    return "".join(json.dumps(record) + "\n" for record in records)


def maxtext_output(times):
    return maxtext_steps(times, loss="3.500")


# Each format's lines for some step times, the loss that they hold, and how it writes a NaN and an infinity.
FORMATS = {
    "json": (samples.json_steps, "3.5", "NaN", "Infinity"),
    "json with text": (samples.json_steps, "3.5", '"nan"', '"tensor(inf)"'),
    "maxtext": (maxtext_output, "3.500", "nan", "-inf"),
    "maxtext metrics": (maxtext_metrics, "3.5", "NaN", "Infinity"),
    "megatron": (samples.megatron_steps, "8.125000E+00", "NAN", "INF"),
    "nemo 1": (
        lambda times: samples.nemo1_steps(times).replace("]", "]\n").replace("\r", ""),
        "7.250",
        "nan.0",
        "inf.0",
    ),
    "nemo 2": (samples.nemo2_steps, "10.5", "nan", "inf"),
    "dllogger": (samples.dllogger, "7.0,", "NaN,", "Infinity,"),
    "torchtitan": (samples.torchtitan_steps, "6.5000", "nan", "inf"),
}
ARRANGEMENTS = {
    "interleaved": lambda one, other: ["".join(chain(*zip(one, other, strict=True)))],
    "in turn": lambda one, other: ["".join(one + other)],
    "in two files": lambda one, other: ["".join(one), "".join(other)],
}


def lines(name, seconds=2.0, count=12):
    return FORMATS[name][0]([seconds] * count).splitlines(keepends=True)


def with_loss(reports, old, new, start):
    return reports[:start] + [line.replace(old, new) for line in reports[start:]]


def disagreements(found):
    return [warning for warning in found.warnings if "disagree on the step time" in warning]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_a_loss_that_is_not_finite_stands_in_either_order(name, arrangement):
    _, finite, *spellings = FORMATS[name]
    healthy = lines(name)
    for spelling in spellings:
        diverged = with_loss(healthy, finite, spelling, start=6)
        for pair in ((healthy, diverged), (diverged, healthy)):
            found = row(*ARRANGEMENTS[arrangement](*pair))
            assert found.failure == "nan_loss"
            assert found.last_loss is None


@pytest.mark.parametrize("name", ["maxtext", "megatron", "nemo 2"])
def test_a_nan_is_found_among_repeats_that_are_taken_by_their_number(name):
    _, finite, nan, _ = FORMATS[name]
    healthy = lines(name, count=60)
    diverged = [line.replace(finite, nan) if number == 50 else line for number, line in enumerate(healthy)]
    assert row(*["".join(healthy)] * 40, "".join(diverged)).failure == "nan_loss"


@pytest.mark.parametrize("spelling", ["nan", "-nan", "NaN", "inf", "-inf"])
def test_one_nan_of_one_host_is_found_among_repeats_that_are_passed_over_in_bulk(monkeypatch, spelling):
    monkeypatch.setattr(files, "CHUNK_BYTES", 200_000)
    log = [f"[pod/w-{host}/main] {line}" for line in lines("maxtext", count=200) for host in range(64)]
    log[100 * 64 + 37] = log[100 * 64 + 37].replace("3.500", spelling)
    found = row("".join(log))
    assert found.failure == "nan_loss"
    assert found.failure_line.startswith("[pod/w-37/main] completed step: 100,")


def test_a_nan_stands_between_event_files_and_within_one():
    healthy = event_file({"step_time_s": [2.0] * 8, "loss": [3.5] * 8})
    diverged = event_file({"step_time_s": [2.0] * 8, "loss": [3.5] * 6 + [math.nan] * 2})
    assert row(healthy, diverged).failure == "nan_loss"
    assert row(diverged, healthy).failure == "nan_loss"
    assert row(healthy + diverged).failure == "nan_loss"


def test_a_nan_stands_where_two_ranks_records_share_a_line():
    healthy = lines("json")
    diverged = with_loss(healthy, "3.5", "NaN", start=6)
    shared = (one.rstrip() + other for one, other in zip(healthy, diverged, strict=True))
    assert row("".join(shared)).failure == "nan_loss"


def test_a_nan_stands_in_a_record_with_no_time():
    assert row("".join(lines("json")) + '{"step": 6, "loss": NaN}\n').failure == "nan_loss"


def test_a_message_of_a_nan_stands_although_another_pass_finishes():
    aborted = maxtext_steps([2.0] * 5) + "Aborting training due to NaN loss.\n"
    whole = samples.maxtext_config(steps=12) + maxtext_steps([2.0] * 12)
    assert row(samples.maxtext_config(steps=12) + aborted + whole).failure == "nan_loss"
    assert row(aborted, whole).failure == "nan_loss"
    assert row("Loss is not finite\n", whole).failure == "nan_loss"


def test_the_watch_ends_a_training_when_its_second_rank_has_a_nan():
    progress = Progress(Declared(), stall_timeout_s=100, now=0)
    progress.feed("".join(lines("json")).encode(), 1)
    assert progress.reason_to_end(1) is None
    progress.feed(lines("json")[-1].replace("3.5", "NaN").encode(), 2)
    assert progress.reason_to_end(2).failure == "nan_loss"


def test_a_last_loss_of_null_is_told_and_no_other_rank_makes_up_for_it():
    healthy = lines("json")
    ending_in_null = "".join(with_loss(healthy, "3.5", "null", start=11))
    assert "The last step, 11, is reported without a loss" in " ".join(row(ending_in_null).warnings)
    assert judge_training(Ending(0), read("".join(healthy), ending_in_null), Declared()).failure == "incomplete"


def test_a_rank_that_never_has_a_loss_is_no_failure():
    early_stage = "".join(with_loss(lines("json"), "3.5", "null", start=0))
    assert judge_training(Ending(0), read(early_stage, "".join(lines("json"))), Declared()).failure is None


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_hosts_with_different_step_times_are_told(name, arrangement):
    facts = {"hardware": "h100-8", "global_batch": 32, "seq_len": 4096}
    for first, second in ((2.0, 2.6), (2.6, 2.0)):
        (warning,) = disagreements(row(*ARRANGEMENTS[arrangement](lines(name, first), lines(name, second)), **facts))
        assert f"the first reports {first:g} s and another {second:g} s" in warning


def test_one_slow_host_of_many_is_told(monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 100_000)
    hosts = (maxtext_steps([2.6 if host == 40 else 2.0] * 300, prefix=f"[pod/w-{host}/main] ") for host in range(64))
    assert len(disagreements(row("".join(hosts)))) == 1


@pytest.mark.parametrize(
    "other",
    [
        maxtext_steps([2.08] * 12),
        maxtext_steps([50.0, 0.5] + [2.0] * 10),
        maxtext_steps([2.6, 1.4] * 6),
        maxtext_steps([30.0, 9.0], start=10),
    ],
    ids=["a little slower", "warming up", "late and early in turn", "resumed"],
)
def test_hosts_that_keep_pace_are_not(other):
    assert disagreements(row(maxtext_steps([2.0] * 12), other)) == []


def test_the_hosts_of_real_logs_keep_pace(reference):
    entries = json.loads((reference / "logs/manifest.json").read_text())
    for entry in entries:
        for found in samples.rows((reference / "logs" / entry["file"]).read_bytes()):
            assert disagreements(found) == [], entry["file"]


OOM = "torch.OutOfMemoryError: CUDA out of memory.\n"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("message", "failure"), [(OOM, "oom"), ("Aborting training due to NaN loss\n", "nan_loss")])
@pytest.mark.parametrize("behind", [1, 2, 3])
def test_a_trailing_ranks_steps_do_not_undo_a_message(name, message, failure, behind):
    *steps, further = lines(name)
    text = "".join([*steps, message, *steps[-behind:]])
    assert row(text).failure == failure
    assert row(text + further).failure is None


def test_a_restart_undoes_a_message():
    config = samples.maxtext_config(steps=12)
    steps = lines("maxtext")
    assert row("".join([config, *steps, OOM, *steps[5:]])).failure is None
    assert row("".join([config, *steps, OOM, config, *steps[10:]])).failure is None


def test_a_trailing_rank_recovers_from_a_nan_gradient_too():
    *steps, bad, last = lines("megatron")
    bad = bad.replace("| number of skipped", "| grad norm: nan | number of skipped")
    assert row("".join([*steps, bad, last, bad, last])).failure is None


@pytest.mark.parametrize(("after", "failure"), [((4, 5), "oom"), ((4, 5, 6), None), ((1,), None)])
def test_a_trailing_ranks_library_lines_do_not_undo_a_message(after, failure):
    def timer(numbers):
        return "".join(f"epoch=0/micro_step={n}/global_step={n}, CurrSamplesPerSec=16.0, \n" for n in numbers)

    assert row(samples.megatron_steps([2.0] * 5), timer(range(1, 6)) + OOM + timer(after)).failure == failure


@pytest.mark.parametrize(("after", "failure"), [((4, 5), "oom"), ((4, 5, 6), None)])
def test_a_trailing_hosts_records_do_not_undo_a_message(after, failure):
    def records(numbers):
        return "".join(f"{ {'loss': 9.5 - n, 'learning_rate': 0.1, 'epoch': n / 10} }\n" for n in numbers)

    assert row(records(range(1, 6)) + OOM + records(after)).failure == failure
