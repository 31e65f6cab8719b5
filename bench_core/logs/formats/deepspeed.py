"""DeepSpeed's own lines: its throughput timer, its pipeline engine's steps, and its config dump."""

import re
from dataclasses import dataclass

from bench_core.logs import libraries
from bench_core.logs.fields import Field, count, from_gibibytes, labelled_numbers, positive, whole, word
from bench_core.logs.model import Config, Format, Setup, Step, Training
from bench_core.logs.parser import WITH_ITS_CLOCK, Parser, RepeatedStep
from bench_core.logs.stream import Stream
from bench_core.logs.timestamps import clock_of

_STEP = Field("global_step")
_SAMPLES = Field("CurrSamplesPerSec")  # of the whole job, in this step. The running average has the warm-up in it
_PIPELINE_STEP = Field("steps")
_LOSS = Field("loss")
_SECONDS = Field("iter time (s)")  # the mean since the last line
_GIBIBYTES = re.compile(r"MaxMemAllocated=([\d.]{1,20})GB")
_SETTING = r"print\]   (\w{1,100}) \.{3,80} (.{0,200})\n"
_KEPT_SETTINGS = ("train_batch_size", "gradient_accumulation_steps", "bfloat16_enabled", "fp16_enabled")
_HALF_PRECISIONS = {"bf16": ("bfloat16_enabled", "bfloat16_config"), "fp16": ("fp16_enabled", "float16_config")}
MOST_UNTIMED = 1.25  # the clock's time for a step over the timer's
_UNTIMED_REPORTS = 3  # in a row, which no evaluation or checkpoint explains
_UNTIMED = (
    "By its timestamps the training is much slower than DeepSpeed's timer says. The timer leaves out the time between "
    "steps, such as for loading data."
)


@dataclass
class Timer:
    """What a stream's timer lines have shown so far."""

    last: Step | None = None
    untimed_reports: int = 0
    is_pipeline: bool = False  # then the timer sees only a part of each step

    def count(self, is_untimed: bool, training: Training) -> None:
        """Take a report that has been held against the clock, and warn if too many in a row left out much time."""
        self.untimed_reports = self.untimed_reports + 1 if is_untimed else 0
        if self.untimed_reports >= _UNTIMED_REPORTS:
            training.warn(_UNTIMED)


def setup(config: Config) -> Setup:
    """Read what ran from DeepSpeed's config dump and its launcher's lines."""
    several = (count(config, "engines") or 1) > 1
    return Setup(
        uncountable="it runs several models (as DPO and RLHF do)" if several else None,
        global_batch=count(config, "train_batch_size"),
        precision=next((name for name, keys in _HALF_PRECISIONS.items() if word(config, *keys)), None),
        devices=count(config, "dist_world_size"),  # the dump's `world_size` counts only the data-parallel ranks
    )


def timer_step(line: str) -> Step | None:
    """Read a line of the throughput timer."""
    number = whole(_STEP(line.replace("/", " ")))
    samples = positive(_SAMPLES(line))
    if number is None or samples is None:
        return None
    memory = _GIBIBYTES.search(line)
    memory_bytes = from_gibibytes(memory[1]) if memory else None
    return Step(number, ended_at=clock_of(line), samples_per_s=samples, memory_bytes=memory_bytes)


def _timer(line: str, stream: Stream) -> bool:
    step = timer_step(line)
    if step is None:
        return False
    timer = stream.state(Timer)
    if not timer.is_pipeline:
        libraries.step(stream, OUTPUT, step, line)
        _compare_with_clock(step, timer, stream)
    return True


def _compare_with_clock(step: Step, timer: Timer, stream: Stream) -> None:
    """Warn when much of the time goes by outside the timer."""
    last = timer.last
    timer.last = step
    training = stream.training
    if not training or training.format is not OUTPUT or not training.setup.global_batch or not step.samples_per_s:
        return
    if not last or not last.ended_at or not step.ended_at or step.number <= last.number:
        return
    by_clock = (step.ended_at - last.ended_at) / (step.number - last.number)
    timer.count(by_clock > MOST_UNTIMED * training.setup.global_batch / step.samples_per_s, training)


def _pipeline_step(line: str, stream: Stream) -> bool:
    number = whole(_PIPELINE_STEP(line))
    seconds = positive(_SECONDS(line))
    if number is None or seconds is None:
        return False
    stream.state(Timer).is_pipeline = True
    libraries.step(stream, OUTPUT, Step(number, seconds, _LOSS(line)), line)
    return True


def _setting(line: str, stream: Stream) -> bool:
    """Take a line of the dump. It looks like one of Megatron's arguments, and must not be taken for one."""
    found = re.search(_SETTING, line)
    if found and found[1] in _KEPT_SETTINGS:
        libraries.configure(stream, OUTPUT, {found[1]: found[2].strip()}, line)
    elif found and found[1].endswith("float16_config"):
        libraries.configure(stream, OUTPUT, {found[1]: str(found[2].startswith("enabled=True"))}, line)
    return bool(found)


def _engine(line: str, stream: Stream) -> bool:
    """Count the engines that start before the first step. A launch starts the count again."""
    if stream.training is None or setup in stream.blocks:
        engines = count(stream.blocks.get(setup, {}), "engines") or 0
        libraries.configure(stream, OUTPUT, {"engines": str(engines + 1)}, line)
    return True


def _launch(line: str, stream: Stream) -> bool:
    if found := re.search(r"main\] dist_world_size=(\d{1,9})\s", line):
        stream.blocks.pop(setup, None)
        libraries.configure(stream, OUTPUT, {"dist_world_size": found[1]}, line)
    return bool(found)


OUTPUT = Format(
    framework="deepspeed",
    setup=setup,
    first_step=1,
    depth=2,
    time_resolution_s=0.001,
    clock_resolution_s=0.001,
    how_to_time="DeepSpeed prints only samples a second, so the step time needs the batch.",
    scalars=lambda line: labelled_numbers(line.replace("GB", " "), r"global_step=\d+|steps: \d+"),
)
PARSER = Parser(
    title="DeepSpeed output",
    rules={
        b"CurrSamplesPerSec=": _timer,
        b"iter time (s): ": _pipeline_step,
        b":print]   ": _setting,
        b"DeepSpeedEngine configuration:": _engine,
        b"dist_world_size=": _launch,
    },
    step_texts={
        b"CurrSamplesPerSec=": WITH_ITS_CLOCK + "global_step=",
        b"iter time (s): ": r"steps: \d+ loss: ",
    },
    repeated_step=RepeatedStep(
        format=OUTPUT,
        markers=frozenset({b"CurrSamplesPerSec="}),
        number=b"global_step=",
        compared={"samples_per_s": b"CurrSamplesPerSec="},
        memory=b"MaxMemAllocated=",
        memory_unit=2**30,
        needs_clock=True,
    ),
)
