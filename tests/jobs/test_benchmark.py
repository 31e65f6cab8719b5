"""The real sensors on a real instance, with a clock of our own. The test plays the daemon's part."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from bench_assets.scope import Scope
from bench_core.config.suite_file import Suite
from bench_engine.scheduling.cron import cron_times
from jobs.benchmark import BENCHMARK_JOB, suite_sensors
from jobs.build import build_definitions
from tests.projects import benchmark
from tests.servers import Registry

STABLE, NIGHTLY = (f"llama2-7b/h100-8/{image}" for image in ("stable", "nightly"))


class Daemon:
    def __init__(self, sandbox, now):
        self.instance, self.now, self.cursor = dg.DagsterInstance.ephemeral(), datetime.fromisoformat(now), None
        self.defs = build_definitions(services := sandbox.services)
        (self.sensor,) = suite_sensors(Scope(services.project), lambda: self.now)
        self.tick()

    def tick(self, status="SUCCESS", dies=False, **later):
        """Returns the tags of the runs that it makes. With `dies`, it makes one, and forgets the tick."""
        self.now += timedelta(**later)
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=self.defs)
        result = self.sensor.evaluate_tick(context)
        self.cursor, self.said = self.cursor if dies else result.cursor, result.skip_message
        made = [request.tags for request in result.run_requests[: 1 if dies else None]]
        for tags in made:
            self.instance.add_run(dg.DagsterRun(BENCHMARK_JOB, tags=tags, status=dg.DagsterRunStatus[status]))
        return made

    def cells(self, *status, **later):
        return [tags["dagster/partition"] for tags in self.tick(*status, **later)]


@pytest.fixture
def registry(sandbox):
    with Registry() as server:
        sandbox.configure(images={name: f"{server.host}/{name}:{{date}}" for name in ("stable", "nightly")})
        yield server


def test_thirty_nights_account_for_every_cell_and_night_once(sandbox, registry):
    """New York's clocks skip 02:30 on 8 March."""
    sweep = benchmark(images=["stable", "nightly"], sweep={"N": [1, 2]})
    sandbox.suite(sweep, schedule="30 2 * * *", timezone="America/New_York", image_deadline="4h")
    nights = [date(2026, 2, 25) + timedelta(days) for days in range(30)]
    arrivals = {f"{name}:{night}": f"{night}T03" for night in nights for name in ("stable", "nightly")}
    arrivals |= {"nightly:2026-02-27": "2026-02-27T10", "nightly:2026-03-20": "2026-03-20T09"}  # late
    arrivals |= {"nightly:2026-03-02": "2026-03-02T15", "stable:2026-03-17": "9", "nightly:2026-03-17": "9"}
    daemon, runs = Daemon(sandbox, "2026-02-25T00:00Z"), []
    while (hour := daemon.now.isoformat()[:13]) < "2026-03-26T20":
        registry.images = {image: image for image, arrival in arrivals.items() if arrival <= hour}
        if "2026-03-10T05" <= hour < "2026-03-13T18":  # downtime, which ends past that night's deadline
            daemon.now += timedelta(minutes=40)
        else:
            runs += [(daemon.now, tags) for tags in daemon.tick(minutes=40, dies=hour.endswith("5T07"))]

    ran = Counter((tags["dagster/partition"], tags["bench/night"]) for _, tags in runs)
    missed = Counter((row["cell"], row["night"]) for row in sandbox.json("runs") if row["status"] == "missed")
    assert ran + missed == {(cell, str(night)): 1 for cell in sandbox.services.project.cells for night in nights}
    assert {(night[5:], cell.split("/")[2]) for cell, night in missed} == {("03-02", "nightly")} | {
        (night, image) for night in ("03-10", "03-11", "03-12", "03-17") for image in ("stable", "nightly")
    }
    assert all(tags["bench/image_digest"].startswith("sha256:") for _, tags in runs)
    due = {tags["bench/night"][5:]: tags["bench/trigger"][11:16] for _, tags in runs}
    assert [due[night] for night in ("03-07", "03-08", "03-09")] == ["07:30", "07:00", "06:30"]
    assert "has no nightly:2026-03-02" in sandbox.json("runs")[0]["message"]
    assert {each["failure"] for each in sandbox.json("incidents")} == {"missed"}


def test_a_time_that_the_clocks_repeat_comes_once():
    suite = Suite.model_validate(
        {"schedule": "30 1 * * *", "timezone": "America/New_York", "benchmarks": [benchmark()]}
    )
    after = [datetime(2026, 11, 1, hour, minute, tzinfo=UTC) for hour, minute in ((5, 0), (5, 30), (6, 10))]
    assert [f"{next(cron_times(suite, each)):%d %H:%M}" for each in after] == ["01 05:30", "02 06:30", "02 06:30"]


def test_a_long_downtime_launches_the_current_time_first_and_misses_each_other_once(sandbox):
    sandbox.suite(benchmark(), schedule="* * * * *")
    daemon = Daemon(sandbox, "2026-03-01T00:00:30Z")
    assert [tags["bench/trigger"] for tags in daemon.tick(hours=2)] == ["2026-03-01T02:00:00+00:00"]
    assert [daemon.cells(seconds=5) for _ in range(4)] == [[]] * 4
    assert len({row["trigger"] for row in sandbox.json("runs")}) == len(sandbox.json("runs")) == 119


def test_a_sequential_suite_keeps_its_order_and_a_failure_holds_nothing_back(sandbox, registry):
    sandbox.suite(benchmark(images=["stable", "nightly"]), schedule="0 1 * * *", sequential=True)
    daemon, registry.images = Daemon(sandbox, "2026-03-01T00:00Z"), {"nightly:2026-03-01": "n"}
    assert (daemon.cells(hours=1), "has no stable:2026-03-01" in daemon.said) == ([], True)
    registry.images["stable:2026-03-01"] = "s"
    assert (daemon.cells("STARTED", minutes=1), daemon.cells(minutes=1)) == ([STABLE], [])
    daemon.instance.report_run_failed(daemon.instance.get_runs()[0])
    assert (daemon.cells(minutes=1), daemon.cells(minutes=1)) == ([NIGHTLY], [])
    (row,) = sandbox.json("runs")
    assert (row["cell"], row["status"], "failed before a workload started" in row["message"]) == (
        STABLE,
        "missed",
        True,
    )


def test_each_new_digest_runs_its_cells_once(sandbox, registry):
    sandbox.suite(benchmark(images=["stable", "nightly"]), on_new_digest="nightly")
    registry.images = {"nightly:2026-03-01": "first"}
    daemon = Daemon(sandbox, "2026-03-01T00:00Z")
    assert daemon.cells(minutes=5) == []
    for content in ("second", "third"):
        registry.images["nightly:2026-03-01"] = content
        assert (daemon.cells(minutes=5), daemon.cells(minutes=5)) == ([NIGHTLY], [])
    assert len({run.tags["bench/image_digest"] for run in daemon.instance.get_runs()}) == 2


def test_the_registry_is_asked_once_for_each_image(sandbox, registry):
    sandbox.suite(benchmark(images=["stable", "nightly"], sweep={"N": list(range(20))}), schedule="0 1 * * *")
    daemon, registry.images = Daemon(sandbox, "2026-03-01T00:00Z"), {"stable:2026-03-01": "s"}
    assert (len(daemon.cells(hours=1)), daemon.cells(seconds=10), len(registry.requests)) == (20, [], 2)


def test_sensors_run_by_default_only_in_prod(sandbox):
    sandbox.suite(benchmark(), schedule="@daily", name="a-b")
    sandbox.suite(benchmark(variant="manual"))
    for environment, status in (("dev", "STOPPED"), ("prod", "RUNNING")):
        sandbox.configure(environment=environment)
        found = {sensor.name: sensor.default_status.name for sensor in build_definitions(sandbox.services).sensors}
        names = ("suite_a_b", "confirm", "watch", "bisect_incidents", "refresh_report", "report_after_backfill")
        assert found == dict.fromkeys((*names, "janitor"), status)


@pytest.mark.parametrize("arrival_s", range(60, 120, 20))
def test_a_digest_that_the_schedule_awaits_runs_once(sandbox, registry, arrival_s):
    sandbox.suite(benchmark(images="nightly"), schedule="0 1 * * *", on_new_digest="nightly")
    daemon, launched = Daemon(sandbox, "2026-03-01T00:59:40Z"), []
    for second in range(0, 300, 10):
        registry.images = {"nightly:2026-03-01": "n"} if second >= arrival_s else {}
        launched += daemon.cells(seconds=10)
    assert launched == [NIGHTLY]


def test_one_error_of_the_registry_after_downtime_loses_no_night(sandbox, registry):
    sandbox.suite(benchmark(images="nightly"), schedule="0 1 * * *")
    daemon, registry.images = Daemon(sandbox, "2026-03-01T00:00Z"), {"nightly:2026-03-01": "n"}
    registry.fault = lambda method: 503
    assert daemon.cells(hours=12) == []
    registry.fault = lambda method: None
    assert (daemon.cells(minutes=1), sandbox.json("runs")) == ([NIGHTLY], [])


def test_a_run_that_has_ended_and_is_deleted_is_not_launched_again(sandbox):
    sandbox.suite(benchmark(sweep={"N": [1, 2]}), schedule="0 1 * * *", sequential=True)
    daemon = Daemon(sandbox, "2026-03-01T00:00Z")
    assert (len(daemon.cells(hours=1)), len(daemon.cells("STARTED", minutes=1))) == (1, 1)
    daemon.instance.delete_run(daemon.instance.get_runs()[-1].run_id)
    assert (daemon.cells(minutes=1), sandbox.json("runs")) == ([], [])
