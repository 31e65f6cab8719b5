"""How fast profiles of 500 MB are read, beside xprof and Holistic Trace Analysis. Its argument is the peers' Python.

Our time is that of the whole command. Theirs leaves out their imports, and is for one table.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.long_traces import long_kineto, long_xplane
from benchmarks.reading import BENCH, peak_memory_mb
from benchmarks.table import Line, print_table

SIZE = 500_000_000

_TIMED = "import sys, time\n{}\nbegan = time.perf_counter()\n{}\nprint('\\nTOOK', time.perf_counter() - began)"
_XPROF = _TIMED.format(
    "from xprof.convert.raw_to_tool_data import xspace_to_tool_data",
    "assert xspace_to_tool_data([sys.argv[1]], 'hlo_stats', {})[0]",
)
_HTA = _TIMED.format(
    "import os; from hta.trace_analysis import TraceAnalysis",
    "TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1])).get_temporal_breakdown(visualize=False)",
)


def ours_s(path: Path) -> float:
    began = time.perf_counter()
    printed = subprocess.check_output([BENCH, "profile", path, "--json"])
    seconds = time.perf_counter() - began
    assert json.loads(printed)["ops"]
    return seconds


def theirs_s(python: Path, script: str, path: Path) -> float:
    printed = subprocess.run([python, "-c", script, path], capture_output=True, text=True, check=True).stdout
    return float(printed.rpartition("TOOK")[2])


def measure(name: str, write: Callable[[Path, int], None], file_name: str, python: Path) -> Iterator[Line]:
    peer, script = ("HTA", _HTA) if file_name.endswith(".json") else ("xprof", _XPROF)
    with tempfile.TemporaryDirectory() as folder:  # xprof leaves a cache beside the file
        path = Path(folder, file_name)
        write(path, SIZE // 4)
        quarter_s = ours_s(path) * SIZE / path.stat().st_size
        write(path, SIZE)
        size = path.stat().st_size
        whole_s, peer_s = ours_s(path), theirs_s(python, script, path)
        ratio = f"{whole_s:.1f} s / {peer_s:.1f} s = {whole_s / peer_s:.2f}"
        yield f"{name}, {size / 1e6:.0f} MB, against {peer}", ratio, "0.33", 3 * whole_s <= peer_s
        growth = whole_s * SIZE / size / quarter_s
        yield "The same, for each byte, against a quarter of the size", f"{growth:.2f}", "1.2", growth <= 1.2
        memory_mb = peak_memory_mb(BENCH, "profile", path)
        yield "The same, peak memory", f"{memory_mb:.0f} MB", "1000 MB", memory_mb < 1000


def cpu_trace(python: Path, folder: Path) -> Path:
    trainer = Path(__file__).parent.parent / "tests/jax_trainer.py"
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "TPU_SKIP_MDS_QUERY": "1"}
    subprocess.run([python, trainer, folder], env=os.environ | variables, capture_output=True, check=True)
    return next(folder.rglob("*.xplane.pb"))


def main() -> int:
    python = Path(sys.argv[1]).absolute()
    real = Path(os.environ["BENCH_REFERENCE_DATA"], "profiles")
    tpu = partial(long_xplane, real / "tpu-v6e-4.xplane.pb")
    with tempfile.TemporaryDirectory() as folder:
        cases: list[tuple[str, Callable[[Path, int], None], str]] = [
            ("XLA, four TPUs", tpu, "host.xplane.pb"),
            ("XLA, nothing but one TPU's ops", partial(tpu, only_ops=True), "host.xplane.pb"),
            ("XLA, a GPU", partial(long_xplane, real / "amd-gfx950-jax-attention.xplane.pb"), "host.xplane.pb"),
            ("XLA, two CPU devices", partial(long_xplane, cpu_trace(python, Path(folder))), "host.xplane.pb"),
            ("Kineto, a GPU", partial(long_kineto, real / "a100-ddp-rank0.json.gz"), "rank0.json"),
        ]
        return print_table(line for case in cases for line in measure(*case, python))


if __name__ == "__main__":
    sys.exit(main())
