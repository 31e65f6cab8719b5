"""Profiles from a run's files to each place where people look. A shell loop that copies a trace is the trainer."""

import json
import shutil
import sqlite3
import threading
from functools import partial
from pathlib import Path

import dagster as dg
import pytest

from bench_engine.records.ingest import ingest as ingest_logs
from bench_engine.records.ledger import Ledger
from tests import log_samples as samples
from tests import projects
from tests.projects import CELL, FIXTURES, invoke, steps, strict_json, wait_for
from tests.stories import day, log_of
from tests.traces import STEP, hlo, kineto, tpu_steps, with_length

pytestmark = pytest.mark.long

benchmark = partial(projects.benchmark, global_batch=1, seq_len=16)  # so that a step may take a millisecond
GLOB = "{output}/**/*.json"
SLOW = with_length("nccl", 300)
HOSTILE = "<img src=x onerror=1> `@here` <!channel> [a](b) \x1b[31m\n=cmd()"


def profiled(sandbox, command='cp "${TRACE:-trace}" "$BENCH_OUTPUT/rank0.json"', profile=GLOB, trace=None, **train):
    sandbox.write("trace", kineto(first_step=50) if trace is None else trace)
    sandbox.suite(benchmark({"command": f"{steps(5, '${T:-0.001}')}; {command}", "profile": profile} | train))


def shown_by(sandbox):
    event = sandbox.instance.get_latest_materialization_event(dg.AssetKey("training_profile"))
    return {name: value.value for name, value in event.asset_materialization.metadata.items()}


def check_of(sandbox):
    key = dg.AssetCheckKey(dg.AssetKey("training_profile"), "profile_read")
    return sandbox.instance.get_latest_asset_check_evaluation_record(key).event.dagster_event.event_specific_data


def ingest(sandbox, night, seconds, trace):
    log, path = sandbox.write("log", log_of(seconds + night * 1e-9, steps=12)), sandbox.write(f"{night}.json", trace)
    (row,) = sandbox.json("ingest", CELL, log, "--profile", path, "--night", day(night))
    return row["run_id"]


def test_files_need_no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {"good.json": kineto(), "run/0.json": kineto(SLOW), "run/1.json": kineto(SLOW, rank=1)}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(data)
    Path("run/config.json").write_text("{}")
    found = strict_json(invoke("profile", "run", "run/0.json", "--against", "good.json", "--json").stdout)
    assert (found["devices"], found["steps"], found["step_time_s"]) == (2, 4, pytest.approx(0.0011))
    assert sum(found[f"{part}_s"] for part in ("compute", "communication", "copies", "idle")) == found["span_s"]
    assert [found["ops"][0][key] for key in ("name", "category", "count")] == ["matmul", "matmul", 8]
    assert (found["cause"], found["changes"][0]["name"]) == ("communication", STEP[1][0])
    assert "Exposed all-gather grew by 100 µs" in invoke("profile", "run", "--against", "good.json").stdout
    assert "cause" not in strict_json(invoke("profile", "-", "--json", input=kineto()).stdout)
    missing = invoke("profile", "absent")
    assert (missing.exit_code, missing.stderr) == (2, "error: Cannot read absent: No such file or directory.\n")


def test_the_json_that_jax_writes_beside_an_xplane_is_passed_over(tmp_path):
    (tmp_path / "host.xplane.pb").write_bytes(tpu_steps([(hlo("fusion", "loop fusion"), 5)]))
    (tmp_path / "host.trace.json.gz").write_text('{"traceEvents": []}')
    for arguments in ([tmp_path], sorted(tmp_path.iterdir())):
        assert strict_json(invoke("profile", *arguments, "--json").stdout)["files"] == [f"{tmp_path}/host.xplane.pb"]


def test_a_run_keeps_its_profile_in_the_asset_the_store_and_the_warehouse(either):
    profiled(either)
    assert either.materialize() is None
    (row,) = either.json("results")
    shown = shown_by(either)
    assert (shown["run_id"], shown["compute_share"], check_of(either).passed) == (
        row["run_id"],
        pytest.approx(0.7),
        True,
    )
    assert (shown["ops"].records[0].data["op"], Path(shown["profile_uri"]).is_file()) == ("matmul", True)
    Path(shown["profile_uri"]).unlink()
    either.json("recompute")
    assert either.query("SELECT run_id, devices, steps FROM profiles") == [(row["run_id"], 1, 4)]
    assert either.json("profile", row["run_id"]) == either.json("profile", CELL)
    assert either.json("profile", CELL)["files"] == [shown["profile_uri"]]
    renamed = f"{CELL}/v2"
    either.suite(benchmark(variant="v2"))
    either.json("rename", CELL, renamed)
    assert (either.query("SELECT cell FROM profiles"), either.json("profile", renamed)["steps"]) == ([(renamed,)], 4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": "true"}, "no file newer than the attempt matches `profile`"),
        ({"trace": b""}, "is empty"),
        ({"trace": kineto()[:500]}, "is cut short"),
        ({"profile": "s3://bucket/*.json"}, "cannot be searched"),
        ({"profile": "trace", "command": "true"}, "no file newer"),
    ],
)
def test_a_missing_or_damaged_profile_is_a_warning_and_the_row_stands(sandbox, options, words):
    profiled(sandbox, **options)
    assert sandbox.materialize() is None
    (row,) = sandbox.json("results")
    assert (row["step_time_s"], words in " ".join(row["warnings"]), words in shown_by(sandbox)["warnings"]) == (
        0.001,
        True,
        True,
    )
    assert (check_of(sandbox).passed, check_of(sandbox).severity) == (False, dg.AssetCheckSeverity.WARN)
    assert (sandbox.json("incidents"), words in sandbox.invoke("profile", row["run_id"]).stderr) == ([], True)


def test_a_fault_of_the_reader_does_not_cost_the_row(sandbox, monkeypatch):
    monkeypatch.setattr("bench_core.profiles.reader.read_file", lambda *_: [0] * 2**62)
    profiled(sandbox)
    assert sandbox.materialize() is None
    assert "MemoryError" in " ".join(sandbox.json("results")[0]["warnings"])


def test_one_damaged_rank_leaves_the_others(sandbox):
    profiled(sandbox, 'cp trace "$BENCH_OUTPUT/0.json"; head -c 99 trace > "$BENCH_OUTPUT/1.json"')
    assert sandbox.materialize() is None
    found = sandbox.json("profile", CELL)
    assert (found["devices"], "1.json is cut short" in found["warnings"][0]) == (1, True)


def test_materialising_the_asset_again_takes_in_a_late_file_or_mends_a_damaged_summary(sandbox):
    profiled(sandbox, "true")
    assert sandbox.materialize() is None
    folder = Path(sandbox.json("results")[0]["log_uri"]).parent
    shutil.copy(sandbox.root / "trace", folder / "output/late.json")
    for _ in range(2):
        assert sandbox.materialize(assets=["training_profile"]) is None
        assert (sandbox.json("profile", CELL)["steps"], "profile" in str(sandbox.json("results")[0]["warnings"])) == (
            4,
            False,
        )
        (folder / "profile.json").write_text('{"format": 1, "profiles": {"main": {}}}')
    assert (len(sandbox.json("runs")), "is damaged" in sandbox.invoke("profile", CELL).stderr) == (1, True)


def test_an_uploader_is_waited_for(sandbox):
    profiled(sandbox, "touch ended", "late/*.json", metrics_wait="60s")

    def upload():
        wait_for(lambda: list(sandbox.root.glob(".bench/**/profile.json")))
        sandbox.write("late/0.json", kineto(first_step=50))

    uploader = threading.Thread(target=upload)
    uploader.start()
    assert sandbox.materialize() is None
    uploader.join()
    assert sandbox.json("profile", CELL)["steps"] == 4


@pytest.mark.parametrize("trace", [kineto(), tpu_steps([(hlo("fusion", "loop fusion"), 5)])], ids=["kineto", "xplane"])
def test_a_profile_in_a_bucket_is_read_there_and_keeps_that_address(sandbox, emulator, trace):
    sandbox.configure(artifacts="gs://bucket/bench")
    profiled(sandbox, trace=trace)
    assert sandbox.materialize() is None
    (address,) = sandbox.json("profile", CELL)["files"]
    assert (address.startswith("gs://bucket/bench/attempts/"), address.endswith("/output/rank0.json")) == (True, True)


def test_each_training_gets_the_profile_under_its_run_name(sandbox):
    log = "".join(samples.maxtext_config(run_name=name) + samples.maxtext_steps() for name in ("pre", "fine"))
    sandbox.write("log", log)
    sandbox.write("slow", kineto(SLOW, first_step=500))
    copies = "mkdir pre fine; cp $OLDPWD/trace pre/a.json; cp $OLDPWD/slow fine/a.json; cp $OLDPWD/trace stray.json"
    sandbox.write("trace", kineto(first_step=500))
    sandbox.suite(
        benchmark({"command": f'cat log; cd "$BENCH_OUTPUT"; {copies}', "profile": GLOB}, steps=None, trainings=2)
    )
    assert sandbox.materialize() is None
    warehouse = sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite")
    assert dict(warehouse.execute("SELECT training, round(step_time_s * 1e6) FROM profiles")) == {
        "pre": 1000,
        "fine": 1100,
    }
    assert "stray.json is left out" in sandbox.json("profile", CELL, "--training", 2)["warnings"][0]


def test_the_steps_that_a_profile_marks_do_not_move_the_step_time(sandbox):
    lines = [{"step": n, "step_time_s": 2.1 if 4 <= n <= 11 else 2.0, "loss": 2.5} for n in range(1, 15)]
    log = sandbox.write("log", "\n".join(map(json.dumps, lines)))
    sandbox.suite(benchmark())
    assert sandbox.json("ingest", CELL, log)[0]["step_time_s"] == 2.1
    trace = sandbox.write("worker.pt.trace.json", kineto(first_step=4, steps=5))
    (row,) = sandbox.json("ingest", CELL, log, trace)
    assert (row["step_time_s"], row["profiled_steps"], len(sandbox.json("runs"))) == (2.0, list(range(4, 12)), 1)
    assert "less 8 under the profiler" in sandbox.invoke("explain", CELL).stdout
    warehouse = sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite")
    assert [step for (step,) in warehouse.execute("SELECT step FROM steps WHERE in_window")] == [2, 3, 12, 13, 14]
    assert shown_by(sandbox)["run_id"] == row["run_id"]


def test_ingest_warns_of_a_bad_profile_and_keeps_a_good_one_from_before(sandbox):
    sandbox.suite(benchmark())
    log, trace = sandbox.write("run/log", log_of()), sandbox.write("run/0.pt.trace.json", kineto(first_step=50))
    done = sandbox.invoke("ingest", CELL, log, "--profile", sandbox.root / "absent.json")
    assert (done.exit_code, "absent.json: No such file" in done.stdout) == (0, True)
    assert "profile" not in str(sandbox.json("ingest", CELL, log.parent)[0]["warnings"])
    done = sandbox.invoke("ingest", CELL, log, "--profile", log)
    assert (done.exit_code, "warning: Its profile cannot be read" in done.stderr) == (0, True)
    assert (sandbox.json("profile", CELL)["files"], len(sandbox.json("runs"))) == ([str(trace)], 1)
    for arguments in ([trace], [log, trace, "--each"], [log, "--profile", trace, "--each"]):
        done = sandbox.invoke("ingest", CELL, *arguments)
        assert (done.exit_code, "profile" in done.stderr) == (2, True)


def test_a_folder_that_was_ingested_with_its_trace_as_a_log_is_still_one_run(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    sandbox.write("run/log", log_of())
    folder = sandbox.write("run/0.pt.trace.json", kineto(first_step=50)).parent
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("bench_engine.records.ingest.is_profile", lambda path: False)
        ledger = Ledger(sandbox.services)
        attempt, _ = ingest_logs(ledger, ledger.project.cells[CELL], [folder], day(0), None)
    assert [row["run_id"] for row in sandbox.json("ingest", CELL, folder)] == [attempt.run_id]


def test_an_incident_its_message_and_compare_say_where_the_time_went(story):
    sandbox = story.sandbox
    sandbox.suite(benchmark())
    named = [(f"ncclAllGather {HOSTILE}", 200), *STEP[::2]]
    runs = [story.store(night, 0.001, steps=12) for night in range(7)]
    runs += [ingest(sandbox, night, 0.001, kineto(named, first_step=50)) for night in range(7, 10)]
    slow = [
        ingest(sandbox, night, 0.0011, kineto(with_length("nccl", 285, named), first_step=50)) for night in (10, 11, 12)
    ]
    line = "Exposed all-gather grew by 85 µs a step, 85% of the slowdown."
    (incident,) = sandbox.json("incidents")
    assert (line in incident["message"], incident["profile"]["cause"]) == (True, "communication")
    assert (incident["profile"]["before_run_ids"], incident["profile"]["after_run_ids"]) == (runs[:-4:-1], slow)
    assert (story.tell(), line in story.texts[0], "<!channel>" in story.texts[0]) == (["opened"], True, False)
    for arguments in (["incidents"], ["compare", runs[-1], slow[0]], ["profile", slow[0], "--against", runs[-1]]):
        printed = sandbox.invoke(*arguments).stdout
        assert ("all-gather grew by 85 µs" in printed, "\x1b" in printed, "\n=cmd" in printed) == (True, False, False)
    markdown = sandbox.invoke("compare", runs[-1], slow[0], "--markdown").stdout
    (told,) = (each for each in markdown.splitlines() if "all-gather grew" in each)
    assert (told.startswith("- Time: `"), told.count("`")) == (True, 2)


def test_where_the_profiles_do_not_explain_it_or_are_absent_the_steps_speak(story):
    story.sandbox.suite(benchmark())
    for night in range(13):
        story.store(night, 0.0011 if night >= 10 else 0.001, steps=12)
    (incident,) = story.sandbox.json("incidents")
    assert (incident["profile"], "Its steps are uniformly slower" in incident["message"]) == (None, True)
    for night in (9, 10):
        ingest(story.sandbox, night, 0.0011 if night >= 10 else 0.001, kineto(first_step=50))
    (incident,) = story.sandbox.json("incidents")
    assert [words in incident["message"] for words in ("The profiles do not explain", "uniformly")] == [True, True]


def test_profile_holds_two_runs_against_their_logs_as_compare_does(sandbox):
    sandbox.suite(benchmark())
    good, slow = (
        ingest(sandbox, 0, 0.001, kineto(first_step=50)),
        ingest(sandbox, 1, 0.004, kineto(SLOW, first_step=50)),
    )
    found = sandbox.json("profile", slow, "--against", good)
    assert (found["verdict"], found["cause"]) == ("unexplained", None)
    assert found["summary"] == sandbox.json("compare", good, slow)[0]["profile"]["summary"]


def test_files_whose_steps_differ_are_doubted_as_ranks(sandbox):
    usual, peer = (sandbox.write(f"{rank}.json", kineto(rank=rank)) for rank in (0, 1))
    other = sandbox.write("other.json", kineto(loading=900, rank=1))
    warnings = [sandbox.json("profile", usual, second)["warnings"] for second in (peer, other)]
    assert [any("may not be ranks of one run" in each for each in own) for own in warnings] == [False, True]


def test_compare_says_when_a_ranks_file_was_not_read(sandbox):
    sandbox.suite(benchmark())
    good = ingest(sandbox, 0, 0.001, kineto(first_step=50))
    files = {"log": log_of(0.0011, steps=12), "0.json": kineto(SLOW, first_step=50), "1.json": kineto(rank=1)[:999]}
    (row,) = sandbox.json("ingest", CELL, *(sandbox.write(name, data) for name, data in files.items()))
    printed = sandbox.invoke("compare", good, row["run_id"]).stdout
    assert [
        words in printed for words in ("Only 1 of its 8 chips show", f"files of {row['run_id']} were not read")
    ] == [True] * 2


def test_ranks_that_only_their_folders_tell_apart_are_devices(tmp_path):
    for host in "ab":
        (tmp_path / host).mkdir()
        (tmp_path / host / "trace.json").write_bytes(kineto(rank=None))
    found = strict_json(invoke("profile", tmp_path, "--json").stdout)
    assert [each["name"] for each in found["each_device"]] == ["a trace", "b trace"]


def test_a_cell_stands_for_its_latest_profile_that_is_not_excluded(sandbox):
    sandbox.suite(benchmark())
    ingest(sandbox, 0, 0.001, kineto([("half a letter \ud800", 900)], first_step=50))
    latest = ingest(sandbox, 1, 0.001, kineto(first_step=50))
    assert sandbox.json("profile", CELL)["ops"][0]["name"] == "matmul"
    sandbox.json("exclude", latest, "--reason", "A bad host")
    assert "half a letter" in sandbox.invoke("profile", CELL).stdout


def test_try_compares_the_profiles_of_its_two_sides(sandbox):
    profiled(sandbox)
    sandbox.write("slow", kineto(SLOW, first_step=50))
    (finding,) = sandbox.json("try", CELL, "--env", "TRACE=slow", "--env", "T=0.0011", "--repeat", 2)
    assert (finding["profile"]["cause"], finding["profile"]["after_run_ids"]) == (
        "communication",
        finding["run_ids"][::-1],
    )
    assert "Exposed all-gather grew by 100 µs a step" in sandbox.invoke("explain", finding["experiment"]).stdout
    assert finding["steps_show"][0].startswith("Its steps are uniformly slower")
    assert "has no profile" in sandbox.invoke("profile", CELL).stderr  # an experiment's is not the cell's


def test_what_format_6_stored_still_opens_whole(sandbox):
    """With the summaries of an ingested run's profile and of an experiment's, whose raw files are gone."""
    stored = FIXTURES / "format-6"
    shutil.copytree(stored / "artifacts", sandbox.root / ".bench/artifacts")
    sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite").executescript((stored / "warehouse.sql").read_text())
    shutil.copytree(stored / "project", sandbox.root, dirs_exist_ok=True)
    (record,) = (stored / "artifacts/experiments").iterdir()
    for command in ("incidents", "recompute"):
        sandbox.json(command)
        (row,) = sandbox.json("results")
        (finding,) = sandbox.json("explain", record.stem)
        assert (row["profiled_steps"], finding["profile"]["cause"]) == ([5, 6, 7, 8, 9, 10], "communication")
        assert sandbox.json("profile", CELL)["straggler"]["device"] == "rank 1"
        assert (
            sandbox.json("profile", *finding["run_ids"], "--against", *finding["control_run_ids"])["cause"]
            == "communication"
        )
