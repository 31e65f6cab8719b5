"""Run an experiment: each cell in a thread, one run after another, until its answer is clear."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from bench_core.config.environment import expand
from bench_core.hashing import short_hash
from bench_core.incidents.findings import Finding
from bench_engine.investigation.alone import alone
from bench_engine.investigation.arm import Watcher
from bench_engine.investigation.plan import Plan, Trial
from bench_engine.investigation.record import Experiment, left_open
from bench_engine.investigation.trial import Requests, run_trial
from bench_engine.launch.plan import expandable_values
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.stages import Stages
from bench_engine.records.ledger import Ledger
from resources.services import Services
from resources.storage import keys

_MOST_AT_ONCE = 32


def run_experiment(plan: Plan, watcher: Watcher) -> Experiment:
    """Run an experiment to its findings. If a process that asked the same today has died, go on where that stopped.

    An interrupt ends its workloads, and is then raised.
    """
    services = Services.of(plan.project)
    store = services.artifacts.store
    requests = _pinned_requests(plan, watcher)
    inputs_hash = _hash_of_inputs(plan, requests)
    question = plan.question
    subject = plan.project.hide_secrets(f"{' '.join(question.selectors)} with {question.change.describe()}")
    experiment = Experiment(subject=subject, gate=question.gate)
    on_waiting = partial(watcher.say, "waiting for the same experiment in another process")
    with alone(services, plan.trials[0].cell, f"try-{inputs_hash}", on_waiting):
        if earlier := left_open(store, inputs_hash):
            experiment.id = earlier
            watcher.say(f"going on with {earlier}, whose process died")
        else:
            watcher.say(f"starting the experiment {experiment.id}")
        experiment.save(store)
        store.write(keys.open_experiment(inputs_hash), [experiment.id.encode()])
        requests = {key: replace(request, experiment=experiment.id) for key, request in requests.items()}
        try:
            experiment.findings = _run_trials(plan, requests, watcher)
        except BaseException as error:
            if not isinstance(error, Exception) and not watcher.is_retried():
                store.delete(keys.open_experiment(inputs_hash))
            raise
        experiment.save(store)
        store.delete(keys.open_experiment(inputs_hash))
    Ledger(services).note_a_change()  # for the report
    return experiment


def _pinned_requests(plan: Plan, watcher: Watcher) -> Requests:
    """Ask once what each tag and each branch stands for, so that a push during the experiment changes no run."""
    ledgers = {"candidate": Ledger(Services.of(plan.changed)), "control": Ledger(Services.of(plan.project))}
    digests: dict[str, str | None] = {}
    requests = {}
    for trial in plan.trials:
        for arm, project in plan.sides(trial).items():
            services = ledgers[arm].services
            cell = services.recipes.resolve(project.cells[trial.cell.key])
            request = LaunchRequest(cell=cell, night=trial.night, purpose="experiment", arm=arm)
            digest = None
            if services.clusters.digest_decides(cell, cell.measured_stage):
                reference = project.image_ref(cell, trial.night)
                digest = digests.get(reference) or Stages(ledgers[arm], request, watcher).pin()
                digests[reference] = digest
            requests[cell.key, arm] = replace(request, image_digest=digest)
    return requests


def _hash_of_inputs(plan: Plan, requests: Requests) -> str:
    runs = [[*key, each.night, each.cell.recipe_hash, each.image_digest] for key, each in requests.items()]
    values = [
        [expand(value) for name in each.cell.stages for value in expandable_values(each.cell, name).values()]
        for each in requests.values()
    ]
    return short_hash([plan.project.settings.environment, plan.question.repeat, runs, values])


def _run_trials(plan: Plan, requests: Requests, watcher: Watcher) -> list[Finding]:
    """Run as many cells at once as their clusters have slots, and those of a sequential suite one at a time."""
    project = plan.project
    turns = {name: threading.Semaphore(each.max_concurrent) for name, each in project.settings.clusters.items()}
    in_sequence = {
        name: threading.Semaphore(1 if s.sequential else _MOST_AT_ONCE) for name, s in project.suites.items()
    }

    def run(trial: Trial) -> list[Finding]:
        cell = trial.cell
        with in_sequence[cell.suite_name], turns[project.cluster_name(cell, cell.measured_stage)]:
            return run_trial(plan, trial, requests, watcher)

    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        futures = [pool.submit(run, trial) for trial in plan.trials]
        watcher.wait_for(futures)
    return [finding for future in futures for finding in future.result()]
