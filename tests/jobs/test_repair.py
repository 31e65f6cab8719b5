"""The janitor, on real runs."""

import os

import dagster as dg
import pytest
from dagster_k8s import k8s_job_executor

from bench_assets.run_process import mark_processes
from bench_assets.scope import Scope
from bench_core.errors import BadInput
from jobs import last_valid
from jobs.build import build_definitions
from jobs.dead_runs import fail_dead_runs
from tests.projects import CELL, benchmark


def started(sandbox, job, **options):
    """A run of this job that this process has started, and that has reached no step."""
    run = sandbox.instance.create_run_for_job(job, **options)
    event = dg.DagsterEvent("PIPELINE_START", job.name, pid=os.getpid())
    sandbox.instance.report_dagster_event(event, run.run_id)
    return run.run_id


def ours(sandbox, executor=dg.in_process_executor):
    job = build_definitions(sandbox.services).resolve_job_def("benchmark").with_executor_def(executor)
    return started(sandbox, job, tags={"dagster/partition": CELL})


def theirs(sandbox, name, **options):
    return started(sandbox, dg.job(name=name)(lambda: dg.op(name="work")(lambda: None)() and None), **options)


def swept(sandbox, *run_ids):
    fail_dead_runs(sandbox.instance, Scope(sandbox.services.project))
    return [sandbox.instance.get_run_by_id(run_id).status.name for run_id in run_ids]


def test_a_run_of_ours_that_never_reached_a_step_is_failed_and_no_other(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    runs = [ours(sandbox), ours(sandbox), theirs(sandbox, "job")]
    mark_processes(sandbox.instance, runs[1], "recipe")
    for first_step_s, first in ((300, "STARTED"), (-1, "FAILURE")):
        monkeypatch.setattr("jobs.dead_runs._FIRST_STEP_S", first_step_s)
        assert swept(sandbox, *runs) == [first, "STARTED", "STARTED"]


@pytest.mark.parametrize(
    ("name", "tags"),
    [("write_report", {}), ("incidents", {}), ("tidy_up", {}), ("benchmark", {"dagster/partition": CELL})],
)
def test_another_teams_run_is_left_alone_whatever_its_name_and_partition(sandbox, monkeypatch, name, tags):
    sandbox.suite(benchmark())
    monkeypatch.setattr("jobs.dead_runs._FIRST_STEP_S", -1)
    assert swept(sandbox, theirs(sandbox, name, tags=tags)) == ["STARTED"]


@pytest.mark.parametrize(
    ("executor", "status"),
    [
        (dg.in_process_executor, "FAILURE"),
        (dg.multiprocess_executor, "FAILURE"),
        (dg.multi_or_in_process_executor, "FAILURE"),
        (k8s_job_executor, "STARTED"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_run_that_died_as_its_first_step_began_is_failed_unless_steps_run_on_other_machines(
    sandbox, monkeypatch, executor, status
):
    sandbox.suite(benchmark())
    run_id = ours(sandbox, executor)
    sandbox.instance.report_dagster_event(dg.DagsterEvent("STEP_START", "benchmark", step_key="recipe"), run_id)
    assert swept(sandbox, run_id) == ["STARTED"]
    monkeypatch.setattr("jobs.dead_runs._FIRST_STEP_S", -1)
    assert swept(sandbox, run_id) == [status]


def test_under_bench_ui_a_typo_in_one_suite_leaves_the_last_valid_project(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    copies = last_valid.keep_copies(sandbox.services.project)
    sandbox.write("suites/other.yaml", "benchmarks: [")
    with pytest.raises(BadInput):
        last_valid.load_project(sandbox.root)
    monkeypatch.setenv(last_valid.VARIABLE, str(copies))
    project = last_valid.load_project(sandbox.root)
    assert (list(project.cells), project.root) == ([CELL], sandbox.root)


@pytest.mark.parametrize(("processes", "status"), [(None, "FAILURE"), ("pid:[1]", "STARTED")], ids=["ours", "a pod's"])
def test_a_worker_is_looked_for_only_among_the_processes_that_we_can_see(sandbox, monkeypatch, processes, status):
    """A pod on the host's network has the host's name, and process ids of its own."""
    sandbox.suite(benchmark())
    run_id = ours(sandbox)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("bench_assets.run_process._started", lambda process: "0")  # not the process with that id here
        if processes:
            elsewhere.setattr("bench_assets.run_process._process_space", lambda: processes)
        mark_processes(sandbox.instance, run_id, "recipe")
    assert swept(sandbox, run_id) == [status]
