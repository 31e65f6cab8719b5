"""Measure this machine's peak, since no datasheet gives one for `cpu`."""

import json
import os
import platform
import time
from dataclasses import asdict
from pathlib import Path

from bench_core.catalogue.hardware import Peak
from bench_core.whole_file import write_whole

_SIZES = (384, 1024)
_SECONDS_FOR_EACH_SIZE = 0.5


def measure_cpu_peak() -> Peak:
    """Measure the peak: the best rate of many float32 matrix products on one core, times the physical cores.

    On a busy machine some short product still gets a core to itself, whereas one on all cores never does.
    """
    import numpy as np
    import psutil
    from threadpoolctl import threadpool_limits

    best = 0.0
    with threadpool_limits(1):
        for size in _SIZES:
            matrix = np.random.default_rng(0).standard_normal((size, size), dtype=np.float32)
            product = np.empty_like(matrix)
            stop = time.perf_counter() + _SECONDS_FOR_EACH_SIZE
            while (start := time.perf_counter()) < stop:
                np.matmul(matrix, matrix, out=product)
                best = max(best, 2 * size**3 / (time.perf_counter() - start))
    cores = psutil.cpu_count(logical=False) or 1
    source = f"measured on this machine: the best float32 matrix product on one core, times {cores} cores"
    return Peak(float(f"{cores * best / 1e12:.4g}"), "fp32", source, measured=True)


def remembered_cpu_peak(folder: Path) -> Peak | None:
    """Read the peak that was saved in `folder` for this machine, if there is one."""
    path = _path(folder)
    return Peak(**json.loads(path.read_text())) if path.exists() else None


def project_cpu_peak(folder: Path) -> Peak:
    """Give this machine's peak, measuring and saving it the first time.

    It is measured only once, so that a cell's MFU moves only when its step time does.
    """
    if not (peak := remembered_cpu_peak(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        peak = measure_cpu_peak()
        write_whole(_path(folder), [json.dumps(asdict(peak)).encode()])
    return peak


def _path(folder: Path) -> Path:
    return folder / f"cpu-peak-{platform.node()}-{os.cpu_count()}.json"
