"""The config of Megatron-LM, Megatron-Bridge and NeMo, which all name their settings as Megatron Core does."""

import re

from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import count, word
from bench_core.logs.formats.megatron_model import KEYS, SUMMARY, read_model
from bench_core.logs.model import Config, Profiled, Setup, Split
from bench_core.logs.parser import Rule
from bench_core.logs.stream import Stream
from bench_core.logs.switches import LISTED, unknown_quantization

# A YAML dump has no marker of its own, so each key that matters is one, or else the start that several share.
_YAML_KEYS = (
    *KEYS,
    *("global_batch_size", "micro_batch_size", "seq_length", "encoder_seq_length", "sequence_length", "train_iters"),
    *("max_steps", "log_interval", "fp8", "fp4", "bf16", "fp16", "precision", "use_kitchen", "packed_sequence_size"),
    *("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"),
)
_YAML_PREFIXES = ("moe_", "expert_", "window_", "sliding_", "hybrid_", "mamba_", "linear_", "dsa_", "freeze_")
_LISTS = ("window_size", "window_attn_skip_freq", "linear_attention_freq", "moe_layer_freq")
_ARGUMENT = re.compile(r"(?:^|\s)(\w{1,100}) \.{3,80} (?!\[(?:NO|YES|OKAY)\])(.*)\n")  # not DeepSpeed's table of ops
_NON_DEFAULT = r"(?:^|\s)([^\W\d]\w{0,99}): (.{0,10000}?) +\(Mcore default: "  # a number is a task's label
_GROUP = r"has (tensor|pipeline) model parallel group: \[([\d, ]{1,10000})\]"


def setup(config: Config) -> Setup:
    """Read what ran from the values of Megatron's arguments, a YAML dump or Bridge's summary."""
    low = next((key for key in ("fp4", "fp8") if word(config, key)), None)
    half = next((key for key in ("bf16", "fp16") if word(config, key)), None)
    quantized = None if low else unknown_quantization(config)
    dimensions, uncountable = read_model(config)
    return Setup(
        dimensions=dimensions,
        uncountable=uncountable,
        counter_omits=("window", "top_k", "index_heads"),
        counts_recomputation=_counts_recomputation(config),
        split=_split(config),
        global_batch=count(config, "global_batch_size"),
        seq_len=count(config, "encoder_seq_length", "seq_length", "sequence_length"),
        precision=None if quantized else low or precision_named(config.get("precision", "")) or half,
        quantized=quantized,
        devices=count(config, "world_size"),
        total_steps=count(config, "train_iters", "max_steps"),
        optimizer=word(config, "optim/name", "optimizer"),
        profiled=_profiled(config),
    )


def _profiled(config: Config) -> Profiled | None:
    """Its profiler stops after `profile_step_end` steps, and that time lands in the next."""
    first, last = count(config, "profile_step_start"), count(config, "profile_step_end")
    return Profiled(first, last + 1) if word(config, "profile") == "true" and first and last else None


def _counts_recomputation(config: Config) -> bool:
    """Only Megatron-DeepSpeed does, which has a ZeRO stage among its arguments."""
    return "zero_stage" in config and bool(word(config, "checkpoint_activations", "recompute_granularity"))


def _split(config: Config) -> Split | None:
    unstated = 1 if SUMMARY in config else None
    tensor, pipeline, expert = (
        count(config, f"{name}_model_parallel_size") or unstated for name in ("tensor", "pipeline", "expert")
    )
    if not tensor or not pipeline:
        return None
    return Split(tensor, pipeline, expert and expert * (count(config, "expert_tensor_parallel_size") or tensor))


def _yaml_rule(key: str) -> Rule:
    pattern = rf"  ({key}): *(\S{{0,200}}|\[.{{0,2000}}\]) *\n"  # compiled on first use, for a quick start of `bench`

    def rule(line: str, stream: Stream) -> bool:
        found = re.search(pattern, line)
        # Several sections repeat a key, and leave it null where another section decides.
        if found and (found[2] != "null" or key != "vocab_size"):
            is_list = found[1] in _LISTS and found[2] in ("", "!!python/tuple")
            stream.configure(setup, {found[1]: LISTED if is_list else found[2]}, line)
        return bool(found)

    return rule


def _setting(pattern: re.Pattern[str] | str) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        if found := re.search(pattern, line):
            stream.configure(setup, {found[1]: found[2].strip()}, line)
        return bool(found)

    return rule


def _stated(key: str, pattern: str) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        if found := re.search(pattern, line):
            _configure_at_start(stream, key, found[1], line)
        return False  # the line may also hold a step

    return rule


def _group(line: str, stream: Stream) -> bool:
    if found := re.search(_GROUP, line):
        _configure_at_start(stream, f"{found[1]}_model_parallel_size", str(found[2].count(",") + 1), line)
    return False


def _summary(line: str, stream: Stream) -> bool:
    if found := re.search(r"\[model\] Non-default values \(vs Mcore (\w{1,60})\)", line):
        stream.configure(setup, {SUMMARY: found[1]}, line)
    return bool(found)


def _configure_at_start(stream: Stream, key: str, value: str, line: str) -> None:
    # Ranks that start late print such lines among the steps, where they open no new training.
    if setup in stream.blocks or stream.training is None:
        stream.configure(setup, {key: value}, line)


RULES: dict[bytes, Rule] = {
    **{f"{key}:".encode(): _yaml_rule(key) for key in _YAML_KEYS},
    **{f"  {start}".encode(): _yaml_rule(start + r"\w{1,100}") for start in _YAML_PREFIXES},
    b" ........": _setting(_ARGUMENT),
    b"(Mcore default: ": _setting(_NON_DEFAULT),
    b"[model] Non-default": _summary,
    b"model parallel group: [": _group,
    b"_target_: megatron.bridge.peft.": _stated("peft", r"peft\.([\w.]+)"),
    b"dummy tokens (new size": _stated("padded_vocab_size", r"new size: (\d+)\)"),
    b"Padded vocab_size: ": _stated("padded_vocab_size", r"Padded vocab_size: (\d+),"),
    b"Using preset vocab_size: ": _stated("preset_vocab_size", r"preset vocab_size: (\d+) "),
    b"processes registered. Starting with": _stated("world_size", r"Starting with (\d+) processes"),
    b"Copying Trainer's 'max_steps'": _stated("max_steps", r"'max_steps' \((\d+)\)"),
}
