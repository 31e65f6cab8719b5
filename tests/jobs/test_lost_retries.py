"""The janitor beside Dagster's real daemon of retries, one round of each at a time."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._core.execution.api import execute_run_iterator
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.execution.plan.resume_retry import ReexecutionStrategy
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import InProcessWorkspaceLoadTarget
from dagster._daemon.auto_run_reexecution.event_log_consumer import EventLogConsumerDaemon

from bench_assets.dagster_internals import children_of
from bench_engine.scheduling.cursor import SensorCursor
from jobs import lost_retries
from jobs.build import build_definitions
from tests.launches import HELD, finish, orphan
from tests.projects import CELL, benchmark

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore:The 'warn' method is deprecated"),  # in Dagster's daemon
]

CODE = """
import dagster as dg
from jobs.build import project_definitions

theirs = dg.job(name="theirs")(lambda: dg.op(name="work")(lambda: None)() and None)
defs = dg.Definitions.merge(project_definitions({root!r}), dg.Definitions(jobs=[theirs]))
"""


class Killed(BaseException):
    pass


def kill():
    raise Killed


class Night:
    """A suite that was due a minute ago."""

    def __init__(self, sandbox, workspace, due):
        self.sandbox, self.instance, self._workspace = sandbox, sandbox.instance, workspace
        self._definitions = build_definitions(sandbox.services)
        self._cursors = {"suite_s": SensorCursor((due - timedelta(minutes=1)).isoformat()).dump()}
        self._location = workspace.create_request_context().code_locations[0]

    def tick(self, name):
        context = dg.build_sensor_context(self.instance, self._cursors.get(name), definitions=self._definitions)
        tick = self._definitions.resolve_sensor_def(name).evaluate_tick(context)
        self._cursors[name] = tick.cursor
        return tick.run_requests

    def open_occasions(self):
        return SensorCursor.load(self._cursors["suite_s"], datetime.now(UTC)).occasions

    def make_retries(self):
        list(EventLogConsumerDaemon().run_iteration(self._workspace))

    def remote(self, job="benchmark"):
        return self._location.get_repository("__repository__").get_full_job(job)

    def worker(self, run):
        """The events of a run's process, which has checked its status and has yet to start it."""
        job = self._location.get_reconstructable_job("__repository__", run.job_name)
        return execute_run_iterator(job, self.instance.get_run_by_id(run.run_id), self.instance)

    def execute(self, run):
        self.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", run.job_name), run.run_id)
        list(self.worker(run))

    def re_execute_steps(self, run):
        """As the UI does for a selection of steps. It copies the run's tags, with those of its retry."""
        tags = self.instance.get_run_by_id(run.run_id).tags
        return self._create(run.job_name, tags=tags, parent_run_id=run.run_id, root_run_id=run.run_id)

    def re_execute(self, run):
        return self.instance.create_reexecuted_run(
            request_context=self._workspace.create_request_context(),
            parent_run=self.instance.get_run_by_id(run.run_id),
            code_location=self._location,
            remote_job=self.remote(),
            strategy=ReexecutionStrategy.ALL_STEPS,
            use_parent_run_tags=True,
        )

    def launch(self, job="benchmark", config=None, **tags):
        """A run that the daemon has taken from its queue."""
        (request,) = self.tick("suite_s")
        return self._create(job, run_config=config, tags=(request.tags if job == "benchmark" else {}) | tags)

    def _create(self, job, **options):
        remote = self.remote(job)
        definition = self._location.get_reconstructable_job("__repository__", job).get_definition()
        return self.instance.create_run_for_job(
            definition,
            status=dg.DagsterRunStatus.STARTING,
            remote_job_origin=remote.get_remote_origin(),
            job_code_origin=remote.get_python_origin(),
            **options,
        )

    def fail(self, run, after_the_event=None, after_the_status=None):
        """Dagster stores the event, then the status, then whether it will retry. Others may act in between."""
        runs = self.instance.run_storage
        store_status = runs.handle_run_event

        def interleaved(*arguments):
            patch.undo()
            if after_the_event:
                after_the_event()
            store_status(*arguments)
            if after_the_status:
                after_the_status()

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(runs, "handle_run_event", interleaved)
            self.instance.report_run_failed(run, "Its machine was restarted.")

    def settle(self):
        for _ in range(3):
            self.tick("janitor")
            self.tick("janitor")
            self.make_retries()
            self.tick("suite_s")

    def outcome(self, run):
        """Its retries' statuses, whether it is marked for one, how often it failed, and the night's misses."""
        return (
            [each.status.name for each in self.instance.get_runs() if each.parent_run_id == run.run_id],
            self.instance.get_run_by_id(run.run_id).tags["dagster/will_retry"],
            len(self.instance.all_logs(run.run_id, dg.DagsterEventType.RUN_FAILURE)),
            [row["cell"] for row in self.sandbox.json("runs") if row["status"] == "missed"],
        )


@pytest.fixture
def night(sandbox):
    due = datetime.now(UTC) - timedelta(minutes=1)
    sandbox.suite(benchmark(), schedule=f"{due.minute} {due.hour} * * *")
    code = sandbox.write("code/location.py", CODE.format(root=str(sandbox.root)))
    origin = InProcessCodeLocationOrigin(LoadableTargetOrigin(python_file=str(code)), location_name="bench")
    with WorkspaceProcessContext(sandbox.instance, InProcessWorkspaceLoadTarget(origin)) as workspace:
        night = Night(sandbox, workspace, due)
        night.make_retries()
        yield night


def test_a_failure_that_the_daemon_read_before_the_runs_status_is_still_retried_once(night):
    night.fail(run := night.launch(), after_the_event=night.make_retries)
    night.make_retries()
    assert night.outcome(run) == ([], "true", 1, []), "Dagster no longer loses this retry"
    night.settle()
    assert night.outcome(run) == (["QUEUED"], "true", 2, [])


def test_a_failure_that_the_daemon_has_yet_to_read_is_left_to_it_however_old(night, monkeypatch):
    monkeypatch.setattr("jobs.lost_retries._WORTH_A_RETRY_S", 0)
    night.fail(run := night.launch())
    night.settle()
    assert night.outcome(run) == (["QUEUED"], "true", 1, [])


@pytest.mark.parametrize(("is_read_early", "reports"), [(False, 1), (True, 2)])
def test_a_night_is_not_missed_when_its_failed_run_has_yet_to_be_marked_for_a_retry(night, is_read_early, reports):
    night.fail(run := night.launch(), after_the_event=is_read_early and night.make_retries, after_the_status=kill)
    night.tick("suite_s")
    night.settle()
    assert night.outcome(run) == (["QUEUED"], "true", reports, [])


def test_a_lost_retry_is_found_however_old_and_after_the_project_has_moved(night, monkeypatch):
    night.fail(run := night.launch(), after_the_event=night.make_retries)
    monkeypatch.setattr("bench_assets.dagster_internals._MARKED_WITHIN", timedelta(minutes=-1))
    monkeypatch.setattr("bench_assets.scope.short_hash", lambda root: "moved")
    night.settle()
    assert night.outcome(run) == (["QUEUED"], "true", 2, [])


def test_a_run_that_somebody_has_re_executed_is_not_retried_or_waited_for(night):
    night.fail(run := night.launch(), after_the_event=night.make_retries)
    night.re_execute(run)
    night.settle()
    assert night.outcome(run) == (["NOT_STARTED"], "false", 1, [])


def test_a_retry_that_was_lost_long_ago_spends_no_chips_and_its_night_is_missed(night, monkeypatch):
    monkeypatch.setattr("jobs.lost_retries._WORTH_A_RETRY_S", 0)
    night.fail(run := night.launch(), after_the_event=night.make_retries)
    night.settle()
    assert night.outcome(run) == ([], "false", 1, [CELL])
    assert "Its machine was restarted." in night.sandbox.json("runs")[0]["message"]


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        ("REQUESTED", (["QUEUED"], "true", 2)),
        ("CANCELING", ([], "false", 1)),
        ("CANCELED", ([], "false", 1)),
        (None, ([], "false", 1)),
    ],
)
def test_a_backfills_run_is_retried_only_while_the_backfill_goes_on(night, status, outcome):
    if status:
        night.instance.add_backfill(PartitionBackfill("b", BulkActionStatus[status], False, {}, time.time()))
    night.fail(run := night.launch(**{"dagster/backfill": "b"}), after_the_event=night.make_retries)
    night.settle()
    assert night.outcome(run)[:3] == outcome


def test_a_run_that_the_daemon_declines_to_retry_is_reported_once_more_and_then_missed(night, monkeypatch):
    night.fail(run := night.launch())
    monkeypatch.setattr("dagster._core.remote_representation.external.RemoteRepository.has_job", lambda *_: False)
    night.settle()
    assert night.outcome(run) == ([], "false", 2, [CELL])


def test_a_retry_that_somebody_deleted_is_not_made_again_or_waited_for(night):
    night.fail(run := night.launch())
    night.make_retries()
    night.instance.delete_run(night.instance.get_runs(limit=1)[0].run_id)
    night.settle()
    assert night.outcome(run) == ([], "false", 1, [CELL])


def test_once_retries_are_turned_off_no_run_waits_for_one(night, monkeypatch):
    night.fail(run := night.launch())
    monkeypatch.setattr(dg.DagsterInstance, "run_retries_enabled", False)
    night.tick("janitor")
    night.tick("suite_s")
    assert night.outcome(run) == ([], "false", 1, [CELL])


def test_another_teams_lost_retry_is_left_alone(night):
    night.fail(run := night.launch("theirs"), after_the_event=night.make_retries)
    night.settle()
    assert night.outcome(run) == ([], "true", 1, [])


def test_a_run_that_starts_after_it_was_failed_and_retried_leaves_the_training_to_its_retry(night):
    late = night.worker(run := night.launch())
    night.fail(run)
    night.make_retries()
    (retry,) = night.instance.get_runs(limit=1)
    list(late)
    night.execute(retry)
    assert [(row["status"], row["dagster_run_id"]) for row in night.sandbox.json("runs")] == [
        ("succeeded", retry.run_id)
    ]


def test_a_re_execution_with_its_parents_tags_trains_and_settles_the_night(night):
    night.fail(run := night.launch())
    night.make_retries()
    night.instance.run_coordinator.cancel_run(night.instance.get_runs(limit=1)[0].run_id)
    night.execute(night.re_execute_steps(run))
    night.settle()
    assert ([row["status"] for row in night.sandbox.json("runs")], night.open_occasions()) == (["succeeded"], [])


def test_another_projects_janitor_does_not_take_off_the_mark_of_a_run_that_was_just_reported(night, monkeypatch):
    def after_the_other_janitor(*arguments):
        monkeypatch.setattr(lost_retries, "children_of", children_of)
        lost_retries.repair_lost_retries(night.instance)
        return children_of(*arguments)

    night.fail(run := night.launch(), after_the_event=night.make_retries)
    monkeypatch.setattr(lost_retries, "children_of", after_the_other_janitor)
    night.settle()
    assert night.outcome(run) == (["QUEUED"], "true", 2, [])


def test_an_experiments_workload_is_watched_when_its_retry_ends_before_adopting_it(night, monkeypatch):
    monkeypatch.setattr("jobs.janitor._SETTLING_S", -2)
    change = {"selectors": [CELL], "env": ["X=1"]}
    run = night.launch("benchmark_experiment", {"ops": {"try_a_change": {"config": change}}})
    night.sandbox.suite(benchmark(HELD), schedule="0 0 1 1 *")
    orphan(night.sandbox)
    try:
        attempts = night.sandbox.services.attempts
        (attempt,) = attempts.open_attempts()
        night.instance.delete_run(attempt.dagster_run_id)  # so that the workload is the experiment's alone
        attempts.save(replace(attempt, dagster_run_id=run.run_id))
        night.fail(run)
        night.make_retries()
        night.instance.run_coordinator.cancel_run(night.instance.get_runs(limit=1)[0].run_id)
        assert night.outcome(run)[:2] == (["CANCELED"], "true")
        assert f"{attempt.run_id} {run.run_id}" in [request.run_key for request in night.tick("janitor")]
    finally:
        finish(night.sandbox)
