"""The documented example of a team's own asset, under Dagster's multiprocess executor, with the janitor on."""

import os
import re
import subprocess
import sys

import dagster as dg
import psutil
import pytest

from jobs.build import project_definitions
from jobs.instance import dagster_home
from tests.projects import CELL, REPOSITORY, benchmark, is_running, steps, wait_for

pytestmark = pytest.mark.long

WAITING = f"echo $$ >> pids; until [ -e go ]; do sleep 0.1; done; {steps(5)}"


class Team:
    def __init__(self, sandbox):
        self.sandbox, self.instance, self.requests, self._cursor = sandbox, sandbox.instance, [], None
        self.definitions = project_definitions(sandbox.root)

    def launch(self, selection):
        (example,) = re.findall("```python\n(.*?)```", (REPOSITORY / "docs/dataframes.md").read_text(), re.DOTALL)[-1:]
        code = self.sandbox.write("code/definitions.py", example.replace("/path/to/project", str(self.sandbox.root)))
        command = ["asset", "materialize", "-f", code, "--select", selection, "--partition", CELL]
        home = str(dagster_home(self.sandbox.services.project))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "dagster", *command], cwd=code.parent, env=os.environ | {"DAGSTER_HOME": home}
        )

    def janitor(self):
        """One tick of the real sensor. Returns the status of the run."""
        context = dg.build_sensor_context(self.instance, self._cursor, definitions=self.definitions)
        tick = self.definitions.resolve_sensor_def("janitor").evaluate_tick(context)
        self._cursor = tick.cursor
        self.requests += [each for each in tick.run_requests if each.job_name == "supervise_orphan"]
        return next((run.status.name for run in self.instance.get_runs(ascending=True)), None)


@pytest.fixture
def team(sandbox):
    sandbox.suite(benchmark(WAITING))
    team = Team(sandbox)
    yield team
    sandbox.write("go", "")
    team.process.terminate()
    team.process.wait()


def step_process(sandbox):
    """It started the shepherd, which started the command."""
    (pid,) = wait_for(lambda: sandbox.lines("pids"), 200)
    return psutil.Process(int(pid)).parent().parent()


def test_a_healthy_run_reaches_the_teams_asset_and_the_janitor_leaves_it_alone(sandbox, team):
    sandbox.write("go", "")
    team.launch("*tokens_per_chip")
    seen = set()
    wait_for(lambda: seen.add(team.janitor()) or team.process.poll() is not None, 280)
    assert "STARTED" in seen
    assert "FAILURE" not in seen
    assert team.janitor() == "SUCCESS"
    (run,) = team.instance.get_runs()
    assert (
        len({entry.dagster_event.pid for entry in team.instance.all_logs(run.run_id, dg.DagsterEventType.STEP_START)})
        == 7
    )
    made = team.instance.get_latest_materialization_event(dg.AssetKey("tokens_per_chip")).asset_materialization
    assert made.metadata["tokens_per_s"].value == 32 * 4096 / 2 / 8


def test_a_run_whose_own_process_died_is_failed_only_once_its_step_has_ended(sandbox, team):
    team.launch("training_log")
    step = step_process(sandbox)
    team.process.kill()
    team.process.wait()
    assert team.janitor() == "STARTED"
    step.kill()
    wait_for(lambda: not is_running(step.pid))
    assert team.janitor() == "FAILURE"


def test_a_workload_whose_step_was_killed_is_watched_to_its_end_even_after_its_cell_has_gone(sandbox, team):
    team.launch("training_log")
    step = step_process(sandbox)
    sandbox.suite(benchmark(variant="renamed"))
    team.definitions = project_definitions(sandbox.root)
    step.kill()
    (request,) = wait_for(lambda: team.janitor() and team.requests)
    assert [row["status"] for row in sandbox.json("runs")] == ["running"]
    sandbox.write("go", "")
    team.definitions.resolve_job_def(request.job_name).execute_in_process(request.run_config, team.instance)
    assert [row["status"] for row in sandbox.json("runs")] == ["succeeded"]
    assert len(sandbox.json("results")) == len(sandbox.lines("pids")) == 1
