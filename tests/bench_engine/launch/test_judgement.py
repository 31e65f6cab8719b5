"""What a real command printed, or wrote to its metrics files, as it reaches the attempt, the rows and Dagster."""

import json

import pytest

from tests.log_samples import TRACEBACK, json_steps
from tests.projects import CELL, NIGHT, benchmark, steps

SECRET = "zq9Xw7Kp2vLm4Rt8Yb"
METRICS = "$BENCH_OUTPUT/m.json"


def run(sandbox, command, **stage):
    sandbox.suite(benchmark({"command": command} | stage))
    sandbox.materialize()
    return next(sandbox.services.attempts.newest_first(CELL))


def run_with_metrics(sandbox, command):
    return run(sandbox, command, metrics="{output}/m.json")


@pytest.mark.parametrize("before", ["true", f"({steps(3)}) > {METRICS}"], ids=["no steps", "some steps"])
def test_an_out_of_memory_in_a_metrics_file_explains_a_printed_crash(sandbox, before):
    sandbox.write("crash", TRACEBACK)
    attempt = run_with_metrics(sandbox, f"{before}; echo CUDA out of memory >> {METRICS}; cat crash; exit 1")
    assert attempt.failure == "oom"
    assert "The log shows: CUDA out of memory" in attempt.message


@pytest.mark.parametrize("printing", ["true", "seq 20"])
def test_an_error_that_ends_a_metrics_file_is_quoted(sandbox, printing):
    attempt = run_with_metrics(sandbox, f"({steps(3)}; echo FATAL: no shard 7) > {METRICS}; {printing}; exit 3")
    assert attempt.message.count("FATAL: no shard 7") == 1


def test_a_nan_of_one_rank_stands_whether_it_is_printed_or_in_a_metrics_file(sandbox):
    both = f"({steps(5)}; {steps(5, loss='NaN')})"
    assert run_with_metrics(sandbox, f"({steps(5)}) > {METRICS}; {both}").failure == "nan_loss"
    assert run_with_metrics(sandbox, f"{both} > {METRICS}; {steps(5)}").failure == "nan_loss"


def test_invalid_json_in_a_metrics_file_is_quoted_in_the_row(sandbox):
    sandbox.write("m", json_steps().replace("3.5}", "3.5,}", 1))
    run_with_metrics(sandbox, f"cp m {METRICS}")
    (row,) = sandbox.json("results")
    assert 'not valid JSON: {"step": 0,' in " ".join(row["warnings"])


def test_a_secret_is_in_nothing_but_the_raw_log(sandbox, monkeypatch, capfd):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    sandbox.write("start", f"CUDA out of memory {'.' * 371}{SECRET[:7]}")
    sandbox.write("end", f"{SECRET[7:]}\n")
    attempt = run(sandbox, "cat start; sleep 1; cat end; printf bye; exit 1")
    shown = capfd.readouterr().out
    assert attempt.failure == "oom"
    assert ".[hidden]\nbye" in shown
    files = (path for path in (sandbox.root / ".bench").rglob("*") if path.is_file())
    assert [path.name for path in files if SECRET[:7].encode() in path.read_bytes()] == ["log.txt"]


def test_ingest_hides_the_projects_secrets_in_its_rows_its_message_and_the_tail(sandbox):
    sandbox.configure(registries={"registry.example": {"username": "me", "password": SECRET}})
    sandbox.suite(benchmark())
    config = json.dumps({"config": {"optimizer": SECRET}, "versions": {"lib": SECRET}})
    (row,) = sandbox.json("ingest", CELL, sandbox.write("a", f"{config}\n{json_steps()}"), "--night", NIGHT)
    assert row["optimizer"] == "[hidden]"
    assert row["versions"] == {"lib": "[hidden]"}

    failed = sandbox.invoke("ingest", CELL, sandbox.write("b", f"CUDA out of memory {'.' * 371}{SECRET}\n"))
    assert ".[hidden]" in failed.stderr

    attempts = sandbox.services.attempts
    attempt = attempts.get(CELL, row["run_id"])
    for log in (SECRET * 3000, SECRET * 3000 + "...", SECRET.encode("utf-16-le").decode()):
        attempts.store.write(attempts.key(attempt, attempt.logs[-1]), [log.encode()])
        tail = "".join(attempts.tail(attempt, 5))
        assert "[hidden]" in tail
        assert SECRET[-2:] not in tail


def test_a_secret_that_only_the_stages_env_names_is_hidden(sandbox, monkeypatch, capfd):
    monkeypatch.setenv("MY_CRED", SECRET)
    attempt = run(sandbox, 'echo "no luck for $HUB_TOKEN"; exit 1', env={"HUB_TOKEN": "${env:MY_CRED}"})
    assert attempt.message.endswith("no luck for [hidden]")
    assert SECRET not in capfd.readouterr().out
    files = (path for path in (sandbox.root / ".bench").rglob("*") if path.is_file())
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == ["log.txt"]


@pytest.mark.parametrize("ending", ["seq 15; exit 1", f"{steps(5)}; seq 15"], ids=["failed", "succeeded"])
def test_the_end_of_a_log_is_hidden_by_a_process_that_lacks_the_secret(sandbox, monkeypatch, ending):
    monkeypatch.setenv("HUB_TOKEN", SECRET)
    attempt = run(sandbox, f'echo "using $HUB_TOKEN"; {ending}')
    monkeypatch.delenv("HUB_TOKEN")
    assert sandbox.services.attempts.tail(attempt, 30)[0] == "using [hidden]"
