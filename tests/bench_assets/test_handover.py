"""What a retry takes from the run before it."""

import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from bench_assets.cell_run import CellRun
from bench_assets.handover import Handover
from bench_assets.scope import Scope
from jobs.build import project_definitions
from tests.projects import CELL, NIGHT, benchmark, kill, steps, wait_for

pytestmark = pytest.mark.long


def retry(sandbox, parent, automatic=True):
    """Makes the run as the daemon does, or as a person's re-execution does."""
    job = project_definitions(sandbox.root).resolve_job_def("benchmark")
    tags = {"dagster/partition": CELL, "bench/night": NIGHT} | ({"dagster/retry_number": "1"} if automatic else {})
    run = sandbox.instance.create_run_for_job(job, tags=tags, parent_run_id=parent, root_run_id=parent)
    return execute_run(InMemoryJob(job), run, sandbox.instance).success


@pytest.mark.parametrize("ending", ["true", "false"])
def test_a_retry_reports_an_outcome_again_and_a_re_execution_runs_again(sandbox, ending):
    sandbox.suite(benchmark(f"echo once >> trainings; {steps(5)}; {ending}"))
    sandbox.materialize()
    assert retry(sandbox, sandbox.dagster_run_id) == (ending == "true")
    assert len(sandbox.lines("trainings")) == 1
    retry(sandbox, sandbox.dagster_run_id, automatic=False)
    assert len(sandbox.lines("trainings")) == 2


@pytest.mark.parametrize("stage", ["convert", "compile", "train"])
def test_a_retry_removes_what_its_run_had_closed_and_not_yet_tidied(sandbox, monkeypatch, stage):
    sandbox.suite(benchmark(**{stage: f'echo once >> starts; echo w > "${{BENCH_CHECKPOINT:-.}}/w"; {steps(5)}'}))
    with monkeypatch.context() as crash:
        crash.setattr("bench_engine.launch.launcher.tidy", lambda *arguments: 1 / 0)
        assert "ZeroDivisionError" in sandbox.materialize()
    services = sandbox.services
    assert len(services.cluster("here").workload_names()) == 1
    assert (retry(sandbox, sandbox.dagster_run_id), sandbox.lines("starts")) == (True, ["once"])
    assert (services.cluster("here").workload_names(), services.attempts.open_attempts()) == (set(), [])


def test_a_retry_does_not_start_again_what_somebody_has_cancelled(sandbox):
    sandbox.suite(benchmark(f"echo once >> trainings; until [ -e go ]; do sleep 0.1; done; {steps(5)}"))
    launch = sandbox.start("run", "s", "--night", NIGHT)
    wait_for(lambda: sandbox.lines("trainings"))
    kill(launch)
    sandbox.json("cancel", "s")
    sandbox.write("go", "")
    (dead,) = sandbox.instance.get_runs()
    assert (retry(sandbox, dead.run_id), len(sandbox.lines("trainings"))) == (False, 1)
    assert (retry(sandbox, dead.run_id, automatic=False), len(sandbox.lines("trainings"))) == (True, 2)


def test_a_retry_never_takes_an_attempt_of_another_recipe_that_its_run_adopted(sandbox, monkeypatch):
    sandbox.suite(benchmark(f"echo old >> trainings; until [ -e go ]; do sleep 0.1; done; {steps(5)}"))
    launch = sandbox.start("run", "s", "--night", NIGHT)
    wait_for(lambda: sandbox.lines("trainings"))
    kill(launch)
    sandbox.write("go", "")
    sandbox.suite(benchmark(f"echo new >> trainings; {steps(5)}"))
    with monkeypatch.context() as crash:
        crash.setattr("bench_engine.launch.launcher.Launcher.launch", lambda self: 1 / 0)
        assert "ZeroDivisionError" in sandbox.materialize()
    assert retry(sandbox, sandbox.dagster_run_id)
    assert sandbox.lines("trainings") == ["old", "new"]


def test_a_project_reads_only_its_own_steps_of_a_shared_run(sandbox):
    sandbox.suite(benchmark())
    job = project_definitions(sandbox.root, "east").resolve_job_def("east_benchmark")
    run = job.execute_in_process(instance=sandbox.instance, partition_key=CELL).dagster_run
    for prefix, stages in (("east", ["train"]), ("west", []), (None, [])):
        assert list(Handover.read(Scope(sandbox.services.project, prefix), sandbox.instance, run).run_ids) == stages


def test_a_retry_takes_the_outcome_of_a_step_that_outlived_its_run(sandbox, monkeypatch):
    sandbox.suite(benchmark(f"echo once >> trainings; until [ -e go ]; do sleep 0.1; done; {steps(5)}"))
    sandbox.start("run", "s", "--night", NIGHT)
    wait_for(lambda: sandbox.lines("trainings"))
    monkeypatch.setattr(
        CellRun, "say", lambda self, news: "waiting for another launch" in news and sandbox.write("go", "")
    )
    assert retry(sandbox, sandbox.instance.get_runs()[0].run_id)
    assert sandbox.lines("trainings") == ["once"]
