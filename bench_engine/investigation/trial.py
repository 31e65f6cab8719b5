"""One cell's part of an experiment: which side runs next, and what the runs so far show."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bench_core.attempts.attempt import Arm as ArmName
from bench_core.errors import BadInput
from bench_core.incidents.differences import differences
from bench_core.incidents.expectations import unmet_expectations
from bench_core.incidents.findings import Finding, fill_in
from bench_engine.investigation.arm import Arm, Watcher
from bench_engine.investigation.plan import Plan, Trial
from bench_engine.investigation.record import is_called_off
from bench_engine.launch.request import LaunchRequest
from bench_engine.monitoring.breakdowns import add_to_finding
from bench_engine.monitoring.runs import facts_of
from resources.errors import ServiceError
from resources.services import Services

_PAUSE_S = 1.2  # between two runs, so that a launch which waits for the cell or a slot gets its turn

Requests = dict[tuple[str, ArmName], LaunchRequest]  # by cell and side


def run_trial(plan: Plan, trial: Trial, requests: Requests, watcher: Watcher) -> list[Finding]:
    """Run one cell until its answer is clear, and give a finding for each of its trainings."""
    key = trial.cell.key
    arms = []
    for name, project in plan.sides(trial).items():
        request = requests[key, name]
        services = Services.of(project)  # a warehouse's connection belongs to one thread
        services.recipes.keep(request.cell)
        relay = partial(_say_about, watcher.relay, key if name == "candidate" else f"{key} (control)")
        arms.append(Arm(services, request, replace(watcher, relay=relay)))
    experiment_id = requests[key, "candidate"].experiment
    assert experiment_id
    pause_s = 0.0
    try:
        while True:
            for arm in arms:
                arm.catch_up()
            findings = _findings(plan, trial, arms)
            if not (due := _next_arm(plan, trial, arms, findings)):
                break
            watcher.stop.wait(pause_s)
            if is_called_off(services.artifacts.store, experiment_id):
                due.problem = "The experiment was cancelled."
                continue
            began = time.monotonic()
            due.run_once()
            pause_s = min(_PAUSE_S, time.monotonic() - began)
    except (BadInput, ServiceError) as error:
        findings = [Finding(cell=key, against=trial.against, verdict="failed", warnings=[str(error)])]
        findings[0].run_ids = [run.run_id for run in arms[0].runs]
    else:
        _add_differences(Services.of(plan.project), trial, arms, findings)
    for finding in findings:
        finding.experiment = experiment_id
        finding.warnings = [plan.project.hide_secrets(each) for each in (*finding.warnings, *trial.warnings)]
    return findings


def _next_arm(plan: Plan, trial: Trial, arms: Sequence[Arm], findings: Sequence[Finding]) -> Arm | None:
    """Choose the side that runs next, or none. They go ABBA, so that a drift of the hardware favours neither."""
    counts = [len(arm.runs) for arm in arms]
    runs = min(counts)
    if any(arm.problem for arm in arms) or runs >= trial.most_runs:
        return None
    if len(set(counts)) > 1:
        return arms[counts.index(runs)]
    smallest_pct = trial.cell.suite.smallest_slowdown_pct
    limit_pct = plan.question.gate.limit_pct
    unclear = [each for each in findings if each.shift and not each.shift.is_clear(runs, smallest_pct, limit_pct)]
    if trial.against == "history":  # where its noise is unknown, no number of runs would tell
        unclear = [each for each in unclear if each.interval_pct]
    is_loss_in_doubt = runs < 2 and any(each.loss_changed is not False and each.loss_reason for each in findings)
    if runs and not plan.question.repeat and not unclear and not (is_loss_in_doubt and trial.against == "control"):
        return None
    return arms[runs % len(arms)]


def _findings(plan: Plan, trial: Trial, arms: Sequence[Arm]) -> list[Finding]:
    candidate, *controls = arms
    control_results = [row for arm in controls for row in arm.results if row["step_time_s"]]
    trainings = list(dict.fromkeys(row["training"] for row in candidate.results)) or ["main"]
    expected = {row["training"] for row in control_results} if controls else set(trial.usual)
    is_renamed = len(expected) == len(trainings) == 1
    lost = sorted(expected - set(trainings)) if candidate.runs and not is_renamed else []
    findings = []
    for training in (*trainings, *lost):
        finding = Finding(cell=trial.cell.key, training=training, against=trial.against)
        findings.append(finding)
        finding.run_ids = [run.run_id for run in candidate.runs] + list(filter(None, [candidate.failed_run_id]))
        finding.control_run_ids = [run.run_id for arm in controls for run in arm.runs]
        runs = [row for row in candidate.results if row["training"] == training and row["step_time_s"]]
        control = [row for row in control_results if is_renamed or row["training"] == training]
        usual = trial.usual.get(training)
        if not usual and is_renamed and len(trial.usual) == 1:
            (usual,) = trial.usual.values()
        if runs and (control or (usual and not controls)):
            smallest_pct = trial.cell.suite.smallest_slowdown_pct
            fill_in(finding, runs, control, usual, smallest_pct, plan.question.gate.limit_pct)
            finding.warnings += unmet_expectations(trial.cell, runs[-1])
        elif training in lost:
            finding.verdict = "failed"
            finding.warnings.append(f"The {trial.against} has this training, and the changed cell does not run it.")
        elif candidate.runs and not any(arm.problem for arm in arms):
            finding.warnings.append("The other side has no such training." if runs else "It ran, and has no step time.")
        for arm in arms:
            if arm.problem:
                finding.warnings.insert(0, arm.problem)
                finding.is_cut_short = not arm.has_failed
                if arm.has_failed:
                    finding.verdict = "failed"
    return findings


def _add_differences(services: Services, trial: Trial, arms: Sequence[Arm], findings: Sequence[Finding]) -> None:
    for finding in findings:
        sides = [[row for row in arm.results if row["training"] == finding.training] for arm in arms]
        usual = trial.usual.get(finding.training)
        reference = sides[1][-1:] if len(sides) > 1 else [usual.latest] if usual else []
        if not sides[0] or not reference:
            continue
        if finding.shift:
            timed = [[row for row in side if row["step_time_s"]] for side in sides]
            add_to_finding(services, finding, timed[1] if len(sides) > 1 else usual.runs if usual else [], timed[0])
        pair = [reference[0], sides[0][-1]]
        try:
            facts = facts_of(services, [pair])
        except ServiceError as error:
            finding.warnings.append(f"What differs between them is unknown. {error}")
            continue
        before, after = (facts.get((run["run_id"], finding.training)) for run in pair)
        if before and after:
            finding.changed = differences(before, after)


def _say_about(relay: Callable[[str], None], what: str, message: str) -> None:
    relay(f"{what}: {message}")
