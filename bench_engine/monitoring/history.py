"""Read the stored rows once, and derive the series and the incidents from them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path
from typing import TypedDict, TypeVar

import numpy as np

from bench_core.columnar import Mask, Rows
from bench_core.config.accepted_file import AcceptedFile
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.incidents import LIVE, Incident, failures, onsets, series, slowdowns, upgrades
from bench_core.incidents.advice import Advice, quarantine_advice
from bench_core.incidents.blame import Cause, Inquiry
from bench_core.incidents.differences import differences
from bench_core.incidents.expectations import unmet_expectations
from bench_core.incidents.numerics import LossEpisode, LossHistory, numerics_incidents
from bench_core.nights import FutureNights
from bench_core.rows import BASELINE_PURPOSES, AttemptRow, Difference, ResultRow, RowT, SeriesRun
from bench_engine.monitoring.breakdowns import add_to_incidents
from bench_engine.monitoring.code_changes import add_code_changes
from bench_engine.monitoring.last_decisions import last_decisions
from bench_engine.monitoring.runs import facts_of, nodes_of, rows_of
from bench_engine.records.derive import derive
from bench_engine.records.ledger import Ledger
from bench_engine.records.memo import note_corrections_followed, remembered, rows_of_a_cell
from bench_engine.records.restore import Say, bring_up_to_date
from resources.errors import StoreError
from resources.services import Services
from resources.warehouse import Nights
from resources.warehouse.schema import ATTEMPTS, RESULTS, Table

T = TypeVar("T")

_EXPLAINED = 100  # incidents that get their differences: those that are not closed, and then the newest


class _Explanation(TypedDict):
    """What a slowdown's or a changed loss's incident takes from the runs on both sides of it."""

    changed: list[Difference]
    dagster_run_id: str | None


class History:
    """A project's stored rows, and the series and incidents that follow from them.

    Each is read on first use and then kept, so make a new one to see newer rows.
    """

    def __init__(
        self,
        services: Services,
        forgiving: bool = False,
        *,
        cell: str | Sequence[str] | None = None,
        nights: Nights | None = None,
    ) -> None:
        """Prepare to read the rows of these cells and nights, or of all.

        If `forgiving`, a file of decisions that cannot be read joins `problems`, and its last valid form stands.
        """
        self.services = services
        self.cells = services.project.cells
        self.today = datetime.now(UTC).date()
        self.problems: list[str] = []
        self._forgiving = forgiving
        self._cell = cell
        self._nights = nights
        self.quarantine = self._read_file(QuarantineFile.read) or last_decisions(services, "quarantine", QuarantineFile)
        self.corrections = self._read_file(Corrections.read) or Ledger(services).corrections()
        accepted = self._read_file(AcceptedFile.read) or last_decisions(services, "accepted", AcceptedFile)
        self.accepted = accepted.under(self.corrections.present_key)
        self.decisions = {"quarantine": self.quarantine, "accepted": accepted}  # as their files give them
        self.future = FutureNights(self.cells)

    @classmethod
    def up_to_date(cls, services: Services, say: Say, forgiving: bool = False, budget_s: float = math.inf) -> "History":
        """Open the whole history, after storing what the warehouse lacks and applying the corrections."""
        history = cls(services, forgiving)  # first, since it refuses an invalid file
        bring_up_to_date(Ledger(services), say, budget_s)
        note_corrections_followed(services)
        return history

    @cached_property
    def attempts_of_any_purpose(self) -> Rows[AttemptRow]:
        """The attempts, oldest first. They have only `failures.COLUMNS`, `chip_hours` and `cost`."""
        return self._rows(ATTEMPTS, (*failures.COLUMNS, "chip_hours", "cost"))

    @cached_property
    def attempts(self) -> Rows[AttemptRow]:
        """Those of them that are the cells' history, and no experiment's or probe's."""
        return self.attempts_of_any_purpose.having("purpose", lambda purpose: purpose in BASELINE_PURPOSES)

    @cached_property
    def past_attempts(self) -> Rows[AttemptRow]:
        """Those of the `attempts` whose nights have come."""
        return self.attempts.where(~self._attempts_are_future)

    @cached_property
    def _attempts_are_future(self) -> Mask:
        return self._are_future(self.attempts)

    @cached_property
    def outcomes(self) -> dict[str, Rows[AttemptRow]]:
        """For each cell, the attempts that passed, failed or missed it, oldest first."""
        attempts = self.attempts  # before the results, which are written first
        with_results = set(self._results.column("run_id"))
        return failures.outcomes_by_cell(attempts, self._attempts_are_future, with_results, self._unmet, self.cells)

    @cached_property
    def _unmet(self) -> dict[str, list[str]]:
        """What each run falls short of, by its id. Today's `expect` decides, so an edit needs no recompute."""
        unmet: dict[str, list[str]] = {}
        expecting = {key for key, cell in self.cells.items() if cell.benchmark.expect}
        for row in self._results.having("cell", expecting.__contains__):
            if sentences := unmet_expectations(self.cells.get(row["cell"]), row):
                unmet.setdefault(row["run_id"], []).extend(sentences)
        return unmet

    @cached_property
    def _results(self) -> Rows[ResultRow]:
        """The results, less those of future nights. They have only `series.COLUMNS`."""
        rows = self._rows(RESULTS, series.COLUMNS)
        return rows.where(~self._are_future(rows))

    @cached_property
    def series(self) -> list[series.Series]:
        """The results as series, with the episodes that accepted.yaml covers marked as accepted."""
        results = upgrades.with_precisions_carried_back(self._results)
        whole = series.series_of(results, self.cells)
        series.analyse_together(whole)
        found = list(upgrades.split_by_reading(whole, self._reread))
        slowdowns.mark_accepted((episode for each in found for episode in each.episodes), self.accepted)
        return found

    @cached_property
    def slowdowns(self) -> list[tuple[Incident, Cause]]:
        """The slowdown incidents, each with its cause."""
        inquiry = Inquiry(self.series, self.cells, self._declared_cluster)
        causes = inquiry.causes(
            [episode for each in self.series for episode in each.episodes], partial(nodes_of, self.services)
        )
        return [(self._with_owners(each), cause) for each, cause in slowdowns.slowdown_incidents(causes, self.accepted)]

    @cached_property
    def numerics(self) -> list[tuple[Incident, list[LossEpisode]]]:
        """The numerics incidents, each with its episodes."""
        episodes = (episode for each in self.series for episode in LossHistory(each, self.accepted).episodes)
        return [(self._with_owners(each), group) for each, group in numerics_incidents(episodes)]

    @cached_property
    def streaks(self) -> list[tuple[Incident, failures.Streak]]:
        """The failure incidents, each with its attempts."""
        found = failures.failure_incidents(self.outcomes, self.cells)
        return [(self._with_owners(each), streak) for each, streak in found]

    @cached_property
    def incidents(self) -> list[Incident]:
        """Every incident, oldest first."""
        failed = [incident for incident, _ in self.streaks]
        self._add_messages([pair for pair in self.streaks if pair[0].status == "open"])
        unrelated = [each for each, cause in self.slowdowns if cause.is_usual]  # no one run's changes explain them
        changes = [(each, _runs_around_a_slowdown(cause)) for each, cause in self.slowdowns if not cause.is_usual]
        changes += [(each, _runs_around_a_loss(episodes[0])) for each, episodes in self.numerics]
        urgent = sorted(changes, key=lambda pair: (pair[0].status in LIVE, pair[0].onset))
        self._add_differences(urgent[-_EXPLAINED:])
        for incident, cause in self.slowdowns:
            slowdowns.withdraw_a_doubtful_node(incident, cause)
        explained = {incident.id for incident, _ in urgent[-_EXPLAINED:]}
        add_to_incidents(self.services, [pair for pair in self.slowdowns if pair[0].id in explained])
        found = [*failed, *(incident for incident, _ in urgent)]
        found.sort(key=lambda each: (each.status in LIVE, each.onset, each.id))
        add_code_changes(self.services, found[-_EXPLAINED:], self.onsets)
        return sorted([*found, *unrelated], key=lambda each: (each.onset, each.id))

    def require_one_cause(self, incident: Incident) -> None:
        """Refuse a night's usual bad runs, where an incident is to be acted on as a whole."""
        if any(each is incident and cause.is_usual for each, cause in self.slowdowns):
            raise BadInput(
                f"{incident.id} holds lone slow runs that may have nothing in common. Each cell's next run will tell."
            )

    def onsets(self, incident: Incident) -> list[onsets.Onset]:
        """Say where one of the incidents began, in each of its cells that has a good run before it."""
        if incident.kind == "slowdown":
            return next(onsets.of_a_slowdown(cause) for each, cause in self.slowdowns if each is incident)
        if incident.kind == "numerics":
            return next(onsets.of_a_changed_loss(episodes) for each, episodes in self.numerics if each is incident)
        streak = next(streak for each, streak in self.streaks if each is incident)
        return onsets.of_a_failure(streak, self.outcomes[streak[0]["cell"]])

    @property
    def advice(self) -> list[Advice]:
        """The cells that should enter or leave quarantine."""
        incidents = (each for each, _ in (*self.slowdowns, *self.numerics)) if self.quarantine.quarantine else ()
        in_incidents = {key for each in incidents if each.status == "open" for key in each.cells}
        return list(quarantine_advice(self.outcomes, in_incidents, self.cells, self.quarantine, self.today))

    def outcomes_of(self, key: str) -> Rows[AttemptRow]:
        """Give the `outcomes` of a cell, which may have none."""
        return self.outcomes[key] if key in self.outcomes else self.attempts[:0]

    def last_failure(self, key: str) -> str | None:
        """Give the failure of a cell's latest run, also one that `until_oom` expects. A missed night is no run."""
        return next((row["failure"] for row in reversed(self.outcomes_of(key)) if row["status"] != "missed"), None)

    def is_skipped(self, key: str) -> bool:
        """Say whether a smaller point of a cell's search last ran out of memory. The history must hold those too."""
        smaller = self.services.project.smaller_points(self.cells[key]) if key in self.cells else []
        return any(self.last_failure(each.key) == "oom" for each in smaller)

    def _reread(self, run: SeriesRun) -> ResultRow | None:
        attempts = self.services.attempts
        with suppress(BadInput, StoreError):
            if attempt := attempts.get(run["cell"], run["run_id"]):
                rows = derive(attempt, attempts, self.services.project).results
                return next((row for row in rows if row["training"] == run["training"]), None)
        return None

    def _read_file(self, read: Callable[[Path], T]) -> T | None:
        try:
            return read(self.services.project.root)
        except BadInput as error:
            if not self._forgiving:
                raise
            self.problems.append(str(error))
            return None

    def _rows(self, table: Table[RowT], columns: Sequence[str]) -> Rows[RowT]:
        if isinstance(self._cell, str) and self._nights:
            rows = rows_of_a_cell(self.services, table, columns, self._cell, self._nights)
            return Rows.of(rows, [column.name for column in table.chosen(columns)])
        among = {} if self._cell is None else {"cell": self._cell}
        return self.services.warehouse.columnar(table, nights=self._nights, columns=columns, **among)

    def _are_future(self, rows: Rows[RowT]) -> Mask:
        return np.fromiter(starmap(self.future.includes, rows.values("cell", "night", "created_at")), bool, len(rows))

    def _declared_cluster(self, key: str) -> str:
        project = self.services.project
        if cell := self.cells.get(key):
            return project.cluster_name(cell, cell.measured_stage)
        return next(iter(project.settings.clusters)) if len(project.settings.clusters) == 1 else "an unknown cluster"

    def _with_owners(self, incident: Incident) -> Incident:
        cells = [self.cells[key] for key in incident.cells if key in self.cells]
        unquarantined = [cell for cell in cells if not self.quarantine.holding(cell.key, cell.suite_name, self.today)]
        incident.quarantined = bool(cells) and not unquarantined
        incident.owners = sorted({owner for cell in unquarantined or cells if (owner := cell.suite.owner)})
        return incident

    def _add_messages(self, found: list[tuple[Incident, failures.Streak]]) -> None:
        def messages(runs: list[AttemptRow]) -> list[str | None]:
            rows = rows_of(self.services, ATTEMPTS, runs, ("run_id", "message"))
            by_run = {row["run_id"]: row["message"] or "" for row in rows}
            return [by_run.get(run["run_id"]) for run in runs]

        answers = remembered(self.services, "messages", [streak[-1] for _, streak in found], messages)
        for (incident, streak), message in zip(found, answers, strict=True):
            is_unmet = incident.failure == "below_expectation"
            incident.message = " ".join(self._unmet[streak[-1]["run_id"]]) if is_unmet else message or None

    def _add_differences(self, found: list[tuple[Incident, list[SeriesRun]]]) -> None:
        explanations = remembered(self.services, "differences", [runs for _, runs in found], self._explain)
        for (incident, _), explanation in zip(found, explanations, strict=True):
            if explanation:
                incident.changed = explanation["changed"]
                incident.dagster_run_id = explanation["dagster_run_id"]

    def _explain(self, compared: list[list[SeriesRun]]) -> list[_Explanation | None]:
        facts = facts_of(self.services, compared)
        explanations: list[_Explanation | None] = []
        for runs in compared:
            good, slow, earlier = (facts.get((run["run_id"], run["training"])) for run in runs)
            if good and slow:
                changed = differences(good, slow, earlier)
                explanations.append({"changed": changed, "dagster_run_id": slow.result["dagster_run_id"]})
            else:  # a recompute has just removed one
                explanations.append(None)
        return explanations


def _runs_around_a_slowdown(cause: Cause) -> list[SeriesRun]:
    """Give its last good run, a slow one, and the run before those."""
    lead = slowdowns.leading(cause)
    slow_run = lead.runs[-1] if lead.change.is_drift else lead.first_slow
    return [lead.last_good, slow_run, lead.series.runs[max(0, lead.change.at - 2)]]


def _runs_around_a_loss(episode: LossEpisode) -> list[SeriesRun]:
    runs = episode.series.runs
    return [
        episode.last_good,
        episode.runs[0],
        runs[max(0, runs.column("run_id").index(episode.last_good["run_id"]) - 1)],
    ]
