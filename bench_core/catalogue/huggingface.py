"""Read an architecture from a Hugging Face `config.json`."""

import json
from pathlib import Path
from typing import Any

from bench_core.catalogue.architecture import REQUIRED_DIMENSIONS, Architecture
from bench_core.errors import BadInput

MAX_BYTES = 1 << 20

_KEYS = {
    "layers": ("num_hidden_layers", "n_layer"),
    "width": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("qk_nope_head_dim", "head_dim"),
    "mlp_dim": ("intermediate_size", "n_inner"),
    "vocab": ("vocab_size",),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "experts_per_token": ("num_experts_per_tok",),
    "expert_dim": ("moe_intermediate_size",),
    "shared_experts": ("n_shared_experts",),
    "dense_layers": ("first_k_dense_replace",),
    "kv_rank": ("kv_lora_rank",),
    "q_rank": ("q_lora_rank",),
    "rope_dim": ("qk_rope_head_dim",),
    "v_head_dim": ("v_head_dim",),
}
# A config does not say whether its MLP is gated, or whether it has layers of another kind; its model type does.
_GATED = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "deepseek_v2", "deepseek_v3", "kimi_k2"),
    *("gemma", "phi3", "olmo", "olmo2", "olmoe", "granite", "granitemoe", "smollm3"),
)
_UNGATED = ("gpt2", "gpt_neox", "gptj", "phi", "nemotron")
_TIED_UNLESS_STATED = ("gpt2", "gemma", "smollm3")


def read_huggingface_config(path: Path) -> Architecture:
    """Read the architecture in a `config.json`, or in a folder that has one.

    A model whose FLOPs we cannot count raises `BadInput`.
    """
    path = path / "config.json" if path.is_dir() else path
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        config = json.loads(path.read_bytes())
        if not isinstance(config, dict):
            raise ValueError("it is not a JSON object")
        return _architecture(config)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path} is not a Hugging Face config that can be counted: {error}.") from error


def _architecture(config: dict[str, Any]) -> Architecture:
    kind = config.get("model_type")
    if kind not in _GATED + _UNGATED:
        raise ValueError(
            f"its model_type is {kind!r}, and the known ones are {', '.join(sorted(_GATED + _UNGATED))}. "
            "Describe the model in catalogue.yaml instead"
        )
    every_layer_sparse = config.get("decoder_sparse_step", 1) == config.get("moe_layer_freq", 1) == 1
    if not every_layer_sparse or config.get("mlp_only_layers"):
        raise ValueError("it alternates dense and sparse layers. Give dense_layers in catalogue.yaml instead")
    shape = {name: config[key] for name, keys in _KEYS.items() for key in reversed(keys) if config.get(key)}
    if kind in ("gpt2", "gptj") and "width" in shape:
        shape.setdefault("mlp_dim", 4 * shape["width"])
    if missing := [_KEYS[name][0] for name in REQUIRED_DIMENSIONS if name not in shape]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    tied = bool(config.get("tie_word_embeddings", kind in _TIED_UNLESS_STATED))
    return Architecture(**shape, gated=kind in _GATED, tied=tied)
