"""`bench ingest` of many files, of one file twice, and for a night that has not come."""

import gzip
from datetime import UTC, datetime, timedelta

import pytest

from bench_core.logs.reader import LogReader
from tests.projects import CELL, benchmark
from tests.stories import day, log_of
from tests.troubled_fleet import overview

NEXT_YEAR = str(datetime.now(UTC).date() + timedelta(300))


def stamped(text, date):
    return "".join(f"{date}T23:59:0{n}Z {line}\n" for n, line in enumerate(text.splitlines()))


def test_each_file_is_a_run_on_the_date_in_its_name_or_else_of_its_first_timestamp(sandbox):
    sandbox.suite(benchmark())
    sandbox.write("logs/run_20260305T0130.log.gz", gzip.compress(stamped(log_of(5), "2026-01-01").encode()))
    sandbox.write("logs/2026-03-02.log", log_of(2))
    sandbox.write("logs/job-12345678.log", stamped(log_of(3), "2026-03-03"))
    sandbox.write("logs/undated.log", log_of(4))
    arguments = ("ingest", CELL, sandbox.root / "logs", "--each", "--night", "2026-03-04")
    rows = sandbox.json(*arguments)
    assert [(row["night"], row["step_time_s"]) for row in rows] == [(f"2026-03-0{n}", n) for n in (2, 3, 4, 5)]
    assert [bool(row["dagster_run_id"]) for row in rows] == [False, False, False, True]
    assert sandbox.json(*arguments) == rows


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("undated.log", log_of(3), "has no date in its name"),
        ("2026-03-01_2026-03-02.log", log_of(3), "holds the dates 2026-03-01 and 2026-03-02"),
        ("2026-03-02.txt", "notes", "shows no training step"),
    ],
)
def test_one_file_that_cannot_be_placed_stores_none(sandbox, name, content, words):
    sandbox.suite(benchmark())
    logs = sandbox.write("2026-03-01.log", log_of()), sandbox.write(name, content)
    result = sandbox.invoke("ingest", CELL, *logs, "--each")
    assert result.exit_code == 2
    assert words in result.stderr
    assert sandbox.json("runs") == []


def test_a_failed_run_among_many_is_stored_and_named(sandbox):
    sandbox.suite(benchmark())
    logs = sandbox.write("2026-03-01.log", log_of(steps=2)), sandbox.write("2026-03-02.log", log_of())
    result = sandbox.invoke("ingest", CELL, *logs, "--each")
    assert result.exit_code == 1
    assert f"{logs[0]}: The training stopped" in result.stderr
    assert [row["status"] for row in sandbox.json("runs")] == ["failed", "succeeded"]


def test_ingests_of_one_log_at_once_give_one_run(sandbox):
    sandbox.suite(benchmark())
    log = sandbox.write("log", log_of(steps=20_000))
    started = [sandbox.start("ingest", CELL, log, "--night", day(n)) for n in range(3)]
    said = [process.communicate()[1] for process in started]
    assert [process.returncode for process in started] == [0, 0, 0]
    assert sum(text.count("Stored as") for text in said) == 1
    assert len(sandbox.json("runs")) == 1


def test_a_log_is_not_stored_again_under_its_cells_new_key(sandbox, story):
    story.store(0)
    sandbox.suite(benchmark(images=["other"]))
    sandbox.json("rename", "*/host", "*/other")
    assert "Already stored" in sandbox.invoke("ingest", "s", sandbox.root / "log").stderr


def test_a_night_to_come_is_stored_with_a_warning_and_is_never_the_latest(sandbox, story):
    real = story.store(0)
    story.fail(1)
    typo = sandbox.write("typo.log", log_of(9))
    result = sandbox.invoke("ingest", CELL, typo, "--night", NEXT_YEAR)
    assert result.exit_code == 0
    assert f"warning: The night {NEXT_YEAR} has not come" in result.stderr
    assert [row["run_id"] for row in sandbox.json("explain", CELL)] == [real]
    assert sandbox.json("compare", real, CELL)[0]["change_pct"] == 0
    assert story.statuses() == ["open"]
    shown = overview(sandbox)
    assert shown["lastNight"] == day(1)
    assert [(each["run"], each["latest"]) for each in shown["entries"]] == [(real, shown["incidents"][0]["run_id"])]
    assert [row["night"] for row in sandbox.json("ingest", CELL, typo, "--night", day(2))] == [day(2)]


def test_a_launch_for_a_night_to_come_is_warned_of_before_it_starts(sandbox):
    sandbox.suite(benchmark())
    assert "has not come" in sandbox.invoke("run", "s", "--night", NEXT_YEAR, "--dry-run").stderr


def test_a_log_is_parsed_once_for_its_rows_and_once_for_dagsters_assets(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    sources = []
    close = LogReader.close
    monkeypatch.setattr(LogReader, "close", lambda reader, source: (sources.append(source), close(reader, source)))
    sandbox.json("ingest", CELL, sandbox.write("run.log", log_of()))
    assert len(sources) == 2


def test_a_wrong_declared_batch_is_mended_by_excluding_and_ingesting_again(sandbox):
    sandbox.suite(benchmark(global_batch=64))
    arguments = ("ingest", CELL, sandbox.write("log", log_of()), "--night", day(0))
    (wrong,) = sandbox.json(*arguments)
    sandbox.suite(benchmark(global_batch=32))
    assert "It keeps the global_batch declared then" in sandbox.invoke(*arguments).stderr
    sandbox.json("exclude", wrong["run_id"], "--reason", "wrong batch")
    (right,) = sandbox.json(*arguments)
    assert (right["mfu"], sandbox.json("results")) == (pytest.approx(wrong["mfu"] / 2), [right])


def test_dated_files_that_become_one_run_of_another_night_are_warned_of(sandbox):
    sandbox.suite(benchmark())
    first, second = (sandbox.write(f"{day(n)}.log", log_of(2 + n)) for n in (0, 1))
    assert f"The names hold {day(0)}, but this is one run" in sandbox.invoke("ingest", CELL, first).stderr
    assert f"{day(0)} to {day(1)}" in sandbox.invoke("ingest", CELL, first, second, "--night", day(1)).stderr
    assert "names hold" not in sandbox.invoke("ingest", CELL, first, "--night", day(1)).stderr


@pytest.mark.parametrize(
    "points", [{"sweep": {"BATCH": [16, 32]}}, {"points": {"a": {"BATCH": 16}, "b": {"BATCH": 32}}}]
)
def test_the_declared_batch_may_follow_a_variable_and_is_doubted_if_it_does_not(sandbox, points):
    def row(batch, seconds):
        sandbox.suite(benchmark(global_batch=batch, **points))
        return sandbox.json("ingest", list(sandbox.services.project.cells)[1], sandbox.write("log", log_of(seconds)))[0]

    assert "write `global_batch: $BATCH`" in " ".join(row(16, 3)["warnings"])
    followed = row("$BATCH", 4)
    assert (followed["tokens_per_s"], "BATCH" in " ".join(followed["warnings"])) == (32 * 4096 / 4, False)


@pytest.mark.parametrize("points", [{}, {"sweep": {"B": [1, "x"]}}, {"points": {"a": {"B": 1}, "b": {"C": 1}}}])
def test_a_size_that_names_a_variable_needs_a_number_in_every_cell(sandbox, points):
    sandbox.suite(benchmark(seq_len="$B", **points))
    assert "must give B a whole number" in sandbox.invoke("validate").stderr


def test_a_cpus_mfu_is_doubted_since_it_may_have_run_elsewhere(sandbox):
    sandbox.suite(benchmark(hardware="cpu"))
    (row,) = sandbox.json("ingest", "llama2-7b/cpu/host", sandbox.write("log", log_of(10**6)))
    assert any("only if it ran on the machine" in each for each in row["warnings"])
