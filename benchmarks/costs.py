"""What a question about one cell costs among ten times the cells, and what one very long run costs.

It needs Linux, and 5 GB in the temp folder.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from benchmarks.stored_year import MODELS, write_checkpoint, write_log, write_project, write_year
from benchmarks.table import Line, print_table
from benchmarks.usage import Usage, usage_of
from resources.services import Services

FEW_CELLS = 100
MANY_CELLS = 1_000
LONG_RUN_STEPS = 1_000_000

_CELL = f"{MODELS[0]}/h100-8/host/n=7"
_ROUNDS = 3
_MOST_GROWTH = 1.5
_MOST_LONG_RUN_MB = 800


def questions(few: Path, many: Path) -> Iterator[Line]:
    """Compare each command in a project of few cells and in one of many. Both hold the same year of `_CELL`."""
    failed = next(each for each in Services.load(few).attempts.newest_first(_CELL) if each.failure)
    for name, arguments in {
        "`bench recompute CELL`": ("recompute", _CELL),
        "`bench results CELL`": ("results", _CELL),
        "`bench results GLOB`, for one cell": ("results", f"{MODELS[0]}/*/n=7"),
        "`bench runs CELL`": ("runs", _CELL),
        "`bench explain CELL`": ("explain", _CELL),
        "`bench explain RUN`, of a failure": ("explain", failed.run_id),
        "`bench gc`, with every checkpoint in use": ("gc", "--dry-run"),
    }.items():
        yield _growth(name, few, many, *arguments)


def expiry(few: Path, many: Path) -> Line:
    """Compare `bench gc` once a checkpoint has outlived its retention. It then reads its model's attempts since."""
    for services in map(Services.load, (few, many)):
        days = round(services.project.settings.checkpoint_retention / 86_400) + 1
        write_checkpoint(services, services.project.cells[_CELL], days)
    return _growth("`bench gc`, with a checkpoint to delete", few, many, "gc", "--dry-run")


def long_run(root: Path) -> Line:
    """Measure the reading of one long run's log, with the storing of its rows."""
    services = write_project(root, len(MODELS))
    attempt = Attempt.of(next(iter(services.project.cells.values())), "train", "2026-03-01")
    attempt.close(Verdict(), attempt.created_at)
    write_log(services.attempts.live_log(attempt), LONG_RUN_STEPS)
    services.attempts.save(attempt)
    used = usage_of(root, "recompute")
    name = f"`bench recompute` of one run of {LONG_RUN_STEPS:,} steps"
    result = f"{used.memory_mb:,.0f} MB, in {used.cpu_s:.0f} s of CPU"
    return name, result, f"{_MOST_LONG_RUN_MB} MB", used.memory_mb <= _MOST_LONG_RUN_MB


def _growth(name: str, few: Path, many: Path, *arguments: str) -> Line:
    rounds = [(usage_of(few, *arguments), usage_of(many, *arguments)) for _ in range(_ROUNDS)]
    small, large = (Usage(*map(min, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    growth = max(large.cpu_s / small.cpu_s, large.memory_mb / small.memory_mb, large.requests / small.requests)
    figures = (
        f"{small.cpu_s:.2f} to {large.cpu_s:.2f} s",
        f"{small.memory_mb:,.0f} to {large.memory_mb:,.0f} MB",
        f"{small.requests:,} to {large.requests:,} requests",
    )
    return name, f"{', '.join(figures)}: {growth:.2f}", f"{_MOST_GROWTH}", growth <= _MOST_GROWTH


def measure(folder: Path) -> Iterator[Line]:
    """Write the projects into a folder, and give each line of the table."""
    few, many = (write_year(folder / str(cells), cells).project.root for cells in (FEW_CELLS, MANY_CELLS))
    yield from questions(few, many)
    yield expiry(few, many)
    yield long_run(folder / "long")


def main() -> int:
    """Run the benchmark, and return its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        return print_table(measure(Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
