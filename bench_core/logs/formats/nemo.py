"""NeMo: the progress bar of 1.x, the step lines of 2.x, and dllogger files."""

import re

from bench_core.logs.fields import Field, json_loss, json_object, labelled_numbers, positive, whole
from bench_core.logs.formats import megatron_config
from bench_core.logs.model import Format, Step, is_diverged
from bench_core.logs.parser import IN_JSON, EventTags, Parser, RepeatedStep
from bench_core.logs.stream import Stream, finished

TIME_TAG = "train_step_timing in s"
LOSS_TAG = "reduced_train_loss"
TFLOPS_TAG = "TFLOPS_per_GPU"

_STEP = Field("global_step")
_BATCH = Field("global_batch_size")
_SECONDS = Field(TIME_TAG, "train_step_timing")
_LOSS = Field(LOSS_TAG)
_TFLOPS = Field(TFLOPS_TAG, "tflops_per_GPU")
_MEMORY = Field("max_memory_reserved", "peak_memory_usage")  # in bytes
_COUNTER = re.compile(r"(?:\| *|iteration )(\d{1,15})/\d", re.ASCII)
_ROUNDED_STEP = re.compile(r"global_step[:=] ?[\d.]{1,20}e\+")
_FOUR_DIGITS_AT_END = re.compile(r": (?:[1-9][\d.]{4}|0\.\d{4})$")


def _step(line: str, stream: Stream) -> bool:
    text = line + "\n" if _FOUR_DIGITS_AT_END.search(line[-10:]) else line  # 2.x prints no more than four
    step = whole(_STEP(text))
    seconds = positive(_SECONDS(text))
    loss = _LOSS(text)
    if step is None or (seconds is None and not line.endswith("\n") and not is_diverged(loss)):
        return False
    counter = _COUNTER.search(line) if _ROUNDED_STEP.search(line) else None
    if counter and abs(int(counter[1]) - step) <= 0.05 * step:
        step = int(counter[1])  # exact, but it starts again with each epoch
    if not stream.skip_repeat(step, is_diverged(loss)):
        batch = whole(_BATCH(text)) or None
        stream.step(OUTPUT, Step(step, seconds, loss, positive(_TFLOPS(text)), batch=batch), line, batch)
        stream.observe_size(batch)
    if "memory" in line:
        stream.hold(positive(_MEMORY(text)))
    return True


def _dllogger(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None:
        stream.unreadable(line)
        return False
    if not isinstance(data := record.get("data"), dict):
        return False
    if record.get("step") == "PARAMETER":
        config = {key.removeprefix("cfg/"): str(value) for key, value in data.items()}
        stream.configure(megatron_config.setup, config, line)
    elif (step := whole(record.get("step"))) is not None and (TIME_TAG in data or LOSS_TAG in data):
        seconds = positive(data.get(TIME_TAG))
        tflops = positive(data.get(TFLOPS_TAG))
        loss = json_loss(data.get(LOSS_TAG))
        ended_at = positive(record.get("timestamp"))
        stream.step(DLLOGGER, Step(step, seconds, loss, tflops, ended_at=ended_at), line)
        if loss is None and LOSS_TAG in data:
            stream.null_loss(step)
    if (step := whole(record.get("step"))) is not None:
        stream.note(step, data)  # a validation has a record of its own
    return True


OUTPUT = Format(
    framework="nemo",
    setup=megatron_config.setup,
    first_step=0,
    tflops_resolution=1,
    scalars=lambda line: labelled_numbers(line, r"iteration \d+/\d+ \||(?<=[, ])(?=[\w ]{1,40}=)"),
)
DLLOGGER = Format(framework="nemo", setup=megatron_config.setup, first_step=0)
PARSER = Parser(
    title="NeMo 1.x and 2.x output, NeMo dllogger",
    rules={
        b"reduced_train_loss=": _step,
        b"reduced_train_loss: ": _step,
        b"fit` stopped: `max_steps": finished,
        b"DLLL {": _dllogger,
    },
    step_texts={
        b"reduced_train_loss=": r"\[\d[\d:]{3,12}[<,](?P<end>[^\[\]]{0,4000}\])?",
        b"reduced_train_loss: ": r"(?:Training epoch \d+, .{0,200}?)?global_step: ",
        b"DLLL {": IN_JSON,
    },
    event_tags=EventTags(format=DLLOGGER, step_time_s=TIME_TAG, loss=LOSS_TAG, tflops_per_device=TFLOPS_TAG),
    repeated_step=RepeatedStep(
        format=OUTPUT,
        markers=frozenset({b"reduced_train_loss: ", b"global_batch_size:"}),
        number=b"global_step: ",
        memory=b"(?:max_memory_reserved|peak_memory_usage): ",
    ),
)
