"""Model FLOPs for a forward and a backward pass. Recomputation, norms and biases are not counted."""

from collections.abc import Iterator
from typing import Literal, get_args

from bench_core.catalogue.architecture import Architecture

Convention = Literal["causal", "full", "palm"]
CONVENTIONS: tuple[Convention, ...] = get_args(Convention)


def flops_per_sample(model: Architecture, seq_len: int, convention: Convention = "causal") -> int:
    """Count the FLOPs of training on one sequence.

    A token costs 6M + A/2 for `causal`, 6M + A for `full`, and 6N + A for `palm`. The functions below give M, N and A.
    """
    weights = active_parameters(model) if convention == "palm" else multiplied_weights(model)
    attention = attention_flops_per_token(model, seq_len)
    return seq_len * (6 * weights + (attention // 2 if convention == "causal" else attention))


def known_counts(model: Architecture, seq_len: int) -> Iterator[tuple[str, int]]:
    """Count the FLOPs of a sample under each rule that a framework is known to have used."""
    for convention in CONVENTIONS:
        yield convention, flops_per_sample(model, seq_len, convention)
    attention = attention_flops_per_token(model, seq_len)
    yield "maxtext-early-2024", seq_len * (6 * active_parameters(model) + attention // 2)


def attention_flops_per_token(model: Architecture, seq_len: int) -> int:
    """Count A: a token's scores and weighted values against every position, with no saving for the causal mask."""
    head_dims = model.head_dim + model.rope_dim + model.v_head_dim
    return 6 * (model.layers + model.mtp_layers) * model.heads * head_dims * seq_len


def multiplied_weights(model: Architecture) -> int:
    """Count M: the weights that one token is multiplied by, with active experts, routers and the output head."""
    head = model.width * model.vocab
    dense = _mlp(model, model.mlp_dim)
    active_experts = model.experts_per_token + model.shared_experts
    sparse = model.width * model.experts + active_experts * _mlp(model, model.expert_dim)
    mlp = sparse if model.experts > 1 else dense
    attention = _attention_weights(model)
    layers = model.layers * attention + model.dense_layers * dense + (model.layers - model.dense_layers) * mlp
    # A prediction layer projects two hidden states into one, runs a block, and uses the output head again.
    prediction = model.mtp_layers * (2 * model.width**2 + attention + mlp + head)
    return layers + head + prediction


def active_parameters(model: Architecture) -> int:
    """Count N: M and the input embedding, where that is a matrix of its own."""
    return multiplied_weights(model) + (0 if model.tied else model.width * model.vocab)


def _mlp(model: Architecture, inner: int) -> int:
    return (3 if model.gated else 2) * model.width * inner


def _attention_weights(model: Architecture) -> int:
    queries = model.heads * (model.head_dim + model.rope_dim)
    query = model.q_rank * (model.width + queries) if model.q_rank else model.width * queries
    key_value_dim = model.head_dim + model.v_head_dim
    if model.kv_rank:
        key_value = model.width * (model.kv_rank + model.rope_dim) + model.kv_rank * model.heads * key_value_dim
    else:
        key_value = model.width * model.kv_heads * key_value_dim
    return query + key_value + model.heads * model.v_head_dim * model.width
