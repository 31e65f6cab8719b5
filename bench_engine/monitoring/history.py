"""Read the stored rows once, and derive the series and the incidents from them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from bench_core.config.accepted_file import AcceptedFile
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.errors import BadInput
from bench_core.incidents import Incident, failures, series, slowdowns
from bench_core.incidents.advice import Advice, quarantine_advice
from bench_core.incidents.blame import Cause, Inquiry
from bench_core.incidents.differences import RunFacts, differences
from resources.services import Services
from resources.warehouse import Row
from resources.warehouse.schema import ATTEMPTS, CONFIG, RESULTS, Table

_EXPLAINED = 100  # incidents that get their differences: those that are not closed, and then the newest


class History:
    def __init__(self, services: Services, forgiving: bool = False, **scope: Any) -> None:
        """`scope` narrows the rows. If `forgiving`, a file that cannot be read counts as empty, and is a `problem`."""
        self.services, self.cells, self.today = services, services.project.cells, datetime.now(UTC).date()
        self._scope, self.problems = scope, list[str]()
        self.quarantine, self.accepted = QuarantineFile(), AcceptedFile()
        for name, file in (("quarantine", QuarantineFile), ("accepted", AcceptedFile)):
            try:
                setattr(self, name, file.read(services.project.root))
            except BadInput as error:
                if not forgiving:
                    raise
                self.problems.append(str(error))

    @cached_property
    def attempts(self) -> list[Row]:
        return self.services.warehouse.rows(ATTEMPTS, columns=(*failures.COLUMNS, "chip_hours"), **self._scope)

    @cached_property
    def outcomes(self) -> dict[str, list[Row]]:
        return failures.outcomes_by_cell(self.attempts, self.cells)

    @cached_property
    def series(self) -> list[series.Series]:
        found = series.series_of(self.services.warehouse.rows(RESULTS, columns=series.COLUMNS, **self._scope))
        slowdowns.mark_accepted((episode for each in found for episode in each.episodes), self.accepted)
        return found

    @cached_property
    def slowdowns(self) -> list[tuple[Incident, Cause]]:
        """Of the cells that are still in a suite."""
        project, watched = self.services.project, [each for each in self.series if each.cell in self.cells]
        inquiry = Inquiry(watched, self.cells, lambda cell: project.cluster_name(cell, cell.measured_stage))
        causes = inquiry.causes([episode for each in watched for episode in each.episodes])
        return [(self._with_owners(each), cause) for each, cause in slowdowns.slowdown_incidents(causes, self.accepted)]

    @cached_property
    def incidents(self) -> list[Incident]:
        """Oldest first."""
        failed = [self._with_owners(each) for each in failures.failure_incidents(self.outcomes, self.cells)]
        self._add_messages([each for each in failed if each.status == "open"])
        urgent = sorted(self.slowdowns, key=lambda pair: (pair[0].status in ("open", "suspect"), pair[0].onset))
        self._add_differences(urgent[-_EXPLAINED:])
        return sorted([*failed, *(incident for incident, _ in urgent)], key=lambda each: (each.onset, each.id))

    @property
    def advice(self) -> list[Advice]:
        return list(quarantine_advice(self.outcomes, self.cells, self.quarantine, self.today))

    def rows_of(self, table: Table, runs: Sequence[Row], columns: Sequence[str] = ()) -> list[Row]:
        nights, ids = sorted(run["night"] for run in runs), sorted({run["run_id"] for run in runs})
        return (
            self.services.warehouse.rows(table, nights=(nights[0], nights[-1]), columns=columns, run_id=ids)
            if ids
            else []
        )

    def facts(self, runs: Sequence[Row]) -> dict[tuple[str, str], RunFacts]:
        """By run and training."""
        config: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for row in self.rows_of(CONFIG, runs):
            config[row["run_id"], row["training"]][row["name"]] = row["value"]
        found = {}
        for row in self.rows_of(RESULTS, runs):
            key, attempt = (row["run_id"], row["training"]), None
            with suppress(BadInput):  # a damaged record costs only its part of the differences
                attempt = self.services.attempts.get(row["cell"], row["run_id"])
            found[key] = RunFacts(row, config[key], attempt.recipe if attempt else {}, attempt.nodes if attempt else [])
        return found

    def _with_owners(self, incident: Incident) -> Incident:
        cells = [self.cells[key] for key in incident.cells if key in self.cells]
        troubling = [cell for cell in cells if not self.quarantine.holding(cell.key, cell.suite_name, self.today)]
        incident.quarantined = bool(cells) and not troubling
        incident.owners = sorted({owner for cell in troubling or cells if (owner := cell.suite.owner)})
        return incident

    def _add_messages(self, incidents: list[Incident]) -> None:
        runs = [{"run_id": each.run_id, "night": each.last_night} for each in incidents]
        messages = {row["run_id"]: row["message"] for row in self.rows_of(ATTEMPTS, runs, ("run_id", "message"))}
        for incident in incidents:
            incident.message = messages.get(incident.run_id)

    def _add_differences(self, found: list[tuple[Incident, Cause]]) -> None:
        compared = {}
        for incident, cause in found:
            runs, at = (lead := slowdowns.leading(cause)).series.runs, lead.change.at
            compared[incident.id] = [runs[at - 1], lead.runs[-1 if lead.change.is_drift else 0], runs[max(0, at - 2)]]
        facts = self.facts([run for runs in compared.values() for run in runs])
        for incident, _ in found:
            good, slow, earlier = (facts.get((run["run_id"], run["training"])) for run in compared[incident.id])
            if good and slow:  # unless a recompute has just removed one
                incident.changed, incident.dagster_run_id = (
                    differences(good, slow, earlier),
                    slow.result["dagster_run_id"],
                )
