"""The `maxtext-cpu` suite and the production sweep's command, on real MaxText."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import dagster as dg
import pytest
import yaml

from tests.log_samples import row as measured
from tests.projects import REPOSITORY, invoke, maxtexts_python, strict_json

pytestmark = [pytest.mark.maxtext, pytest.mark.timeout(1800)]


SLOW_KERNELS = "XLA_FLAGS=--xla_backend_optimization_level=0"
LENGTHS = [128, 384, 1000, 3000, 8192, 20_000, 131_072]
NEWER_MODELS = """
    deepseek2-236b deepseek4-284b deepseek4-1600b gemma-2b gemma-7b gemma2-2b gemma2-9b gemma2-27b gemma3-4b gemma3-12b
    gemma3-27b gemma4-26b gemma4-31b gemma4-e2b gemma4-e4b glm5.1-744b glm5.2-744b gpt-oss-20b gpt-oss-120b kimi-k2-1t
    llama4-17b-16e llama4-17b-128e olmo3-7b olmo3-32b qwen2.5-1.5b qwen2.5-7b qwen2.5-14b qwen3-1.7b qwen3-480b-a35b
    qwen3-next-80b-a3b qwen3.5-9b qwen3.5-35b-a3b qwen3.5-397b-a17b qwen3.8-2.4t-a95b
"""


def assert_the_totals_are_jaxs(profile):
    """JAX's reader gives a loop the time of the ops inside it too, so a loop's own must be less."""
    command = [maxtexts_python(), "-P", REPOSITORY / "tests/totals_with_jax.py", *profile["files"]]
    theirs = json.loads(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))
    ours = {f"{op['program']} {op['name']}": op for op in profile["ops"]}
    assert (ours.keys(), len(ours) > 100) == (theirs.keys(), True)
    loops = {key for key, op in ours.items() if op["category"] in ("while", "conditional", "call")}
    for key, (total_s, count) in theirs.items():
        assert ours[key]["count"] == count, key
        if key in loops:
            assert ours[key]["total_s"] <= total_s + 1e-9, key
        else:
            assert ours[key]["total_s"] == pytest.approx(total_s, rel=1e-3, abs=1e-9 * count), key


def test_the_catalogue_and_a_logged_config_give_maxtexts_count_at_any_length(tmp_path, monkeypatch):
    for name, value in {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    models = NEWER_MODELS.split()
    command = [maxtexts_python(), "-P", REPOSITORY / "tests/count_with_maxtext.py", json.dumps(LENGTHS), *models]
    printed = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()
    counted = [json.loads(line.removeprefix("COUNTED")) for line in printed if line.startswith("COUNTED")]
    assert [each["model"] for each in counted] == models
    for theirs in counted:
        name = theirs["model"]
        convention = "maxtext" if name.startswith(("olmo3", "qwen3-next", "qwen3.5", "qwen3.8")) else "causal"
        asked = [invoke("flops", name, "--seq-len", each, "--convention", convention, "--json") for each in LENGTHS]
        ours = [strict_json(each.stdout)["flops_per_sample"] for each in asked]
        assert ours == pytest.approx(theirs["flops"], rel=1e-5), name
        logged = measured(theirs["logged"] + "completed step: 0, seconds: 1.000, loss: 9.000\n", model=name)
        assert (logged.architecture_source, logged.mismatches) == ("the log", []), name


def test_the_suite_gives_rows_whose_flops_are_maxtexts_own(sandbox, monkeypatch):
    monkeypatch.setenv("MAXTEXT_ENV", str(maxtexts_python().parent.parent))
    shutil.copytree(REPOSITORY / "suites", sandbox.root / "suites")
    for name in ("bench.yaml", "catalogue.yaml"):
        shutil.copy(REPOSITORY / name, sandbox.root)
    done = sandbox.run("run", "maxtext-cpu", "--json")
    assert done.returncode == 0, done.stderr
    rows = {row["cell"]: row for row in strict_json(done.stdout)}

    compiled = rows.pop("tiny-llama/v5e-16/host/aot")
    assert (compiled["mfu"], compiled["chips"], compiled["compile"]["temp_bytes"] > 0) == (None, 16, True)
    assert [row["global_batch"] for row in rows.values()] == [2, 8, 4, 2, 2, 2]
    for cell, row in rows.items():
        theirs = json.loads((Path(row["log_uri"]).parent / "output/metrics.jsonl").read_text().splitlines()[-1])
        counted = theirs["perf/per_device_tflops"] * 1e12 / theirs["perf/per_device_tokens"] * row["seq_len"]
        print(f"{cell}: {row['flops_per_sample']:.0f} FLOPs a sample, and MaxText counts {counted:.0f}")
        # MaxText leaves out the gate of the one full-attention layer: a matrix of width × heads × head size.
        is_hybrid = cell.startswith("tiny-qwen-next")
        gate = 6 * 128 * 4 * 128 * row["seq_len"] if is_hybrid else 0
        assert row["flops_per_sample"] == pytest.approx(counted + gate, rel=1e-3)
        assert (0 < row["mfu"] < 1, row["steps"], row["mismatches"], row["flops_check"]) == (True, 12, [], "agrees")
        assert row["reported_convention"] == ("causal-plain" if is_hybrid else "causal")
    assert rows["tiny-gemma/cpu/host"]["architecture"]["layer_kinds"][0]["window"] == 32
    mixtral = rows["tiny-mixtral/cpu/host"]
    restored = [line for line in Path(mixtral["log_uri"]).read_text().splitlines() if "restor" in line.lower()]
    assert (mixtral["architecture"]["experts"], any(mixtral["checkpoint_uri"] in line for line in restored)) == (
        8,
        True,
    )
    assert rows["tiny-llama/cpu/host/gated"]["compile"]["compiled"]

    profiled = rows["tiny-llama/cpu/host/per_device_batch_size=8"]
    assert (profiled["profiled_steps"], profiled["window_last"] < 9) == ([8, 9, 10, 11], True)
    profile = sandbox.json("profile", profiled["run_id"])
    assert (profile["steps"], profile["marked_steps"], profile["warnings"]) == (3, [9, 10, 11], [])
    assert_the_totals_are_jaxs(profile)
    assert profiled["cell"] in sandbox.instance.get_materialized_partitions(dg.AssetKey("training_profile"))


@pytest.mark.jax
def test_try_finds_what_really_slows_maxtext_and_what_changes_its_loss(sandbox, monkeypatch):
    monkeypatch.setenv("MAXTEXT_ENV", str(maxtexts_python().parent.parent))
    shutil.copytree(REPOSITORY / "suites", sandbox.root / "suites")
    for name in ("bench.yaml", "catalogue.yaml"):
        shutil.copy(REPOSITORY / name, sandbox.root)
    suite = sandbox.root / "suites/maxtext-cpu.yaml"
    # Twelve steps of warm-up would leave the loss almost where it began.
    suite.write_text(suite.read_text().replace("train steps=12\n", "train steps=12 learning_rate=${RATE:-3e-3}\n"))
    cell = "tiny-llama/cpu/host/per_device_batch_size=8"

    def tried(*arguments):
        done = sandbox.run("try", cell, *arguments, "--fail-if-slower", "2%", "--json")
        (finding,) = strict_json(done.stdout)
        print(finding)
        return done.returncode, finding["against"], finding

    status, against, slowed = tried("--env", SLOW_KERNELS)
    assert (status, against, slowed["verdict"], slowed["loss_changed"]) == (1, "control", "slower", False)
    status, against, retuned = tried("--env", "RATE=3e-2", "--repeat", 2)
    assert (status, against, retuned["loss_changed"]) == (1, "control", True)


def small_sweep(sandbox, **variables):
    """Give the production sweep's first point on this machine. Only variables shrink it, and keep it offline."""
    (sweep,) = yaml.safe_load((REPOSITORY / "suites/maxtext-sweep.yaml").read_text())["benchmarks"]
    offline = {
        "DATASET": str(sandbox.root / "unread"),
        "M_DATASET_TYPE": "synthetic",
        "M_ENABLE_GOODPUT_RECORDING": "false",
        "M_MONITOR_GOODPUT": "false",
        "M_SKIP_JAX_DISTRIBUTED_SYSTEM": "true",
        "NO_GCE_CHECK": "true",
        "TPU_SKIP_MDS_QUERY": "1",
        "HF_HUB_OFFLINE": "1",
    }
    here = {
        "PATH": f"{maxtexts_python().parent}:{os.environ['PATH']}",
        "JAX_PLATFORMS": "cpu",
        "M_HARDWARE": "cpu",
        "M_ATTENTION": "dot_product",
        "M_JAX_CACHE_DIR": str(sandbox.root / "cache"),
    }
    sizes = {"EMB_DIM": 64, "MLP_DIM": 64, "NUM_QUERY_HEADS": 1, "NUM_KV_HEADS": 1, "NUM_DECODER_LAYERS": 1}
    small = {f"M_BASE_{name}": size for name, size in sizes.items()} | {"M_HEAD_DIM": 32, "M_VOCAB_SIZE": 1024}
    # The command's global_parameter_scale=16 doubles the layers and the width, and quadruples the heads and the MLP.
    scaled = {"layers": 2, "width": 128, "heads": 4, "head_dim": 32, "mlp_dim": 256, "vocab": 1024}
    sandbox.write("catalogue.yaml", yaml.safe_dump({"models": {"small-16b": {"architecture": scaled}}}))
    train = sweep["train"] | {"cluster": "here", "env": sweep["train"]["env"] | offline | here | small | variables}
    first_point = {name: values[:1] for name, values in sweep["sweep"].items()}
    return sweep | {"model": "small-16b", "hardware": "cpu", "images": "host", "sweep": first_point, "train": train}


def test_the_production_sweeps_own_command_gives_a_row(sandbox):
    sandbox.suite(small_sweep(sandbox))
    done = sandbox.run("run", "s", "--json")
    assert done.returncode == 0, done.stderr
    (row,) = strict_json(done.stdout)
    assert row["cell"] == "small-16b/cpu/host/per_device_batch_size=2"
    assert (row["steps"], row["global_batch"], row["seq_len"], row["precision"]) == (10, 2, 2048, "bf16")
    assert row["architecture_source"] == "the log"
    assert row["mismatches"] == []
    assert 0 < row["mfu"] < 1
    assert (sandbox.json("profile", row["run_id"])["marked_steps"], row["window_steps"] >= 3) == ([8, 9], True)


def test_one_controller_of_several_devices_gives_the_whole_jobs_batch(sandbox):
    """As under Pathways, one process prints for every device. Its servers cannot run here, so the devices are CPUs."""
    sweep = small_sweep(sandbox, M_ENABLE_SINGLE_CONTROLLER="true", JAX_NUM_CPU_DEVICES=2, M_MAX_TARGET_LENGTH=128)
    sandbox.suite(sweep | {"seq_len": 128})
    done = sandbox.run("run", "s", "--json")
    assert done.returncode == 0, done.stderr
    (row,) = strict_json(done.stdout)
    assert row["global_batch"] == 4
    assert row["tokens_per_s"] == pytest.approx(4 * 128 / row["step_time_s"])
    assert row["mismatches"] == []
