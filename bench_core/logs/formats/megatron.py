"""The iteration lines of Megatron-LM, Megatron-Bridge and their forks."""

import re
from dataclasses import replace

from bench_core.logs.fields import Field, labelled_numbers, positive, whole
from bench_core.logs.formats import megatron_config
from bench_core.logs.model import Evidence, Format, Setup, Step, is_diverged
from bench_core.logs.parser import EventTags, Parser
from bench_core.logs.quoting import excerpt
from bench_core.logs.stream import Stream, finished

_ITERATION = re.compile(r"iteration +(\d{1,15})/ *(\d{1,15}) \|", re.ASCII)
_MILLISECONDS = Field("elapsed time per iteration (ms)")
_SECONDS = Field("elapsed time per iteration (s)")
_LOSS = Field("lm loss", "lm_loss")
_BATCH = Field("global batch size")
_TFLOPS = Field("throughput per GPU (TFLOP/s/GPU)", "TFLOPs")
_NANS = Field("number of nan iterations")


def _step(line: str, stream: Stream) -> bool:
    found = _ITERATION.search(line)
    if not found:
        return False
    step = int(found[1])
    loss = _LOSS(line)
    if (loss is None and not line.endswith("\n")) or (loss is not None and stream.skip_repeat(step, is_diverged(loss))):
        return True
    milliseconds = positive(_MILLISECONDS(line))
    seconds = milliseconds / 1000 if milliseconds else positive(_SECONDS(line))
    batch = whole(_BATCH(line)) or None
    stream.step(OUTPUT, Step(step, seconds, loss, positive(_TFLOPS(line)), batch=batch), line, batch)
    stream.observe(Setup(global_batch=batch, total_steps=int(found[2]) or None))
    if loss is None and _NANS(line):  # a later step clears it: fp16 skips a few at the start
        stream.suspect(Evidence("nan_loss", excerpt(line, chars=1000)))
    return True


OUTPUT = Format(
    framework="megatron",
    setup=megatron_config.setup,
    first_step=1,
    time_resolution_s=0.0001,
    tflops_resolution=0.1,
    scalars=lambda line: labelled_numbers(line, _ITERATION.pattern),
)
PARSER = Parser(
    title="Megatron-LM and Megatron-Bridge output",
    rules={b"elapsed time per iteration": _step, b"[after training is done]": finished} | megatron_config.RULES,
    event_tags=EventTags(
        format=replace(OUTPUT, time_resolution_s=0, tflops_resolution=0),  # events are not rounded
        step_time_s="iteration-time",
        loss="lm loss",
        tflops_per_device="throughput",
    ),
)
