"""MLPerf Training's `:::MLLOG` records.

Submissions agree on few of them. Some time single steps, and others only each block of steps between two evaluations.
Their `step` counts steps, samples or tokens, by the round and the benchmark.
"""

from dataclasses import dataclass, replace
from typing import Any

from bench_core.catalogue.hardware import precision_named
from bench_core.logs import libraries
from bench_core.logs.fields import count, from_gibibytes, json_loss, json_object, positive, whole, word
from bench_core.logs.formats import megatron_config
from bench_core.logs.model import Config, Format, Setup, Step
from bench_core.logs.parser import IN_JSON, Parser
from bench_core.logs.stream import Stream, finished

_PRECISION = "lowest_numerical_precision_in_linear"
_CONFIG_KEYS = {
    *("submission_benchmark", "submission_division", "submission_platform", "seed", "opt_name", "max_steps"),
    *("global_batch_size", "max_sequence_length", "gradient_accumulation_steps", "lora_rank", _PRECISION),
}
_MODELS = {"gpt3": "gpt3-175b", "llama31_8b": "llama3.1-8b", "llama31_405b": "llama3.1-405b"}
_LOSS_KEYS = ("reduced_train_loss", "train_loss")
_ABORTED = "MLPerf's run_stop does not say success, so the run did not reach its target."


@dataclass
class _Progress:
    """Where a stream's run has got to."""

    step_unit: int | None = None  # how much the records' `step` grows in one step
    times_single_steps: bool = False
    loss: float | None = None  # the latest
    block_start: dict[str, Any] | None = None  # the open block's metadata, with its `time_ms`
    block_pace: Step | None = None  # the means over that block, which has no number until it stops
    training_clock: float | None = None  # runs only inside the blocks that have no means
    untimed_block: Step | None = None  # the last of those, until an evaluation shows that it held none


def setup(config: Config) -> Setup:
    """Read what ran from the records before the first step."""
    benchmark = word(config, "submission_benchmark") or ""
    uncountable = None
    if "lora" in benchmark or count(config, "lora_rank"):
        uncountable = "it trains LoRA adapters"
    elif "grpo" in benchmark:
        uncountable = "it is reinforcement learning"
    may_be_changed = word(config, "submission_division") == "open"
    return Setup(
        model=None if may_be_changed else _MODELS.get(benchmark, benchmark or None),
        uncountable=uncountable,
        global_batch=count(config, "global_batch_size"),
        seq_len=count(config, "max_sequence_length"),
        precision=precision_named(config.get(_PRECISION, "")),
        total_steps=count(config, "max_steps"),
        optimizer=word(config, "opt_name"),
    )


def _record(line: str, stream: Stream) -> bool:
    record = json_object(line[line.find(":::MLLOG") :])
    if record is None:
        stream.unreadable(line)
        return True
    key = str(record.get("key"))
    value = record.get("value")
    metadata = record.get("metadata")
    place = (metadata if isinstance(metadata, dict) else {}) | {"time_ms": record.get("time_ms")}
    progress = stream.state(_Progress)
    if key in _CONFIG_KEYS:
        libraries.configure(stream, OUTPUT, {key: str(value)[:200]}, line)
    elif key == "run_start":
        vars(progress).update(vars(_Progress()))
    elif key == "tracked_stats" and isinstance(value, dict):
        _stats(value, place, line, stream)
    elif key == "train_loss":
        _stats({key: value}, place, line, stream)
    elif key == "block_start":
        progress.block_start = place
        progress.block_pace = None
        progress.untimed_block = None
    elif key == "block_stop":
        _block_stop(place, line, stream)
    elif key == "eval_start" and progress.untimed_block:
        _add(progress.untimed_block, line, stream)
    elif key == "run_stop":
        _run_stop(place, line, stream)
    return True


def _stats(values: dict[str, Any], place: dict[str, Any], line: str, stream: Stream) -> None:
    """Take the figures of one step, or keep those of a block until it stops. An evaluation's have other keys."""
    progress = stream.state(_Progress)
    seconds = positive(values.get("train_step_time") or values.get("train_step_timing in s"))
    loss_key = next((key for key in _LOSS_KEYS if key in values), None)
    samples = positive(values.get("throughput"))
    pace = Step(0, seconds, samples_per_s=samples, memory_bytes=from_gibibytes(values.get("max_memory_usage")))
    if not loss_key and not seconds and not samples:
        return
    if not loss_key and "train_step_timing in s" not in values and progress.block_start:
        progress.block_pace = pace
        return
    step = pace._replace(loss=json_loss(values[loss_key]) if loss_key else None, ended_at=_clock(place))
    number = _step_number(place, stream)
    if number is None:
        if step.diverged:
            stream.diverge(line)
        return
    progress.times_single_steps |= bool(seconds or samples)
    progress.loss = step.loss
    _add(step._replace(number=number), line, stream)


def _step_number(place: dict[str, Any], stream: Stream) -> int | None:
    """The step that a record is of. A `step` with no `samples_count` beside it may count samples or tokens."""
    config = libraries.stated(stream, OUTPUT)
    batch = count(config, "global_batch_size")
    step = whole(place.get("step"))
    samples = whole(place.get("samples_count"))
    if step is None:
        return samples // batch if samples is not None and batch else None
    if samples is not None or not batch or not step:
        return step
    progress = stream.state(_Progress)
    units = (batch * (count(config, "max_sequence_length") or 1), batch, 1)
    progress.step_unit = next(unit for unit in units if step % unit == 0 and unit <= (progress.step_unit or unit))
    return step // progress.step_unit


def _block_stop(place: dict[str, Any], line: str, stream: Stream) -> None:
    """Let a block's means stand for its last step, with the latest loss, unless single steps are timed."""
    progress = stream.state(_Progress)
    start = progress.block_start
    pace = progress.block_pace
    progress.block_start = None
    progress.block_pace = None
    if start is None or progress.times_single_steps or (pace is None and progress.loss is not None):
        return
    number = _block_end(start, place, pace, libraries.stated(stream, OUTPUT))
    if not number:
        return
    _add((pace or Step(0))._replace(number=number, loss=progress.loss), line, stream)
    began = _clock(start)
    ended = _clock(place)
    if pace is None and began and ended:
        progress.training_clock = (progress.training_clock or began) + ended - began
        progress.untimed_block = Step(number, ended_at=progress.training_clock)


def _block_end(start: dict[str, Any], stop: dict[str, Any], pace: Step | None, config: Config) -> int | None:
    """The number of a block's last step."""
    batch = count(config, "global_batch_size")
    if "step" in stop or not batch:
        return whole(stop.get("step"))
    samples = whole(stop.get("samples_count"))
    if samples is None:  # GPT-3's blocks count tokens, and call them epochs
        tokens = (whole(start.get("first_epoch_num")) or 0) + (whole(start.get("epoch_count")) or 0)
        seq_len = count(config, "max_sequence_length")
        return tokens // (batch * seq_len) if seq_len else None
    began = _clock(start)
    ended = _clock(stop)
    if samples == start.get("samples_count") and pace and pace.time_s and began and ended:
        return whole(samples // batch + round((ended - began) / pace.time_s))  # it repeats the count of its start
    return samples // batch


def _add(step: Step, line: str, stream: Stream) -> None:
    """Add a step. NeMo prints its config beside the records, which alone states the dimensions."""
    libraries.step(stream, OUTPUT, step, line)
    training = stream.training
    if training and training.format is OUTPUT and (dump := stream.blocks.pop(megatron_config.setup, None)):
        training.setup = training.setup.filled_from(replace(megatron_config.setup(dump), total_steps=None))


def _run_stop(place: dict[str, Any], line: str, stream: Stream) -> None:
    """A run is done when it has reached its target, or made all its steps without reaching it."""
    total = count(libraries.stated(stream, OUTPUT), "max_steps")
    succeeded = place.get("status") == "success"
    if succeeded or (total and (_step_number(place, stream) or 0) >= total):
        finished(line, stream)
    if not succeeded and stream.training:
        stream.training.warn(_ABORTED)


def _clock(place: dict[str, Any]) -> float | None:
    milliseconds = positive(place["time_ms"])
    return milliseconds and milliseconds / 1000


def _scalars(line: str) -> dict[str, Any]:
    record = json_object(line[line.find(":::MLLOG") :]) or {}
    value = record.get("value")
    return value if isinstance(value, dict) else {str(record.get("key")): value}


OUTPUT = Format(
    framework="mlperf",
    setup=setup,
    first_step=None,
    depth=1,
    clock_resolution_s=0.001,
    how_to_time="A block's records may include its evaluation. Log `train_step_time` in a `tracked_stats` record.",
    scalars=_scalars,
)
PARSER = Parser(title="MLPerf's MLLOG", rules={b":::MLLOG ": _record}, step_texts={b":::MLLOG ": IN_JSON})
