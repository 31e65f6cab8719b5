"""Gather what the report shows from the warehouse."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

from bench_core.incidents.differences import describe
from bench_core.incidents.series import Series
from bench_core.report import cells, sections
from bench_core.report.page import packed, page
from bench_core.rows import AttemptRow, SeriesRun, StepRow
from bench_engine.monitoring.history import History
from bench_engine.monitoring.runs import rows_of
from bench_engine.records.memo import remembered
from resources.services import Services
from resources.storage import keys
from resources.warehouse.schema import PROFILES, RESULTS, STEPS

DETAILED_RUNS = 4_000

_CLOSED_INCIDENTS = 50
_MISSED_NIGHTS = 7
_RUNS_AT_ONCE = 1_000
_DETAILED_EPISODES = 500  # each adds room for the two runs around its onset

Key = tuple[str, str]  # a cell or a run, and a training


def report_html(history: History) -> str:
    """Build the whole report, as one HTML page."""
    baselines: dict[Key, list[Series]] = defaultdict(list)
    for each in history.series:
        if each.cell in history.cells:
            baselines[each.cell, each.training].append(each)
    position = {key: index for index, key in enumerate(history.cells)}
    current = sorted((s for own in baselines.values() for s in own if s.is_current), key=lambda s: position[s.cell])
    failing = {
        key: each.failure for each in history.incidents if each.failure and each.status == "open" for key in each.cells
    }
    loss_statuses = {
        (episode.series.cell, episode.series.training): "loss changed" if episode.status == "open" else "suspect"
        for _, episodes in history.numerics
        for episode in episodes
        if episode.status in ("open", "suspect")
    }
    details = _details(history, [each for own in baselines.values() for each in own])
    summaries = []
    histories = []
    for each in current:
        key = (each.cell, each.training)
        lost = [row for row in history.outcomes[each.cell] if row["status"] != "succeeded"]
        status = _status(baselines[key], failing, loss_statuses.get(key))
        summaries.append(cells.summary(each, "skipped" if history.is_skipped(each.cell) else status, details[key]))
        histories.append(packed(cells.history(baselines[key], lost, details[key])))
    return page(_overview(history, current, summaries), histories)


def report_key(services: Services) -> str:
    """Give the report's key in the artifact store. A dev project that shares prod's store leaves prod's page alone."""
    is_guest = services.project.settings.environment != "prod" and services.artifacts.store.names(
        keys.witnesses("prod")
    )
    return keys.DEV_REPORT if is_guest else keys.REPORT


def _overview(history: History, current: list[Series], summaries: list[dict[str, Any]]) -> dict[str, Any]:
    project = history.services.project

    def counts(row: AttemptRow) -> bool:
        return not row["excluded"] and not history.future.includes(row["cell"], row["night"], row["created_at"])

    last_night = next((row["night"] for row in reversed(history.attempts) if counts(row)), None)
    since = str(datetime.fromisoformat(last_night or str(history.today)).date() - timedelta(_MISSED_NIGHTS))
    missed: dict[Key, int] = defaultdict(int)
    for row in history.attempts:
        if row["status"] == "missed" and row["night"] > since and counts(row):
            missed[row["night"], row["suite"]] += 1
    live = [each for each in history.incidents if each.status in ("open", "suspect")]
    closed = [each for each in history.incidents if each.status not in ("open", "suspect")][-_CLOSED_INCIDENTS:]
    timed = {each["cell"] for each in summaries}
    latest = {key: end for key, rows in history.outcomes.items() if (end := next(filter(counts, reversed(rows)), None))}
    tonight = [row["status"] for key, row in latest.items() if row["night"] == last_night and key in project.cells]
    spent = history.attempts_of_any_purpose
    last_spent = next((row["night"] for row in reversed(spent) if counts(row)), str(history.today))
    return {
        "name": project.root.name,
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "uiUrl": project.settings.ui_url.rstrip("/"),
        "lastNight": last_night,
        "tonight": {status: tonight.count(status) for status in ("succeeded", "failed", "missed")},
        "incidents": [
            asdict(each) | {"changed": list(map(describe, each.changed)), "profile": cells.difference(each.profile)}
            for each in reversed(closed + live)
        ],
        "missed": [[*key, count] for key, count in reversed(missed.items())],
        "advice": [asdict(each) for each in history.advice],
        "series": summaries,
        "untimed": [[key, _why_untimed(history, key, latest)] for key in project.cells if key not in timed],
        "matrix": sections.matrix(summaries, project.cells),
        "pairs": sections.image_pairs(summaries, current, project.cells),
        "sweeps": sections.sweeps(summaries, project.cells),
        "spending": sections.spending(spent, last_spent),
    }


def _why_untimed(history: History, key: str, latest: Mapping[str, AttemptRow]) -> str | None:
    """Say how a cell with no step time has last ended, or None if it never ran."""
    if row := latest.get(key):
        return "out of memory, as expected" if row["status"] == "succeeded" and row["failure"] else row["status"]
    return "skipped, since a smaller point is out of memory" if history.is_skipped(key) else None


def _status(baselines: list[Series], failing: dict[str, str], loss_status: str | None) -> str | None:
    episodes = [episode for series in baselines for episode in series.episodes]
    statuses = {each.status for each in episodes if not each.switches}
    if failure := failing.get(baselines[0].cell):
        return {"missed": "missed", "below_expectation": "below expectation"}.get(failure, "failing")
    if loss_status == "loss changed":
        return loss_status
    if "open" in statuses:
        return "slower"
    if "suspect" in statuses or loss_status:
        return "suspect"
    return "switching" if any(each.switches and each.status == "suspect" for each in episodes) else None


def _details(history: History, series: list[Series]) -> dict[Key, dict[str, Any]]:
    """Gather the details of some runs, by cell and training and then by run id.

    They are each latest run, those on both sides of each slowdown, and then as many of the newest as there is room for.
    """
    latest = [each.runs[-1] for each in series if each.is_current]
    episodes = sorted((e for each in series for e in each.episodes), key=lambda e: e.first_slow["night"], reverse=True)
    around = (run for episode in episodes for run in (episode.last_good, episode.first_slow))
    newest = filter(None, chain.from_iterable(zip_longest(*(reversed(each.runs[:-1]) for each in series))))
    room = DETAILED_RUNS + 2 * min(len(episodes), _DETAILED_EPISODES) - len(latest)
    runs = [*latest, *islice(chain(around, newest), max(0, room))]
    runs.sort(key=lambda run: run["night"])  # so that each query touches few partitions
    details: dict[Key, dict[str, Any]] = defaultdict(dict)
    found = remembered(history.services, "details", runs, partial(_read_details, history.services))
    for run, detail in zip(runs, found, strict=True):
        if detail:
            details[run["cell"], run["training"]][run["run_id"]] = detail
    return details


def _read_details(services: Services, runs: list[SeriesRun]) -> list[dict[str, Any] | None]:
    details = {}
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        steps: dict[Key, list[StepRow]] = defaultdict(list)
        batch = runs[start : start + _RUNS_AT_ONCE]
        for step in rows_of(services, STEPS, batch):
            steps[step["run_id"], step["training"]].append(step)
        profiles = {(row["run_id"], row["training"]): row for row in rows_of(services, PROFILES, batch)}
        for row in rows_of(services, RESULTS, batch):
            key = (row["run_id"], row["training"])
            details[key] = cells.detail(row, steps[key], profiles.get(key))
    return [details.get((run["run_id"], run["training"])) for run in runs]
