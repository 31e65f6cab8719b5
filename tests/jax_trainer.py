"""A small real JAX training that profiles some of its steps. It runs in MaxText's environment, on CPU devices.

jax_trainer.py FOLDER [--sines N] [--width N]
"""

import argparse
import json
import time

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

STEPS, PROFILED = 30, range(18, 28)

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--sines", type=int, default=1)
parser.add_argument("--width", type=int, default=256)
options = parser.parse_args()


def loss_of(weights, batch):
    hidden = batch @ weights["up"]
    with jax.named_scope("activation"):
        for _ in range(options.sines):
            hidden = jnp.sin(hidden)
    return jnp.mean((hidden @ weights["down"] - batch) ** 2)


@jax.jit
def train_step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


mesh = Mesh(jax.devices(), ("data",))
keys = jax.random.split(jax.random.key(0), 3)
data = jax.device_put(jax.random.normal(keys[0], (1024, 128)), NamedSharding(mesh, PartitionSpec("data")))
shapes = {"up": (128, options.width), "down": (options.width, 128)}
weights = {name: jax.random.normal(key, shapes[name]) / 16 for name, key in zip(shapes, keys[1:], strict=True)}
weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))
for step in range(STEPS):
    began = time.perf_counter()
    if step == PROFILED[0]:
        jax.profiler.start_trace(options.folder)
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        weights, loss = jax.block_until_ready(train_step(weights, data))
    if step == PROFILED[-1]:
        jax.profiler.stop_trace()
    print(json.dumps({"step": step, "step_time_s": time.perf_counter() - began, "loss": float(loss)}))
