"""NeMo AutoModel: the step lines of its training recipes, and the iteration lines of its benchmark recipe.

A training recipe prints no step time, and its tokens/s leave out padding. So they give the time only where every step
has the same tokens.
"""

import re
from dataclasses import dataclass

from bench_core.logs.fields import Field, count, from_gibibytes, labelled_numbers, positive, whole, word
from bench_core.logs.formats import megatron_config
from bench_core.logs.model import Config, Format, Setup, Step, is_diverged
from bench_core.logs.parser import WITH_ITS_CLOCK, Parser
from bench_core.logs.start_up import stating
from bench_core.logs.stream import Stream
from bench_core.logs.timestamps import clock_of

_STEP = r"(?<![A-Za-z_])step +(\d{1,15}) \| epoch +\d+ \| "
_LOSS = Field("loss", separator=" +")
_GIBIBYTES = Field("mem", separator=":? +")
_TOKENS = Field("tps", separator=" +")  # of the whole job. The figure for each GPU is for each data-parallel rank
_LABEL_TOKENS = Field("num_label_tokens", separator=" +")
_OTHER_LOSSES = {"kd_loss": "it distils from a teacher", "dllm_loss": "it trains a diffusion model"}
_EVEN_SHARE = 0.02  # how far the steps' label tokens may differ, as when the ends of documents are masked

_ITERATION = Field("Iteration", separator=" ")
_ITERATION_LOSS = Field("loss")
_ITERATION_GIBIBYTES = Field("Max Memory Allocated")
_ITERATION_SECONDS = Field("Max iter time")


@dataclass
class _Previous:
    """What the next line of a stream is read with."""

    label_tokens: float | None = None  # of the training's first step
    iteration: int | None = None  # whose time has yet to be printed


def setup(config: Config) -> Setup:
    """Read what ran from the start-up lines and the recipe's YAML."""
    return Setup(
        model=config.get("model") if word(config, "model") else None,
        uncountable="it simulates quantization" if "qat" in config else None,
        global_batch=count(config, "global_batch_size"),
        seq_len=count(config, "packed_sequence_size", "seq_len", "seq_length"),
        precision="fp8" if "fp8" in config else None,
        devices=count(config, "world_size"),
        total_steps=count(config, "iterations", "max_steps"),
    )


def _step(line: str, stream: Stream) -> bool:
    found = re.search(_STEP, line)
    if not found:
        return False
    tokens = positive(_TOKENS(line))
    label_tokens = positive(_LABEL_TOKENS(line))
    loss = _LOSS(line)
    if tokens is None and not line.endswith("\n") and not is_diverged(loss):
        return True
    if "/gpu)" not in line and "num_label_tokens" not in line:
        tokens = None  # in early versions, one GPU's
    memory = from_gibibytes(_GIBIBYTES(line))
    _add(
        Step(int(found[1]), loss=loss, ended_at=clock_of(line), tokens_per_s=tokens, memory_bytes=memory), line, stream
    )
    previous = stream.state(_Previous)
    previous.label_tokens = previous.label_tokens or label_tokens
    if label_tokens and previous.label_tokens and abs(label_tokens / previous.label_tokens - 1) > _EVEN_SHARE:
        stream.observe(Setup(uneven_batches=True))
    for label, reason in _OTHER_LOSSES.items():
        if label in line:
            stream.observe(Setup(uncountable=reason))
    return True


def _iteration(line: str, stream: Stream) -> bool:
    number = whole(_ITERATION(line))
    if number is None:
        return False
    _add(
        Step(number, loss=_ITERATION_LOSS(line), memory_bytes=from_gibibytes(_ITERATION_GIBIBYTES(line))), line, stream
    )
    stream.state(_Previous).iteration = number
    return True


def _iteration_time(line: str, stream: Stream) -> bool:
    previous = stream.state(_Previous)
    seconds = positive(_ITERATION_SECONDS(line))
    if previous.iteration is None or seconds is None or stream.training is None:
        return False
    # Despite its label, `TFLOPs/GPU` is the work of one step of the whole job.
    work = positive(stream.training.config.get("step_tflops"))
    devices = stream.training.setup.devices
    tflops = work / devices / seconds if work and devices else None
    stream.step(OUTPUT, Step(previous.iteration, seconds, tflops_per_device=tflops), line)
    previous.iteration = None
    return True


def _add(step: Step, line: str, stream: Stream) -> None:
    """Add a step. Two keys of the recipe's YAML are also NeMo's, whose reader has taken their lines."""
    dump = stream.blocks.pop(megatron_config.setup, {})
    if setup in stream.blocks:
        stream.configure(setup, {key: dump[key] for key in ("global_batch_size", "seq_length") if key in dump})
    before = stream.training
    stream.step(OUTPUT, step, line)
    if stream.training is not before:
        stream.state(_Previous).label_tokens = None


OUTPUT = Format(
    framework="automodel",
    setup=setup,
    first_step=None,
    tokens_resolution=0.01,
    clock_resolution_s=1,
    how_to_time="Keep the timestamps of AutoModel's lines.",
    scalars=lambda line: labelled_numbers(re.sub(r"\| (\w+):? +([^\s(]+)\S*( GiB)?", r"| \1: \2 ", line), r"step: \d+"),
)
PARSER = Parser(
    title="NeMo AutoModel output",
    rules={
        b" | epoch ": _step,
        b"| Max Memory Allocated: ": _iteration,
        b"Max iter time: ": _iteration_time,
        b"| World size: ": stating(setup, r"World size: (?P<world_size>\d+)\s"),
        b"| Model name: ": stating(setup, r"Model name: (?P<model>\S{1,200})\s", opens=False),
        b"- Max train steps: ": stating(setup, r"steps: (?P<max_steps>\d+)\s", opens=False),
        b"  seq_len: ": stating(setup, r"  seq_len: (?P<seq_len>\d+)\s", opens=False),
        b"packed_sequence_size: ": stating(setup, r"size: (?P<packed_sequence_size>\d+)\s", opens=False),
        b" iterations with ": stating(setup, r"Running (?P<iterations>\d+) iterations with \d+ warmup"),
        b", Global batch size: ": stating(setup, r"GA steps: .*Global batch size: (?P<global_batch_size>\d+)\s"),
        b"| TFLOPs/GPU: ": stating(setup, r"TFLOPs/GPU: (?P<step_tflops>[\d.]+)\s", opens=False),
        b"FP8 quantization applied": stating(setup, r"(?P<fp8>applied) successfully"),
        b"Preparing model for QAT": stating(setup, r"QAT using (?P<qat>\w+)"),
    },
    step_texts={
        b" | epoch ": WITH_ITS_CLOCK + _STEP,
        b"| Max Memory Allocated: ": r"Iteration \d+",
        b"Max iter time: ": "Max iter time: ",
    },
)
