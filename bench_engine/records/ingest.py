"""Store a run that was made elsewhere as an attempt of a cell."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.attempts.verdict import LAST_LINES, Ending, judge_preparation, judge_training
from bench_core.cell import Cell
from bench_core.hashing import short_hash
from bench_core.logs.files import is_log, log_files, opened, read_stream, require_recognised, unpacked
from bench_core.logs.reader import LogReader
from bench_core.mfu.cpu_peak import project_cpu_peak
from bench_engine.records.ledger import Ledger


def ingest(ledger: Ledger, cell: Cell, paths: Sequence[Path], night: str, dagster_run_id: str) -> tuple[Attempt, bool]:
    """Record log files as one attempt of the cell. Return the attempt, and whether it is new.

    The same content twice is one run, whatever its name or its night.
    """
    project = ledger.project
    attempts = ledger.attempts
    with tempfile.TemporaryDirectory() as scratch:
        copies = _copy(paths, Path(scratch))  # standard input can be read only once
        reader = LogReader(cell.benchmark.steps, cell.benchmark.trainings, hide=project.hide_secrets)
        for copy in copies.values():
            with copy.open("rb") as file:
                read_stream(file, copy.name, reader)
        log = require_recognised(reader.log(), paths)
        suffix = short_hash([cell.key, sorted(copies)])[:12]
        for run_id in attempts.run_ids(cell.key):
            if run_id.endswith(suffix) and (known := attempts.get(cell.key, run_id)):
                return known, False
        attempt = Attempt.of(cell, cell.measured_stage, night, run_id=f"{night[2:].replace('-', '')}-0-{suffix}")
        attempt.logs = [f"logs/{copy.name}" for copy in copies.values()]
        attempt.dagster_run_id = dagster_run_id
        for name, copy in zip(attempt.logs, copies.values(), strict=True):
            with copy.open("rb") as file:
                attempts.store.write(attempts.key(attempt, name), unpacked(file, name))
    if attempt.stage == "train":
        attempt.close(judge_training(Ending(), log, attempt.declared), timestamp())
    else:
        attempt.close(judge_preparation(Ending(), log, attempts.tail(attempt, LAST_LINES)), timestamp())
    if ledger.services.clusters.measures_cpu(cell):
        attempt.cpu_peak = asdict(project_cpu_peak(project.state))
    ledger.record(attempt)
    return attempt, True


def _copy(paths: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Unpacked copies of the files that are logs, by the hash of their content."""
    copies: dict[str, Path] = {}
    for index, path in enumerate(log_files(paths)):
        copy = folder / f"{index}-{path.name.removesuffix('.gz')[:200]}"
        content = hashlib.sha256()
        with opened(path) as file, copy.open("wb") as out:
            for chunk in unpacked(file, str(path)):
                if not out.tell() and not is_log(chunk):
                    break
                content.update(chunk)
                out.write(chunk)
        if copy.stat().st_size:
            copies.setdefault(content.hexdigest(), copy)
    return copies
