"""Bring the warehouse into line with `excluded.yaml` and `renamed.yaml`, however those were edited."""

from collections import defaultdict
from collections.abc import Sequence

from bench_core.corrections import Corrections
from bench_core.rows import AnyRow
from bench_engine.records.corrected_rows import corrected, key_to_show, rows_of_corrections
from bench_engine.records.ledger import Ledger
from resources.warehouse import RunKey
from resources.warehouse.schema import (
    ATTEMPTS,
    CONFIG,
    CORRECTIONS,
    EXCLUDED_RESULTS,
    EXPERIMENT_RESULTS,
    IMPORTED,
    PROFILES,
    RESULTS,
    SCALARS,
    STEPS,
    AnyTable,
)

_BATCH_RUNS = 200
_COLUMNS = ("run_id", "cell", "night", "created_at", "status", "excluded", "recorded_cell")


def apply_corrections(ledger: Ledger, corrections: Corrections, *, thoroughly: bool = False) -> None:
    """Correct the stored rows. Unless `thoroughly`, it costs one small query while the files have not changed.

    The table `corrections` is written last, so the next call finishes what an interrupted one began.
    """
    warehouse = ledger.warehouse
    wanted = {row["run_id"]: row for row in rows_of_corrections(corrections)}
    followed = {row["run_id"]: row for row in warehouse.rows(CORRECTIONS)}
    if wanted == followed and not (thoroughly and wanted):
        return
    set_aside = {row["run_id"] for row in warehouse.rows(EXCLUDED_RESULTS, columns=["run_id"])}
    released = set_aside - corrections.exclusions.keys()
    to_move = released | {
        row["run_id"] for row in warehouse.rows(RESULTS, columns=["run_id"], run_id=list(corrections.exclusions))
    }
    own_rows: list[AnyRow] = [*warehouse.rows(ATTEMPTS, columns=_COLUMNS), *warehouse.rows(IMPORTED, columns=_COLUMNS)]
    # The rows of an open attempt are its launch's to write, and that corrects them itself.
    closed = [row for row in own_rows if row.get("status") != "running"]
    wrong = [row for row in closed if row["run_id"] in to_move or _is_wrong(row, corrections)]
    for start in range(0, len(wrong), _BATCH_RUNS):
        _rewrite(ledger, wrong[start : start + _BATCH_RUNS], corrections)
    if released:
        warehouse.replace(EXCLUDED_RESULTS, {RunKey(run_id, None): [] for run_id in sorted(released)})
    if edited := sorted(name for name in wanted | followed if wanted.get(name) != followed.get(name)):
        warehouse.replace(
            CORRECTIONS, {RunKey(name, None): [wanted[name]] if name in wanted else [] for name in edited}
        )
    if wrong or edited:
        ledger.note_a_change()


def _is_wrong(own: AnyRow, corrections: Corrections) -> bool:
    if "excluded" in own and own["excluded"] != corrections.reason_to_exclude(own["run_id"]):
        return True
    return bool(own["cell"] != key_to_show(own, corrections))


def _rewrite(ledger: Ledger, own_rows: Sequence[AnyRow], corrections: Corrections) -> None:
    tables: list[AnyTable] = [RESULTS, EXCLUDED_RESULTS, IMPORTED, ATTEMPTS]
    if any(row["cell"] != key_to_show(row, corrections) for row in own_rows):
        tables += [STEPS, SCALARS, CONFIG, PROFILES, EXPERIMENT_RESULTS]
    nights = [row["night"] for row in own_rows]
    run_ids = [row["run_id"] for row in own_rows]
    runs: dict[RunKey, dict[AnyTable, list[AnyRow]]] = defaultdict(lambda: {RESULTS: []})
    for table in tables:
        for row in ledger.warehouse.rows(table, nights=(min(nights), max(nights)), run_id=run_ids):
            runs[RunKey(row["run_id"], row["night"])].setdefault(table, []).append(row)
    ledger.write_tables({run: corrected(rows, corrections) for run, rows in runs.items()})
