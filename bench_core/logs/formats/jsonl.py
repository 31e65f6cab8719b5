"""The JSON lines that any trainer can print: `{"step": 3, "step_time_s": 0.41, "loss": 2.7}`.

A line `{"config": {...}}` before the steps states what ran.
"""

from bench_core.catalogue.architecture import DIMENSIONS
from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import count, json_object, json_scalars, number, positive, whole, word
from bench_core.logs.model import Config, Format, Setup, Step
from bench_core.logs.parser import EventTags, Parser
from bench_core.logs.stream import Stream

_FLAGS = ("gated", "tied")


def setup(config: Config) -> Setup:
    """Read what ran from the values of a `config` line."""
    dimensions = {
        key: bool(word(config, key)) if key in _FLAGS else whole(config[key]) for key in DIMENSIONS & {*config}
    }
    return Setup(
        name=config.get("run_name"),
        model=config.get("model"),
        dimensions=dimensions or None,
        global_batch=count(config, "global_batch"),
        seq_len=count(config, "seq_len"),
        precision=precision_named(config.get("precision", "")),
        devices=count(config, "devices"),
        total_steps=count(config, "steps"),
        optimizer=config.get("optimizer"),
    )


def _step(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None or "step_time_s" not in record or (step := whole(record.get("step"))) is None:
        if record is None:
            stream.unreadable(line)
        return False
    stream.step(LINES, Step(step, positive(record["step_time_s"]), number(record.get("loss"))), line)
    return True


def _config(line: str, stream: Stream) -> bool:
    record = json_object(line)
    if record is None or not isinstance(config := record.get("config"), dict):
        return False
    if isinstance(versions := record.get("versions"), dict):
        stream.run.versions |= {library: str(version) for library, version in versions.items()}
    stream.blocks.pop(setup, None)  # one line is a whole block
    stream.configure(setup, {key: str(value) for key, value in config.items() if value is not None}, line)
    return False  # the line may also hold a step


LINES = Format(framework="jsonl", setup=setup, first_step=None, scalars=json_scalars)
PARSER = Parser(
    title='JSON lines such as {"step": 3, "step_time_s": 0.41, "loss": 2.7}',
    rules={b'"step_time_s"': _step, b"'step_time_s'": _step, b'"config"': _config},
    event_tags=EventTags(format=LINES, step_time_s="step_time_s", loss="loss", loss_tag_is_unique=False),
)
