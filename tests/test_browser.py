"""Dagster's real UI and daemon, driven in Chromium. Set BENCH_SCREENSHOTS to a folder to keep pictures."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import dagster as dg
import psutil
import pytest
import requests
from playwright.sync_api import expect

from tests.daemons import ask
from tests.projects import CELL, GRAPH, REPOSITORY, benchmark, free_port, invoke, is_running, steps, wait_for
from tests.sources import SLOW, Code, trainer
from tests.tunnel import Tunnel

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]

FIRST, *BACKFILL = [f"tiny-{model}/cpu/host/batch={batch}" for model in ("gqa", "mha") for batch in (16, 4)]


def wait_for_assets(url):
    return wait_for(lambda: (ask(url, "{assetNodes {assetKey {path} partitionKeys}}") or {}).get("assetNodes"))


def screenshot(page, name):
    if folder := os.environ.get("BENCH_SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder, f"{name}.png"))


def launch(page, url, cells):
    page.goto(f"{url}/asset-groups")
    page.get_by_role("button", name=re.compile("Materialize (all|unsynced)")).click()
    page.get_by_text("Select a partition").click()
    for cell in cells:
        page.get_by_role("menuitem", name=cell).click()
    page.get_by_text("Launch runs").first.click()
    screenshot(page, f"launch-{len(cells)}")
    with page.expect_response(lambda response: "mutation Launch" in (response.request.post_data or "")):
        page.get_by_role("button", name=re.compile("^Launch ")).click()
    page.goto("about:blank")  # or its spinners keep a core busy while the runs need it


def wait_for_runs(url, count):
    def ended():
        statuses = [
            run["status"]
            for run in ask(url, "{runsOrError {... on Runs {results {status}}}}")["runsOrError"]["results"]
        ]
        assert "FAILURE" not in statuses
        return statuses == ["SUCCESS"] * count

    wait_for(ended, 300)


def test_a_cell_and_a_backfill_from_the_ui_end_in_mfu_rows(sandbox, page):
    (sandbox.root / "bench.yaml").unlink()
    invoke("init", sandbox.root)
    for name in ("jobs.py", "resources.py"):
        sandbox.write(name, "raise SystemExit('a file of the user was imported')")
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)
    assert "Give another with --port" in sandbox.invoke("ui", "--port", port).stderr

    launch(page, url, [FIRST])
    wait_for_runs(url, 1)
    launch(page, url, BACKFILL)
    wait_for_runs(url, 4)
    (backfill,) = ask(url, "{partitionBackfillsOrError {... on PartitionBackfills {results {numPartitions}}}}")[
        "partitionBackfillsOrError"
    ]["results"]
    rows = {row["cell"]: row for row in sandbox.json("results")}
    assert (backfill["numPartitions"], set(rows)) == (3, {FIRST, *BACKFILL})

    page.goto(f"{url}/asset-groups")
    expect(page.get_by_text("mfu_row").last).to_be_visible()
    screenshot(page, "graph")
    for cell, row in rows.items():
        page.goto(f"{url}/assets/mfu_row?view=partitions&partition={quote(cell, safe='')}")
        expect(page.get_by_text(f"{row['mfu']:.2%} = ")).to_be_visible()
    screenshot(page, "mfu_row")

    page.goto(f"{url}/assets/step_metrics?view=partitions&partition={quote(FIRST, safe='')}")
    page.get_by_text("Show Markdown").first.click()
    expect(page.get_by_alt_text("Step times")).to_have_js_property("naturalWidth", 720)
    screenshot(page, "chart")

    suite = sandbox.root / "suites/smoke.yaml"
    suite.write_text(suite.read_text().replace("convert tiny-gqa", "convert tiny-gqa && true"))
    query = '{assetNodeOrError(assetKey: {path: ["mfu_row"]}) {... on AssetNode {staleStatus(partition: "%s")}}}'
    wait_for(lambda: ask(url, query % FIRST)["assetNodeOrError"].get("staleStatus") == "STALE")
    assert ask(url, query % BACKFILL[-1])["assetNodeOrError"]["staleStatus"] == "FRESH"
    page.goto(f"{url}/assets/mfu_row?view=partitions&partition={quote(FIRST, safe='')}")
    expect(page.get_by_text("Unsynced").first).to_be_visible()
    screenshot(page, "stale")


def test_a_crashed_run_is_retried_and_adopts_and_terminating_that_ends_the_workload(sandbox, page):
    sandbox.suite(benchmark("echo $$ >> pids; sleep 600"))
    settings = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "run_retries": {"enabled": True, "max_retries": 1},
    }
    sandbox.write(".bench/dagster/dagster.yaml", json.dumps(settings))
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)
    launch(page, url, [CELL])
    (pid,) = wait_for(lambda: sandbox.lines("pids"))
    (first,) = sandbox.instance.get_runs()
    psutil.Process(int(pid)).parent().parent().send_signal(signal.SIGINT)  # the run's process, as when its host drains
    retry = wait_for(lambda: {run["dagster_run_id"] for run in sandbox.json("runs")} - {first.run_id}).pop()
    assert (is_running(pid), sandbox.lines("pids")) == (True, [pid])

    page.goto(f"{url}/runs/{retry}")
    page.get_by_role("button", name="Terminate").click()
    page.get_by_role("dialog").get_by_role("button", name=re.compile("Terminate")).click()
    wait_for(lambda: [run["status"] for run in sandbox.json("runs")] == ["cancelled"])
    assert not is_running(pid)


def test_the_resources_the_launchpads_night_and_a_typo_in_a_suite_all_show(sandbox, page, monkeypatch):
    sandbox.suite(benchmark())
    for name in ("jobs.py", "resources.py"):
        sandbox.write(name, "raise SystemExit('a file of the user was imported')")
    monkeypatch.setenv("DAGSTER_HOME", str(sandbox.root))
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)

    page.goto(f"{url}/locations/bench/resources")
    for name in ("bench_artifacts", "bench_clusters", "bench_launch", "bench_registry", "bench_warehouse"):
        expect(page.get_by_role("link", name=name)).to_be_visible()
    screenshot(page, "resources")
    page.get_by_role("link", name="bench_clusters").click()
    expect(page.get_by_text("here (local, 1 at a time)")).to_be_visible()
    screenshot(page, "clusters")

    page.goto(f"{url}/locations/bench/jobs/benchmark/playground")
    editor = page.locator(".CodeMirror-code")
    expect(editor).to_contain_text("night: ''")
    page.get_by_placeholder("Partition").click()
    page.get_by_role("menuitem", name=CELL).click()
    expect(page.get_by_text(f"partition: {CELL}")).to_be_visible()
    expect(editor).to_contain_text("night: ''")
    screenshot(page, "launchpad")
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("resources: {bench_launch: {config: {night: 2026-03-01}}}")
    page.get_by_role("button", name="Launch Run").click()
    wait_for_runs(url, 1)
    assert [row["night"] for row in sandbox.json("results")] == ["2026-03-01"]

    suite = sandbox.root / "suites/s.yaml"
    valid = suite.read_text()
    suite.write_text(valid.replace("train:", "trian:"))
    wait_for(lambda: location_states(url) == {"bench": "RepositoryLocation", "project_files": "PythonError"})
    page.goto(f"{url}/deployment/locations")
    page.get_by_text("View error").click()
    expect(page.get_by_text("trian: unknown key. Did you mean 'train'?").first).to_be_visible()
    screenshot(page, "typo")
    suite.write_text(valid)
    wait_for(lambda: set(location_states(url).values()) == {"RepositoryLocation"})


def test_a_bisection_is_launched_from_the_launchpad_and_its_culprit_read_there(sandbox, page):
    sandbox.suite(trainer())
    commits = Code(sandbox.root / "code").history(4, {3: SLOW})
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)

    page.goto(f"{url}/locations/bench/jobs/benchmark_bisect/playground")
    editor = page.locator(".CodeMirror-code")
    expect(editor).to_contain_text("look_for")
    screenshot(page, "bisect-form")
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("ops: {find_the_culprit: {config: {cell: s, good: main~4, bad: main, chip_hours: 5}}}")
    page.get_by_role("button", name="Launch Run").click()
    wait_for_runs(url, 1)
    expect(page.get_by_text(f'The first bad commit is {commits[3][:7]} "Change 3"').last).to_be_visible()
    screenshot(page, "bisect-run")


def test_an_experiment_is_launched_from_the_launchpad_and_its_verdict_read_there(sandbox, page):
    sandbox.suite(benchmark(steps(5, "${T:-2}")))
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)

    page.goto(f"{url}/locations/bench/jobs/benchmark_experiment/playground")
    editor = page.locator(".CodeMirror-code")
    expect(editor).to_contain_text("fail_if_slower")
    screenshot(page, "experiment-form")
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("ops: {try_a_change: {config: {selectors: [s], env: [T=2.2]}}}")
    page.get_by_role("button", name="Launch Run").click()
    wait_for_runs(url, 1)
    expect(page.get_by_text(f"{CELL}: slower, +10.0%")).to_be_visible()
    screenshot(page, "experiment-run")
    page.get_by_text("Show Markdown").last.click()
    expect(page.get_by_role("heading", name="Benchmarks: 1 slower")).to_be_visible()
    screenshot(page, "experiment-report")
    assert (sandbox.json("results"), len(sandbox.json("results", "--experiments"))) == ([], 4)


def location_states(url):
    query = "{workspaceOrError {... on Workspace {locationEntries {name locationOrLoadError {__typename}}}}}"
    entries = ask(url, query)["workspaceOrError"]["locationEntries"]
    return {each["name"]: (each["locationOrLoadError"] or {}).get("__typename") for each in entries}


def test_plain_dagster_dev_loads_the_checkout():
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("dagster"), "dev", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=REPOSITORY) as server:
        try:
            assets = wait_for_assets(url)
        finally:
            server.terminate()
    assert [FIRST in asset["partitionKeys"] for asset in assets] == [
        asset["assetKey"]["path"] != ["report"] for asset in assets
    ]
    assert len(assets) == len(GRAPH)


def test_after_a_backfill_with_a_failure_one_click_opens_a_current_report_through_a_tunnel(sandbox, page):
    sandbox.suite(
        benchmark(f'[ "$N" = good ] || {{ echo it broke; exit 3; }}; {steps(5)}', sweep={"N": ["good", "bad"]})
    )
    url = f"http://127.0.0.1:{(port := free_port())}"
    sandbox.start("ui", "--port", port, stdout=None, stderr=None)
    wait_for_assets(url)
    page.set_viewport_size({"width": 1280, "height": 800})
    launch(page, url, [f"{CELL}/n=good", f"{CELL}/n=bad"])
    wait_for(lambda: sandbox.instance.get_latest_materialization_event(dg.AssetKey("report")), 300)

    with Tunnel(port) as tunnel:
        page.goto(f"{tunnel.url}/assets/report")
        for words in ("1 succeeded, 1 failed", f"{CELL}/n=bad fails in train"):
            expect(page.get_by_text(words).first).to_be_visible()
        screenshot(page, "report-asset")
        sandbox.suite(benchmark(variant="added-since"), name="later")
        with page.expect_popup() as opened:
            page.get_by_role("link", name="/bench-report").first.click()
        report = opened.value
        expect(report.locator("#cells")).to_contain_text("added-since")
        report.locator("#attention a.run").click()
        expect(report.locator("#log")).to_contain_text("it broke")
        report.get_by_role("link", name="Open the run in Dagster").click()
        expect(report.get_by_text(f"{CELL}/n=bad").first).to_be_visible()
        assert report.url.startswith(f"{tunnel.url}/runs/")

    page.goto(f"{url}/assets/mfu_row?view=partitions&partition={quote(f'{CELL}/n=good', safe='')}")
    arithmetic = page.locator("td p", has_text="tokens/s")
    expect(arithmetic).to_be_visible()
    screenshot(page, "arithmetic")
    is_whole = """(node) => {
      const text = document.createRange();
      text.selectNodeContents(node);
      const {right} = text.getBoundingClientRect();
      for (; node; node = node.parentElement) if (node.getBoundingClientRect().right < right - 1) return false;
      return true;
    }"""
    assert arithmetic.evaluate(is_whole)

    sandbox.write("suites/later.yaml", "benchmarks: 3")
    answer = requests.get(f"{url}/bench-report", timeout=60)
    assert (answer.status_code, "later.yaml" in answer.text) == (503, True)
