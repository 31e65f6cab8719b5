"""Rebuild the warehouse from the stored attempts and logs, with today's readers and catalogue."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bench_core.errors import BadInput
from bench_core.project import selects
from bench_core.rows import AnyRow, ResultRow
from bench_engine.records.derive import Derived
from bench_engine.records.ledger import Ledger
from bench_engine.records.transfer import restore_imports
from resources.warehouse.schema import RESULTS

_BATCH_RUNS = 200


@dataclass(frozen=True)
class RowChange:
    """A result that a recompute added, changed or removed."""

    run_id: str
    cell: str
    night: str
    training: str
    change: str  # added, changed or removed
    fields: dict[str, tuple[Any, Any]]  # before and after, for a row that changed

    def describe(self) -> str:
        """Describe it in one line. Lists and mappings are only named."""
        moved = [
            f"{name} {old!r:.40} to {new!r:.40}" for name, (old, new) in self.fields.items() if _is_figure(old, new)
        ]
        others = [name for name, values in self.fields.items() if not _is_figure(*values)]
        line = f"{self.cell} {self.night} {self.training} ({self.run_id}): {self.change}"
        detail = ", ".join(moved + others)
        return f"{line}: {detail}" if detail else line


@dataclass
class Recomputed:
    """What a recompute read, changed and could not do."""

    attempts: int = 0
    rows: int = 0
    changes: list[RowChange] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one run's problem does not stop the others

    def summary(self) -> str:
        """Give the totals in one line."""
        return f"Read {self.attempts} attempts, which give {self.rows} rows. {len(self.changes) or 'None'} changed."


def recompute(ledger: Ledger, selectors: Sequence[str] = ()) -> Recomputed:
    """Derive and store the rows of the selected closed attempts again. With no selector, restore imports too."""
    report = Recomputed()
    before: dict[str, list[ResultRow]] = defaultdict(list)
    for row in ledger.warehouse.rows(RESULTS):
        before[row["run_id"]].append(row)
    stored = list(ledger.attempts.stored())
    for start in range(0, len(stored), _BATCH_RUNS):
        batch = []
        for folder, run_id in stored[start : start + _BATCH_RUNS]:
            try:
                attempt = ledger.attempts.read(folder, run_id)
                chosen = attempt and any(selects(each, attempt.cell, attempt.suite) for each in selectors or ["*"])
                # An open attempt's owner may close it at any moment, and our copy would overwrite that.
                if attempt and chosen and attempt.status != "running":
                    batch.append(ledger.derive(attempt))
                    _compare(batch[-1], before[run_id], report)
            except BadInput as error:
                report.problems.append(f"{run_id}: {error} Its rows are left as they were.")
        _store(ledger, batch)
    ledger.catch_up(report.problems.append)
    try:
        if not selectors:
            restore_imports(ledger)
    except BadInput as error:
        report.problems.append(str(error))
    return report


def _store(ledger: Ledger, batch: list[Derived]) -> None:
    """Write the rows of the runs that are not in the outbox.

    A run in the outbox may be being stored by its launch, and only writes of the same runs take turns.
    """
    pending = {run_id for entry in ledger.pending() for run_id in ledger.members(entry)}
    ledger.write([each for each in batch if each.attempt.run_id not in pending])


def _compare(derived: Derived, before: list[ResultRow], report: Recomputed) -> None:
    attempt = derived.attempt
    report.attempts += 1
    report.rows += len(derived.results)
    if before and not derived.results:
        report.problems.append(
            f"{attempt.run_id}: {attempt.cell} now has an MFU of 1 or more, so no row. Check catalogue.yaml."
        )
    old = {row["training"]: row for row in before}
    new = {row["training"]: row for row in derived.results}
    for training in old | new:
        fields: dict[str, tuple[Any, Any]] = {}
        if training not in old:
            change = "added"
        elif training not in new:
            change = "removed"
        elif fields := _changed_fields(old[training], new[training]):
            change = "changed"
        else:
            continue
        report.changes.append(RowChange(attempt.run_id, attempt.cell, attempt.night, training, change, fields))


def _changed_fields(old: AnyRow, new: AnyRow) -> dict[str, tuple[Any, Any]]:
    return {name: (old[name], value) for name, value in new.items() if value != old[name]}


def _is_figure(*values: Any) -> bool:
    return not any(isinstance(value, list | dict) for value in values)
