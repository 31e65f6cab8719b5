"""`bench exclude` and `bench rename`, on each warehouse where the rows are under test."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench_assets import frames
from resources.warehouse.schema import TABLES
from tests.projects import CELL, FIXTURES, NIGHT, benchmark, steps
from tests.stories import day, log_of, lose_the_warehouse
from tests.troubled_fleet import overview

OTHER = "llama2-7b/h100-8/other"
VIEWS = {"run_summary": "run_id", "job_history": "uuid", "metric_history": "job_uuid", "metadata_history": "job_uuid"}


def ingest_two(sandbox):
    sandbox.suite(benchmark())
    logs = [sandbox.write(f"{day(n)}.log", log_of(2 + n, optimizer="adamw")) for n in range(2)]
    return [row["run_id"] for row in sandbox.json("ingest", CELL, *logs, "--each")]


def every_row(sandbox):
    warehouse = sandbox.services.warehouse
    return {table.name: warehouse.rows(table) for table in TABLES}


def test_an_excluded_run_leaves_results_and_views_and_comes_back_whole_without_its_log(either):
    kept, bad = ingest_two(either)
    before = every_row(either)
    either.json("exclude", bad, "--reason", "a bad host")
    assert [row["run_id"] for row in either.json("results")] == [kept]
    assert [row["excluded"] for row in either.json("runs")] == [None, "a bad host"]
    for view, column in VIEWS.items():
        assert {row[0] for row in either.query(f"SELECT {column} FROM {view}")} == {kept}, view
    assert set(frames.steps(project=either.root)["run_id"]) == {kept}
    either.json("recompute")
    assert [row["run_id"] for row in either.json("explain", CELL)] == [kept]
    assert "is excluded: a bad host" in either.invoke("explain", bad).stderr
    Path(before["results"][1]["log_uri"]).unlink()
    either.write("excluded.yaml", "excluded: []")
    assert len(either.json("results")) == 2
    assert every_row(either) == before


def test_a_rename_moves_every_row_and_can_be_undone(either):
    ingest_two(either)
    before = every_row(either)
    either.suite(benchmark(sweep={"A": [1]}))
    either.json("rename", CELL, f"{CELL}/a=1")
    renamed = every_row(either)
    assert {row["cell"] for name, rows in renamed.items() for row in rows if name != "corrections"} == {f"{CELL}/a=1"}
    assert {row[0] for row in either.query("SELECT job_name FROM job_history")} == {f"{CELL}/a=1"}
    assert either.json("recompute")["changes"] == []
    assert f"recorded as   {CELL}" in either.invoke("explain", "s").stdout
    (either.root / "renamed.yaml").unlink()
    assert len(either.json("results", CELL)) == 2
    assert every_row(either) == before


def test_corrections_hold_for_a_rebuilt_warehouse(sandbox, story):
    kept, bad = ingest_two(sandbox)
    sandbox.json("exclude", bad, "--reason", "a bad host")
    sandbox.suite(benchmark(images=["other"]))
    sandbox.json("rename", "*/host", "*/other")
    lose_the_warehouse(sandbox)
    sandbox.json("recompute", "s")
    assert [(row["run_id"], row["cell"], row["image"]) for row in sandbox.json("results")] == [(kept, OTHER, "other")]


def test_an_imported_run_can_be_excluded_and_renamed(sandbox):
    sandbox.suite(benchmark())
    export = FIXTURES / "run_summary.csv"
    sandbox.json("import", export)
    first, second = sandbox.json("results")
    sandbox.json("exclude", first["run_id"], "--reason", "a test run")
    sandbox.json("rename", second["cell"], CELL)
    assert sandbox.json("import", export)["changed"] == 0
    sandbox.json("recompute")
    assert [(row["run_id"], row["cell"]) for row in sandbox.json("results")] == [(second["run_id"], CELL)]


def test_the_file_keeps_its_comments_and_any_reason_stays_text(sandbox, story):
    first, second = story.store(0), story.store(1)
    sandbox.write("excluded.yaml", "# Ask us first.\r\nexcluded: []\r\n")
    reason = "it's: ${env:HOME} # [no]\n- really"
    sandbox.json("exclude", first, "--reason", reason)
    assert [each["run_id"] for each in sandbox.json("exclude", first, second, second, "--reason", "no")] == [second]
    assert [row["excluded"] for row in sandbox.json("runs")] == [reason, "no"]
    assert sandbox.lines("excluded.yaml")[0] == "# Ask us first."


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["exclude", "RUN", "nothing", "--reason", "x"], "There is no run 'nothing'"),
        (["exclude", "RUN", "--reason", " "], "--reason is empty"),
        (["rename", CELL, CELL], "are the same"),
        (["rename", "*/host", OTHER], "each hold one *"),
        (["rename", "*/*/host", "*/*/other"], "each hold one *"),
        (["rename", "llama2-7b/h100-8/hots", OTHER], f"Did you mean '{CELL}'"),
        (["rename", CELL, OTHER], "Edit the suite first"),
    ],
)
def test_a_correction_that_cannot_be_right_writes_nothing(sandbox, story, arguments, words):
    run_id = story.store(0)
    result = sandbox.invoke(*(run_id if each == "RUN" else each for each in arguments))
    assert result.exit_code == 2
    assert words in result.stderr
    assert [path.name for path in sandbox.root.glob("*.yaml")] == ["bench.yaml"]


def test_renames_chain_and_an_old_key_can_be_used_again(sandbox, story):
    first = story.store(0)
    sandbox.suite(benchmark(images=["host", "other", "third"]))
    sandbox.json("rename", CELL, OTHER)
    second = story.store(1)
    sandbox.json("rename", "*/other", "*/third")
    assert {row["run_id"]: row["image"] for row in sandbox.json("results")} == {first: "third", second: "host"}


def test_an_excluded_night_is_missing_and_a_renamed_one_is_not(sandbox, story):
    train = f"echo once >> trainings; {steps(5)}"
    sandbox.suite(benchmark(train))
    assert sandbox.materialize() is None
    sandbox.json("exclude", sandbox.json("results")[0]["run_id"], "--reason", "a bad host")
    assert len(sandbox.json("run", "s", "--night", NIGHT, "--missing")) == 1
    sandbox.suite(benchmark(train, images=["other"]))
    sandbox.json("rename", CELL, OTHER)
    assert sandbox.json("run", "s", "--night", NIGHT, "--missing") == []
    assert sandbox.lines("trainings") == ["once", "once"]


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        ({"images": ["other"]}, f"run: bench rename {CELL} {OTHER}"),
        ({"sweep": {"A": [1, 2]}}, f"one of {CELL}/a=1, {CELL}/a=2, run: bench rename {CELL} NEW"),
        ({"model": "llama2-70b", "hardware": "h100-64"}, f"If it has a new key, run: bench rename {CELL} NEW"),
    ],
)
def test_validate_notices_history_that_no_cell_owns(sandbox, story, edit, advice):
    story.store(0)
    assert sandbox.json("validate")["notes"] == []
    sandbox.suite(benchmark(**edit))
    (note,) = sandbox.json("validate")["notes"]
    assert advice in note


def test_a_cell_that_ran_beside_the_old_one_is_not_suggested_as_its_new_key(sandbox, story):
    sandbox.suite(benchmark(images=["host", "other"]))
    for night in range(2):
        story.store(night)
        story.store(night, cell=OTHER)
    sandbox.suite(benchmark(images=["other"]))
    (note,) = sandbox.json("validate")["notes"]
    assert OTHER not in note


@pytest.mark.parametrize("name", ["excluded", "renamed"])
def test_the_ui_shows_a_fault_in_a_file_of_corrections(sandbox, name):
    sandbox.suite(benchmark())
    sandbox.write(f"{name}.yaml", f"{name}: [{{typo: 1}}]")
    load = [sys.executable, "-c", "import jobs.file_check"]
    result = subprocess.run(load, cwd=sandbox.root, capture_output=True, text=True, check=False)
    assert f"{name}.yaml:1" in result.stderr
    assert "the last corrections stand" in result.stderr


def test_two_cells_that_ran_side_by_side_are_not_merged(sandbox, story):
    sandbox.suite(benchmark(images=["host", "other"]))
    story.slow_down()
    beside = [story.store(night, cell=OTHER) for night in range(12, 20)]
    refused = sandbox.invoke("rename", OTHER, CELL)
    assert refused.exit_code == 2
    assert f"both ran on 3 nights, from {day(12)} to {day(14)}" in refused.stderr
    assert story.tell() == []
    sandbox.json("exclude", beside[0], "--reason", "ran twice")
    sandbox.json("rename", OTHER, CELL)


def test_a_rename_to_other_hardware_leaves_no_figure_standing_and_the_old_key_leads_to_the_new(sandbox, story):
    story.store(0)
    new = "llama2-7b/h200-16/host"
    sandbox.suite(benchmark(hardware="h200-16"), benchmark(images=["other"]))
    assert f"one of {new}, llama2-7b/h100-8/other" in sandbox.json("validate")["notes"][0]
    assert "ran on h100-8, so its figures do not stand" in sandbox.invoke("rename", CELL, new).stderr
    entry = next(each for each in overview(sandbox)["entries"] if each["cell"] == new)
    assert (entry["isSound"], entry["states"][0][:2]) == (
        False,
        ["stale", "It was last timed on h100-8, before a rename."],
    )
    assert f"has been renamed to {new}" in sandbox.invoke("results", CELL).stderr


def test_validate_notices_an_owner_and_a_quarantine_that_match_nothing(sandbox):
    sandbox.configure(notifiers={"chat": {"kind": "slack", "url": "http://127.0.0.1:1/", "owners": ["pref"]}})
    sandbox.suite(benchmark(), owner="perf")
    sandbox.write("quarantine.yaml", "quarantine: [{cells: '*/gone', owner: perf, reason: flaky}]")
    owner, quarantine = sandbox.json("validate")["notes"]
    assert ("Did you mean 'perf'?" in owner, quarantine) == (True, "The quarantine of */gone matches no cell.")


@pytest.mark.parametrize(
    ("url", "cap", "quarantine", "failing"),
    [
        ("http://127.0.0.1:1/", 1000, "[]", []),
        ("${env:NO_SUCH_HOOK}", 1000, "[]", ["settings"]),
        ("notaurl", 1000, "[]", ["settings"]),
        ("http://127.0.0.1:1/", 0.001, "[]", ["fits the cap"]),
        ("http://127.0.0.1:1/", 1000, "[{cells: x}]", ["files"]),
    ],
)
def test_doctor_fails_a_project_that_cannot_run_or_page(sandbox, url, cap, quarantine, failing):
    sandbox.configure(environment="prod", notifiers={"chat": {"kind": "slack", "url": url}})
    sandbox.suite(benchmark(), chip_hours_cap=cap)
    sandbox.write("quarantine.yaml", f"quarantine: {quarantine}")
    result = sandbox.invoke("doctor", "--json")
    found = [each["check"] for each in json.loads(result.stdout) if each["ok"] is False]
    assert (found, result.exit_code) == (failing, len(failing))


def test_validate_notices_an_exclusion_that_names_no_run(sandbox, story):
    sandbox.write("excluded.yaml", f"excluded: [{{run_id: {story.store(0)}, reason: a}}, {{run_id: typo, reason: a}}]")
    assert "name no stored run, and do nothing: typo\n" in sandbox.invoke("validate").output
