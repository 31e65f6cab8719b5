"""TorchTitan's output. It prints tokens/s for each GPU and no step time."""

import math
import re
from typing import Any

from bench_core.logs import sizes
from bench_core.logs.fields import Field, count, from_gibibytes, labelled_numbers, positive, whole
from bench_core.logs.model import Config, Count, Evidence, Format, Setup, Step, is_diverged
from bench_core.logs.parser import WITH_ITS_CLOCK, EventTags, Parser, RepeatedStep
from bench_core.logs.quoting import excerpt
from bench_core.logs.start_up import stating
from bench_core.logs.stream import Stream, finished
from bench_core.logs.timestamps import clock_of

NO_LOSS = -1  # what a pipeline stage other than the last reports

_STEP = Field("step")
_LOSS = Field("loss")
_NORM = Field("grad_norm")
_TOKENS = Field("tps", "wps")
_TFLOPS = Field("tflops")
_MFU = Field("mfu")
_MEMORY = r"memory: *([\d.]{1,12})GiB"
_BARE_COLOUR = re.compile(r"\[[\d;]{1,20}m")  # pasting a log drops the escape byte and leaves the rest
_FORMAT = r"(?i:float8|fp[468]|int[48]|e4m3|e5m2|\b[468][- ]?bit)|\bMX"
_IN_USE = r"\b(?:Swapped|Converted|Replaced|Applied|Enabled|Quantized|Using)\b| training active"
_NOT_IN_USE = r"(?i)\b(?:no|not|without|skip\w*|disabled|failed|avoid|warning|false)\b|\.\.\.\."
_SWAPPED = r"(?:Swapped|Converted|Replaced)\b.{0,100}(?i:linear|experts)|(?i:quantiz|low.precision)"
_DEGREES = re.compile(r"\b(?:pp|dp_replicate|dp_shard|cp|tp)=(\d{1,6})\b")
_MESH = re.compile(r"device mesh with \[[^\]]{0,200}\], \[([\d, ]{1,60})\]")
_ARGUMENTS = {
    "layers": "n_layers",
    "width": "dim",
    "heads": "n_heads",
    "kv_heads": "n_kv_heads",
    "vocab": "vocab_size",
    "experts_per_token": "top_k",
}


def setup(config: Config) -> Setup:
    """Read what ran from the values of TorchTitan's start-up lines."""
    seq_len = count(config, "seq_len")
    samples, spare = divmod(count(config, "tokens_per_step") or 0, seq_len or 1)
    precision = next((name for name in ("fp4", "fp8") if name in config), None)
    # It announces quantization, so a start-up that announces none ran in its default mixed precision.
    is_whole = "model" in config and seq_len
    peak = positive(config.get("peak_flops"))
    return Setup(
        model=config.get("model"),
        dimensions=_dimensions(config),
        counter_omits=("window", "chunk"),
        global_batch=count(config, "global_batch") or (None if spare else samples or None),
        seq_len=seq_len,
        precision=precision,
        usual_precision="bf16" if is_whole else None,
        quantized=None if precision else config.get("quantized"),
        reported_peak_tflops=peak / 1e12 if peak else None,
        devices=count(config, "devices"),
        chip=config.get("chip"),
        total_steps=count(config, "total_steps"),
    )


def _dimensions(config: Config) -> dict[str, Any] | None:
    """All of a Llama's dimensions. Of another family, those that a benchmark usually changes."""
    found = {name: value for name, key in _ARGUMENTS.items() if (value := count(config, key))}
    multiple = count(config, "multiple_of")
    if config.get("family") in ("llama2", "llama3") and "width" in found and multiple:
        inner = int((positive(config.get("ffn_dim_multiplier")) or 1) * (8 * found["width"] // 3))
        return found | {"mlp_dim": multiple * math.ceil(inner / multiple)}
    return {name: found[name] for name in ("layers", "experts_per_token") if name in found} or None


def _step(line: str, stream: Stream) -> bool:
    text = _BARE_COLOUR.sub("", line)
    number = whole(_STEP(text))
    loss = _LOSS(text)
    if number is None or loss is None or "validate step" in text:
        return False
    tokens = positive(_TOKENS(text))
    if not tokens and not line.endswith("\n") and not is_diverged(loss):
        return True
    percent = positive(_MFU(text))
    memory = re.search(_MEMORY, text)
    step = Step(
        number,
        loss=None if loss == NO_LOSS else loss,
        tflops_per_device=positive(_TFLOPS(text)),
        tokens_per_s_per_device=tokens,
        ended_at=clock_of(line),
        mfu=percent / 100 if percent else None,
        memory_bytes=from_gibibytes(memory[1]) if memory else None,
    )
    stream.step(OUTPUT, step, line)
    if "mfu: N/A" in text and stream.training and not stream.training.setup.quantized:
        stream.observe(Setup(quantized="TorchTitan prints mfu: N/A, as it does when it quantizes"))
    if is_diverged(_NORM(text)):
        stream.suspect(Evidence("nan_loss", excerpt(text)))
    return True


def _size(line: str, stream: Stream) -> bool:
    text = _BARE_COLOUR.sub("", line)
    if found := re.search(r"Model ([\w.]{1,40} [\w.-]{1,40}) .{0,10}size: ", text):
        stream.configure(setup, {"model": found[1]}, line)
    return sizes.state_sizes(text, stream)


def _building(line: str, stream: Stream) -> bool:
    if found := re.search(r"Building (\w{1,40}) [\w.-]{1,40} with \w{1,60}\((.{1,10000})", line):
        wanted = (*_ARGUMENTS.values(), "multiple_of", "ffn_dim_multiplier")
        stated = {key: value for key, value in re.findall(r"\b(\w{1,40})=([\d.]{1,20})[,)]", found[2]) if key in wanted}
        stream.configure(setup, {"family": found[1]} | stated, line)
    return bool(found)


def _active(line: str, stream: Stream) -> bool:
    if found := re.search(r"count: dense [\d,]+, sparse [1-9][\d,]*,(?: vision 0,)? active ([\d,]{1,24})\s", line):
        stream.counts[sizes.ACTIVE] = Count(whole(found[1].replace(",", "")) or 0, 0.5, excerpt(line, chars=200))
    return bool(found)


def _mesh(line: str, stream: Stream) -> bool:
    listed = _MESH.search(line)
    degrees = re.findall(r"\d+", listed[1]) if listed else _DEGREES.findall(line)[:5]
    if degrees:
        devices = math.prod(map(int, degrees))
        stream.configure(setup, {"devices": str(devices), "mesh": line.partition("mesh with")[2].strip()}, line)
    return bool(degrees)


def _quantized(line: str, stream: Stream) -> bool:
    """Note that the run is quantized.

    The wording changes with nearly every release, and the names of the formats do not.
    """
    starting = setup in stream.blocks or stream.training is None
    message = re.sub(r"\S{0,300}[/=]\S*", "", line[:2000])  # a path or an option may be named after anything
    if not starting or not re.search(_IN_USE, message) or re.search(_NOT_IN_USE, message):
        return False
    named = [name.lower() for name in re.findall(_FORMAT, message)]
    if "fp4" in named or (named and {*named} <= {"fp8", "float8", "mx", "e4m3", "e5m2"}):
        stream.configure(setup, {"fp4" if "fp4" in named else "fp8": "on"}, line)
    elif named or (re.search(_SWAPPED, message) and "lora" not in message.lower()):
        said = re.split(r" - |\] ", message)[-1]
        stream.configure(setup, {"quantized": f"it says {excerpt(said, chars=200)!r}"}, line)
    return False  # the line may also tell of adapters


OUTPUT = Format(
    framework="torchtitan",
    setup=setup,
    first_step=1,
    tflops_resolution=0.01,
    tokens_resolution=1,
    clock_resolution_s=0.001,
    scalars=lambda line: labelled_numbers(_BARE_COLOUR.sub("", line).replace("GiB", " "), r"step: *\d+"),
)
_TOTAL_STEPS = r"(?: total steps (?P<total_steps>\d+)\s)?"
PARSER = Parser(
    title="TorchTitan output",
    rules={
        b"tps: ": _step,
        b"wps: ": _step,
        b", global batch size ": stating(
            setup, r"global batch size (?P<global_batch>\d+),.{0,60}sequence length (?P<seq_len>\d+)," + _TOTAL_STEPS
        ),
        b" tokens per train step": stating(
            setup,
            r"(?<!\d)(?P<tokens_per_step>\d+) tokens per train step,.{0,60} length (?P<seq_len>\d+)," + _TOTAL_STEPS,
        ),
        b" total parameters": _size,
        b"Args(": _building,
        b"count: dense ": _active,
        b"capacity: ": stating(setup, r"capacity: (?:NVIDIA|AMD Instinct|AMD|Tesla) (?P<chip>.{1,60}?) with"),
        b"computing MFU: ": stating(setup, r"computing MFU: (?P<peak_flops>[\d.]{1,20}e\+\d\d)"),
        b"device mesh with": _mesh,
        **dict.fromkeys((b"Swapped ", b"Converted ", b"Replaced ", b" training active"), _quantized),
        **dict.fromkeys((b"uantiz", b"ow-precision", b"loat8", b"FP8", b"FP4"), _quantized),
        b"INFO - Training completed": finished,
    },
    step_texts=dict.fromkeys((b"tps: ", b"wps: "), WITH_ITS_CLOCK + r"(?:validate )?step: *\d+ .{0,30}loss:"),
    event_tags=EventTags(
        format=OUTPUT,
        step_time_s="time_metrics/end_to_end(s)",
        loss="loss_metrics/global_avg_loss",
        tflops_per_device="tflops",
        tokens_per_s_per_device="throughput(tps)",
    ),
    repeated_step=RepeatedStep(
        format=OUTPUT,
        markers=frozenset({b"tps: ", b"wps: "}),
        number=b"step: *",
        compared={"loss": b"loss: *", "tokens_per_s_per_device": b"[tw]ps: *"},
        memory=b"memory: *",
        memory_unit=2**30,
    ),
)
