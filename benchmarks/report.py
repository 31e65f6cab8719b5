"""Detection and the report, for 1,000 cells and 365 nights. Needs Linux, chromium, and about 2 GB of disk."""

import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench_core.cell import Cell
from benchmarks.fleet import write_fleet
from benchmarks.table import Line, print_table
from benchmarks.usage import usage_of

NIGHTS = 365
_MOST_MB = 700
_MODELS = ("mixtral-8x7b", "mixtral-8x22b", "llama2-7b", "llama2-70b", "llama3.1-8b")
_HARDWARE = [f"{chip}-{count}" for chip in ("v6e", "h100", "h200", "v5p") for count in (16, 32, 64, 128, 256)]


def fill(root: Path) -> None:
    """Write a project of 1,000 cells with a year of history.

    It has noise of 1%, bad hosts on 3% of nights, failures on 1%, and a slowdown of each model's nightly image.
    """
    rng = random.Random(3)
    onsets = {model: rng.randrange(5, NIGHTS - 30) for model in _MODELS}

    def story(cell: Cell, ago: int) -> float | str:
        level = 1.04 if cell.image == "nightly" and ago < onsets[cell.model] else 1
        bad_host = 1 + 0.04 * rng.paretovariate(1.5) if rng.random() < 0.03 else 1
        return "preempted" if rng.random() < 0.01 else level * bad_host * rng.gauss(1, 0.01)

    sweep = {"M_PER_DEVICE_BATCH_SIZE": [1, 2, 4, 8, 16]}
    benchmarks = [{"model": model, "hardware": _HARDWARE, "sweep": sweep} for model in _MODELS]
    assert len(write_fleet(root, benchmarks, NIGHTS, story, date(2026, 3, 1)).project.cells) == 1_000


def measure(root: Path) -> Iterator[Line]:
    """Time the making of the report, and its opening in Chromium."""
    out = root / "report.html"
    first, later = (usage_of(root, "report", "--out", out) for _ in range(2))
    for name, used in (
        ("`bench report`, with detection, for 1,000 cells and 365 nights", first),
        ("The same again, now that the warehouse has a witness", later),
    ):
        yield name, f"{used.wall_s:.1f} s, with {used.cpu_s:.1f} s of CPU", "10 s", used.wall_s < 10
    memory_mb = max(first.memory_mb, later.memory_mb)
    yield "Its peak memory", f"{memory_mb:,.0f} MB", f"{_MOST_MB} MB", memory_mb < _MOST_MB
    megabytes = out.stat().st_size / 1e6
    yield "Its page", f"{megabytes:.1f} MB", "15 MB", megabytes < 15
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()
        page.wait_for_timeout(2000)  # the browser's own start-up
        started = time.monotonic()
        page.goto(out.as_uri(), wait_until="commit")
        page.locator("a.heat").first.click()
        page.wait_for_function("() => document.querySelector('dialog .scatterlayer .point')")
        seconds = time.monotonic() - started
    yield "From opening it to a chosen cell's drawn history", f"{seconds:.1f} s", "3 s", seconds < 3


def main() -> int:
    """Run the benchmark, and return its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        return print_table(measure(Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
