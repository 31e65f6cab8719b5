"""Bring the Airflow system's runs into the warehouse, and copy one warehouse to another."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from bench_core.airflow_import.runs import result_of
from bench_core.attempts.attempt import timestamp
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.rows import ImportedRow
from bench_engine.records.corrected_rows import corrected
from bench_engine.records.derive import Tables
from bench_engine.records.ledger import Ledger
from resources.storage import keys
from resources.warehouse import RunKey, Warehouse
from resources.warehouse.schema import ATTEMPTS, CORRECTIONS, EXCLUDED_RESULTS, IMPORTED, RESULTS, TABLES

_FORMAT_VERSION = 1
_RUNS_AT_ONCE = 2_000


@dataclass(frozen=True)
class Imported:
    """How many runs an import added, changed and left alone."""

    added: int
    changed: int
    unchanged: int
    ours: int  # rows of our own view, which already have their attempts


def import_runs(ledger: Ledger, runs: Sequence[ImportedRow], source: str) -> Imported:
    """Store the runs that are new or changed.

    They are kept in the artifact store too, so that `bench recompute` can rebuild their rows.
    """
    corrections = Corrections.read(ledger.project.root)
    known = {
        row["run_id"]: row | {"cell": row["recorded_cell"] or row["cell"]} for row in ledger.warehouse.rows(IMPORTED)
    }
    own = {row["run_id"] for row in ledger.warehouse.rows(ATTEMPTS, columns=["run_id"])}
    theirs = [run for run in runs if run["run_id"].partition("/")[0] not in own]
    new = [run | {"source": source} for run in theirs if not run.items() <= known.get(run["run_id"], {}).items()]
    if new:
        heading = {"format": _FORMAT_VERSION, "environment": ledger.environment}
        lines = (json.dumps(heading | run).encode() + b"\n" for run in new)
        ledger.attempts.store.write(keys.new_import(timestamp()), lines)
        _store(ledger, new, corrections)
    changed = sum(run["run_id"] in known for run in new)
    return Imported(len(new) - changed, changed, len(theirs) - len(new), len(runs) - len(theirs))


def restore_imports(ledger: Ledger) -> None:
    """Store the rows of this environment's imports again, from the artifact store. The latest copy of a run wins."""
    store = ledger.attempts.store
    latest: dict[str, ImportedRow] = {}
    for key in map(keys.listed_import, store.names(keys.IMPORTS)):
        try:
            runs = [json.loads(line) for line in (store.read(key) or b"").splitlines()]
            if any(run["format"] > _FORMAT_VERSION for run in runs):
                raise BadInput(f"{store.uri(key)} was written by a later release of bench-assets. Upgrade to read it.")
            latest |= {run["run_id"]: run for run in runs if run.get("environment") in (None, ledger.environment)}
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{store.uri(key)} is damaged ({error}). Restore it, or import its source again.") from None
    if latest:
        _store(ledger, list(latest.values()), ledger.corrections())


def copy_warehouse(source: Warehouse, target: Warehouse) -> dict[str, int]:
    """Copy every table, and return how many rows each had. The target keeps its other runs."""
    target.check()
    copied = {}
    for table in TABLES:
        copied[table.name] = 0
        is_small = table in (CORRECTIONS, EXCLUDED_RESULTS)
        for nights in [None] if is_small else _spans(source, with_imports=table in (IMPORTED, RESULTS)):
            rows_by_run = defaultdict(list)
            for row in source.rows(table, nights=nights):
                may_change_night = table in (IMPORTED, CORRECTIONS) or row.get("imported")
                rows_by_run[RunKey(row["run_id"], None if may_change_night else row["night"])].append(row)
                copied[table.name] += 1
            target.replace(table, rows_by_run)
    return copied


def _spans(source: Warehouse, with_imports: bool) -> list[tuple[str, str]]:
    """Ranges of nights, each with few enough runs to hold in memory."""
    nights = [row["night"] for row in source.rows(ATTEMPTS, columns=["night"])]
    if with_imports:
        nights += [row["night"] for row in source.rows(IMPORTED, columns=["night"])]
    spans: list[tuple[str, str]] = []
    room = 0
    for night, runs in groupby(sorted(nights)):
        if room <= 0:
            spans.append((night, night))
            room = _RUNS_AT_ONCE
        spans[-1] = (spans[-1][0], night)
        room -= len(list(runs))
    return spans


def _store(ledger: Ledger, runs: Sequence[ImportedRow], corrections: Corrections) -> None:
    """Write imported runs and their results. They replace rows of any night, since an import may correct one."""
    by_run: dict[RunKey, Tables] = {}
    for run in runs:
        # The warehouse stores a null in each column that an imported run cannot fill.
        tables: Tables = {RESULTS: [result_of(run)] if run["result_success"] else [], IMPORTED: [run]}
        by_run[RunKey(run["run_id"], None)] = corrected(tables, corrections)
    ledger.write_tables(by_run)
