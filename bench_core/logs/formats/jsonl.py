"""The JSON lines that any trainer can print: `{"step": 3, "step_time_s": 0.41, "loss": 2.7}`.

A line `{"config": {...}}` before the steps states what ran.
"""

from ast import literal_eval
from typing import Any

from bench_core.catalogue.architecture import DIMENSIONS
from bench_core.catalogue.hardware import QUANTIZED, precision_named
from bench_core.logs import sizes
from bench_core.logs.fields import count, json_loss, json_object, json_scalars, positive, split_records, whole, word
from bench_core.logs.model import Config, Count, Format, Setup, Step, is_diverged
from bench_core.logs.parser import IN_JSON, EventTags, Parser, RepeatedStep
from bench_core.logs.stream import MAX_CONFIG_KEYS, Stream
from bench_core.logs.switches import unknown_quantization, unknown_switch
from bench_core.secrecy import without_secrets

_FLAGS = ("gated", "tied")
# What a benchmark most often changes in a named model, as trainers usually call it.
_OTHER_NAMES = {
    **dict.fromkeys(("num_layers", "n_layers", "n_layer", "num_hidden_layers"), "layers"),
    **dict.fromkeys(("num_experts", "num_local_experts"), "experts"),
    **dict.fromkeys(("num_experts_per_tok", "moe_router_topk"), "experts_per_token"),
}
_COUNTS = {"parameters": sizes.TOTAL, "trainable_parameters": sizes.TRAINABLE}


def setup(config: Config) -> Setup:
    """Read what ran from the values of a `config` line."""
    dimensions = {name: whole(config[key]) for key, name in _OTHER_NAMES.items() if whole(config.get(key))}
    dimensions |= {key: _dimension(config, key) for key in DIMENSIONS & {*config}}
    stated = word(config, "precision")
    precision = stated and (precision_named(stated) or stated[:40])
    if (named := precision_named(config.get("quantization", ""))) in QUANTIZED:
        precision = named
    quantized = None if precision in QUANTIZED else unknown_quantization(config)
    counts = {
        name: Count(value, 0.5, f'"{key}": {config[key]}')
        for key, name in _COUNTS.items()
        if (value := whole(config.get(key))) is not None
    }
    return Setup(
        name=config.get("run_name"),
        model=config.get("model"),
        dimensions=dimensions or None,
        counts=counts or None,
        uncountable=unknown_switch(config),
        global_batch=count(config, "global_batch"),
        seq_len=count(config, "seq_len"),
        precision=None if quantized else precision,
        quantized=quantized,
        devices=count(config, "devices"),
        total_steps=count(config, "steps"),
        optimizer=config.get("optimizer"),
    )


def _dimension(config: Config, key: str) -> Any:
    if key == "layer_kinds":
        try:
            return literal_eval(config[key])
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            return config[key]  # the architecture then says what is wrong with it
    return bool(word(config, key)) if key in _FLAGS else whole(config[key])


def _steps(line: str, stream: Stream) -> bool:
    is_understood = False
    for record in split_records(line, '"step_time_s"'):
        is_understood |= _step(record, stream)
    return is_understood


def _step(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None:
        stream.unreadable(line)
        return False  # what tore it may be a failure's message
    if "step_time_s" not in record or "step" not in record:
        return False
    if (step := whole(record["step"])) is None:
        stream.unreadable(line, "has no step number")
        return True
    loss = json_loss(record.get("loss"))
    memory = positive(record["peak_memory_bytes"]) if "peak_memory_bytes" in record else None
    stream.step(LINES, Step(step, positive(record["step_time_s"]), loss, memory_bytes=memory), line)
    if loss is None and "loss" in record:
        stream.null_loss(step)
    return True


def _has_time(line: str) -> bool:
    return '"step_time_s"' in line or "'step_time_s'" in line


def _untimed(line: str, stream: Stream) -> bool:
    """Look at a record that has a step and no time: it may be torn, or have a loss that is not finite."""
    if stream.training is None or stream.training.format is not LINES or _has_time(line):
        return False
    record = json_object(line)
    if record is None:
        stream.unreadable(line)
    elif is_diverged(json_loss(record.get("loss"))):
        stream.diverge(line)
    return False  # the line may also hold a failure's message


def _config(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None and '{"config"' in line and line.rstrip().endswith("}") and not _has_time(line):
        stream.unreadable(line)
    if record is None or not isinstance(config := record.get("config"), dict):
        return False
    if isinstance(versions := record.get("versions"), dict) and len(stream.run.versions) < MAX_CONFIG_KEYS:
        stream.run.versions |= without_secrets({library: str(version) for library, version in versions.items()})
    stream.blocks.pop(setup, None)  # one line is a whole block
    values = {key: str(value) for key, value in config.items() if value is not None}
    stream.configure(setup, without_secrets(values), line)
    return False  # the line may also hold a step


LINES = Format(framework="jsonl", setup=setup, first_step=None, scalars=json_scalars)
PARSER = Parser(
    title='JSON lines such as {"step": 3, "step_time_s": 0.41, "loss": 2.7}',
    rules={
        b'"step_time_s"': _steps,
        b"'step_time_s'": _steps,
        b'{"step"': _untimed,
        b"{step:": _untimed,
        b'"config"': _config,
    },
    step_texts={b'"step_time_s"': IN_JSON},
    event_tags=EventTags(format=LINES, step_time_s="step_time_s", loss="loss", loss_tag_is_unique=False),
    repeated_step=RepeatedStep(
        format=LINES,
        markers=frozenset({b'"step_time_s"', b'{"step"'}),
        number=b'"step": ?',
        compared={"loss": b'"loss": ?', "time_s": b'"step_time_s": ?'},
        memory=b'"peak_memory_bytes": ?',
    ),
)
