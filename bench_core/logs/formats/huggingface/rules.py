"""Which lines of the Trainer's output say something, and what its console is told of each."""

import re

from bench_core.logs.fields import json_object
from bench_core.logs.formats.huggingface import model
from bench_core.logs.formats.huggingface.bars import frames
from bench_core.logs.formats.huggingface.console import console_of
from bench_core.logs.formats.huggingface.history import SHARING_KEYS, History, Sharing, setup
from bench_core.logs.formats.huggingface.records import Record, printed_records
from bench_core.logs.model import Step
from bench_core.logs.parser import Rule
from bench_core.logs.stream import Stream

FRAME_MARKERS = (b"it/s]", b"s/it]")
RECORD_MARKER = b"'epoch': "

_START_UP = {
    "num_examples": "Num examples",
    "num_epochs": "Num Epochs",
    "steps_per_epoch": "Num update steps per epoch",
    "per_device_train_batch_size": "Instantaneous batch size per device",
    "total_train_batch_size": "distributed & accumulation)",
    "gradient_accumulation_steps": "Gradient Accumulation steps",
    "max_steps": "Total optimization steps",
}
_PRECISION = re.compile(r"(?:^|\s)(bf16|fp16)=True,\s*$|compute dtype: torch\.(bfloat16|float16)\b")


def _start(line: str, stream: Stream) -> bool:
    console_of(stream).start(line)
    return False


def _states(key: str, label: str) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        if found := re.search(re.escape(label) + r" = ([\d,]{1,30})\s", line):
            console_of(stream).state(key, found[1].replace(",", ""), line)
        return False

    return rule


def _precision(line: str, stream: Stream) -> bool:
    if found := _PRECISION.search(line):
        stream.configure(setup, {found[1] or ("bf16" if found[2] == "bfloat16" else "fp16"): "true"}, line)
    return False


def _sharing(line: str, stream: Stream) -> bool:
    if re.search(rf"\b(?:{'|'.join(SHARING_KEYS)})['\"]?[=: ]{{1,3}}(?:[2-9]|1\d)", line):
        stream.state(Sharing).is_on = True
    return False


def _bar(line: str, stream: Stream) -> bool:
    for frame in frames(line):
        console_of(stream).draw(frame)
    return False  # whatever is printed next follows a bar on its line


def _records(line: str, stream: Stream) -> bool:
    for record in printed_records(line):
        console_of(stream).take(record)
    return False


def _progress_file(line: str, stream: Stream) -> bool:
    """Read a line of LLaMA-Factory's `trainer_log.jsonl`."""
    values = json_object(line)
    if values is None:
        stream.unreadable(line)
    elif "total_steps" in values and "elapsed_time" in values:
        record = Record(values, line)
        console_of(stream).take(record)
        if not record.is_step and (number := record.position[0]) and stream.training:
            History(stream).report(Step(number))
    return False


RULES: dict[bytes, Rule] = {
    b"***** Running training *****": _start,
    **{f"{label} = ".encode(): _states(key, label) for key, label in _START_UP.items()},
    b"Model config ": model.opens,
    **dict.fromkeys((b"e_parallel_size", b"t_parallel_size", b"r_parallel_size", b"p_size"), _sharing),
    b"bf16=True,": _precision,
    b"fp16=True,": _precision,
    b"dtype: torch.": _precision,
    **dict.fromkeys(FRAME_MARKERS, _bar),
    RECORD_MARKER: _records,
    b'{"current_steps": ': _progress_file,
}
