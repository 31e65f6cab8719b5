"""nanotron's output. Its step lines give every figure to three digits, as in `2.51K`."""

import math
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import count, number, positive, whole, word
from bench_core.logs.model import Config, Format, Setup, Step
from bench_core.logs.parser import Parser
from bench_core.logs.start_up import stating
from bench_core.logs.stream import Stream, finished

_ITERATION = r"iteration: (\d{1,15}) / (\d{1,15}) \|"
_FIGURE = r"\| (\w{1,60}): (-?(?:\d[\d.]{0,20}(?:e[-+]\d{1,3})?|nan|inf))([KMGBTPE]?)(?=\s)"
_SCALES = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_ROUNDING = 0.02  # of a product of such figures, with room to spare
_MOST_TOLD_DEVICES = 32  # of more, two rounded rates do not give the number

_SETTING = r"(\w{1,60})=('[^']{0,200}'|[\w.+-]{1,100}|[\[{(<])"
_RUN_KEYS = {
    *("dp", "pp", "tp", "context_parallel_size", "expert_parallel_size", "dtype"),
    *("sequence_length", "train_steps", "micro_batch_size", "batch_accumulation_per_replica"),
}
_PLAIN_MODELS = ("LlamaConfig", "Qwen2Config")
_DIMENSIONS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "mlp_dim": "intermediate_size",
    "vocab": "vocab_size",
}
# The keys of a model's config that leave its FLOPs as the dimensions give them.
_HARMLESS = (
    r"model_config|is_\w+_config|\w+_token_id|rope_\w+|no_rope_layer|z_loss_\w+|_fused_\w+|hidden_act|initializer_range"
    r"|max_position_embeddings|pretraining_tp|rms_norm_eps|tie_word_embeddings|use_cache|attention_bias"
    r"|_attn_implementation|_use_qkv_packed|log_attn_probs|ring_attn_heads_k_stride"
)


@dataclass
class _Reading:
    """What the next line of a stream is read with."""

    in_model_config: bool = False
    memory_bytes: float | None = None  # the most reserved since the last step


def setup(config: Config) -> Setup:
    """Read what ran from the config dump and the line that starts the training."""
    model = {key.removeprefix("model/"): value for key, value in config.items() if key.startswith("model/")}
    batch = _product(config, "micro_batch_size", "batch_accumulation_per_replica", "dp")
    devices = _product(config, "dp", "pp", "tp")
    if (count(config, "expert_parallel_size") or 1) > 1:
        devices = None  # versions differ over whether experts have devices of their own
    return Setup(
        dimensions=_dimensions(model),
        uncountable=_unknown_work(model),
        global_batch=count(config, "global_batch_size") or batch,
        seq_len=count(config, "sequence_length"),
        precision=precision_named(config.get("dtype", "")),
        devices=devices and devices * (count(config, "context_parallel_size") or 1),
        total_steps=count(config, "train_steps"),
    )


def _product(config: Config, *keys: str) -> int | None:
    return math.prod(count(config, key) or 0 for key in keys) or None


def _dimensions(model: Config) -> dict[str, Any] | None:
    found = {name: count(model, key) for name, key in _DIMENSIONS.items()}
    if None in found.values():
        return None
    return {**found, "tied": bool(word(model, "tie_word_embeddings"))}


def _unknown_work(model: Config) -> str | None:
    if model and model.get("model_config") not in _PLAIN_MODELS:
        return f"its model is a {model.get('model_config')}"
    others = (key for key in model if key not in _DIMENSIONS.values() and not re.fullmatch(_HARMLESS, key))
    return next((f"{key} is set" for key in others if word(model, key)), None)


def _figures(line: str) -> dict[str, float]:
    found = ((label, number(digits), scale) for label, digits, scale in re.findall(_FIGURE, line))
    return {label: value * _SCALES[scale] for label, value, scale in found if value is not None}


def _step(line: str, stream: Stream) -> bool:
    found = re.search(_ITERATION, line)
    if not found:
        return False
    figures = _figures(line)
    if "lm_loss" not in figures and not line.endswith("\n"):
        return True
    milliseconds = positive(figures.get("elapsed_time_per_iteration_ms") or figures.get("time_per_iteration_ms"))
    reading = stream.state(_Reading)
    step = Step(
        int(found[1]),
        time_s=milliseconds and milliseconds / 1000,
        loss=figures.get("lm_loss"),
        tflops_per_device=positive(figures.get("model_tflops_per_gpu")),
        tokens_per_s_per_device=positive(figures.get("tokens_per_sec_per_gpu")),
        tokens_per_s=positive(figures.get("tokens_per_sec")),
        memory_bytes=reading.memory_bytes or positive(figures.get("cuda_max_memory_reserved")),
    )
    reading.memory_bytes = None
    rounded = _rounded_to(_last_digit(step.time_s), _last_digit(step.tflops_per_device))
    stream.step(rounded, step, line, figures.get("global_batch_size"))
    stream.observe(_shown_by(step, figures.get("global_batch_size"), int(found[2]), stream))
    if stream.training and stream.training.format.setup is setup:
        stream.training.format = rounded  # the first step's is that of a far longer time
    return True


def _shown_by(step: Step, batch: float | None, total_steps: int, stream: Stream) -> Setup:
    """What a step line shows of the setup, where the start-up is missing. A rounded figure shows nothing."""
    samples = None
    devices = None
    if step.time_s and step.tokens_per_s and batch and batch < 1000:
        is_in_tokens = abs(step.time_s * step.tokens_per_s / batch - 1) < _ROUNDING  # as in newer versions
        samples = None if is_in_tokens else whole(batch)
    if step.tokens_per_s and step.tokens_per_s_per_device:
        ratio = round(step.tokens_per_s / step.tokens_per_s_per_device)
        devices = ratio if 1 <= ratio <= _MOST_TOLD_DEVICES else None
    shown = Setup(global_batch=samples, devices=devices, total_steps=total_steps or None)
    return stream.training.setup.filled_from(shown) if stream.training else shown


def _last_digit(value: float | None) -> float:
    return 10.0 ** (math.floor(math.log10(value)) - 2) if value else 0.0


@cache
def _rounded_to(time_s: float, tflops: float) -> Format:
    return replace(OUTPUT, time_resolution_s=time_s, tflops_resolution=tflops)


def _config(line: str, stream: Stream) -> bool:
    """Take a line of the dump, which is the `repr` of nested dataclasses with a field on each line."""
    reading = stream.state(_Reading)
    if "Config(general=" in line:
        reading.in_model_config = False
        stream.blocks.pop(setup, None)  # of a start that made no step
        stream.configure(setup, {}, line)
    if setup not in stream.blocks:
        return False
    for key, value in re.findall(_SETTING, line[:2000].partition("]: ")[2]):
        if key in ("model_config", "init_method"):
            reading.in_model_config = key == "model_config"
        if reading.in_model_config:
            stream.configure(setup, {f"model/{key}": value}, line)
        elif key in _RUN_KEYS and key not in stream.blocks[setup]:  # an evaluation's come later, with the same names
            stream.configure(setup, {key: value}, line)
    return False


def _memory(line: str, stream: Stream) -> bool:
    if found := re.search(r"Peak reserved: ([\d.]{1,20})MiB", line):
        reading = stream.state(_Reading)
        reading.memory_bytes = max(reading.memory_bytes or 0, (positive(found[1]) or 0) * 2**20)
    return bool(found)


def _checkpoint(line: str, stream: Stream) -> bool:
    """The checkpoint of the last step shows that the training is done, where only every nth step is printed."""
    training = stream.training
    is_ours = training is not None and training.format.setup is setup
    if training and is_ours and line.rstrip().endswith(f"/{training.setup.total_steps}"):
        return finished(line, stream)
    return False


OUTPUT = Format(framework="nanotron", setup=setup, first_step=1, scalars=_figures)
PARSER = Parser(
    title="nanotron output",
    rules={
        b"time_per_iteration_ms: ": _step,
        b"Config(general=": _config,
        b"]:        ": _config,
        b"| grad_accum: ": stating(
            setup,
            r"\| grad_accum: (?=.{0,200}\| global_batch_size: (?P<global_batch_size>\d+) )"
            r"(?=.{0,200}\| sequence_length: (?P<sequence_length>\d+) )",
        ),
        b"Peak reserved: ": _memory,
        b"Saving checkpoint at ": _checkpoint,
    },
    step_texts={b"time_per_iteration_ms: ": _ITERATION},
)
