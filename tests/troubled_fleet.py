"""A project in which each cell has another trouble, over 16 nights up to yesterday. Its attempts and logs are real."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

from bench_core.attempts.attempt import Attempt
from bench_engine.records.ingest import ingest
from bench_engine.records.ledger import Ledger
from tests.projects import benchmark
from tests.stories import log_of

NIGHTS = 16
OOM = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
SWEPT = "llama2-7b/h100-8/{}/b={}"
CELL_OF = "llama2-7b/h100-8/{1}/{0}".format  # by variant and image
GROUP = [f"llama2-13b/h100-{chips}/nightly" for chips in (8, 16, 32)]


def night(ago):
    return str(datetime.now(UTC).date() - timedelta(ago))


def overview(box):
    """The data of the report, as its script gets it."""
    page = box.root / "report.html"
    assert box.invoke("report", "--out", page).exit_code == 0
    return json.loads(re.search('id="overview">(.*?)</script>', page.read_text())[1])


def _declare(box, renamed, *more):
    both = {"images": ["stable", "nightly"]}
    box.suite(
        benchmark(sweep={"B": [1, 2, 4]}, global_batch=None, **both),
        benchmark(model="llama2-13b", hardware=["h100-8", "h100-16", "h100-32"], **both),
        *(benchmark(variant=name, **both) for name in ("sudden", "broken", "hopeless")),
        *(benchmark(variant=name, images=["stable"]) for name in (renamed, "cancelled", "idle", "diverged", *more)),
        benchmark(variant="picky", images=["stable"], expect={"max_step_time_s": 1}),
    )
    box.suite(benchmark(variant="late", **both), name="late", schedule="@daily")


def _log(cell, ago, rng):
    variant, is_nightly = cell.benchmark.variant, cell.image == "nightly"
    batch = int(cell.sweep.get("B", 4))
    is_oom = is_nightly and ((cell.sweep.get("B") == "4" and ago <= 6) or (variant == "broken" and ago <= 5))
    if is_oom or variant in ("hopeless", "gone"):
        return f"{cell.key} {ago} is about to fail\nTraceback (most recent call last):\n{OOM}\n"
    seconds = (0.4 + 0.4 * batch) * (8 / int(cell.hardware.split("-")[1])) ** 0.9 * rng.gauss(1, 0.002)
    if cell.model == "llama2-13b":
        seconds *= 2 * (1.08 if is_nightly and ago <= 6 else 1)
    if variant == "sudden" and is_nightly and ago == 1:
        seconds *= 1.15
    loss = 3.5 if variant == "diverged" and ago <= 4 else 2.5
    return log_of(seconds, loss + rng.gauss(0, 0.001), global_batch=8 * batch)


def troubled_fleet(box):
    """Fills the sandbox, and gives the id of the run that it has excluded."""
    images = {"stable": "local", "nightly": "local"}
    box.configure(images=images, prices={"h100": 10})
    _declare(box, "old", "gone")
    ledger, rng = Ledger(box.services), random.Random(0)
    attempts = []
    for ago in range(NIGHTS, 0, -1):
        for cell in ledger.project.cells.values():
            if cell.benchmark.variant == "late" and ago <= 2:
                for hour in range(5):  # as when each of five digests is missed
                    due_at = f"{night(ago)}T0{hour}:00:00+00:00"
                    attempts.append(Attempt.missed(cell, night(ago), due_at, due_at, "Its image did not come.", "dev"))
            elif cell.benchmark.variant not in ("cancelled", "idle"):
                attempts.append(ingest(ledger, cell, [box.write("log", _log(cell, ago, rng))], night(ago), None)[0])
    cancelled = Attempt.of(ledger.project.cells[CELL_OF("cancelled", "stable")], "train", night(1))
    cancelled.cancel("somebody")
    ledger.record_together([*attempts, cancelled], print)
    _declare(box, "new")
    assert box.invoke("rename", CELL_OF("old", "stable"), CELL_OF("new", "stable")).exit_code == 0
    excluded = box.json("results", SWEPT.format("stable", 1))[-1]["run_id"]
    assert box.invoke("exclude", excluded, "--reason", "a bad host").exit_code == 0
    return excluded
