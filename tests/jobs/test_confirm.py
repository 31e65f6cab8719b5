"""Running a suspect again."""

import json
from datetime import UTC, date, datetime

import dagster as dg
import pytest

from jobs.build import build_definitions
from tests.bench_engine.monitoring.test_slowdowns import IMAGES, NIGHTLY, store
from tests.projects import benchmark

pytestmark = pytest.mark.long

AT_PACE = 'for i in 0 1 2 3 4; do echo "{\\"step\\": $i, \\"step_time_s\\": $(cat pace), \\"loss\\": 2.5}"; done'


def evaluate(sandbox, cursor=None):
    defs = build_definitions(sandbox.services)
    context = dg.build_sensor_context(sandbox.instance, cursor, definitions=defs)
    return defs.resolve_sensor_def("confirm").evaluate_tick(context)


def plan(sandbox, request):
    job = build_definitions(sandbox.services).resolve_job_def(request.job_name)
    return job.execute_in_process(instance=sandbox.instance, tags=request.tags, raise_on_error=False)


def tick(sandbox):
    """Plays the daemon: a tick, the plan that it asks for, and the tick that launches what was planned."""
    (request,) = evaluate(sandbox, getattr(sandbox, "cursor", None)).run_requests
    assert plan(sandbox, request).success
    result = evaluate(sandbox, getattr(sandbox, "cursor", None))
    sandbox.cursor = result.cursor
    return result


def test_a_tick_reads_no_rows_and_no_recipe(sandbox, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("this is too slow for a tick")

    def quick_tick(cursor=None):
        with monkeypatch.context() as during:
            during.setattr("resources.warehouse.sqlite.SqliteWarehouse.rows", refuse)
            during.setattr("resources.warehouse.sqlite.SqliteWarehouse.columnar", refuse)
            during.setattr("resources.helm.recipes.Recipes.resolve", refuse)
            return evaluate(sandbox, cursor)

    sandbox.configure(images=IMAGES)
    sandbox.suite(benchmark(AT_PACE, images="nightly"))
    today = datetime.now(UTC).date()
    first = (today - date(2026, 3, 1)).days - 15
    store(sandbox, range(first, first + 15), lambda cell, night: 1)
    sandbox.write("pace", "2.1")
    assert sandbox.materialize(NIGHTLY, str(today)) is None
    assert plan(sandbox, *quick_tick().run_requests).success
    launching = quick_tick()
    assert [request.partition_key for request in launching.run_requests] == [NIGHTLY]
    assert quick_tick(launching.cursor).skip_message == "No new rows."


def test_a_plan_that_failed_or_has_grown_old_is_made_again(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    (request,) = evaluate(sandbox).run_requests
    damaged = sandbox.write(".bench/warehouse.sqlite", "no database" * 100)
    assert not plan(sandbox, request).success
    assert "has failed" in evaluate(sandbox).skip_message
    monkeypatch.setattr("jobs.confirm._AGAIN_S", -1)
    damaged.unlink()
    assert plan(sandbox, *evaluate(sandbox).run_requests).success
    assert evaluate(sandbox).skip_message == "Nothing is suspect."
    monkeypatch.setattr("jobs.confirm._FRESH_S", -1)
    assert [each.job_name for each in evaluate(sandbox).run_requests] == ["plan_confirmations"]


@pytest.mark.parametrize(("again", "statuses"), [(2.1, ["open"]), (2.0, [])], ids=["confirmed", "cleared"])
def test_a_suspect_warns_and_is_run_again_on_its_digest_within_the_budget(sandbox, again, statuses):
    sandbox.configure(images=IMAGES, confirm_chip_hours=7)
    sandbox.suite(benchmark(AT_PACE, images="nightly"))
    today, pinned = datetime.now(UTC).date(), {"bench/image_digest": f"sha256:{'a' * 64}"}
    first = (today - date(2026, 3, 1)).days - 15
    store(sandbox, range(first, first + 15), lambda cell, night: 1)
    sandbox.write("pace", "2.1")
    assert sandbox.materialize(NIGHTLY, str(today), tags=pinned) is None
    checks = sandbox.instance.all_logs(sandbox.dagster_run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    (failed,) = (e.dagster_event.event_specific_data for e in checks if not e.dagster_event.event_specific_data.passed)
    assert (failed.check_name, failed.severity.name) == ("not_slower", "WARN")

    assert "could take 8 chip-hours, and 7 are left" in tick(sandbox).skip_message
    sandbox.configure(images=IMAGES, confirm_chip_hours=16)
    sandbox.write("pace", str(again))
    reruns = 0
    while requests := tick(sandbox).run_requests:
        assert (requests[0].tags.items() >= pinned.items(), (reruns := reruns + 1) <= 2) == (True, True)
        assert sandbox.materialize(NIGHTLY, requests[0].tags["bench/night"], tags=requests[0].tags) is None
    assert ([each["status"] for each in sandbox.json("incidents")], reruns) == (statuses, 2 if statuses else 1)


def test_a_bad_night_of_many_cells_costs_two_reruns_and_none_in_quarantine(sandbox):
    sandbox.configure(images=IMAGES)
    sandbox.suite(benchmark(AT_PACE, images="nightly", sweep={"A": [1, 2, 3, 4]}))
    today, keys = datetime.now(UTC).date(), list(sandbox.services.project.cells)
    first = (today - date(2026, 3, 1)).days - 8
    store(sandbox, range(first, first + 8), lambda cell, night: 1)
    sandbox.write("pace", "2.2")
    for key in keys:
        sandbox.materialize(key, str(today), tags={"bench/image_digest": f"sha256:{'a' * 64}"})
    sandbox.write("quarantine.yaml", json.dumps({"quarantine": [{"cells": keys[0], "owner": "o", "reason": "r"}]}))
    sandbox.write("pace", "2.0")
    again = []
    while requests := tick(sandbox).run_requests:
        again.append(requests[0].partition_key)
        sandbox.materialize(again[-1], str(today), tags=requests[0].tags)
    assert (len(again), keys[0] in again) == (2, False)
