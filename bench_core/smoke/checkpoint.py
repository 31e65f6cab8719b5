"""Make a checkpoint laid out as model hubs publish them, and convert it to the trainer's layout."""

import numpy as np

from bench_core.catalogue.architecture import Architecture
from bench_core.smoke.transformer import Weights

_FUSED = {
    "attention.in": ("q_proj", "k_proj", "v_proj"),
    "attention.out": ("o_proj",),
    "mlp.in": ("gate_proj", "up_proj"),
    "mlp.out": ("down_proj",),
}


def published_weights(model: Architecture) -> Weights:
    """Make seeded random float16 weights, one [out, in] matrix for each projection."""
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    outputs = {"q_proj": queries, "k_proj": keys, "v_proj": keys, "gate_proj": model.mlp_dim, "up_proj": model.mlp_dim}
    layer = {name: (size, model.width) for name, size in outputs.items()}
    layer |= {"o_proj": (model.width, queries), "down_proj": (model.width, model.mlp_dim)}
    shapes = {f"layers.{index}.{name}": shape for index in range(model.layers) for name, shape in layer.items()}
    shapes |= dict.fromkeys(("embed_tokens", "lm_head"), (model.vocab, model.width))
    random = np.random.default_rng(0)
    return {name: (0.02 * random.standard_normal(shape)).astype(np.float16) for name, shape in shapes.items()}


def converted(model: Architecture, published: Weights) -> Weights:
    """Convert published weights to float32 [in, out] matrices, with the projections of one input fused."""
    weights = {"embedding": published["embed_tokens"], "head": published["lm_head"].T}
    for index in range(model.layers):
        for name, parts in _FUSED.items():
            weights[f"{index}.{name}"] = np.concatenate([published[f"layers.{index}.{part}"] for part in parts]).T
    return {name: np.ascontiguousarray(matrix, np.float32) for name, matrix in weights.items()}
