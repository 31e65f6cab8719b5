"""`bench bisect` as a Dagster job with a form in the Launchpad, and the sensor that runs it for open incidents."""

import time
from dataclasses import asdict
from typing import Literal

import dagster as dg
from pydantic import Field

from bench_assets import tags
from bench_assets.dagster_internals import has_ended_for_good, has_own_pod, is_submitted
from bench_assets.scope import Scope
from bench_core.bisection.symptom import KINDS
from bench_engine.investigation.bisection import unattended
from bench_engine.investigation.bisection.plan import Question, plan_bisection
from bench_engine.investigation.bisection.run import Terms, run_bisection
from bench_engine.maintenance.hosting import require_hosted
from bench_engine.monitoring.state import reading_interval_s
from bench_engine.records.ledger import Ledger
from jobs.experiment import watcher_of
from jobs.one_step import one_step_job
from resources.services import Services

BISECT_JOB = "benchmark_bisect"

_STEP = "find_the_culprit"
_TICK_S = 15
_MOST_LAUNCHES = 3  # of one bisection, while its runs fail
_AGAIN_S = 600
_UNDER_WAY = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


class BisectConfig(dg.Config):
    """What to bisect: an incident, or a cell between two ends."""

    incident: str = Field(default="", description="An incident's id, or a bisection's to go on with it.")
    cell: str = Field(default="", description="In place of an incident, a cell's key. It needs `good` and `bad`.")
    good: str = Field(default="", description="A date, a run id or a commit.")
    bad: str = Field(default="", description="A later one.")
    chip_hours: float | None = Field(default=None, description="The most that all its probes may take.")
    look_for: Literal["auto", "slowdown", "failure", "loss"] = Field(
        default="auto", description="With auto, what the ends show."
    )
    image: str = Field(
        default="", description="The image in which to run commits. By default the latest that the cell ran."
    )
    recipe: bool = Field(default=False, description="The commits are of the Helm recipe, and not of the source.")
    afresh: bool = Field(default=False, description="Do not count the probes of an earlier search.")


def bisect_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `benchmark_bisect`."""
    return one_step_job(scope, BISECT_JOB, _STEP, _bisect, BisectConfig)


def _bisect(context: dg.OpExecutionContext, services: Services) -> None:
    """Find the first bad image or commit. It touches no baseline or partition."""
    config = BisectConfig(**context.op_config)
    instance, project = context.instance, services.project
    watcher = watcher_of(context, project)
    plan = plan_bisection(services, _question(config, is_a_retry=bool(context.run.parent_run_id)), watcher.say)
    if has_own_pod(instance, context.run):
        require_hosted(project, plan.cell)
    is_automatic = tags.BISECTION_DUE in context.run.tags
    if is_automatic:
        Ledger(services).catch_up(watcher.say)  # so that every probe's chip-hours count
    on_its_cluster = {tags.CLUSTER: project.cluster_name(plan.cell, plan.cell.measured_stage)}
    terms = Terms(
        chip_hours=config.chip_hours,
        chip_hours_left=(lambda: unattended.chip_hours_left(services)) if is_automatic else None,
        is_needless=lambda: is_automatic and unattended.has_its_incident_ended(services, plan.bisection.id),
        afresh=config.afresh and not context.run.parent_run_id,
        nights_runs=lambda: instance.get_runs_count(dg.RunsFilter(statuses=_UNDER_WAY, tags=on_its_cluster)),
    )
    instance.add_run_tags(context.run.run_id, {tags.BISECTION: plan.bisection.id})
    budget = project.settings.bisect_chip_hours if is_automatic else config.chip_hours
    watcher.say(f"{plan.describe()} {plan.describe_cost(budget)}")
    answer = run_bisection(services, plan, terms, watcher)
    text = " ".join([answer.summary, *answer.notes])
    watcher.say(text)
    shown = {
        "status": answer.status,
        "answer": dg.MetadataValue.text(text),
        "runs": answer.runs,
        "chip_hours": float(answer.chip_hours),
    }
    link = {"link": dg.MetadataValue.url(answer.link)} if answer.link else {}
    context.add_output_metadata(shown | link | {"details": dg.MetadataValue.json(asdict(answer))})


def _question(config: BisectConfig, is_a_retry: bool) -> Question:
    if bool(config.incident.strip()) == bool(config.cell.strip()):
        raise dg.Failure("Give either `incident`, or `cell` with `good` and `bad`.", allow_retries=False)
    return Question(
        target=config.incident.strip() or config.cell.strip(),
        good=config.good.strip() or None,
        bad=config.bad.strip() or None,
        kind=KINDS.get(config.look_for),
        image=config.image.strip() or None,
        of_recipe=config.recipe,
        afresh=config.afresh and not is_a_retry,
    )


def bisect_sensor(scope: Scope) -> dg.SensorDefinition:
    """Define the sensor `bisect_incidents`."""

    @dg.sensor(
        name=scope.name("bisect_incidents"),
        job_name=scope.name(BISECT_JOB),
        minimum_interval_seconds=max(_TICK_S, reading_interval_s(scope.project)),
        default_status=scope.sensor_status,
    )
    def bisect_incidents(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Bisects each open incident once, one at a time, within `bisect_chip_hours` a day."""
        if not unattended.is_on(scope.project):
            return dg.SensorResult(skip_reason="It needs `environment: prod`, and `bisect_chip_hours` above 0.")
        job = scope.name(BISECT_JOB)
        latest = context.instance.get_run_records(dg.RunsFilter(job_name=job, tags={tags.BISECTION_DUE: "true"}), 1)
        if latest and is_submitted(latest[0].dagster_run) and not has_ended_for_good(context.instance, latest[0]):
            return dg.SensorResult(skip_reason="A bisection is under way.")
        services = Services.of(scope.project)
        launches = {due: _launches(context.instance, job, due) for due in unattended.what_is_due(services)}
        if not (waiting := [due for due, records in launches.items() if _may_launch(records)]):
            return dg.SensorResult(skip_reason="No open incident waits for a bisection.")
        left = unattended.chip_hours_left(services)
        if not (due := next((each for each in waiting if each.chip_hours <= left), None)):
            needs = f"{waiting[0].incident} needs {waiting[0].chip_hours:.4g} chip-hours"
            if waiting[0].chip_hours > scope.project.settings.bisect_chip_hours:
                return dg.SensorResult(
                    skip_reason=f"{needs} for one run. Raise `bisect_chip_hours`, or shorten its timeouts."
                )
            return dg.SensorResult(skip_reason=f"{needs}, and the last 24 hours leave {left:.4g}.")
        request = dg.RunRequest(
            f"{due.bisection} {len(launches[due])}",
            dg.RunConfig(ops={scope.name(_STEP): BisectConfig(incident=due.incident)}),
            tags={tags.BISECTION_DUE: "true", tags.BISECTION: due.bisection},
        )
        return dg.SensorResult([request])

    return bisect_incidents


def _launches(instance: dg.DagsterInstance, job: str, due: unattended.Due) -> list[dg.RunRecord]:
    """List the sensor's runs for a bisection with their retries, newest first."""
    among = dg.RunsFilter(job_name=job, tags={tags.BISECTION_DUE: "true", tags.BISECTION: due.bisection})
    return [each for each in instance.get_run_records(among) if is_submitted(each.dagster_run)]


def _may_launch(records: list[dg.RunRecord]) -> bool:
    """A run that failed, as in an outage, is made again. One that somebody cancelled is not."""
    if not records:
        return True
    launches = sum(not each.dagster_run.parent_run_id for each in records)
    has_failed = records[0].dagster_run.is_failure and time.time() - (records[0].end_time or 0) > _AGAIN_S
    return has_failed and launches < _MOST_LAUNCHES
