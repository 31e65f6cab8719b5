"""Reading the Trainer's bars and records in bulk gives what reading every line gives, whatever one host prints."""

import re
from dataclasses import replace

import pytest

from bench_core.logs import bulk
from bench_core.logs.model import SAME_PACE
from bench_core.logs.reader import LogReader
from benchmarks.trainer_logs import TOTAL_STEPS, TRAINERS, kubectl, reports, srun
from tests.bench_core.logs.both_ways import read_both_ways

# A bar's moving mean takes about 105 steps to settle, and is read in full until then.
HOSTS, STEPS, FAULTY, AT = 3, 190, 1, 170
REPORTS = list(reports(HOSTS, STEPS))
TRAINER = TRAINERS["Hugging Face Trainer"]
START_UP = f"***** Running training *****\n  Total optimization steps = {TOTAL_STEPS}\n"
SUMMARY = "{'train_runtime': 380.0, 'train_steps_per_second': 0.5, 'train_loss': 2.5, 'epoch': 1.9}\n"


def log_of(fault=lambda text, step: text, *, prefix=srun, in_turn=False, start=START_UP, end=""):
    """A log in which `fault` changes what one host prints for each step."""
    parts = []
    for host, report in sorted(REPORTS, key=lambda each: each[0]) if in_turn else REPORTS:
        text = re.sub(r"'epoch': [\d.]+", f"'epoch': {round(report.step / 100, 1)}", TRAINER.prints(report)) + "\n"
        text = fault(text, report.step) if host == FAULTY else text
        text = (start if report.step == 1 else "") + text + (end if report.step == STEPS else "")
        parts += [prefix(host, report.clock) + line for line in text.splitlines(keepends=True)]
    return "".join(parts)


def once(pattern, replacement):
    return lambda text, step: re.sub(pattern, replacement, text) if step == AT else text


@pytest.mark.parametrize("start", [START_UP, ""])
@pytest.mark.parametrize(("prefix", "in_turn"), [(srun, False), (kubectl, False), (srun, True)])
def test_a_healthy_log_gives_the_same(prefix, in_turn, start):
    text = log_of(prefix=prefix, in_turn=in_turn, start=start, end=SUMMARY)
    (training,) = read_both_ways(text, keeps_scalars=True, passed_over=400).trainings
    assert sum(step.loss is not None for step in training.steps.values()) == STEPS
    assert training.failure is None


@pytest.mark.parametrize("hosts", [1, 3])
def test_bars_as_tqdm_writes_them_give_the_same(hosts):
    """A label comes only after a line end, so all the hosts' frames are of one stream, and their records echoes."""
    parts = []
    for host, report in reports(hosts, STEPS):
        frame, record, _ = TRAINER.prints(report._replace(seconds=2 + report.step % 7 / 100)).split("\n")
        parts.append(f"\r{frame}\r{' ' * len(frame)}\r{record}\n{srun(host, '')}\r{frame}")
    (training,) = read_both_ways("".join(parts), passed_over=100).trainings
    assert len(training.steps) == STEPS


@pytest.mark.parametrize("start", [START_UP, ""])
@pytest.mark.parametrize("record", ["'loss': nan, 'grad_norm': 1.0", "'loss': 0.0, 'grad_norm': nan"])
def test_one_nan_of_one_host_stands(record, start):
    text = log_of(once(r"'loss.*'grad_norm': [\d.]+", record), start=start)
    assert read_both_ways(text).first_failure.failure == "nan_loss"


def test_one_loss_of_zero_among_lines_of_its_shape_warns():
    (training,) = read_both_ways(log_of(once(r"'loss': [\d.]+", "'loss': 0.0000"))).trainings
    assert any("exactly 0" in warning for warning in training.warnings)


def test_a_host_whose_pace_changes_late_is_still_compared():
    text = log_of(lambda text, step: re.sub(r"[\d.]+s/it", "2.45s/it", text) if step == STEPS else text)
    ratio = read_both_ways(text).trainings[0].repeat_ratios[STEPS]
    assert max(ratio, 1 / ratio) > SAME_PACE


def test_what_only_one_host_states_is_kept():
    (training,) = read_both_ways(log_of(once("}", ", 'accuracy': 0.5}")), keeps_scalars=True).trainings
    assert training.scalars["accuracy"] == [(AT, 0.5)]


FAULTS = {
    "a lost step": once(r"(?s).*", ""),
    "a lost frame under a record": once(r"}\n.*\n", "}\n"),
    "two records": once(r"{'loss': .*\n", r"\g<0>{'loss': 1.5, 'grad_norm': 1.0, 'epoch': 1.7}\n"),
    "a torn frame": once(r"s/it\]\n{", "s/{"),
    "another bar": once(r"\Z", " 50%|#  | 2/4 [00:02<00:02,  1.00s/it]\n"),
    "a clock that goes back": once(r"\[05:", "[03:"),
    "a rate in steps a second": once(r" [\d.]+s/it", " 0.50it/s"),
    "a rate of zero": once(r"[\d.]+s/it", "0.00s/it"),
    "a rate that is stuck": lambda text, step: re.sub(r"[\d.]+s/it", "2.40s/it", text) if step > 150 else text,
    "a message that steps follow": once(r"\Z", "torch.OutOfMemoryError: CUDA out of memory.\n"),
    "a host that stops": lambda text, step: text if step < AT else "",
}


def alone(text):
    """Only the faulty host's lines, so that no other host makes up for what it lacks."""
    return "".join(line for line in text.splitlines(keepends=True) if line.startswith(srun(FAULTY, "")))


@pytest.mark.parametrize("fault", FAULTS)
def test_an_irregular_host_gives_the_same(fault):
    text = log_of(FAULTS[fault])
    assert read_both_ways(text).first_failure is None
    assert read_both_ways(alone(text)).first_failure is None


def test_a_record_with_the_values_of_the_last_is_taken_for_another_hosts():
    def fault(text, step):
        same = "{'loss': 2.5, 'grad_norm': 1.0, 'epoch': 1.7}"
        return re.sub("{.*}", same, text) if step in (AT, AT + 1) else text

    (training,) = read_both_ways(alone(log_of(fault))).trainings
    assert [step.number for step in training.steps.values() if step.loss is None] == [AT + 1]


def test_records_that_have_come_apart_from_the_bar_are_placed_by_their_epochs():
    def fault(text, step):
        return re.sub("{.*\n", r"\g<0>{'loss': 1.5, 'grad_norm': 1.0, 'epoch': 0.0}\n", text) if step == 2 else text

    (training,) = read_both_ways(alone(log_of(fault, end=SUMMARY))).trainings
    assert [step.number for step in training.steps.values() if step.loss is not None] == [1, *range(10, STEPS + 1, 10)]


def test_a_second_training_is_not_taken_for_repeats_of_the_first():
    first = log_of(end=SUMMARY)
    assert len(read_both_ways(first + first.replace(str(TOTAL_STEPS), "900000")).trainings) == 2


def test_a_record_that_hiding_a_secret_breaks_is_left_out(monkeypatch):
    monkeypatch.setattr(bulk, "_MANY_FRAMES", 40)
    trainer = replace(TRAINER, prefix=lambda host, clock: "")
    lines = [trainer.lines(host, report) for host, report in reports(1, 400)]
    lines[300] = re.sub(r"'loss': [\d.]+", "'loss': 2.12345678", lines[300])
    reader = LogReader(hide=lambda text: text.replace("12345678", "[hidden]"))
    reader.feed("log", "".join(lines[:150]).encode())
    reader.feed("log", "".join(lines[150:]).encode())
    (training,) = reader.log().trainings
    assert [step.number for step in training.steps.values() if step.loss is None] == [301]
