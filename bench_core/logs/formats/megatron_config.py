"""The config of Megatron-LM, Megatron-Bridge and NeMo, which all name a model as Megatron Core does."""

import math
import re
from collections.abc import Mapping
from typing import Any

from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import count, whole, word
from bench_core.logs.model import Config, Setup
from bench_core.logs.parser import Rule
from bench_core.logs.stream import Stream

_DIMENSIONS = {
    "layers": ("num_layers",),
    "width": ("hidden_size",),
    "heads": ("num_attention_heads",),
    "kv_heads": ("num_query_groups",),
    "head_dim": ("kv_channels",),
    "mlp_dim": ("ffn_hidden_size",),
    "vocab": ("padded_vocab_size", "override_vocab_size", "vocab_size"),
    "experts": ("num_moe_experts", "num_experts"),
    "mtp_layers": ("mtp_num_layers",),
}
_SPARSE = {"experts_per_token": ("moe_router_topk",), "expert_dim": ("moe_ffn_hidden_size",)}
_LATENT = {
    "head_dim": ("qk_head_dim",),
    "rope_dim": ("qk_pos_emb_head_dim",),
    "v_head_dim": ("v_head_dim",),
    "kv_rank": ("kv_lora_rank",),
    "q_rank": ("q_lora_rank",),
}
_OTHER_WORK = ("window_size", "hybrid_override_pattern", "is_hybrid_model", "experimental_attention_variant")
_GPT2_VOCAB = 50257

# A YAML dump has no marker of its own, so each key that matters is one.
_YAML_KEYS = (
    *(key for table in (_DIMENSIONS, _SPARSE, _LATENT) for keys in table.values() for key in keys),
    *_OTHER_WORK,
    *("global_batch_size", "micro_batch_size", "seq_length", "encoder_seq_length", "train_iters", "max_steps"),
    *("fp8", "fp4", "bf16", "fp16", "precision", "gated_linear_unit", "activation", "multi_latent_attention"),
    *("moe_layer_freq", "moe_shared_expert_intermediate_size", "share_embeddings_and_output_weights"),
    *("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"),
)
_ARGUMENT = re.compile(r"(?:^|\s)(\w{1,100}) \.{3,80} (.*)\n")


def setup(config: Config) -> Setup:
    """Read what ran from the values of Megatron's arguments or a YAML dump."""
    low = next((key for key in ("fp4", "fp8") if word(config, key)), None)
    half = next((key for key in ("bf16", "fp16") if word(config, key)), None)
    return Setup(
        dimensions=_dimensions(config),
        uncountable=next(
            (f"{key} is set" for key in (*_OTHER_WORK, "peft", "peft/peft_scheme") if word(config, key)), None
        ),
        global_batch=count(config, "global_batch_size"),
        seq_len=count(config, "encoder_seq_length", "seq_length"),
        precision=low or precision_named(config.get("precision", "")) or half,
        devices=count(config, "world_size"),
        total_steps=count(config, "train_iters", "max_steps"),
        optimizer=word(config, "optim/name", "optimizer"),
    )


def _dimensions(config: Config) -> dict[str, Any] | None:
    def read(table: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
        return {name: value for name, keys in table.items() if (value := count(config, *keys))}

    found = read(_DIMENSIONS)
    if "width" not in found:
        return None
    if "group_query_attention" in config and not word(config, "group_query_attention"):
        found.pop("kv_heads", None)  # Megatron-LM then ignores its default of one group
    found.setdefault("kv_heads", found.get("heads", 0))
    if "vocab" not in found and "GPT2BPETokenizer" in (config.get("tokenizer/type"), config.get("tokenizer_type")):
        multiple = count(config, "make_vocab_size_divisible_by") or 1
        multiple *= count(config, "tensor_model_parallel_size") or 1
        found["vocab"] = math.ceil(_GPT2_VOCAB / multiple) * multiple
    gating_flag = word(config, "gated_linear_unit", "swiglu", "quick_geglu")
    found["gated"] = bool(gating_flag) or "glu" in config.get("activation", "")
    if "share_embeddings_and_output_weights" in config:
        found["tied"] = bool(word(config, "share_embeddings_and_output_weights"))
    else:
        found["tied"] = not word(config, "untie_embeddings_and_output_weights")
    if word(config, "multi_latent_attention"):
        found |= read(_LATENT) | {"kv_heads": found.get("heads", 0)}
    if found.get("experts", 1) > 1:
        found |= {"experts_per_token": 2} | read(_SPARSE) | _sparse_layers(config, found)
    return found


def _sparse_layers(config: Config, found: dict[str, Any]) -> dict[str, Any]:
    expert_dim = count(config, "moe_ffn_hidden_size", "ffn_hidden_size") or 1
    shared, spare = divmod(count(config, "moe_shared_expert_intermediate_size") or 0, expert_dim)
    layers = found.get("layers", 0)
    pattern = config.get("moe_layer_freq", "1")
    dense: int | None = None  # not known, as when a YAML dump spreads the pattern over many lines
    if every := whole(pattern):
        dense = layers - math.ceil(layers / every)
    elif re.fullmatch(r"\[[01, ]+\]", pattern):
        dense = pattern.count("0")
    return {"shared_experts": None if spare else shared, "dense_layers": dense}


def _yaml_rule(key: str) -> Rule:
    pattern = rf"  {key}: *(\S{{0,200}}) *\n"  # compiled on first use, to keep the start of `bench` short

    def rule(line: str, stream: Stream) -> bool:
        found = re.search(pattern, line)
        # Several sections repeat a key, and leave it null where another section decides.
        if found and (found[1] != "null" or key != "vocab_size"):
            stream.configure(setup, {key: found[1]}, line)
        return bool(found)

    return rule


def _argument(line: str, stream: Stream) -> bool:
    if found := _ARGUMENT.search(line):
        stream.configure(setup, {found[1]: found[2].strip()}, line)
    return bool(found)


def _stated(key: str, pattern: str) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        found = re.search(pattern, line)
        # Ranks that start late print these among the steps, where they open no new training.
        if found and (setup in stream.blocks or stream.training is None):
            stream.configure(setup, {key: found[1]}, line)
        return False  # the line may also hold a step

    return rule


RULES: dict[bytes, Rule] = {f"  {key}:".encode(): _yaml_rule(key) for key in _YAML_KEYS} | {
    b" ........": _argument,
    b"_target_: megatron.bridge.peft.": _stated("peft", r"peft\.([\w.]+)"),
    b"dummy tokens (new size": _stated("padded_vocab_size", r"new size: (\d+)\)"),
    b"Padded vocab_size: ": _stated("padded_vocab_size", r"Padded vocab_size: (\d+),"),
    b"processes registered. Starting with": _stated("world_size", r"Starting with (\d+) processes"),
    b"Copying Trainer's 'max_steps'": _stated("max_steps", r"'max_steps' \((\d+)\)"),
}
