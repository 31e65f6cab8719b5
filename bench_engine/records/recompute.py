"""Rebuild the warehouse from the stored attempts and logs, with today's readers and catalogue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from bench_core.attempts.attempt import Attempt
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.incidents.upgrades import is_another_time
from bench_core.project import selects
from bench_core.rows import AnyRow, AttemptRow, ResultRow
from bench_engine.records.changes import RowChange, changes
from bench_engine.records.correct import apply_corrections
from bench_engine.records.derive import Derived, Tables
from bench_engine.records.ledger import Ledger
from bench_engine.records.losses import require_no_loss
from bench_engine.records.reach import Reach
from bench_engine.records.restore import vouch_for
from bench_engine.records.transfer import restore_imports
from resources.warehouse import RunKey, in_batches
from resources.warehouse.schema import ATTEMPTS, EXCLUDED_RESULTS, RESULT_TABLES, RESULTS

_BATCH_RUNS = 200
_MOST_GONE = 20  # that are named


@dataclass
class Recomputed:
    """What a recompute read, changed and could not do."""

    attempts: int = 0
    rows: int = 0
    left_out: int = 0  # attempts of another environment
    filled_in: int = 0  # rows of an earlier release that gained the new fields, and kept their figures
    changes: list[RowChange] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one run's problem does not stop the others

    def summary(self) -> str:
        """Give the totals in one line."""
        line = f"Read {self.attempts} attempts, which give {self.rows} rows. {len(self.changes) or 'None'} changed."
        if self.filled_in:
            line += f" Filled in the new fields of {self.filled_in} rows whose figures stand."
        return f"{line} Left out {self.left_out} attempts of another `environment`." if self.left_out else line


def recompute(ledger: Ledger, selectors: Sequence[str] = ()) -> Recomputed:
    """Derive and store the rows of the selected closed attempts again. With no selector, restore imports too."""
    corrections = Corrections.read(ledger.project.root)
    apply_corrections(ledger, corrections)
    work = _Recompute(ledger, corrections, selectors or ["*"])
    for batch in _batches(work.listed):
        work.store(batch)
    work.mark_outdated_rows()
    work.empty_the_outbox()
    work.report_runs_that_are_gone()
    if not selectors:
        try:
            restore_imports(ledger)
        except BadInput as error:
            work.report.problems.append(str(error))
        vouch_for(ledger)
    if not work.report.attempts and not work.report.problems:
        ledger.project.select(selectors)  # which refuses one that matches nothing
    return work.report


class _Recompute:
    """One recompute, with the rows as they were before it. A damaged log never replaces a stored row."""

    def __init__(self, ledger: Ledger, corrections: Corrections, selectors: Sequence[str]) -> None:
        self._ledger = ledger
        self._corrections = corrections
        self._selectors = selectors
        self.report = Recomputed()
        self._known: dict[str, AttemptRow] = {}
        self._before: dict[str, list[ResultRow]] = defaultdict(list)
        reach = Reach(ledger.services, corrections, selectors)
        self._note_rows({} if reach.cells is None else {"cell": reach.cells})
        self.listed = list(reach.stored())  # after the rows, or a run that came between would seem to be gone
        if reach.cells is not None:  # an interrupted write may have left a run's rows under another key
            unknown = [run_id for _, run_id in self.listed if run_id not in self._known or run_id not in self._before]
            for run_ids in in_batches(unknown):
                self._note_rows({"run_id": run_ids})
        self._with_a_record: set[str] = set()
        self._unreadable: set[str] = set()
        self._read: set[str] = set()  # the runs whose rows were derived again

    def store(self, listed: Sequence[tuple[str, str]]) -> None:
        """Derive and write the rows of some attempts, each given by its folder and run id."""
        attempts = filter(None, (self._chosen(folder, run_id) for folder, run_id in listed))
        batch = list(filter(None, map(self._derive, attempts)))
        # A run in the outbox may be being stored by its launch, and only writes of the same runs take turns.
        pending = self._ledger.outbox.run_ids()
        self._ledger.write([each for each in batch if each.attempt.run_id not in pending - self._unreadable])

    def mark_outdated_rows(self) -> None:
        """Mark the rows that could not be corrected, in series whose other step times were. They no longer compare."""
        retimed = {
            (change.cell, change.training)
            for change in self.report.changes
            if "step_time_s" in change.fields
            and "outdated" not in change.fields  # such a row has only caught up with the others
            and is_another_time(*change.fields["step_time_s"])
        }
        marked: dict[RunKey, Tables] = {}
        for run_id, rows in self._before.items():
            if run_id in self._read or not any((row["cell"], row["training"]) in retimed for row in rows):
                continue
            if "experiment" in rows[0]:  # it is in no series
                continue
            table = EXCLUDED_RESULTS if run_id in self._corrections.exclusions else RESULTS
            marked[RunKey(run_id, rows[0]["night"])] = {table: [row | {"outdated": True} for row in rows]}
        if marked:
            self._ledger.write_tables(marked)
            self._ledger.note_a_change()

    def empty_the_outbox(self) -> None:
        """Store what is in the outbox, and remove the entries that no later try could store."""
        outbox = self._ledger.outbox
        for entry in outbox.entries():
            if (members := outbox.members(entry)) is None:
                if self._selectors == ["*"]:  # whatever it stood for has just been stored
                    outbox.remove(entry)
            elif members and members.keys() <= self._unreadable:
                outbox.remove(entry)
            elif members and all(self._is_gone(run_id, cell) for run_id, cell in members.items()):
                self.report.problems.append(f"The outbox named {', '.join(members)[:200]}, whose attempt is gone.")
                outbox.remove(entry)
        self._ledger.catch_up(self.report.problems.append)

    def report_runs_that_are_gone(self) -> None:
        """Report the rows whose attempt the artifact store no longer has. They are kept."""
        runs: dict[str, AnyRow] = {run_id: rows[0] for run_id, rows in self._before.items() if rows}
        gone = [
            row
            for run_id, row in (runs | self._known).items()
            if run_id not in self._with_a_record
            and run_id not in self._corrections.exclusions
            and not row.get("imported")
            and self._selects(row["cell"], row["suite"])
        ]
        self.report.problems += [
            f"{row['run_id']}: {row['cell']} has rows for {row['night']}, but its attempt is gone from the artifact "
            "store. They are kept. Restore its folder, or take the run out with `bench exclude`."
            for row in gone[:_MOST_GONE]
        ]
        if len(gone) > _MOST_GONE:
            self.report.problems.append(f"So are the attempts of {len(gone) - _MOST_GONE:,} more runs.")

    def _note_rows(self, among: Mapping[str, Sequence[str]]) -> None:
        rows = self._ledger.warehouse.rows
        columns = ("run_id", "cell", "night", "suite", "status")
        self._known |= {row["run_id"]: row for row in rows(ATTEMPTS, nights=None, columns=columns, **among)}
        results: dict[str, list[ResultRow]] = defaultdict(list)
        for table in RESULT_TABLES:
            for row in rows(table, nights=None, columns=(), **among):
                results[row["run_id"]].append(row)
        self._before |= results

    def _is_gone(self, run_id: str, cell: str) -> bool:
        return run_id not in self._with_a_record and run_id not in self._ledger.attempts.run_ids(cell)

    def _selects(self, key: str, suite: str | None) -> bool:
        cell = self._ledger.project.cells.get(key)
        suites = {suite, cell.suite_name if cell else suite}
        return any(selects(selector, key, name) for selector in self._selectors for name in suites)

    def _chosen(self, folder: str, run_id: str) -> Attempt | None:
        try:
            attempt = self._ledger.attempts.read(folder, run_id)
        except BadInput as error:
            self._with_a_record.add(run_id)
            self._complain(run_id, str(error))
            return None
        if not attempt:
            return None
        self._with_a_record.add(run_id)
        key = self._corrections.present_key(attempt.cell, attempt.created_at)
        # An open attempt's owner may close it at any moment, and our copy would overwrite that.
        if attempt.status == "running" or not self._selects(key, attempt.suite):
            return None
        # Rows that are already here stay up to date, as after an edit of `environment`.
        if not attempt.belongs_to(self._ledger.environment) and run_id not in self._known:
            self.report.left_out += 1
            return None
        return attempt

    def _derive(self, attempt: Attempt) -> Derived | None:
        before = self._before[attempt.run_id]
        try:
            derived = self._ledger.derive(attempt, self._corrections)
            require_no_loss(before, derived, self._ledger.warehouse)
        except BadInput as error:
            self._complain(attempt.run_id, str(error))
            self._unreadable.add(attempt.run_id)
            known = self._known.get(attempt.run_id)
            if known and known["status"] != "running":
                return None
            return self._ledger.derive_without_its_log(attempt, self._corrections)
        self._compare(before, derived)
        return derived

    def _compare(self, before: list[ResultRow], derived: Derived) -> None:
        own = derived.row
        self._read.add(own["run_id"])
        self.report.attempts += 1
        self.report.rows += 0 if own["excluded"] else len(derived.results_of_any_table)
        if before and not derived.results_of_any_table and not own["excluded"]:
            self.report.problems.append(
                f"{own['run_id']}: {own['cell']} now has no row ({own['failure']}). {own['message']}"
            )
        for change in changes(before, derived):
            if change.only_fills_in:
                self.report.filled_in += 1
            else:
                self.report.changes.append(change)

    def _complain(self, run_id: str, problem: str) -> None:
        if run_id not in self._corrections.exclusions:
            self.report.problems.append(f"{run_id}: {problem} Its rows are left as they were.")


def _batches(stored: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    """Group the listed attempts, keeping each cell's together. Half a corrected series could look like a slowdown."""
    batch: list[tuple[str, str]] = []
    for _, of_one_cell in groupby(stored, key=lambda listed: listed[0]):
        batch += of_one_cell
        if len(batch) >= _BATCH_RUNS:
            yield batch
            batch = []
    if batch:
        yield batch
