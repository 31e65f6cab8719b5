"""MaxText: its output since 2023, its metrics JSON lines and its compile report."""

import re

from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import (
    Field,
    count,
    json_loss,
    json_object,
    json_scalars,
    labelled_numbers,
    positive,
    split_records,
    whole,
    word,
)
from bench_core.logs.formats import maxtext_model
from bench_core.logs.model import Config, Format, Profiled, Setup, Step
from bench_core.logs.parser import IN_JSON, EventTags, Parser, RepeatedStep
from bench_core.logs.stream import Stream
from bench_core.logs.switches import unknown_quantization

_STEP = re.compile(r"completed (?:profiler activation/deactivation )?step: (\d{1,15}),", re.ASCII)
_SECONDS = Field("seconds")
_LOSS = Field("loss")
_WEIGHTS = Field("total_weights")
_TFLOPS = Field("TFLOP/s/device", "TFLOP/s")
_TOKENS = Field("Tokens/s/device")
_WHOLE_LOSS_AT_END = re.compile(r" loss: (?:-?\d+\.\d{3}|-?(?i:nan|inf))$")
_NOT_FINITE_LOSS = re.compile(r"loss: -?[nNiI]")
_LOSS_RUN_INTO = re.compile(r" loss: (-?(?:nan|inf(?!o)))")  # by whatever was printed next
_PARAMETER = re.compile(r"Config param (\w{1,100}): ?(.*)\n")
_DEVICES = Field("Num_devices")
_MEMORY = re.compile(r"\b(\w{1,40})_size_in_bytes=(\d{1,18})")
_DID_NOT_FIT = re.compile(
    r"(?:temporaries \(|Used )(\d{1,9}\.?\d{0,9})G(?:\) exceeds available HBM \(| of )(\d{1,9}\.?\d{0,9})G"
)


def setup(config: Config) -> Setup:
    """Read what ran from the values of MaxText's `Config param` lines."""
    model = word(config, "model_name")
    quantization = word(config, "quantization")
    quantized = None
    if quantization and quantization != "te_no_quant":
        precision: str | None = precision_named(quantization) or quantization
    elif quantized := _otherwise_quantized(config):
        precision = None
    else:
        precision = precision_named(config.get("dtype", ""))
    return Setup(
        name=config.get("run_name") or None,
        model=None if model == "default" else model,
        dimensions=maxtext_model.dimensions(config),
        uncountable=maxtext_model.uncountable(config),
        counter_omits=maxtext_model.counter_omits(config),
        global_batch=count(config, "global_batch_size_to_train_on"),
        seq_len=count(config, "max_target_length"),
        precision=precision,
        quantized=quantized,
        devices=count(config, "Num_devices", "num_target_devices"),
        chip="cpu" if word(config, "hardware") == "cpu" else None,
        on_gpus=(word(config, "hardware") or "").startswith("gpu") or None,
        total_steps=count(config, "steps"),
        optimizer=word(config, "opt_type"),
        profiled=_profiled(config),
    )


def _profiled(config: Config) -> Profiled | None:
    """Its profiler writes its file after the last step that it traces. That time lands in one of the next two."""
    first, steps = whole(config.get("skip_first_n_steps_for_profiler")), count(config, "profiler_steps")
    if not word(config, "profiler") or first is None or not steps:
        return None
    return Profiled(first, first + steps + 1, count(config, "profile_periodically_period"), counts_from_start=True)


def _otherwise_quantized(config: Config) -> str | None:
    """What quantizes a run whose `quantization` is not set."""
    if word(config, "fp8_moe"):
        return "fp8_moe is set"
    unused = ("quantization", "" if word(config, "use_lineage") else "lineage_quantization")
    return unknown_quantization({key: value for key, value in config.items() if key not in unused})


def _step(line: str, stream: Stream) -> bool:
    found = _STEP.search(line)
    if not found:
        return False
    step = int(found[1])
    if stream.skip_repeat(step, diverged=_NOT_FINITE_LOSS.search(line) is not None):
        return True
    text = line + "\n" if _WHOLE_LOSS_AT_END.search(line[-40:]) else line  # it always has three decimals
    loss = _LOSS(text)
    if loss is None and (run_into := _LOSS_RUN_INTO.search(line)):
        loss = float(run_into[1])
    if loss is None and not line.endswith("\n"):
        return True  # cut short
    size = _WEIGHTS(text) if step <= 1 else None  # with padding it varies from step to step
    seconds = None if "[Rampup" in line else positive(_SECONDS(text))  # a ramp-up step has a smaller batch
    stream.step(OUTPUT, Step(step, seconds, loss, positive(_TFLOPS(text)), positive(_TOKENS(text))), line, size)
    return True


def _scalars(line: str) -> dict[str, float]:
    """Read a step line's numbers, under the tags that MaxText gives them in TensorBoard."""
    tags = dict(zip(("seconds", "TFLOP/s/device", "Tokens/s/device"), RATE_TAGS, strict=True))
    tags["TFLOP/s"] = tags["TFLOP/s/device"]
    return {tags.get(label, f"learning/{label}"): v for label, v in labelled_numbers(line, _STEP.pattern).items()}


def _parameter(line: str, stream: Stream) -> bool:
    if found := _PARAMETER.search(line):
        stream.configure(setup, {found[1]: found[2].strip()}, line)
    return bool(found)


def _devices(line: str, stream: Stream) -> bool:
    if devices := whole(_DEVICES(line)):
        stream.configure(setup, {"Num_devices": str(devices)}, line)
    return bool(devices)


def _compiled(line: str, stream: Stream) -> bool:
    figures = stream.run.compile_figures
    figures["compiled"] = 1
    figures |= {f"{part}_bytes": int(size) for part, size in _MEMORY.findall(line) if not part.startswith("host")}
    return True


def _did_not_fit(line: str, stream: Stream) -> bool:
    if found := _DID_NOT_FIT.search(line):
        stream.run.compile_figures |= {"needed_gib": float(found[1]), "available_gib": float(found[2])}
    return False  # the line also shows a failure


def _metrics(line: str, stream: Stream) -> bool:
    understood = [_metrics_record(record, stream) for record in split_records(line, RATE_TAGS[0])]
    return any(understood)


def _torn_metrics(line: str, stream: Stream) -> bool:
    """Notice a record that is too damaged to hold the usual marker."""
    is_ours = stream.training is not None and stream.training.format is METRICS
    if is_ours and f'"{RATE_TAGS[0]}"' not in line and json_object(line) is None:
        stream.unreadable(line)
    return False


def _metrics_record(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None:
        stream.unreadable(line)
        return False
    if (step := whole(record.get("step"))) is None:
        stream.unreadable(line, "has no step number")
        return False
    name = str(record.get("run_name") or "").strip()
    if name and not (stream.training and stream.training.setup.name == name):
        stream.configure(setup, {"run_name": name})
    seconds, tflops, tokens = (positive(record.get(tag)) for tag in RATE_TAGS)
    loss = json_loss(record.get(LOSS_TAG))
    stream.step(METRICS, Step(step, seconds, loss, tflops, tokens), line)
    if loss is None and LOSS_TAG in record:
        stream.null_loss(step)
    return True


STEP_MARKER = b"completed step: "
LOSS_TAG = "learning/loss"
RATE_TAGS = ("perf/step_time_seconds", "perf/per_device_tflops_per_sec", "perf/per_device_tokens_per_sec")

# Dispatch is asynchronous, so of the first two steps one holds the compilation and the other is impossibly fast.
OUTPUT = Format(
    framework="maxtext",
    setup=setup,
    first_step=0,
    warmup_steps=2,
    time_resolution_s=0.001,
    tflops_resolution=0.001,
    scalars=_scalars,
)
METRICS = Format(framework="maxtext", setup=setup, first_step=0, warmup_steps=2, scalars=json_scalars)
PARSER = Parser(
    title="MaxText output and compile reports, MaxText metrics JSON lines",
    rules={
        STEP_MARKER: _step,
        b"completed profiler activation": _step,
        b"Config param ": _parameter,
        b"Num_devices: ": _devices,
        b"Jitting and compilation complete": _compiled,
        b"CompiledMemoryStats(": _compiled,
        b"Ran out of memory": _did_not_fit,
        b'"perf/step_time_seconds"': _metrics,
        b'{"learning/': _torn_metrics,
    },
    step_texts={
        STEP_MARKER: _STEP.pattern,
        b"completed profiler activation": _STEP.pattern,
        b'"perf/step_time_seconds"': IN_JSON,
    },
    event_tags=EventTags(
        format=METRICS,
        step_time_s=RATE_TAGS[0],
        loss=LOSS_TAG,
        tflops_per_device=RATE_TAGS[1],
        tokens_per_s_per_device=RATE_TAGS[2],
    ),
    repeated_step=RepeatedStep(format=OUTPUT, markers=frozenset({STEP_MARKER}), number=STEP_MARKER),
)
