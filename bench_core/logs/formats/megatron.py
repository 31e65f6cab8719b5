"""The step lines of Megatron-LM, Megatron-Bridge and their forks."""

import re
from dataclasses import replace

from bench_core.logs.fields import Field, count, labelled_numbers, positive, whole
from bench_core.logs.formats import megatron_config
from bench_core.logs.model import Evidence, Format, Step, is_diverged
from bench_core.logs.parser import EventTags, Parser, RepeatedStep
from bench_core.logs.quoting import excerpt
from bench_core.logs.stream import Stream, finished

_ITERATION = re.compile(r"iteration +(\d{1,15})/ *(\d{1,15}) \|", re.ASCII)
_MILLISECONDS = Field("elapsed time per iteration (ms)")
_SECONDS = Field("elapsed time per iteration (s)")
_LOSS = Field("lm loss", "lm_loss")
_BATCH = Field("global batch size")
_TFLOPS = Field("throughput per GPU (TFLOP/s/GPU)", "TFLOPs")
_NANS = Field("number of nan iterations")
_SKIPPED = Field("number of skipped iterations")
_NORM_NOT_FINITE = re.compile(r"grad norm: +-?(?:nan|inf)")
_STEP_TIME = r"Step Time : ([\d.]{1,20})s(?: GPU utilization: ([\d.]{1,20}) ?(?:MODEL_)?TFLOP)?"
_RESERVED = {Field("max reserved"): 2**20, Field("mem-max-reserved-gigabytes"): 10**9}  # with the bytes in its unit


def _step(line: str, stream: Stream) -> bool:
    found = _ITERATION.search(line)
    if not found:
        return False
    step = int(found[1])
    loss = _LOSS(line)
    if loss is None and not line.endswith("\n"):
        return True  # cut short
    has_bad_gradient = _NORM_NOT_FINITE.search(line) is not None
    if loss is not None and stream.skip_repeat(step, diverged=is_diverged(loss) or has_bad_gradient):
        return True
    milliseconds = positive(_MILLISECONDS(line))
    seconds = milliseconds / 1000 if milliseconds else positive(_SECONDS(line))
    batch = whole(_BATCH(line)) or None
    stream.step(OUTPUT, Step(step, seconds, loss, positive(_TFLOPS(line)), batch=batch), line, batch)
    stream.observe_size(batch, int(found[2]) or None)
    # fp16 skips a step whose gradient overflows, and a later step clears the suspicion.
    if (loss is None and _NANS(line)) or (has_bad_gradient and not _SKIPPED(line)):
        stream.suspect(Evidence("nan_loss", excerpt(line, chars=1000)))
    return True


def _step_time(line: str, stream: Stream) -> bool:
    """Read the line that Bridge's first rank prints at each logged step. It has no number, so they are counted."""
    found = re.search(_STEP_TIME, line)
    if found and (seconds := positive(found[1])):
        block = stream.blocks.get(megatron_config.setup)
        going_on = stream.training if block is None else None
        interval = count(going_on.config if going_on else block or {}, "log_interval") or 1
        if going_on and not going_on.format.unnumbered:
            number = going_on.last
        else:
            number = ((stream.last_step or 0) if going_on else 0) + interval
        stream.step(STEP_TIMES, Step(number, seconds, None, positive(found[2])), line)
    return False  # another rank's iteration line may have run into it


def _memory(line: str, stream: Stream) -> bool:
    for field, unit in _RESERVED.items():
        stream.hold((positive(field(line)) or 0) * unit)
    return False


OUTPUT = Format(
    framework="megatron",
    setup=megatron_config.setup,
    first_step=1,
    time_resolution_s=0.0001,
    tflops_resolution=0.1,
    scalars=lambda line: labelled_numbers(line, _ITERATION.pattern),
)
STEP_TIMES = replace(OUTPUT, time_resolution_s=0.01, unnumbered=True)
PARSER = Parser(
    title="Megatron-LM and Megatron-Bridge output",
    rules={
        b"elapsed time per iteration": _step,
        b"Step Time : ": _step_time,
        b"iterations) memory (": _memory,
        b"[after training is done]": finished,
        **megatron_config.RULES,
    },
    step_texts={b"elapsed time per iteration": _ITERATION.pattern},
    event_tags=EventTags(
        format=replace(OUTPUT, time_resolution_s=0, tflops_resolution=0),  # events are not rounded
        step_time_s="iteration-time",
        loss="lm loss",
        tflops_per_device="throughput",
    ),
    repeated_step=RepeatedStep(
        format=OUTPUT, markers=frozenset({b"elapsed time per iteration"}), number=rb"iteration +(?=\d+/)"
    ),
)
