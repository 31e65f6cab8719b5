import numpy as np
import pytest

from bench_core.catalogue.architecture import Architecture
from bench_core.mfu.flops import multiplied_weights
from bench_core.smoke.checkpoint import converted, published_weights
from bench_core.smoke.transformer import loss_and_gradients

MODEL = Architecture(layers=2, width=16, heads=4, kv_heads=2, mlp_dim=24, vocab=11)


def test_the_gradients_are_those_of_the_loss():
    random = np.random.default_rng(0)
    weights = {
        name: 10 * matrix.astype(np.float64) for name, matrix in converted(MODEL, published_weights(MODEL)).items()
    }
    tokens = random.integers(MODEL.vocab, size=(3, 7))
    _, gradients = loss_and_gradients(MODEL, weights, tokens)
    for name, matrix in weights.items():
        nudge = 1e-6 * random.standard_normal(matrix.shape)
        up, down = (loss_and_gradients(MODEL, weights | {name: matrix + sign * nudge}, tokens)[0] for sign in (1, -1))
        assert (up - down) / 2 == pytest.approx((gradients[name] * nudge).sum(), rel=1e-4), name


def test_it_multiplies_the_weights_that_its_mfu_counts():
    weights = converted(MODEL, published_weights(MODEL))
    assert sum(matrix.size for name, matrix in weights.items() if name != "embedding") == multiplied_weights(MODEL)
