import dagster as dg
import pytest

from bench_assets.run_process import mark_worker
from bench_core.errors import BadInput
from jobs import last_valid
from jobs.janitor import fail_dead_runs
from tests.projects import CELL, benchmark


def test_a_run_of_ours_that_never_reached_a_step_is_failed_and_no_other(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    instance, ours = sandbox.instance, {"dagster/partition": CELL}
    runs = [instance.add_run(dg.DagsterRun("job", tags=tags)) for tags in (ours, ours, {})]
    for run in runs:
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "job"), run.run_id)
    mark_worker(instance, runs[1].run_id)
    for retry_timeout_s, first in ((300, "STARTED"), (-1, "FAILURE")):
        monkeypatch.setattr("bench_assets.run_process._FIRST_STEP_S", retry_timeout_s)
        fail_dead_runs(instance, sandbox.services.project)
        assert [instance.get_run_by_id(run.run_id).status.name for run in runs] == [first, "STARTED", "STARTED"]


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
    run = sandbox.instance.add_run(dg.DagsterRun("job", tags={"dagster/partition": CELL}))
    sandbox.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "job"), run.run_id)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("bench_assets.run_process._started", lambda process: "0")  # not the process with that id here
        if processes:
            elsewhere.setattr("bench_assets.run_process._process_space", lambda: processes)
        mark_worker(sandbox.instance, run.run_id)
    fail_dead_runs(sandbox.instance, sandbox.services.project)
    assert sandbox.instance.get_run_by_id(run.run_id).status.name == status
