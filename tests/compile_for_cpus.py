"""A stand-in for libtpu: MaxText's own `train_compile`, with as many CPU devices as the TPU slice has chips.

It runs in MaxText's environment. The sizes that it prints are those of a CPU's program, and say nothing of a TPU.
"""

import runpy
import sys
from types import SimpleNamespace

import jax
from jax.experimental import topologies

if __name__ == "__main__":
    topology = [word for word in sys.argv if word.startswith("compile_topology=")][-1]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(topology.rpartition("-")[2]))
    topologies.get_topology_desc = lambda **_: SimpleNamespace(devices=jax.devices())
    runpy.run_module("maxtext.trainers.pre_train.train_compile", run_name="__main__")
