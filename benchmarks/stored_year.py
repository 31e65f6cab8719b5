"""A made-up project with a year of stored attempts: their records, logs and rows, and the checkpoints that they used.

Each cell's first attempt goes through the real readers, and its other nights are copies with other ids and dates.
"""

import json
import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.attempts.verdict import Verdict
from bench_core.cell import Cell
from bench_core.hashing import short_hash
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import vouch_for
from resources.services import Services
from resources.storage import keys
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, RESULTS, AnyTable

NIGHTS = 365
MODELS = ("mixtral-8x7b", "mixtral-8x22b", "llama2-7b", "llama2-70b", "llama3.1-8b")

_CLUSTER = "main"
_TABLES: tuple[AnyTable, ...] = (RESULTS, ATTEMPTS)
_STEPS = 30
_FAILS_EVERY = 100  # nights


def write_project(root: Path, cells: int) -> Services:
    """Write the files of a project, in which each model has a sweep of as many points as the others."""
    (root / "suites").mkdir(parents=True)
    (root / "bench.yaml").write_text(json.dumps({"clusters": {_CLUSTER: {"kind": "local"}}}))
    shared = {"hardware": "h100-8", "images": "host", "global_batch": 8, "seq_len": 4096, "precision": "bf16"}
    stages = {"convert": {"command": "true"}, "train": {"command": "true"}}
    sweep = {"N": [*range(cells // len(MODELS))]}
    benchmarks = [{"model": model, "sweep": sweep} | shared | stages for model in MODELS]
    (root / "suites/nightly.yaml").write_text(json.dumps({"benchmarks": benchmarks}))
    return Services.load(root)


def write_log(path: Path, steps: int) -> None:
    """Write a training's log as JSON lines, with a time and a loss of its own for each step."""
    with path.open("w") as file:
        for step in range(steps):
            print(json.dumps({"step": step, "step_time_s": 9 + step % 97 / 1e3, "loss": 2 + 7 / (1 + step)}), file=file)


def write_year(root: Path, cells: int) -> Services:
    """Write a project whose cells have trained every night up to yesterday. Each model has one checkpoint in use."""
    services = write_project(root, cells)
    of_each_model = {cell.model: cell for cell in services.project.cells.values()}
    checkpoints = {model: write_checkpoint(services, cell, NIGHTS + 1) for model, cell in of_each_model.items()}
    samples = [_Sample(services, cell, checkpoints[cell.model]) for cell in services.project.cells.values()]
    for ago in range(NIGHTS, 0, -1):
        runs = dict(sample.copy(ago) for sample in samples)
        for table in _TABLES:
            services.warehouse.replace(table, {run: tables[table] for run, tables in runs.items()})
    for conversion in checkpoints.values():
        services.artifacts.checkpoints(_CLUSTER).use(conversion.checkpoint_address or "")
    vouch_for(Ledger(services))
    return services


def write_checkpoint(services: Services, cell: Cell, days_ago: int) -> Attempt:
    """Store a conversion of so many days ago, whose checkpoint has not been used since."""
    attempt = _dated(Attempt.of(cell, "convert", ""), days_ago)
    checkpoints = services.artifacts.checkpoints(_CLUSTER)
    address = attempt.checkpoint_address = keys.checkpoint_address(cell.model, short_hash(days_ago))
    attempt.checkpoint_uri = checkpoints.uri(address, attempt.run_id)
    checkpoints.prepare(address, attempt.run_id)
    Path(attempt.checkpoint_uri, "weights").write_text("weights")
    checkpoints.mark(address, attempt)
    services.attempts.live_log(attempt)
    ledger = Ledger(services)
    ledger.record(attempt)
    ledger.store(attempt)
    return attempt


class _Sample:
    """One training of a cell, from which those of its nights are copied."""

    def __init__(self, services: Services, cell: Cell, conversion: Attempt) -> None:
        self._attempts = services.attempts
        self._attempt = replace(Attempt.of(cell, "train", ""), checkpoint_uri=conversion.checkpoint_uri)
        first = _dated(self._attempt, NIGHTS)
        self._log = self._attempts.live_log(first)
        write_log(self._log, _STEPS)
        self._record = json.loads(first.to_json())
        self._tables = Ledger(services).derive(first).tables

    def copy(self, days_ago: int) -> tuple[RunKey, dict[AnyTable, list[Any]]]:
        """Store the record and the log of a night, and give its rows. The files are not synced, which would be slow."""
        attempt = _dated(self._attempt, days_ago)
        own = {name: getattr(attempt, name) for name in ("run_id", "night", "created_at", "ended_at")}
        fails = days_ago % _FAILS_EVERY == 0
        if fails:
            own |= {"status": "failed", "failure": "preempted"}
        log = self._attempts.store.path(keys.in_attempt(attempt, attempt.logs[0]))
        if log != self._log:
            os.link(self._log, log)
        log.with_name(keys.RECORD_NAME).write_text(json.dumps(self._record | own))
        own["log_uri"] = str(log)
        results = [] if fails else [row | own for row in self._tables[RESULTS]]
        return RunKey(attempt.run_id, attempt.night), {RESULTS: results, ATTEMPTS: [self._tables[ATTEMPTS][0] | own]}


def _dated(draft: Attempt, days_ago: int) -> Attempt:
    """Give an attempt as one that succeeded on an earlier night."""
    moment = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days_ago)
    attempt = replace(
        draft,
        run_id=f"{moment:%y%m%d-%H%M%S}-{short_hash([draft.cell, draft.stage])[:7]}",
        night=str(moment.date()),
        created_at=timestamp(moment.timestamp()),
        cluster=_CLUSTER,
        environment="dev",
    )
    attempt.close(Verdict(), attempt.created_at)
    return attempt
