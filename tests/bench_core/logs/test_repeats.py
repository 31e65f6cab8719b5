"""Passing over repeats in bulk gives what reading every line gives, whatever one host reports."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from bench_core.logs import repeats
from bench_core.logs.bulk import columns
from bench_core.logs.model import SAME_PACE
from benchmarks.trainer_logs import TRAINERS, kubectl, reports, srun
from tests.bench_core.logs.both_ways import read_both_ways

IN_BULK = ("MaxText", "Megatron", "NeMo 2", "TorchTitan", "JSON lines")
COMPARED = ("TorchTitan", "JSON lines")
HOSTS, STEPS, FAULTY, AT = 6, 80, 4, 60
REPORTS = list(reports(HOSTS, STEPS))
OOM = "torch.OutOfMemoryError: CUDA out of memory."


def log_of(name, fault=lambda trainer, host, report: trainer.lines(host, report), *, prefix=srun, in_turn=False):
    """A log in which `fault` gives what one host prints, from step `AT` on."""
    trainer = replace(TRAINERS[name], prefix=prefix)
    ordered = sorted(REPORTS, key=lambda each: each[0]) if in_turn else REPORTS
    return "".join(
        fault(trainer, host, report) if host == FAULTY and report.step >= AT else trainer.lines(host, report)
        for host, report in ordered
    )


def once(change):
    """A fault that changes the host's line of step `AT` alone."""

    def fault(trainer, host, report):
        line = trainer.lines(host, report)
        return change(line) if report.step == AT else line

    return fault


def with_figures(**figures):
    return lambda trainer, host, report: trainer.lines(host, report._replace(**figures))


@pytest.mark.parametrize("name", [*IN_BULK, "DeepSpeed"])
@pytest.mark.parametrize(("prefix", "in_turn"), [(srun, False), (kubectl, True), (lambda host, clock: "", False)])
def test_a_healthy_log_gives_the_same(name, prefix, in_turn):
    (training,) = read_both_ways(log_of(name, prefix=prefix, in_turn=in_turn), keeps_scalars=True).trainings
    assert len(training.steps) == STEPS
    assert training.failure is None


@pytest.mark.parametrize("name", IN_BULK)
def test_one_nan_of_one_host_stands(name):
    fault = once(lambda line: re.sub(r'(loss"?: +)[\d.E+]+', r"\1NaN", line, count=1))
    assert read_both_ways(log_of(name, fault)).first_failure.failure == "nan_loss"


def test_a_loss_that_overflows_stands_among_lines_of_its_shape():
    def fault(trainer, host, report):
        return trainer.lines(host, report).replace("E+00", "E+999" if report.step == AT + 5 else "E+000")

    text = log_of("Megatron", fault)
    assert read_both_ways(text).first_failure.failure == "nan_loss"


@pytest.mark.parametrize(("step", "failure"), [(AT, None), (STEPS, "oom")])
@pytest.mark.parametrize("prefix", [srun, kubectl])
def test_a_host_that_dies_fails_the_training_only_if_it_had_kept_up(prefix, step, failure):
    def fault(trainer, host, report):
        return trainer.lines(host, report) if report.step <= step else ""

    log = read_both_ways(
        log_of("MaxText", fault, prefix=prefix) + prefix(FAULTY, "2026-01-05 11:00:00.000000") + OOM + "\n"
    )
    assert (log.first_failure and log.first_failure.failure) == failure
    assert failure or log.late_failure.failure == "oom"


def test_a_repeat_shows_that_its_host_went_on_after_a_message():
    assert read_both_ways(log_of("NeMo 2", once(lambda line: f"{line}{line[:4]}{OOM}\n"))).first_failure is None


def test_a_marker_with_digits_is_not_taken_for_chatter_of_its_shape():
    chatter = " 4: Received signal 10\n" * 40
    assert (
        read_both_ways(log_of("MaxText") + chatter + " 4: Received signal 15\n" + chatter).first_failure.failure
        == "preempted"
    )


def test_a_tracebacks_exception_is_found_among_chatter():
    frames = ' 4:   File "train.py", line 3, in main\n' * 40
    text = f"{log_of('MaxText')} 4: Traceback (most recent call last):\n{frames} 4: KeyError: 'shard'\n{frames}"
    assert "KeyError: 'shard'" in read_both_ways(text).first_failure.line


@pytest.mark.parametrize("name", [*COMPARED, "DeepSpeed"])
@pytest.mark.parametrize("seconds", [2.3, 1.7])
def test_a_host_whose_pace_changes_late_is_still_compared(name, seconds):
    (training,) = read_both_ways(log_of(name, with_figures(seconds=seconds))).trainings
    assert max(training.repeat_ratios[STEPS], 1 / training.repeat_ratios[STEPS]) > SAME_PACE


@pytest.mark.parametrize("name", COMPARED)
def test_a_host_whose_loss_strays_late_is_told(name):
    assert read_both_ways(log_of(name, with_figures(loss=9.5))).trainings[0].warnings == [repeats.LOSSES_DIFFER]


def test_the_most_memory_of_any_host_stands():
    (training,) = read_both_ways(
        log_of("TorchTitan", once(lambda line: line.replace("60.40GiB", "77.25GiB")))
    ).trainings
    assert training.memory_bytes == 77.25 * 2**30


def test_what_only_one_host_states_is_kept():
    fault = once(lambda line: line.replace("}", ', "lr": 0.5}'))
    (training,) = read_both_ways(log_of("JSON lines", fault), keeps_scalars=True).trainings
    assert training.scalars["lr"] == [(AT, 0.5)]


def test_tags_that_differ_only_in_their_digits_are_all_kept():
    text = re.sub(r"(?m)^ (\d): (.*)}$", r' \1: \2, "gpu_\1": 0.5}', log_of("JSON lines"))
    (training,) = read_both_ways(text, keeps_scalars=True).trainings
    assert {len(training.scalars[f"gpu_{host}"]) for host in range(HOSTS)} == {STEPS}


@pytest.mark.parametrize("name", [*IN_BULK, "DeepSpeed"])
def test_one_hosts_long_log_gives_the_same(name):
    text = "".join(TRAINERS[name].lines(host, report) for host, report in reports(1, 120))
    assert len(read_both_ways(text, keeps_scalars=True).trainings[0].steps) == 120


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize(("late_steps", "warns"), [(2, False), (3, True)])
def test_one_hosts_clock_shows_time_outside_deepspeeds_timer(in_turn, late_steps, warns):
    def fault(trainer, host, report):
        delay = timedelta(seconds=min(report.step - AT, late_steps))
        clock = datetime.fromisoformat(report.clock) + delay
        return trainer.lines(host, report._replace(clock=clock.isoformat(" ", "microseconds")))

    (training,) = read_both_ways(log_of("DeepSpeed", fault, in_turn=in_turn)).trainings
    assert any("much slower" in warning for warning in training.warnings) == warns


@pytest.mark.parametrize(("old", "new"), [("2026-01", "2026-13"), (" 10:", " 77:"), ("Sec=2", "Sec=0"), ("[2026", "[")])
def test_an_odd_timer_line_gives_the_same(old, new):
    read_both_ways(log_of("DeepSpeed", once(lambda line: line.replace(old, new))))


@pytest.mark.parametrize("in_turn", [False, True])
def test_timer_lines_that_were_passed_over_still_time_a_trainer_that_shows_later(in_turn):
    trainer = "".join(f"global_step: {step} | reduced_train_loss: 3.0\n" for step in range(1, STEPS + 1))
    (training,) = read_both_ways(log_of("DeepSpeed", in_turn=in_turn), trainer).trainings
    assert training.format.framework == "nemo"
    assert all(step.samples_per_s for step in training.steps.values())


def test_a_figure_that_the_first_report_lacks_is_taken_from_a_repeat():
    text = log_of("Megatron")
    step_70 = text.index("iteration       70/")
    text = text[:step_70] + re.sub(r"\(ms\): [\d.]+", "(ms): 0000.0", text[step_70:], count=1)
    larger = text.index("iteration       75/")
    (training,) = read_both_ways(text[:larger] + text[larger:].replace("size:   512", "size:   768")).trainings
    assert training.steps[70].time_s == pytest.approx(2, rel=0.02)
    assert training.setup.global_batch == 768


def test_a_second_training_is_not_taken_for_repeats_of_the_first():
    first = log_of("Megatron")
    log = read_both_ways(first + first.replace("size:   512", "size:   768"))
    assert [(training.setup.global_batch, len(training.steps)) for training in log.trainings] == [(512, 80), (768, 80)]


def test_shapes_are_learnt_again_once_too_many_are_held(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_SHAPE_BYTES", 0)
    shapes = columns.Shapes()
    for name in ("MaxText", "JSON lines"):
        text = log_of(name).encode()
        assert len(columns.Columns(text, 0, len(text), shapes).lines) == HOSTS * STEPS
    assert {layout.kind.repeated.format.framework for layout in shapes.layouts} == {"jsonl"}


def test_figures_are_read_in_every_form(monkeypatch):
    monkeypatch.setattr(columns, "_LINES_FOR_EACH_TRIAL", 1)
    written = ["2", "-0.25", "12.5", "1e-05", "8.512004E+02", "1.9868571428571429"]
    text = "".join(f'{{"step": 7, "step_time_s": 2.0, "loss": {loss}}}\n' for loss in written).encode()
    found = columns.Columns(text, 0, len(text), columns.Shapes())
    np.testing.assert_allclose(found.figure("loss"), [float(loss) for loss in written], rtol=1e-14)


@pytest.mark.parametrize("name", ["Megatron", "TorchTitan"])
@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize(("step", "failure"), [(AT, None), (STEPS, "nan_loss")])
def test_one_hosts_nan_gradient_stands_at_the_last_step(name, in_turn, step, failure):
    def fault(trainer, host, report):
        line = trainer.lines(host, report)
        return re.sub(r"(grad.norm: +)[\d.]+", r"\1nan", line) if report.step == step else line

    log = read_both_ways(log_of(name, fault, in_turn=in_turn))
    assert (log.first_failure and log.first_failure.failure) == failure
