"""Rebuild the warehouse from the stored attempts and logs, with today's readers and catalogue."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bench_core.attempts.attempt import Attempt
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.project import selects
from bench_core.rows import AnyRow, ResultRow
from bench_engine.records.correct import apply_corrections
from bench_engine.records.derive import Derived
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import vouch_for
from bench_engine.records.transfer import restore_imports
from resources.warehouse.schema import ATTEMPTS, EXCLUDED_RESULTS, RESULTS

_BATCH_RUNS = 200
_LONGEST_VALUE = 60  # that is shown whole
_MOST_GONE = 20  # that are named
# No catalogue supplies these, so a row that would lose one has lost part of its log.
_FROM_THE_LOG = ("step_time_s", "last_loss", "global_batch", "seq_len", "optimizer", "compile", "versions")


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
            f"{name} {_brief(old)} to {_brief(new)}" for name, (old, new) in self.fields.items() if _is_figure(old, new)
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
    left_out: int = 0  # attempts of another environment
    changes: list[RowChange] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # one run's problem does not stop the others

    def summary(self) -> str:
        """Give the totals in one line."""
        line = f"Read {self.attempts} attempts, which give {self.rows} rows. {len(self.changes) or 'None'} changed."
        return f"{line} Left out {self.left_out} attempts of another `environment`." if self.left_out else line


def recompute(ledger: Ledger, selectors: Sequence[str] = ()) -> Recomputed:
    """Derive and store the rows of the selected closed attempts again. With no selector, restore imports too."""
    corrections = Corrections.read(ledger.project.root)
    apply_corrections(ledger, corrections)
    work = _Recompute(ledger, corrections, selectors or ["*"])
    stored = list(ledger.attempts.stored())
    for start in range(0, len(stored), _BATCH_RUNS):
        work.store(stored[start : start + _BATCH_RUNS])
    work.empty_the_outbox()
    work.report_runs_that_are_gone()
    if not selectors:
        try:
            restore_imports(ledger)
        except BadInput as error:
            work.report.problems.append(str(error))
        vouch_for(ledger)
    return work.report


class _Recompute:
    """One recompute, with the rows as they were before it. It never trades a stored row for one that knows less."""

    def __init__(self, ledger: Ledger, corrections: Corrections, selectors: Sequence[str]) -> None:
        self._ledger = ledger
        self._corrections = corrections
        self._selectors = selectors
        self.report = Recomputed()
        columns = ("run_id", "cell", "night", "suite", "status")
        self._known = {row["run_id"]: row for row in ledger.warehouse.rows(ATTEMPTS, columns=columns)}
        self._before: dict[str, list[ResultRow]] = defaultdict(list)
        for table in (RESULTS, EXCLUDED_RESULTS):
            for row in ledger.warehouse.rows(table):
                self._before[row["run_id"]].append(row)
        self._with_a_record: set[str] = set()
        self._unreadable: set[str] = set()

    def store(self, listed: Sequence[tuple[str, str]]) -> None:
        """Derive and write the rows of some attempts, each given by its folder and run id."""
        attempts = filter(None, (self._chosen(folder, run_id) for folder, run_id in listed))
        batch = list(filter(None, map(self._derive, attempts)))
        # A run in the outbox may be being stored by its launch, and only writes of the same runs take turns.
        pending = self._ledger.outbox.run_ids()
        self._ledger.write([each for each in batch if each.attempt.run_id not in pending - self._unreadable])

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
            _require_no_loss(before, derived)
        except BadInput as error:
            self._complain(attempt.run_id, str(error))
            self._unreadable.add(attempt.run_id)
            known = self._known.get(attempt.run_id)
            if known and known["status"] != "running":
                return None
            return self._ledger.derive_without_its_log(attempt, self._corrections)
        _compare(derived, before, self.report)
        return derived

    def _complain(self, run_id: str, problem: str) -> None:
        if run_id not in self._corrections.exclusions:
            self.report.problems.append(f"{run_id}: {problem} Its rows are left as they were.")


def _require_no_loss(before: list[ResultRow], derived: Derived) -> None:
    """Raise `BadInput` if the log now says less than it did when the rows were stored."""
    now: list[AnyRow] = [vars(each) for each in derived.measurements]
    lost = ["a training"] if len(now) < len(before) else []
    for old, new in zip(before, now, strict=False):
        if (old["steps"] or 0) > new["steps"]:
            lost.append(f"{(old['steps'] or 0) - new['steps']} steps")
        lost += [name for name in _FROM_THE_LOG if old.get(name) and not new[name]]
        if old["architecture_source"] == "the log" and not new["architecture_source"]:
            lost.append("architecture")
    if lost and derived.row["failure"] != "nan_loss":
        raise BadInput(
            f"The log {derived.row['log_uri']} has been emptied or cut: it has lost {', '.join(dict.fromkeys(lost))}. "
            "Restore it."
        )


def _compare(derived: Derived, before: list[ResultRow], report: Recomputed) -> None:
    own = derived.row
    after = derived.results or derived.excluded_results
    report.attempts += 1
    report.rows += len(derived.results)
    if before and not after and not own["excluded"]:
        report.problems.append(f"{own['run_id']}: {own['cell']} now has no row ({own['failure']}). {own['message']}")
    old = {row["training"]: row for row in before}
    new = {row["training"]: row for row in after}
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
        report.changes.append(RowChange(own["run_id"], own["cell"], own["night"], training, change, fields))


def _changed_fields(old: AnyRow, new: AnyRow) -> dict[str, tuple[Any, Any]]:
    return {name: (old[name], value) for name, value in new.items() if value != old[name]}


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]}"


def _is_figure(*values: Any) -> bool:
    return not any(isinstance(value, list | dict) for value in values)
