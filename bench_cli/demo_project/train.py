"""A two-layer network that learns a random function. Run it as `train.py COMMIT TRACE`.

It prints its steps as JSON lines, and writes the ops of its last steps as a trace in PyTorch's format. Both are timed
by its thread's CPU clock, so that other work on the machine does not blur them.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

STEPS = 800
PROFILED_STEPS = 380
BATCH, WIDTH, HIDDEN = 96, 32, 256

events: list[dict[str, Any]] = []


@contextmanager
def traced(name: str, category: str = "cpu_op") -> Iterator[None]:
    start_us = time.thread_time() * 1e6
    yield
    length_us = time.thread_time() * 1e6 - start_us
    events.append({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 0, "ts": start_us, "dur": length_us})


def step(up: NDArray[Any], down: NDArray[Any], inputs: NDArray[Any], targets: NDArray[Any]) -> float:
    with traced("matmul_up"):
        x = inputs @ up
    with traced("gelu"):
        gate = np.tanh(0.7978846 * (x + 0.044715 * x * x * x))
        hidden = 0.5 * x * (1 + gate)
    with traced("matmul_down"):
        errors = hidden @ down - targets
    with traced("matmul_down_backward"):
        d_down, d_hidden = hidden.T @ errors, errors @ down.T
    with traced("gelu_backward"):
        d_x = d_hidden * (0.5 * (1 + gate) + 0.3989423 * x * (1 - gate * gate) * (1 + 0.134145 * x * x))
    with traced("matmul_up_backward"):
        d_up = inputs.T @ d_x
    with traced("update"):
        up -= 0.02 / BATCH * d_up
        down -= 0.02 / BATCH * d_down
    return float(np.mean(errors * errors))


def main(commit: str, trace: str) -> None:
    random = np.random.default_rng(0)
    up, down, truth = (
        random.standard_normal(shape, np.float32) / shape[0] ** 0.5
        for shape in ((WIDTH, HIDDEN), (HIDDEN, WIDTH), (WIDTH, WIDTH))
    )
    inputs = random.standard_normal((BATCH, WIDTH), np.float32)
    targets = np.tanh(inputs @ truth)
    config = {"global_batch": BATCH, "seq_len": 1, "steps": STEPS, "precision": "fp32"}
    print(json.dumps({"config": config, "versions": {"trainer": commit}}))
    lines = []  # printed at the end, since a print takes half as long as a step
    for number in range(STEPS):
        if number == STEPS - PROFILED_STEPS:
            events.clear()
        with traced(f"ProfilerStep#{number}", "user_annotation"):
            loss = step(up, down, inputs, targets)
        lines.append({"step": number, "step_time_s": events[-1]["dur"] / 1e6, "loss": loss})
    print("\n".join(map(json.dumps, lines)))
    Path(trace).write_text(json.dumps({"traceEvents": events}))


if __name__ == "__main__":
    main(*sys.argv[1:])
