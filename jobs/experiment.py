"""`bench try` as a Dagster job, with a form in the Launchpad."""

from typing import Any, Literal

import dagster as dg
from pydantic import Field

from bench_assets import tags
from bench_assets.dagster_internals import has_own_pod, has_retries_left
from bench_assets.scope import Scope
from bench_core.change import Change
from bench_core.incidents.finding_text import change_text, loss_text, markdown, name_of
from bench_core.incidents.gate import Gate, parse_limit
from bench_core.project import Project
from bench_engine.investigation.arm import Watcher
from bench_engine.investigation.experiment import run_experiment
from bench_engine.investigation.plan import Question, plan_experiment
from bench_engine.maintenance.hosting import require_hosted
from jobs.one_step import one_step_job
from resources.services import Services

EXPERIMENT_JOB = "benchmark_experiment"


class ExperimentConfig(dg.Config):
    """Which cells to run, with what change."""

    selectors: list[str] = Field([], description="Suites, keys of cells, or globs over keys.")
    image: str = Field("", description="Another image: a reference, or a name from bench.yaml.")
    env: list[str] = Field([], description="Variables, each as NAME=VALUE, or NAME+=VALUE to append.")
    set: list[str] = Field([], description="Values of a Helm recipe, each as KEY=VALUE.")
    ref: str = Field("", description="Another commit, tag or branch of a Helm recipe.")
    repeat: int = Field(0, description="How many runs. With 0, until the answer is clear.")
    against: Literal["auto", "history", "control"] = Field("auto", description="With auto, the history if it can tell.")
    fail_if_slower: str = Field("", description="Such as 2%. The run then fails if it is slower, or its loss changes.")
    allow_loss_change: bool = Field(False, description="A changed loss does not fail the run.")


def experiment_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `benchmark_experiment`."""
    return one_step_job(scope, EXPERIMENT_JOB, "try_a_change", _try_a_change, ExperimentConfig)


def _try_a_change(context: dg.OpExecutionContext, services: Services) -> None:
    """Run cells with a change, and say whether they are slower. It touches no baseline, incident or partition."""
    question = _question(ExperimentConfig(**context.op_config))
    instance = context.instance

    watcher = watcher_of(context, services.project)
    say = watcher.say
    plan = plan_experiment(services, question, say)
    if has_own_pod(instance, context.run):
        for trial in plan.trials:
            require_hosted(services.project, trial.cell)
    plan.check()
    say(plan.describe_cost())
    experiment = run_experiment(plan, watcher)
    findings = experiment.findings or []
    instance.add_run_tags(context.run.run_id, {tags.EXPERIMENT: experiment.id})
    for each in findings:
        loss = loss_text(each.loss_changed)
        say(f"{name_of(each)}: {each.verdict}, {change_text(each)}; loss {loss}. {' '.join(each.warnings)}")
    headline = question.gate.headline(findings)
    report = dg.MetadataValue.md(markdown(findings, question.gate, experiment.subject))
    shown: dict[str, dg.MetadataValue[Any]] = {"verdict": dg.MetadataValue.text(headline), "report": report}
    if any(map(question.gate.objection, findings)):
        raise dg.Failure(headline, shown, allow_retries=False)
    context.add_output_metadata(shown)


def watcher_of(context: dg.OpExecutionContext, project: Project) -> Watcher:
    """Make the observer of an investigation that a run makes. It leaves the workloads for any retry of that run."""

    def say(message: str) -> None:
        context.log.info(project.hide_secrets(message))

    def is_retried() -> bool:
        run = context.instance.get_run_by_id(context.run.run_id) or context.run
        return run.status != dg.DagsterRunStatus.CANCELING and has_retries_left(context.instance, run)

    return Watcher(context.run.run_id, say, is_retried=is_retried)


def _question(config: ExperimentConfig) -> Question:
    return Question(
        selectors=config.selectors,
        change=Change(image=config.image.strip() or None, env=config.env, set=config.set, ref=config.ref or None),
        repeat=config.repeat or None,
        against=None if config.against == "auto" else config.against,
        gate=Gate(parse_limit(config.fail_if_slower) if config.fail_if_slower else None, config.allow_loss_change),
    )
