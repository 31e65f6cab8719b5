"""Make rows follow `excluded.yaml` and `renamed.yaml`. Neither needs a log, and each can be undone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench_core.cell import image_in
from bench_core.config.excluded_file import Exclusion
from bench_core.config.renamed_file import Rename
from bench_core.corrections import Corrections
from bench_core.rows import AnyRow, CorrectionRow
from bench_engine.records.derive import Tables
from resources.warehouse.schema import ATTEMPTS, EXCLUDED_RESULTS, IMPORTED, RESULTS, AnyTable

_NO_NIGHT = "2000-01-01"


def key_to_show(own: AnyRow, corrections: Corrections) -> str:
    """Give the key that a run's rows should have, from its row of `attempts` or of `imported_runs`."""
    return corrections.present_key(own.get("recorded_cell") or own["cell"], own.get("created_at") or own["night"])


def corrected(tables: Mapping[AnyTable, Sequence[Any]], corrections: Corrections) -> Tables:
    """Give one run's rows as the corrections want them, whether or not they have been corrected before."""
    (own,) = tables.get(ATTEMPTS) or tables[IMPORTED]
    key = key_to_show(own, corrections)
    reason = corrections.reason_to_exclude(own["run_id"])
    found = dict(tables)
    results = found.get(RESULTS) or found.get(EXCLUDED_RESULTS, [])
    found.pop(EXCLUDED_RESULTS, None)
    if reason:
        found |= {RESULTS: [], EXCLUDED_RESULTS: results}
    elif RESULTS in found:
        found[RESULTS] = results
    if ATTEMPTS in found:
        found[ATTEMPTS] = [own | {"excluded": reason}]
    if key == own["cell"]:
        return found
    recorded = own.get("recorded_cell") or own["cell"]
    return {table: [_renamed(row, key, recorded) for row in rows] for table, rows in found.items()}


def _renamed(row: dict[str, Any], key: str, recorded: str) -> dict[str, Any]:
    """Move a row to another key. Its model and hardware stay those that ran."""
    renamed = row | {"cell": key, "recorded_cell": None if key == recorded else recorded}
    if "image" in row:
        renamed["image"] = image_in(key)
    job_name, space, stage = (row.get("job_name") or "").partition(" ")
    if job_name == row["cell"]:
        renamed["job_name"] = key + space + stage
    return renamed


def rows_of_corrections(corrections: Corrections) -> list[CorrectionRow]:
    """Give the corrections as the table `corrections` holds them, in its order."""
    exclusions = [
        CorrectionRow(run_id=run_id, cell=each.cell or "", night=each.night or _NO_NIGHT, position=0, entry=_dump(each))
        for run_id, each in sorted(corrections.exclusions.items())
    ]
    renames = [
        CorrectionRow(run_id=f"rename-{position}", cell="", night=_NO_NIGHT, position=position, entry=_dump(each))
        for position, each in enumerate(corrections.renames, start=1)
    ]
    return exclusions + renames


def corrections_in(rows: Iterable[CorrectionRow]) -> Corrections:
    """Give the corrections that the rows of `corrections` stand for."""
    exclusions, renames = {}, []
    for row in rows:
        if row["position"]:
            renames.append(Rename.model_validate(row["entry"]))
        else:
            exclusions[row["run_id"]] = Exclusion.model_validate(row["entry"])
    return Corrections(exclusions, renames)


def _dump(entry: Exclusion | Rename) -> dict[str, Any]:
    return entry.model_dump(exclude_defaults=True)
