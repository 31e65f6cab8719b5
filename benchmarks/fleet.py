"""A made-up fleet's history, written straight into a project's warehouse. Its rows are real rows with other times."""

import json
import random
import uuid
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from bench_core.cell import Cell
from bench_core.hashing import short_hash
from bench_engine.records.ledger import Ledger
from resources.services import Services
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, RESULTS, STEPS, AnyTable

_STEPS = 30
_NIGHTS_WITH_STEPS = 8  # the report reads those of few runs, and a year of them would only fill the disk

# The factor on a cell's step time so many nights ago, or its failure.
Story = Callable[[Cell, int], float | str]


def write_fleet(root: Path, benchmarks: list[dict[str, Any]], nights: int, story: Story, last: date) -> Services:
    """Write a project of these benchmarks, with so many nights of history up to `last`, as `story` tells it."""
    (root / "suites").mkdir(parents=True, exist_ok=True)
    images = {name: f"registry.example.com/maxtext-{name}:{{date}}" for name in ("stable", "nightly")}
    (root / "bench.yaml").write_text(json.dumps({"images": images, "clusters": {"main": {"kind": "local"}}}))
    shared = {"images": [*images], "seq_len": 4096, "precision": "bf16", "steps": _STEPS, "train": {"command": "true"}}
    (root / "suites/nightly.yaml").write_text(
        json.dumps({"owner": "perf-team", "benchmarks": [shared | b for b in benchmarks]})
    )
    services = Services.load(root)
    rng = random.Random(1)
    samples = {cell: _sample(services, cell, rng) for cell in services.project.cells.values()}
    for ago in reversed(range(nights)):
        night = str(last - timedelta(ago))
        tables: dict[AnyTable, dict[RunKey, list[Any]]] = {ATTEMPTS: {}, RESULTS: {}, STEPS: {}}
        for cell, sample in samples.items():
            run = RunKey(f"{night[2:].replace('-', '')}-{rng.randrange(60000):06}-{rng.getrandbits(28):07x}", night)
            outcome = story(cell, ago)
            has_steps = ago < _NIGHTS_WITH_STEPS or len(samples) * nights < 10_000
            for table, rows in _night(cell, sample, run, outcome, rng):
                if table is not STEPS or has_steps:
                    tables[table][run] = list(rows)
        for table, rows_by_run in tables.items():
            services.warehouse.replace(table, rows_by_run)
    return services


def _sample(services: Services, cell: Cell, rng: random.Random) -> dict[AnyTable, list[Any]]:
    """One run through the real readers, at an MFU of 30 to 60%."""
    attempt = Attempt.of(cell, "train", "2026-01-01")
    chips = services.project.catalogue.hardware(cell.hardware).chips or 1
    attempt.close(Verdict(), attempt.created_at)
    attempt.cluster = "main"
    attempt.chip_hours = chips / 4
    batch = int(next(iter(cell.sweep.values()), 4))  # on each chip
    best_mfu = random.Random(cell.model + cell.hardware).uniform(0.42, 0.6)
    mfu = best_mfu * batch / (batch + 0.6 + batch**2 / 90) * rng.gauss(1, 0.003)
    seconds = 1000.0
    for _ in range(2):
        lines = [{"config": {"global_batch": batch * chips}}] + [
            {"step": n, "step_time_s": seconds * (9 if n == 0 else rng.gauss(1, 0.004)), "loss": 9 - n / 9}
            for n in range(_STEPS)
        ]
        services.attempts.live_log(attempt).write_text("".join(json.dumps(line) + "\n" for line in lines))
        services.attempts.log(attempt, again=True)
        derived = Ledger(services).derive(attempt)
        measured_mfu = derived.results[0]["mfu"]
        assert measured_mfu, f"{cell.key} has no MFU"
        seconds *= measured_mfu / mfu
    return {table: list(rows) for table, rows in derived.tables.items()}


def _night(
    cell: Cell, sample: dict[AnyTable, list[Any]], run: RunKey, outcome: float | str, rng: random.Random
) -> Iterator[tuple[AnyTable, Iterator[Any]]]:
    night = run.night or ""
    is_nightly = cell.image == "nightly"
    own = run._asdict() | {
        "created_at": f"{night}T01:00:00.000000+00:00",
        "dagster_run_id": str(uuid.UUID(int=rng.getrandbits(128))),
        "image_ref": cell.image_template.replace("{date}", night),
        "image_digest": f"sha256:{short_hash([is_nightly and night]) * 4}",
        "log_uri": f"gs://my-bucket/bench/attempts/{run.run_id}/log.txt",
        "versions": {"jax": f"0.9.1.dev{night.replace('-', '')}" if is_nightly else "0.9.0"},
    }
    if isinstance(outcome, str):
        status, failure = ("missed", None) if outcome == "missed" else ("failed", outcome)
        message = (
            "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm." if outcome == "oom" else f"It was {outcome}."
        )
        ended = {"status": status, "failure": failure, "message": message} | ({} if failure else {"chip_hours": None})
        yield ATTEMPTS, iter([sample[ATTEMPTS][0] | own | ended])
        return
    result = sample[RESULTS][0]
    times = {name: result[name] * outcome for name in ("step_time_s", "step_time_mean_s")}
    rates = {name: result[name] / outcome for name in ("mfu", "tokens_per_s", "tflops_per_chip")}
    yield ATTEMPTS, iter([sample[ATTEMPTS][0] | own])
    yield RESULTS, iter([result | own | times | rates])
    yield STEPS, (step | run._asdict() | {"step_time_s": step["step_time_s"] * outcome} for step in sample[STEPS])


def small_fleet(root: Path) -> Services:
    """Write a project of twenty cells and sixty nights, with one of everything that needs attention."""
    rng = random.Random(2)
    pairs = [("mixtral-8x7b", "v6e-256"), ("mixtral-8x22b", "v6e-256"), ("llama3.1-70b", "a3ultra-256")]
    pairs += [("llama3.1-8b", "h100-8"), ("deepseek-v3", "v5p-512")]
    benchmarks: list[dict[str, Any]] = [{"model": model, "hardware": hardware} for model, hardware in pairs]
    benchmarks.append(
        {"model": "maxtext-16b", "hardware": "v4-128", "sweep": {"M_PER_DEVICE_BATCH_SIZE": [1, 2, 4, 8, 16]}}
    )

    def story(cell: Cell, ago: int) -> float | str:
        is_nightly = cell.image == "nightly"
        if is_nightly and cell.model == "deepseek-v3" and ago < 3:
            return "oom"
        preemption_rate = 0.02 if ago > 3 else 0
        if (is_nightly and ago == 5) or rng.random() < preemption_rate:
            return "missed" if ago == 5 else "preempted"
        slowed = is_nightly and (
            (cell.model.startswith("mixtral") and ago < 9) or (cell.hardware == "h100-8" and 30 < ago < 40)
        )
        return (1.04 if slowed else 1) * rng.gauss(1, 0.004)

    return write_fleet(root, benchmarks, 60, story, date(2026, 3, 1))
