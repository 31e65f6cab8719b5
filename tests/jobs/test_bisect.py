"""The job `benchmark_bisect`, its sensor, and the messages that follow."""

import shutil
import threading

import dagster as dg
import pytest

from bench_assets import tags
from jobs.build import build_definitions
from tests.projects import CELL, FIXTURES, wait_for
from tests.sources import SLOW, TRAINER, Code, store_an_incident, trainer

pytestmark = pytest.mark.long

HOSTILE = "<!channel> @everyone ``` <b>$(touch x)</b> fixes #1 \x1b[31m"


@pytest.fixture
def commits(story):
    story.sandbox.suite(trainer(), owner="@team")
    allow(story, 10)
    made = Code(story.sandbox.root / "code").history(8, {6: SLOW}, subjects={6: HOSTILE})
    store_an_incident(story.sandbox, made[0], made[8])
    return made


def allow(story, chip_hours, environment="prod"):
    story.sandbox.configure(
        environment=environment, images=story.images, notifiers=story.notifiers, bisect_chip_hours=chip_hours
    )


def execute(sandbox, job, run_config=None, run_tags=None):
    definition = build_definitions(sandbox.services).resolve_job_def(job)
    return definition.execute_in_process(run_config, sandbox.instance, tags=run_tags, raise_on_error=False)


def tick(sandbox):
    """Plays the daemon: the job `incidents`, a tick of the sensor, and any run that it asks for."""
    assert execute(sandbox, "incidents").success
    defs = build_definitions(sandbox.services)
    result = defs.resolve_sensor_def("bisect_incidents").evaluate_tick(
        dg.build_sensor_context(sandbox.instance, definitions=defs)
    )
    for request in result.run_requests:
        assert execute(sandbox, "benchmark_bisect", request.run_config, request.tags).success
    return result


def texts(story):
    return [body["text"] for _, _, body in story.slack.requests]


def test_an_open_incident_is_bisected_once_and_its_culprit_follows_the_page_once(story, commits):
    assert [len(tick(story.sandbox).run_requests) for _ in range(3)] == [1, 0, 0]
    page, follow_up = texts(story)
    link = f"https://github.com/o/trainer/commit/{commits[6]}"
    assert ("10.0% slower" in page, "first bad" in page) == (True, False)
    assert follow_up.startswith(f'`The first bad commit is {commits[6][:7]} "&lt;!channel&gt; @\u200beveryone ')
    assert ("confidence of 99" in follow_up, f"<{link}|The code>" in follow_up, "team" in follow_up) == (
        True,
        True,
        False,
    )
    (issue,) = story.github.issues
    assert (commits[6][:7] in issue["body"], f"]({link})" in issue["body"], story.github.comments) == (True, True, [])
    for text in (page, follow_up, issue["body"]):
        assert (text.count("```"), "@everyone" in text, "\x1b" in text) == (2, False, False)
    assert list(story.sandbox.root.rglob("x")) == []


def test_a_follow_up_that_could_not_be_sent_is_sent_later(story, commits):
    tick(story.sandbox)
    story.slack.fault = lambda method: 400
    assert not execute(story.sandbox, "incidents").success
    story.slack.fault = lambda method: None
    assert [len(story.tell()) for _ in range(2)] == [1, 0]


def test_a_culprit_that_is_known_before_the_page_needs_no_follow_up(story, commits):
    story.sandbox.json("bisect", story.sandbox.json("incidents")[0]["id"])
    assert tick(story.sandbox).run_requests == tick(story.sandbox).run_requests == []
    (page,) = texts(story)
    assert "The first bad commit" in page


def test_a_search_that_clears_the_code_says_so_once(story, commits):
    story.sandbox.write("today.sh", SLOW)
    assert [len(tick(story.sandbox).run_requests) for _ in range(3)] == [1, 0, 0]
    assert ["not in the code" in each for each in texts(story)] == [False, True]


@pytest.mark.parametrize(
    ("chip_hours", "environment", "words"),
    [(0, "prod", "It needs"), (10, "dev", "It needs"), (0.1, "prod", "needs 0.1333")],
)
def test_nothing_is_launched_outside_prod_or_beyond_the_budget(story, commits, chip_hours, environment, words):
    allow(story, chip_hours, environment)
    assert words in tick(story.sandbox).skip_message


def test_a_persons_try_that_made_no_run_leaves_the_incident_to_the_sensor(story, commits):
    assert story.sandbox.invoke("bisect", story.sandbox.json("incidents")[0]["id"], "--chip-hours", 0).exit_code == 1
    assert len(tick(story.sandbox).run_requests) == 1


def test_a_cell_in_quarantine_is_not_bisected(story, commits):
    story.sandbox.write("quarantine.yaml", f"quarantine: [{{cells: {CELL}, owner: o, reason: r, expires: 2099-01-01}}]")
    assert tick(story.sandbox).run_requests == []


def test_the_days_chip_hours_are_shared_by_all_incidents_and_a_person_can_go_on(story, commits):
    sandbox = story.sandbox
    sandbox.suite(trainer(f"sleep 0.5; {TRAINER}", timeout="10s"), trainer(timeout="10s", images="other"))
    store_an_incident(sandbox, commits[0], commits[8], cell=CELL.replace("host", "other"), seconds=2, steps=2)
    allow(story, budget := 8 * 10.01 / 3600)
    assert [len(tick(sandbox).run_requests) for _ in range(3)] == [1, 0, 0]
    assert 0 < sum(row["chip_hours"] for row in sandbox.json("runs") if row["purpose"] == "probe") <= budget
    assert sum("--chip-hours" in each for each in texts(story)) == 1
    slowdown = next(each for each in sandbox.json("incidents") if each["kind"] == "slowdown")
    assert sandbox.json("bisect", slowdown["id"])["culprit"] == commits[6]
    assert (len(story.tell()), "The first bad commit is" in story.texts[0]) == (1, True)


def test_the_job_waits_while_the_nights_runs_are_queued(story, commits):
    sandbox = story.sandbox
    instance = sandbox.instance
    queued = dg.DagsterRun("benchmark", status=dg.DagsterRunStatus.STARTED, tags={tags.CLUSTER: "here"})
    instance.add_run(queued)
    config = {"ops": {"find_the_culprit": {"config": {"cell": CELL, "good": commits[0], "bad": commits[8]}}}}
    seen = []

    def end_the_night():
        (run,) = wait_for(lambda: instance.get_runs(dg.RunsFilter(job_name="benchmark_bisect")))
        wait_for(lambda: any("waiting behind" in each.user_message for each in instance.all_logs(run.run_id)))
        seen.append(sandbox.lines("probed"))
        instance.report_run_failed(queued)

    (thread := threading.Thread(target=end_the_night)).start()
    result = execute(sandbox, "benchmark_bisect", config)
    thread.join()
    (output,) = (each for each in result.all_events if each.is_successful_output)
    assert (seen, output.step_output_data.metadata["details"].value["culprit"]) == ([[]], commits[6])
    assert result.get_asset_materialization_events() == []


def test_a_frozen_bisection_opens_and_its_follow_up_is_not_sent_again(story):
    sandbox = story.sandbox
    stored = FIXTURES / "bisection-1"
    shutil.copytree(stored / "artifacts", sandbox.root / ".bench/artifacts")
    shutil.copytree(stored / "suites", sandbox.root / "suites", dirs_exist_ok=True)
    (incident,) = sandbox.json("incidents")
    answer = incident["bisection"]
    assert (incident["status"], answer["status"], answer["subject"], answer["runs"]) == ("open", "found", "Change 2", 4)
    assert sandbox.json("explain", answer["id"]) == [answer]
    assert [row["purpose"] for row in sandbox.json("runs", answer["id"])] == ["probe"] * 4
    assert story.tell() == []


def test_it_stops_once_its_incident_has_ended(story, commits):
    sandbox = story.sandbox
    sandbox.write("today.sh", 'if [ "$(wc -l < probed)" = 3 ]; then until [ -e go ]; do sleep 0.1; done; fi')
    searching = threading.Thread(target=tick, args=[sandbox])
    searching.start()
    wait_for(lambda: len(sandbox.lines("probed")) == 3)
    assert sandbox.invoke("accept", sandbox.json("incidents")[0]["id"], "--reason", "wanted").exit_code == 0
    assert execute(sandbox, "incidents").success
    sandbox.write("go", "")
    searching.join()
    answer = sandbox.json("incidents", "--all")[0]["bisection"]
    assert (answer["runs"], answer["notes"][-1].startswith("Its incident has ended")) == (3, True)
