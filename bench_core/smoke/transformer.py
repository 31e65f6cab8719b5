"""A decoder with RMS norms, grouped-query attention and gated MLPs, with its backward pass written out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench_core.catalogue.architecture import Architecture

Array = NDArray[Any]
Weights = dict[str, Array]
Backward = Callable[[Array], Array]  # from the gradient of an output to that of the input


def loss_and_gradients(model: Architecture, weights: Weights, tokens: Array) -> tuple[float, Weights]:
    """Compute the next-token loss and its gradients. `tokens` is [batch, sequence + 1]; matrices are [in, out]."""
    inputs, targets = tokens[:, :-1], tokens[:, 1:].ravel()
    gradients: Weights = {}

    def linear(name: str, x: Array) -> tuple[Array, Backward]:
        def backward(dy: Array) -> Array:
            gradients[name] = x.T @ dy
            return np.asarray(dy @ weights[name].T)

        return x @ weights[name], backward

    x = weights["embedding"][inputs.ravel()]
    blocks: list[list[Backward]] = []
    for layer in range(model.layers):
        for block in ("attention", "mlp"):
            normed, norm_back = _rms_norm(x)
            inner, in_back = linear(f"{layer}.{block}.in", normed)
            mixed, mix_back = _attention(model, inner, len(inputs)) if block == "attention" else _swiglu(inner)
            out, out_back = linear(f"{layer}.{block}.out", mixed)
            x = x + out
            blocks.append([out_back, mix_back, in_back, norm_back])
    normed, norm_back = _rms_norm(x)
    logits, head_back = linear("head", normed)

    d_logits = _softmax(logits)
    rows = np.arange(len(targets))
    loss = -float(np.log(d_logits[rows, targets]).mean())
    d_logits[rows, targets] -= 1
    dx = norm_back(head_back(d_logits / len(targets)))
    for backwards in reversed(blocks):
        branch = dx
        for backward in backwards:
            branch = backward(branch)
        dx = dx + branch
    gradients["embedding"] = np.zeros_like(weights["embedding"])
    np.add.at(gradients["embedding"], inputs.ravel(), dx)
    return loss, gradients


def _softmax(x: Array) -> Array:
    exp = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(exp / exp.sum(-1, keepdims=True))


def _rms_norm(x: Array) -> tuple[Array, Backward]:
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    y = x * scale
    return y, lambda dy: scale * (dy - y * (dy * y).mean(-1, keepdims=True))


def _swiglu(fused: Array) -> tuple[Array, Backward]:
    gate, up = np.split(fused, 2, axis=-1)
    sigmoid = 1 / (1 + np.exp(-gate))
    silu = gate * sigmoid
    return silu * up, lambda dy: np.concatenate([dy * up * (sigmoid + silu * (1 - sigmoid)), dy * silu], axis=-1)


def _attention(model: Architecture, fused: Array, batch: int) -> tuple[Array, Backward]:
    length = len(fused) // batch
    size = model.head_dim

    def split(x: Array) -> Array:
        """To [batch, key head, query head within it, position, dimension]."""
        return x.reshape(batch, length, model.kv_heads, -1, size).transpose(0, 2, 3, 1, 4)

    def join(x: Array) -> Array:
        return x.transpose(0, 3, 1, 2, 4).reshape(batch * length, -1)

    q, k, v = map(split, np.split(fused, [model.heads * size, (model.heads + model.kv_heads) * size], axis=-1))
    future = np.triu(np.full((length, length), -np.inf, fused.dtype), 1)
    p = _softmax(q @ k.swapaxes(-1, -2) * size**-0.5 + future)

    def backward(dy: Array) -> Array:
        d_out = split(dy)
        dp = d_out @ v.swapaxes(-1, -2)
        ds = p * (dp - (dp * p).sum(-1, keepdims=True)) * size**-0.5
        dk, dv = ((a.swapaxes(-1, -2) @ b).sum(2, keepdims=True) for a, b in ((ds, q), (p, d_out)))
        return np.concatenate([join(ds @ k), join(dk), join(dv)], axis=-1)

    return join(p @ v), backward
