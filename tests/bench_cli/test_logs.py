import gzip
import subprocess
import sys

import dagster as dg
import pytest

from tests.log_samples import LLAMA, TIMES, TRACEBACK, maxtext_steps
from tests.projects import CELL, NIGHT, benchmark, invoke, strict_json

FLAGS = [part for name, value in LLAMA.items() for part in (f"--{name.replace('_', '-')}", value)]


def test_mfu_needs_no_project_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("mfu", "-", *FLAGS, input=gzip.compress(maxtext_steps().encode()))
    assert (result.exit_code, "35.50% = 351.139 / 989" in result.stdout, list(tmp_path.iterdir())) == (0, True, [])


def test_mfu_exits_with_1_for_a_failed_run_and_prints_no_terminal_codes():
    result = invoke("mfu", "-", input=maxtext_steps() + "\x1b]0;title\x07" + TRACEBACK)
    assert (result.exit_code, "crashed" in result.stdout, "\x1b" in result.stdout) == (1, True, False)
    assert strict_json(invoke("mfu", "-", "--json", input=maxtext_steps(loss="nan")).stdout)[0]["last_loss"] is None


@pytest.mark.parametrize(
    "content", [b"", bytes(range(256)) * 50, b"hello\n", b"\x1f\x8bnot gzip", b'{"a": 1}'], ids=range(5)
)
def test_a_file_that_is_no_log_names_the_known_formats(tmp_path, content):
    (tmp_path / "f").write_bytes(content)
    result = invoke("mfu", tmp_path / "f", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert all(
        name in result.stderr for name in ("MaxText", "NeMo", "Megatron", "TorchTitan", "TensorBoard", "JSON lines")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mfu", "no-such-file"], "No such file"),
        (["mfu", "-", "--steps", "9:3"], "FIRST:LAST"),
        (["mfu", "-", "--precision", "bf61"], "Did you mean 'bf16'?"),
        (["mfu", "-", "--chips", "0"], "--chips"),
        (["mfu", "-", "--hardware", "v4-7"], "counts cores"),
        (["flops", "lama2-7b", "--seq-len", "8"], "Did you mean 'llama2-7b'?"),
    ],
)
def test_bad_arguments(arguments, words):
    result = invoke(*arguments, input=maxtext_steps())
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_only_commands_that_launch_import_dagster(sandbox):
    sandbox.suite(benchmark())
    sandbox.write("catalogue.yaml", "chips: {zz9: {peak_tflops: {bf16: 1}}}")
    log = sandbox.write("log", maxtext_steps())
    script = f"""
import sys
from bench_cli.main import main
main(["mfu", {str(log)!r}, "--model", "llama2-7b", "--hardware", "h100-8"], standalone_mode=False)
assert not {{"pydantic", "numpy", "rich"}} & set(sys.modules)
for command in ("validate", "ls", "runs", "results", "recompute"):
    main([command], standalone_mode=False)
assert not {{"dagster", "kubernetes"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=sandbox.root, capture_output=True, text=True).stderr == ""


def test_ingest_stores_a_log_once_and_puts_it_in_the_lineage(sandbox):
    sandbox.suite(benchmark("touch ran", convert="touch ran", compile="touch ran"))
    (row,) = sandbox.json("ingest", CELL, sandbox.write("a.log", maxtext_steps()), "--night", NIGHT)
    again = sandbox.invoke("ingest", CELL, "-", "--night", "2026-03-09", input=gzip.compress(maxtext_steps().encode()))
    assert f"Already stored as {row['run_id']}, night {NIGHT}" in again.stderr
    assert (sandbox.json("results"), row["step_time_s"], (sandbox.root / "ran").exists()) == ([row], 2.0, False)
    for asset in ("training_log", "step_metrics", "mfu_row"):
        (record,) = sandbox.instance.fetch_materializations(dg.AssetKey(asset), 10).records
        assert (record.partition_key, record.run_id) == (CELL, row["dagster_run_id"])
        assert record.asset_materialization.metadata["run_id"].value == row["run_id"]


def test_ingest_keeps_a_folder_of_logs_and_leaves_its_checkpoints(sandbox):
    sandbox.suite(benchmark())
    sandbox.write("run/0.log", maxtext_steps(TIMES[:4]))
    sandbox.write("run/1.log", maxtext_steps(TIMES[4:], start=4))
    sandbox.write("run/weights", bytes(range(256)))
    (row,) = sandbox.json("ingest", CELL, sandbox.root / "run", "--night", NIGHT)
    assert (row["steps"], sandbox.json("mfu", row["log_uri"])[0]["steps"]) == (8, 8)
    assert not list((sandbox.root / ".bench").rglob("*weights"))


def test_ingest_of_a_failed_run_and_of_no_log(sandbox):
    sandbox.suite(benchmark(), benchmark(variant="other"))
    assert sandbox.invoke("ingest", CELL, sandbox.write("junk", "hello")).exit_code == 2
    failed = sandbox.write("log", maxtext_steps(TIMES[:3]) + TRACEBACK)
    assert (sandbox.invoke("ingest", "s", failed).exit_code, sandbox.json("runs")) == (2, [])
    assert [sandbox.invoke("ingest", CELL, failed).exit_code for _ in range(2)] == [1, 1]
    assert ([run["failure"] for run in sandbox.json("runs")], sandbox.json("results")) == (["crashed"], [])


def test_results_imports_no_reader_of_logs_or_exports(sandbox):
    sandbox.suite(benchmark())
    script = """
import sys
from bench_cli.main import main
main(["results"], standalone_mode=False)
assert not {"bench_core.logs.reader", "bench_core.airflow_import.runs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=sandbox.root, check=True)
