"""Read a bisection's probes from its stored attempts, which are all that a killed search leaves."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.bisection.failures import LAST_LINES, NOT_THE_CODES, UNMET, Failure
from bench_core.bisection.legs import Candidate, Lineup
from bench_core.bisection.record import Bisection
from bench_core.bisection.symptom import Probe
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.incidents.expectations import unmet_expectations
from bench_core.logs.model import Log
from bench_engine.records.bisections import Bisections
from bench_engine.records.ledger import Ledger

_BORROWED = timedelta(days=1)  # how much older than a bisection another's probe may be, and still serve it


class Probes:
    """The attempts of one bisection, and those of others that ran the same things. Call `refresh` to see new ones."""

    def __init__(self, ledger: Ledger, bisection: Bisection) -> None:
        self.attempts: dict[str, Attempt] = {}  # its own by run id, oldest first
        self.borrowed: dict[str, Attempt] = {}
        self._ledger = ledger
        self._bisection = bisection
        self._others: set[str] = set(bisection.ignored_run_ids)
        self._read: dict[str, Probe] = {}

    def refresh(self) -> None:
        """Read the attempts that are new, or were running."""
        bisection = self._bisection
        since = f"{min(datetime.fromisoformat(bisection.began_at), datetime.now(UTC)) - _BORROWED:%y%m%d-%H%M%S}"
        for run_id in self._ledger.attempts.run_ids(bisection.cell):
            known = self.attempts.get(run_id) or self.borrowed.get(run_id)
            if run_id < since or run_id in self._others or (known and known.status != "running"):
                continue
            if not (attempt := self._ledger.attempts.get(bisection.cell, run_id)):
                continue
            if attempt.experiment == bisection.id:
                self.attempts[run_id] = attempt
            elif attempt.is_probe and self._may_borrow(attempt):
                self.borrowed[run_id] = attempt
            else:
                self._others.add(run_id)

    @property
    def chip_hours(self) -> float:
        """What they have taken. One whose time is unknown counts at its timeout."""
        catalogue = self._ledger.project.catalogue
        return sum(
            Workload.of(each, catalogue).worst_case if each.chip_hours is None else each.chip_hours
            for each in self.attempts.values()
            if each.status != "missed"
        )

    @property
    def runs(self) -> int:
        """How many probes have been made, counting each once whatever its stages."""
        return sum(each.gives_rows or each.status in ("failed", "cancelled") for each in self.attempts.values())

    @property
    def has_a_failed_conversion(self) -> bool:
        """Whether the conversion has failed for one of them, by its own fault."""
        return any(each.stage == "convert" and is_telling(each) for each in self.attempts.values())

    def of(self, lineup: Lineup, converted_with: str | None, with_borrowed: bool = False) -> list[Probe]:
        """Give the probes of a lineup that have said something about their candidates, oldest first.

        With `converted_with`, a commit's probe counts only if its conversion was given that variable.
        """
        positions = {(each.arm, each.image): position for position, each in enumerate(lineup.candidates)}
        attempts = self.attempts | self.borrowed if with_borrowed else self.attempts
        excluded = self._ledger.corrections().exclusions
        found = []
        for run_id, attempt in sorted(attempts.items()):
            position = positions.get((attempt.arm or "", attempt.image_ref or ""))
            if position is None or run_id in excluded or not is_telling(attempt):
                continue
            commit = lineup.candidates[position].commit
            if converted_with and commit and attempt.recipe["convert"].get("env", {}).get(converted_with) != commit:
                continue
            digest = lineup.candidates[position].digest or self.digest_of(attempt.image_ref or "")
            if run_id in self.attempts or digest in (None, attempt.image_digest):
                found.append(replace(self._probe(attempt), position=position))
        return found

    def of_candidate(self, candidate: Candidate) -> Iterator[Attempt]:
        """Give a candidate's attempts: its own from the newest, and then those that it has borrowed."""
        own = (candidate.arm, candidate.image)
        attempts = [*self.borrowed.values(), *self.attempts.values()]
        return (each for each in reversed(attempts) if (each.arm, each.image_ref) == own)

    def success(self, candidate: Candidate, stage: StageName) -> Attempt | None:
        """Give a candidate's latest attempt at a stage that succeeded."""
        return next((a for a in self.of_candidate(candidate) if (a.stage, a.status) == (stage, "succeeded")), None)

    def log(self, attempt: Attempt) -> Log:
        """Read the log of one of them."""
        return self._ledger.attempts.log(attempt)

    def digest_of(self, image: str) -> str | None:
        """Give the digest at which an image has run, so that a tag which moves changes no later probe."""
        return next((a.image_digest for a in self.attempts.values() if a.image_ref == image and a.image_digest), None)

    def _may_borrow(self, attempt: Attempt) -> bool:
        """Say whether another bisection's probe differs from ours only in its candidate."""
        with suppress(BadInput):
            if other := Bisections(self._ledger.services).get(attempt.experiment or ""):
                ours, theirs = (
                    (each.environment, each.recipe_hash, None if _is_of_a_recipe(attempt) else each.bad.recipe_commit)
                    for each in (self._bisection, other)
                )
                return ours == theirs and attempt.run_id not in other.ignored_run_ids
        return False

    def _probe(self, attempt: Attempt) -> Probe:
        if attempt.run_id not in self._read:
            derived = self._ledger.derive(attempt)
            failure = None
            if name := derived.row["failure"]:
                last_lines = self._ledger.attempts.tail(attempt, LAST_LINES) if attempt.logs else []
                failure = Failure.of(attempt.stage, name, attempt.exit_code, derived.row["message"] or "", last_lines)
            results = derived.results_of_any_table
            if not failure and self._bisection.symptom.failure == UNMET:
                cell = self._ledger.project.cells.get(self._bisection.cell)
                shortfalls = [sentence for row in results for sentence in unmet_expectations(cell, row)]
                failure = Failure.unmet(attempt.stage, shortfalls) if shortfalls else None
            self._read[attempt.run_id] = Probe(position=0, run_id=attempt.run_id, results=results, failure=failure)
        return self._read[attempt.run_id]


def is_telling(attempt: Attempt) -> bool:
    """Say whether an attempt's outcome is its candidate's doing, and not the cluster's or a person's."""
    if attempt.status != "failed":
        return attempt.gives_rows
    is_refused_recipe = attempt.failure == "unschedulable" and _is_of_a_recipe(attempt)
    is_its_own = attempt.failure not in NOT_THE_CODES or attempt.failure == "image_pull" or is_refused_recipe
    return is_its_own and not attempt.retryable


def _is_of_a_recipe(attempt: Attempt) -> bool:
    return (attempt.arm or "").startswith("recipe ")
