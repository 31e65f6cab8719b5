"""From a training's steps to its figures. The step time is measured, and every rate is derived from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean, median, quantiles
from typing import Any

from bench_core.catalogue import Catalogue
from bench_core.logs.model import Log, Step, Training
from bench_core.mfu.cross_check import reported_tflops_per_chip
from bench_core.mfu.disagreement import time_disagreement
from bench_core.mfu.facts import Declared, Facts, settle
from bench_core.mfu.flops import Convention, flops_per_sample
from bench_core.mfu.flops_check import check_flops
from bench_core.mfu.step_times import timing
from bench_core.mfu.training_names import training_names
from bench_core.mfu.window import ENOUGH_STEPS, StepRange, Window, steady_window
from bench_core.profiles.kept import steps_under
from bench_core.profiles.model import Profile

_WIDE_SPREAD = 0.25
_USUAL_OUTSIDE = 8  # steps outside the window
_MOST_OUTSIDE = 0.3  # their share of all steps


@dataclass(kw_only=True)
class Measurement:
    """The figures of one training, from its step time to its MFU.

    None stands for unknown, and `warnings` says why. `docs/fields.md` describes each field.
    """

    training: str = "main"
    framework: str | None = None
    steps: int = 0
    first_step: int | None = None
    last_step: int | None = None
    window_first: int | None = None
    window_last: int | None = None
    window_steps: int = 0
    window_spikes: int = 0
    profiled_steps: list[int] | None = None
    step_time_s: float | None = None
    step_time_mean_s: float | None = None
    step_time_spread: float | None = None
    step_time_source: str | None = None
    startup_s: float | None = None
    warmup_s: float | None = None
    last_loss: float | None = None
    model: str | None = None
    architecture: dict[str, Any] | None = None
    architecture_source: str | None = None
    chip: str | None = None
    chips: int | None = None
    global_batch: int | None = None
    seq_len: int | None = None
    precision: str | None = None
    optimizer: str | None = None
    tokens_per_s: float | None = None
    flops_convention: str = "causal"
    flops_per_sample: float | None = None
    tflops_per_chip: float | None = None
    reported_tflops_per_chip: float | None = None
    reported_convention: str | None = None
    flops_check: str = "unchecked"
    flops_check_reason: str | None = None
    peak_tflops: float | None = None
    peak_precision: str | None = None
    peak_source: str | None = None
    peak_measured: bool = False
    mfu: float | None = None
    peak_memory_bytes: int | None = None
    compile: dict[str, float] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    failure: str | None = None
    failure_line: str | None = None
    mismatches: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def impossible(self) -> bool:
        """Whether its MFU is 1 or more, so that one of its inputs must be wrong."""
        return self.mfu is not None and self.mfu >= 1


def measure(
    log: Log,
    declared: Declared,
    catalogue: Catalogue,
    *,
    convention: Convention = "causal",
    steps: StepRange = "steady",
    generated: Iterable[str] = (),
    profiles: Mapping[str, Profile] | None = None,
) -> list[Measurement]:
    """Measure each training of a log. A log with none gives one measurement with no steps.

    `generated` is the text that we put into its run names, which is left out of the trainings' names.
    `profiles`, by training, tell of profiled steps that the log does not.
    """
    if not log.trainings:
        row = _describe(settle(log.setup, None, declared, catalogue), log, convention)
        if log.failure:
            row.failure, row.failure_line = log.failure.failure, log.failure.quote
        if log.left_out:
            row.warnings.append(log.left_out)
        return [row]
    rows = []
    for training, name in zip(log.trainings, training_names(log.trainings, generated), strict=True):
        facts = settle(training.setup, training.format.framework, declared, catalogue)
        row = _describe(facts, log, convention)
        row.training = name
        row.framework = training.format.framework
        row.optimizer = training.setup.optimizer or declared.optimizer
        if training.failure:
            row.failure, row.failure_line = training.failure.failure, training.failure.quote
        profile = (profiles or {}).get(name)
        row.profiled_steps = _profiled_steps(training, profile) or None
        if profile and not profile.marked_steps and not training.setup.profiled:
            row.warnings.append("Its profile does not number its steps, so they may be in the step time.")
        window = _time_steps(row, training, facts, steps)
        row.warnings += facts.gaps + training.warnings + _doubts(training, log)
        if facts.global_batch is None:
            row.warnings.append(f"The log does not state the batch. Give {declared.option('global_batch')}.")
        _check(row, training, window, facts)
        _derive_rates(row, window, facts)
        if row.flops_check == "disagrees" and row.step_time_s and training.setup.tokens_per_step:
            row.tokens_per_s = training.setup.tokens_per_step / row.step_time_s  # the trainer's own count stands
        rows.append(row)
    return rows


def _profiled_steps(training: Training, profile: Profile | None) -> list[int]:
    marked = steps_under(profile, training) if profile else ()
    stated = training.setup.profiled
    return sorted(each for each in training.steps if each in marked or (stated and stated.covers(each, training.first)))


def _check(row: Measurement, training: Training, window: list[Step], facts: Facts) -> None:
    """Fill in how the count holds against the log. One that the log contradicts is dropped, and the MFU with it."""
    check = check_flops(training, window, facts)
    row.flops_check, row.flops_check_reason = check.finding
    row.reported_tflops_per_chip = reported_tflops_per_chip(window, facts)
    row.reported_convention = check.convention
    row.warnings += check.warnings
    if row.flops_check == "disagrees":
        row.flops_per_sample = None


def _doubts(training: Training, log: Log) -> list[str]:
    doubts = [log.left_out] if log.left_out else []
    if (total := training.setup.total_steps) and not training.finished() and not training.failure:
        doubts.append(f"The log stops at step {training.last}, short of the {total} steps that it states.")
    losses = [number for number, step in training.steps.items() if step.loss is not None]
    if losses and training.last - (last := max(losses)) > 1 and not training.format.is_sparse:
        doubts.append(f"No step after {last} has a loss.")
    elif training.lacks_last_loss:
        doubts.append(f"The last step, {training.last}, is reported without a loss, although earlier steps have one.")
    return doubts


def _describe(facts: Facts, log: Log, convention: Convention) -> Measurement:
    row = Measurement(
        model=facts.model,
        architecture=facts.architecture.dimensions() if facts.architecture else None,
        architecture_source=facts.architecture_source,
        chip=facts.chip,
        chips=facts.chips,
        global_batch=facts.global_batch,
        seq_len=facts.seq_len,
        precision=facts.precision,
        flops_convention=convention,
        compile=log.compile_figures or None,
        versions=log.versions,
        mismatches=facts.mismatches,
        warnings=list(facts.mismatches),
    )
    if facts.architecture and facts.seq_len:
        row.flops_per_sample = float(flops_per_sample(facts.architecture, facts.seq_len, convention))
    elif facts.flops_per_token and facts.seq_len:
        row.flops_per_sample = facts.flops_per_token * facts.seq_len
        row.flops_convention = "given"
    if peak := facts.peak:
        row.peak_tflops = float(peak.tflops)
        row.peak_precision = peak.precision
        row.peak_source = peak.source
        row.peak_measured = peak.measured
    return row


def _time_steps(row: Measurement, training: Training, facts: Facts, wanted: StepRange) -> list[Step]:
    """Fill in the row's steps, window and step time. Returns the window's steps."""
    ordered = training.ordered_steps()
    timed = timing(training, facts, as_logged=wanted != "steady")
    row.step_time_source, times = timed.source, timed.seconds
    row.warnings += timed.warnings
    numbers = [step.number for step in ordered]
    if times and timed.source != "timestamps" and not training.format.is_sparse:
        numbers = list(times)
    row.steps = len(numbers)
    row.first_step, row.last_step = numbers[0], numbers[-1]
    last = next((step for step in reversed(ordered) if step.loss is not None), None)
    row.last_loss = last.loss if last and not last.diverged else None
    row.startup_s = training.startup_s
    row.peak_memory_bytes = round(training.memory_bytes) or None
    # Without times, seconds for each token tell the steady steps just as well.
    pace = times or {step.number: 1 / step.rate for step in ordered if step.rate}
    if not pace:
        row.warnings.append(f"The log gives no step time. {training.format.how_to_time}".strip())
        return []
    window = _window(row, training, pace, wanted)
    row.warnings += time_disagreement(training, window.numbers, times)
    if window.numbers:
        row.window_first, row.window_last = window.numbers[0], window.numbers[-1]
        row.window_steps = len(window.numbers)
        row.window_spikes = window.spikes
    if times and window.numbers:
        seconds = [times[number] for number in window.numbers]
        row.step_time_s = median(seconds)
        row.step_time_mean_s = fmean(seconds)
        row.warmup_s = sum(time for number, time in times.items() if number < window.numbers[0])
        if len(seconds) >= ENOUGH_STEPS:
            low, _, high = quantiles(seconds, method="inclusive")
            row.step_time_spread = (high - low) / row.step_time_s
            if row.step_time_spread > _WIDE_SPREAD:
                row.warnings.append(
                    f"The step times are not steady: their middle half spans {row.step_time_spread:.0%}."
                )
    return [training.steps[number] for number in window.numbers]


def _window(row: Measurement, training: Training, pace: dict[int, float], wanted: StepRange) -> Window:
    if wanted != "steady":
        window = Window([number for number in pace if wanted[0] <= number <= wanted[1]])
        if not window.numbers:
            row.warnings.append(f"--steps holds no timed step: the log has {row.first_step} to {row.last_step}.")
        elif wanted[1] != float("inf") and (wanted[0] < min(pace) or wanted[1] > max(pace)):
            row.warnings.append(f"--steps reaches past the log, which has steps {row.first_step} to {row.last_step}.")
        return window
    origin = training.first if training.first <= 1 else training.format.first_step or 0
    full = _without(pace, {number for number in pace if training.steps[number].batch not in (None, row.global_batch)})
    if len(full) < len(pace):
        row.warnings.append(
            f"{len(pace) - len(full)} steps had another batch than {row.global_batch}, and are left out."
        )
    first_steady = origin + training.format.warmup_steps
    profiled = set(row.profiled_steps or ())
    if any(number >= first_steady and number not in profiled for number in full):
        full = _without(full, profiled)
    elif profiled:
        row.warnings.append("The profiler ran in every steady step, so its cost is in the step time. Profile fewer.")
    window = steady_window(full, first_steady)
    outside = len(full) - len(window.numbers)
    if window.numbers and outside > max(_USUAL_OUTSIDE, _MOST_OUTSIDE * len(full)):
        row.warnings.append(f"The pace changes: {outside} of the {len(full)} steps lie outside the steady window.")
    if not window.numbers:
        row.warnings.append("Too few steps: all of them are warm-up, so there is no steady step time. Run more steps.")
    elif len(window.numbers) < ENOUGH_STEPS:
        row.warnings.append(
            f"Too few steady steps to trust the step time: {len(window.numbers)}, where {ENOUGH_STEPS} are the least."
        )
    return window


def _without(pace: dict[int, float], left_out: set[int]) -> dict[int, float]:
    """Leave some steps out. With none to leave out, a long run's steps are not copied."""
    return {number: each for number, each in pace.items() if number not in left_out} if left_out else pace


def _derive_rates(row: Measurement, window: list[Step], facts: Facts) -> None:
    per_device = [step.tokens_per_s_per_device for step in window if step.tokens_per_s_per_device]
    if {step.batch for step in window} - {None, row.global_batch}:
        row.warnings.append(f"--steps holds steps whose batch is not {row.global_batch}, so there are no rates.")
    elif row.step_time_s and row.global_batch and row.seq_len:
        row.tokens_per_s = row.global_batch * row.seq_len / row.step_time_s
    elif row.step_time_s is None and per_device and facts.devices:
        row.tokens_per_s = facts.devices / median(1 / rate for rate in per_device)
    elif whole_job := [step.tokens_per_s for step in window if step.tokens_per_s]:
        row.tokens_per_s = 1 / median(1 / rate for rate in whole_job)
    if row.tokens_per_s and row.flops_per_sample and row.seq_len and row.chips:
        row.tflops_per_chip = row.flops_per_sample / row.seq_len * row.tokens_per_s / row.chips / 1e12
    if row.tflops_per_chip and row.peak_tflops:
        row.mfu = row.tflops_per_chip / row.peak_tflops
    if row.impossible:
        row.warnings.append(f"An MFU of {row.mfu:.0%} is impossible. Check the model, hardware, batch and precision.")
