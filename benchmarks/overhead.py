"""What we add to Dagster: a cell's CPU, loading the definitions, and rebuilding rows. Each is a whole process."""

import inspect
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench_cli.main import collect_less_often
from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from benchmarks.reading import BENCH
from benchmarks.table import Line, print_table
from resources.services import Services

ROUNDS, STORED_RUNS, STEPS = 3, 1_000, 30

_LOG = "".join(json.dumps({"step": n, "step_time_s": 2.0, "loss": 2.5}) + "\n" for n in range(STEPS))
_LOAD = "from jobs.definitions import defs; defs.get_repository_def().load_all_definitions()"
# The setting is given as source, since importing it would add the start-up of `bench` to the baseline.
_COLLECTING = f"import atexit, gc\n{inspect.getsource(collect_less_often)}\ncollect_less_often()\n"
_BARE = """
import dagster as dg
cells = dg.StaticPartitionsDefinition(["cell"])
assets = [dg.asset(name=f"a{n}", deps=[f"a{n - 1}"][:n], partitions_def=cells)(lambda: None) for n in range(7)]
quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
dg.materialize(assets, quiet, dg.DagsterInstance.get(), partition_key="cell")
"""


def project(root: Path, cells: int) -> Path:
    (root / "suites").mkdir(parents=True)
    (root / "log").write_text(_LOG)
    (root / "bench.yaml").write_text("clusters: {here: {kind: local}}")
    facts = {"hardware": "h100-8", "images": "host", "global_batch": 32, "seq_len": 4096, "precision": "bf16"}
    points = min(cells, 1_000)
    benchmarks = [
        facts
        | {"model": "llama2-7b", "variant": f"v{n}", "sweep": {"N": [*range(points)]}, "train": {"command": "cat log"}}
        for n in range(cells // points)
    ]
    (root / "suites/s.yaml").write_text(json.dumps({"schedule": "0 1 * * *", "benchmarks": benchmarks}))
    return root


def cost(root: Path, *command: str | Path) -> tuple[float, float]:
    """The CPU and wall seconds of a command and all its children, as the best of a few rounds after a first."""
    environment = os.environ | {"BENCH_PROJECT": str(root), "DAGSTER_HOME": str(root), "DAGSTER_DISABLE_TELEMETRY": "1"}
    rounds = []
    for _ in range(1 + ROUNDS):
        before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        rounds.append((sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.monotonic() - started))
    return min(cpu for cpu, _ in rounds[1:]), min(wall for _, wall in rounds[1:])


def ratio(name: str, ours: float, baseline: float, goal: float) -> Line:
    return name, f"{ours:.2f} s / {baseline:.2f} s = {ours / baseline:.2f}", f"{goal:g}", ours / baseline <= goal


def measure(folder: Path) -> Iterator[Line]:
    one = project(folder / "one", 1)
    ours, bare = cost(one, BENCH, "run", "s")[0], cost(one, sys.executable, "-c", _COLLECTING + _BARE)[0]
    yield ratio("The CPU of `bench run` of a cell, against a Dagster run of seven empty assets", ours, bare, 1.5)
    many, few = (cost(project(folder / str(cells), cells), sys.executable, "-c", _LOAD)[1] for cells in (10_000, 10))
    yield ratio("Loading the definitions of 10,000 cells, against 10", many, few, 2)
    services = Services.load(stored := project(folder / "stored", STORED_RUNS))
    for cell in services.project.cells.values():
        (attempt := Attempt.of(cell, "train", "2026-03-01")).close(Verdict(), attempt.created_at)
        services.attempts.live_log(attempt).write_text(_LOG)
        services.attempts.save(attempt)
    each_ms = 1000 * cost(stored, BENCH, "recompute")[1] / STORED_RUNS
    name = f"`bench recompute`, for each of {STORED_RUNS:,} stored runs of {STEPS} steps"
    yield name, f"{each_ms:.1f} ms, or {1000 / each_ms:.0f} a second", "10 ms", each_ms <= 10


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        return print_table(measure(Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
