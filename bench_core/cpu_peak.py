"""Measure this machine's peak, since no datasheet gives one for `cpu`."""

import json
import os
import platform
import time
from dataclasses import asdict
from pathlib import Path

from bench_core.catalogue.hardware import Peak

_SIZES = (512, 1024, 2048)
_SECONDS_FOR_EACH_SIZE = 0.4


def measure_cpu_peak() -> Peak:
    """The best rate of many float32 matrix products on all cores. The best, because other work can only slow one."""
    import numpy as np

    best = 0.0
    for size in _SIZES:
        matrix = np.random.default_rng(0).standard_normal((size, size), dtype=np.float32)
        product = np.empty_like(matrix)
        stop = time.perf_counter() + _SECONDS_FOR_EACH_SIZE
        while (start := time.perf_counter()) < stop:
            np.matmul(matrix, matrix, out=product)
            best = max(best, 2 * size**3 / (time.perf_counter() - start))
    source = f"measured on this machine: the best float32 matrix product on {os.cpu_count()} cores"
    return Peak(float(f"{best / 1e12:.4g}"), "fp32", source, measured=True)


def remembered_cpu_peak(folder: Path) -> Peak:
    """Measured once for each machine, so that a cell's MFU moves only when its step time does."""
    path = folder / f"cpu-peak-{platform.node()}-{os.cpu_count()}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(measure_cpu_peak())))
        draft.replace(path)
    return Peak(**json.loads(path.read_text()))
