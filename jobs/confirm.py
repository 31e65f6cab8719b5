"""Run a suspect again on the same digest, so that a slowdown is confirmed or cleared tonight."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import dagster as dg

from bench_assets.cell_run import TRIGGER_TAG
from bench_core.incidents.blame import Cause
from bench_core.incidents.series import MOST_RERUNS
from bench_core.project import Project
from bench_engine.launch.cost import costs
from bench_engine.launch.request import LaunchRequest
from bench_engine.monitoring.history import History
from bench_engine.records.ledger import Ledger
from jobs.benchmark import RETRY_TIMEOUT_S, default_status, run_request
from resources.services import Services

_TICK_S, _HISTORY, _RECENT = 30, timedelta(days=90), timedelta(days=2)
_KIND_TAG, _SUSPECT_TAG, _RESERVED_TAG = "bench/confirmation", "bench/suspect", "bench/reserved_chip_hours"


def confirm_sensor(project: Project, job_name: str) -> dg.SensorDefinition:
    @dg.sensor(
        name="confirm", job_name=job_name, minimum_interval_seconds=_TICK_S, default_status=default_status(project)
    )
    def confirm(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Runs one cell of each suspect slowdown again, within `confirm_chip_hours` a day."""
        services, now = Services.of(project, RETRY_TIMEOUT_S), datetime.now(UTC)
        if (state := f"{Ledger(services).version()} {now.date()}") == context.cursor:
            return dg.SensorResult(skip_reason="No new rows.")
        earlier = context.instance.get_run_records(
            dg.RunsFilter(tags={_KIND_TAG: "true"}, created_after=now - 2 * _RECENT)
        )
        if any(not each.dagster_run.is_finished for each in earlier):
            return dg.SensorResult(skip_reason="A confirmation is under way.")
        today = (
            each.dagster_run for each in earlier if each.create_timestamp.replace(tzinfo=UTC) > now - timedelta(days=1)
        )
        left = project.settings.confirm_chip_hours - sum(
            float(run.tags[_RESERVED_TAG]) for run in today if not run.parent_run_id
        )
        done = {each.dagster_run.tags[TRIGGER_TAG] for each in earlier}
        tried = Counter(each.dagster_run.tags[_SUSPECT_TAG] for each in earlier if not each.dagster_run.parent_run_id)
        history, requests, skipped = (
            History(services, True, nights=(str((now - _HISTORY).date()), "9999-12-31")),
            [],
            [],
        )
        for incident, cause in sorted(history.slowdowns, key=lambda pair: -(pair[0].change_pct or 0)):
            found = _reruns(history, cause, done) if incident.status == "suspect" else ()
            if options := [option for option in found if tried[_suspect(cause, option[1])] < MOST_RERUNS]:
                cost, due = min(options, key=lambda option: option[0])
                if cost > left:
                    skipped.append(
                        f"{due.cell.key} could take {cost:.4g} chip-hours, and {left:.4g} are left for today."
                    )
                    continue
                left, request = left - cost, run_request(due)
                tags = {_KIND_TAG: "true", _SUSPECT_TAG: _suspect(cause, due), _RESERVED_TAG: str(cost)}
                requests.append(request.with_replaced_attrs(tags={**request.tags, **tags}))
        return dg.SensorResult(requests, None if requests else " ".join(skipped) or "Nothing is suspect.", state)

    return confirm


def _suspect(cause: Cause, due: LaunchRequest) -> str:
    """A name that stays the same while its cells are cleared one by one, as its id would not."""
    return f"{due.night} {cause.culprit or due.cell.image}"


def _reruns(history: History, cause: Cause, done: set[str]) -> Iterator[tuple[float, LaunchRequest]]:
    """Those that would repeat a recent slow run of ours exactly, each with its worst cost."""
    services = history.services
    for episode in (each for each in cause.episodes if each.wants_a_rerun):
        cell, last = services.recipes.resolve_if_possible(history.cells[episode.series.cell]), episode.runs[-1]
        is_pinned = last["image_digest"] or services.project.cluster_settings(cell, "train").kind == "local"
        is_recent = last["night"] >= str(history.today - _RECENT)
        if last["cluster"] and is_pinned and is_recent and last["recipe_hash"] == cell.recipe_hash:
            due = LaunchRequest(
                cell=cell, night=last["night"], trigger=f"confirm {last['run_id']}", image_digest=last["image_digest"]
            )
            if due.trigger not in done and not history.quarantine.holding(cell.key, cell.suite_name, history.today):
                yield costs(services.project, [(cell, due.night)], [])[0].worst_chip_hours, due
