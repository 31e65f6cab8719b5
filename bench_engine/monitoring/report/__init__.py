"""Gather what the report shows from the warehouse."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import takewhile
from typing import Any, cast

from bench_core.incidents.cell_states import Evidence
from bench_core.report import cells, incidents, sections, spending
from bench_core.report.entry import Entry, rounded
from bench_core.report.page import packed, page
from bench_core.rows import BASELINE_PURPOSES, AttemptRow, SeriesRun
from bench_engine.monitoring.cell_evidence import CellEvidence
from bench_engine.monitoring.history import History
from bench_engine.monitoring.neighbours import scaling_of
from bench_engine.monitoring.report.details import ResultDetails, attempt_details
from bench_engine.monitoring.report.investigations import investigations
from bench_engine.monitoring.ui_address import ui_address
from resources.services import Services
from resources.storage import keys

_CLOSED_INCIDENTS = 50
_TOO_LARGE = "too large, as expected"  # the end of a search with `until_oom`
_MISSED_NIGHTS = 7


class Report:
    """The report of a history: its headline figures, and its page."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._services = history.services
        self._evidence = CellEvidence(history)

    @cached_property
    def last_night(self) -> str | None:
        """The latest night that has an attempt."""
        return next((row["night"] for row in reversed(self._history.attempts) if self._counts(row)), None)

    @cached_property
    def tonight(self) -> dict[str, int]:
        """How many cells have each outcome on the last night."""
        found = Counter[str]()
        for key in self._history.cells:
            decided = [row for row in self._history.outcomes_of(key)[-1:] if self._counts(row)]
            undecided = [row for row in self._evidence.attempts(key)[-1:] if row["status"] in ("cancelled", "running")]
            tonights = (row for row in (*decided, *undecided) if row["night"] == self.last_night and self._counts(row))
            if row := next(tonights, None):
                found[_TOO_LARGE if row["failure"] and row["status"] == "succeeded" else row["status"]] += 1
        return {each: found[each] for each in ("succeeded", "failed", "missed", "cancelled", "running", _TOO_LARGE)}

    @cached_property
    def cards(self) -> list[incidents.Card]:
        """The live incidents and then the latest closed ones, each newest first."""
        history = self._history
        order = {each.id: at for at, each in enumerate(history.incidents)}  # which also explains them
        found = [
            *(incidents.of_a_slowdown(*pair) for pair in history.slowdowns),
            *(incidents.of_a_changed_loss(*pair) for pair in history.numerics),
            *(incidents.of_a_failure(*pair) for pair in history.streaks),
        ]
        found.sort(key=lambda card: order[card.incident.id])
        closed = [card for card in found if not card.is_live][-_CLOSED_INCIDENTS:]
        return incidents.newest_first([card for card in found if card.is_live]) + closed[::-1]

    def html(self) -> str:
        """Build the whole page."""
        evidence = {
            (key, training): self._evidence.of(key, training)
            for key in self._history.cells
            for training in self._evidence.trainings(key)
        }
        named = [run for card in self.cards for part in card.parts for run in part.runs.values()]
        results = ResultDetails(
            self._services,
            [series for each in evidence.values() for series in each.baselines],
            [cast(SeriesRun, run) for run in named if "training" in run and run["cell"] in self._history.cells],
        )
        entries = list(self._entries(evidence, results))
        untimed = [
            cells.untimed_attempts(entry, its_evidence, self._evidence.attempts(entry.cell.key))
            for entry, its_evidence in zip(entries, evidence.values(), strict=True)
        ]
        attempts = attempt_details(self._services, self._by_urgency(entries, untimed, [run["run_id"] for run in named]))
        summaries = []
        histories = []
        for entry, its_evidence, rows in zip(entries, evidence.values(), untimed, strict=True):
            details = results.of(entry.cell.key, entry.training)
            details |= {row["run_id"]: attempts[row["run_id"]] for row in rows if row["run_id"] in attempts}
            own = self._evidence.attempts(entry.cell.key)
            summaries.append(cells.summary(entry, its_evidence, details))
            histories.append(packed(cells.history(entry, its_evidence, own, rows, details)))
        return page(self._overview(entries) | {"entries": summaries}, histories)

    def _entries(self, evidence: dict[tuple[str, str], Evidence], results: ResultDetails) -> Iterator[Entry]:
        for index, ((key, training), each) in enumerate(evidence.items()):
            yield Entry(
                index=index,
                cell=self._history.cells[key],
                training=training,
                states=self._evidence.states(key, training),
                series=each.series,
                estimate=self._evidence.estimate(each.series) if each.series else None,
                result=results.latest_result(each.series) if each.series else None,
            )

    def _by_urgency(self, entries: list[Entry], untimed: list[list[AttemptRow]], named: list[str]) -> list[AttemptRow]:
        """Order the attempts that deserve details: those that show a state or an incident, and then the recent."""
        rows = {row["run_id"]: row for own in untimed for row in own}
        showing = [state.run_id for entry in entries for state in entry.states if not state.is_sound]
        showing += [*named, *(state.run_id for entry in entries for state in entry.states)]
        since = self._nights_ago(spending.NIGHTS)
        recent = sorted((row for row in rows.values() if row["night"] > since), key=lambda row: row["night"])
        return [rows[run_id] for run_id in showing if run_id and run_id in rows] + recent[::-1]

    def _overview(self, entries: list[Entry]) -> dict[str, Any]:
        history = self._history
        spent = history.attempts_of_any_purpose
        last_spent = next((row["night"] for row in reversed(spent) if self._counts(row)), str(history.today))
        totals = spending.spending(spent, last_spent)
        since = totals["nights"][0]
        others = spent.having("purpose", lambda purpose: purpose not in BASELINE_PURPOSES)
        tried = [row for row in others if row["created_at"] >= since]
        return {
            "name": self._services.project.root.name,
            "made": f"{datetime.now(UTC):%Y-%m-%dT%H:%MZ}",
            "uiUrl": ui_address(self._services.project),
            "lastNight": self.last_night,
            "tonight": self.tonight,
            "cells": len(history.cells),
            "canShowSlowdowns": any(each.series and each.series.analysis.noise is not None for each in entries),
            "incidents": [card.shown() for card in self.cards],
            "missed": self._missed(),
            "advice": [asdict(each) for each in history.advice],
            "problems": history.problems,
            "renamed": dict(history.attempts.having("recorded_cell").values("recorded_cell", "cell")),
            "matrix": sections.matrix(entries),
            "pairs": sections.image_pairs(entries),
            "sweeps": sections.sweeps(entries),
            "scaling": self._scaling(entries),
            "investigations": investigations(self._services, tried),
            "spending": totals,
        }

    def _missed(self) -> list[list[Any]]:
        """Give the cells that each suite has missed on each night of a week, and that did not run later that night."""
        since = self._nights_ago(_MISSED_NIGHTS)
        missed = defaultdict(list)
        for key in self._history.cells:
            nights = defaultdict(list)
            weeks = takewhile(lambda row: row["night"] > since, reversed(self._history.outcomes_of(key)))
            for row in filter(self._counts, weeks):
                nights[row["night"]].append(row)
            for night, rows in nights.items():
                if all(row["status"] == "missed" for row in rows):
                    missed[night, rows[0]["suite"]].append(key)
        return [[night, suite, keys] for (night, suite), keys in sorted(missed.items(), reverse=True)]

    def _scaling(self, entries: list[Entry]) -> list[dict[str, Any]]:
        """Give the rows of `bench scaling` for each benchmark that has a figure on hardware of several sizes."""
        indexes = {(entry.cell.key, entry.training): entry.index for entry in entries}
        found = scaling_of(self._evidence, [entry.result for entry in entries if entry.result])
        sizes = Counter((each.against, each.training) for each in found)
        return [
            {
                "entry": indexes[each.cell, each.training],
                "base": indexes[each.against, each.training],
                "chips": each.chips,
                "perChip": rounded(each.tokens_per_s_per_chip),
                "efficiency": rounded(each.efficiency),
                "cost": rounded(each.cost_per_billion_tokens),
                "note": each.note,
            }
            for each in found
            if each.against and sizes[each.against, each.training] > 1
        ]

    def _counts(self, row: AttemptRow) -> bool:
        return not row["excluded"] and not self._history.future.includes(row["cell"], row["night"], row["created_at"])

    def _nights_ago(self, nights: int) -> str:
        return str(
            (date.fromisoformat(self.last_night) if self.last_night else self._history.today) - timedelta(nights)
        )


def report_key(services: Services) -> str:
    """Give the report's key in the artifact store. A dev project that shares prod's store leaves prod's page alone."""
    is_guest = services.project.settings.environment != "prod" and services.artifacts.store.names(
        keys.witnesses("prod")
    )
    return keys.DEV_REPORT if is_guest else keys.REPORT
