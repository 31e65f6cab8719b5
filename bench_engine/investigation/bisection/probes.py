"""Read a bisection's probes from its stored attempts, which are all that a killed search leaves."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.bisection.legs import Candidate, Lineup
from bench_core.bisection.record import Bisection
from bench_core.bisection.symptom import NOT_THE_CODES, Failure, Probe
from bench_core.config.suite_file import StageName
from bench_engine.records.ledger import Ledger


class Probes:
    """The attempts of one bisection. Call `refresh` to see new ones."""

    def __init__(self, ledger: Ledger, bisection: Bisection) -> None:
        self.attempts: dict[str, Attempt] = {}  # by run id, oldest first
        self._ledger = ledger
        self._bisection = bisection
        self._others: set[str] = set()
        self._read: dict[str, Probe] = {}

    def refresh(self) -> None:
        """Read the attempts that are new, or were running."""
        bisection = self._bisection
        since = f"{datetime.fromisoformat(bisection.began_at):%y%m%d}"
        for run_id in self._ledger.attempts.run_ids(bisection.cell):
            known = self.attempts.get(run_id)
            if run_id < since or run_id in self._others or (known and known.status != "running"):
                continue
            if not (attempt := self._ledger.attempts.get(bisection.cell, run_id)):
                continue
            if attempt.experiment == bisection.id and attempt.created_at >= bisection.began_at:
                self.attempts[run_id] = attempt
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

    def of(self, lineup: Lineup) -> list[Probe]:
        """Give the probes of a lineup that have said something about their candidates, oldest first."""
        positions = {(each.arm, each.image): position for position, each in enumerate(lineup.candidates)}
        return [
            replace(self._probe(attempt), position=positions[attempt.arm or "", attempt.image_ref or ""])
            for attempt in self.attempts.values()
            if (attempt.arm, attempt.image_ref) in positions and is_telling(attempt)
        ]

    def of_candidate(self, candidate: Candidate) -> Iterator[Attempt]:
        """Give a candidate's attempts, newest first."""
        own = (candidate.arm, candidate.image)
        return (each for each in reversed(self.attempts.values()) if (each.arm, each.image_ref) == own)

    def success(self, candidate: Candidate, stage: StageName) -> Attempt | None:
        """Give a candidate's latest attempt at a stage that succeeded."""
        return next((a for a in self.of_candidate(candidate) if (a.stage, a.status) == (stage, "succeeded")), None)

    def digest_of(self, image: str) -> str | None:
        """Give the digest at which an image has run, so that a tag which moves changes no later probe."""
        return next((a.image_digest for a in self.attempts.values() if a.image_ref == image and a.image_digest), None)

    def _probe(self, attempt: Attempt) -> Probe:
        if attempt.run_id not in self._read:
            derived = self._ledger.derive(attempt)
            failure = None
            if name := derived.row["failure"]:
                last_line = "".join(self._ledger.attempts.tail(attempt, 1)) if attempt.logs else ""
                failure = Failure.of(attempt.stage, name, attempt.exit_code, derived.row["message"] or "", last_line)
            results = derived.results_of_any_table
            self._read[attempt.run_id] = Probe(position=0, run_id=attempt.run_id, results=results, failure=failure)
        return self._read[attempt.run_id]


def is_telling(attempt: Attempt) -> bool:
    """Say whether an attempt's outcome is its candidate's doing, and not the cluster's or a person's."""
    if attempt.status != "failed":
        return attempt.gives_rows
    is_refused_recipe = attempt.failure == "unschedulable" and (attempt.arm or "").startswith("recipe ")
    is_its_own = attempt.failure not in NOT_THE_CODES or attempt.failure == "image_pull" or is_refused_recipe
    return is_its_own and not attempt.retryable
