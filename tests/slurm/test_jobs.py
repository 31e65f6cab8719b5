"""What a job on a real Slurm is given, and what comes back from it."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from tests.projects import REPOSITORY, benchmark, maxtexts_python, steps, strict_json, wait_for
from tests.sources import SLOW, Code, trainer
from tests.traces import kineto

pytestmark = pytest.mark.slurm

VALUES = ['a b"; touch x; $(id)', "one,two", "line\nnext\n", "it's `id` \\ é 50% #SBATCH -N9"]


@pytest.mark.timeout(900)
def test_real_maxtext_on_two_nodes_goes_from_checkpoint_to_row(site, sandbox):
    shutil.copy(REPOSITORY / "suites/maxtext-cpu/maxtext.sh", sandbox.root)
    # A new home has no cache of compiled programs. With one, only the first host uses it, and the two then hang.
    env = {"MAXTEXT_ENV": str(maxtexts_python().parent.parent), "HOME": str(sandbox.root)}
    run = (
        "bash maxtext.sh train head_dim=32 per_device_batch_size=2 enable_checkpointing=true async_checkpointing=false"
    )
    restore = 'load_parameters_path="$BENCH_CHECKPOINT/c/checkpoints/0/items"'
    train = {"command": f"{run} steps=8 skip_jax_distributed_system=false {restore}", "env": env, "timeout": "6m"}
    convert = {"command": f'{run} steps=1 run_name=c base_output_directory="$BENCH_CHECKPOINT"', "env": env}
    sandbox.write("catalogue.yaml", json.dumps({"chips": {"cpu": {"peak_tflops": {"bf16": 1}}}}))
    facts = {"model": "tiny", "hardware": "2xcpu", "global_batch": 4, "seq_len": 128, "steps": 8}
    sandbox.suite(benchmark(train, convert=convert | {"hardware": "cpu"}, **facts))
    with FileLock("/run/maxtext.lock"):  # its coordinator's port is fixed
        done = sandbox.run("run", "s", "--json")
    assert done.returncode == 0, done.stderr
    (row,) = strict_json(done.stdout)
    assert (row["steps"], row["chips"], row["flops_per_sample"], row["mismatches"]) == (8, 2, 352321536, [])
    log = Path(row["log_uri"]).read_text()
    assert (log.count("completed step: 7,"), "Num_devices: 2" in log, row["checkpoint_uri"] in log) == (2, True, True)
    assert (0 < row["mfu"] < 1, site.leftovers()) == (True, [])


def test_values_arrive_unchanged(site, sandbox):
    site.configure(max_concurrent=4)
    command = f'printf %s "$V" > "seen-$SLURM_JOB_ID"; {steps(5)}'
    points = {f"p{number}": {"V": value} for number, value in enumerate(VALUES)}
    sandbox.suite(benchmark(command, hardware="h100-4", points=points))
    done = sandbox.run("run", "s")
    assert done.returncode == 0, done.stderr
    assert sorted(path.read_text() for path in sandbox.root.glob("seen-*")) == sorted(VALUES)
    assert (len(sandbox.json("results")), (sandbox.root / "x").exists(), site.leftovers()) == (4, False, [])


def test_options_arrive_unchanged(direct, sandbox):
    comment = 'a "b" \\ #c $(id) it\'s'
    direct.configure(partition="spot", account="perf", sbatch_options=[f"--comment={comment}", "--cpus-per-task=3"])
    show = 'squeue -h -j "$SLURM_JOB_ID" -o "%P|%a|%k|%l|%C|$SLURM_CPUS_PER_TASK" > seen'
    sandbox.suite(benchmark({"command": f"{show}; {steps(5, 8.0)}", "timeout": "61s"}, hardware="h100-2"))
    assert (sandbox.materialize("llama2-7b/h100-2/host"), sandbox.lines("seen")) == (
        None,
        [f"spot|perf|{comment}|2:00|3|3"],
    )


@pytest.mark.parametrize(
    ("task_per_gpu", "names", "expected"),
    [
        (False, "$NODE_RANK $JAX_LOCAL_DEVICE_IDS $JAX_COORDINATOR_IP", [f"{n} 0,1,2,3 127.0.0.1" for n in (0, 1)]),
        (True, "$RANK $NODE_RANK $LOCAL_RANK $WORLD_SIZE", [f"{n} {n // 4} {n % 4} 8" for n in range(8)]),
    ],
)
def test_tasks_follow_from_the_hardware(direct, sandbox, task_per_gpu, names, expected):
    direct.configure(task_per_gpu=task_per_gpu)
    shared = "$NNODES $BENCH_HOSTS $GPUS_PER_NODE $CUDA_VISIBLE_DEVICES $MASTER_ADDR $SLURM_CPUS_ON_NODE"
    sandbox.suite(benchmark(f'echo "{names}" >> own; echo "{shared}" >> shared.txt; {steps(5)}'))
    assert sandbox.materialize() is None
    assert (sorted(sandbox.lines("own")), {*sandbox.lines("shared.txt")}) == (expected, {"2 2 4 0,1,2,3 127.0.0.1 8"})
    assert (len(direct.runs()[0]["nodes"]), direct.runs()[0]["hosts"], len(sandbox.json("results"))) == (2, 2, 1)


def test_a_secret_is_on_no_command_line_and_does_not_stay(site, sandbox, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", secret := "s3cret-of-the-test")
    monkeypatch.setenv("HOOK", hook := "http://127.0.0.1:9/hook-of-the-test")
    site.configure(project={"notifiers": {"chat": {"kind": "slack", "url": "${env:HOOK}"}}})
    look = 'cat /proc/[0-9]*/cmdline > seen || true; scontrol write batch_script "$SLURM_JOB_ID" - >> seen'
    command = f'{look}; env > variables; echo "got $HF_TOKEN"; {steps(5)}'
    sandbox.suite(benchmark({"command": command, "env": {"HF_TOKEN": "${env:MY_TOKEN}"}}, hardware="h100-4"))
    assert sandbox.run("run", "s").returncode == 0
    seen = "\n".join(sandbox.lines("seen"))
    assert ("task.sh" in seen, "#SBATCH" in seen, secret in seen) == (True, True, False)
    assert (f"HF_TOKEN={secret}" in sandbox.lines("variables"), f"HOOK={hook}" in sandbox.lines("variables")) == (
        True,
        False,
    )
    assert site.slurm.run("grep", "-rl", f"HF_TOKEN={secret}", site.artifacts, check=False) == ""
    assert "got [hidden]" in sandbox.invoke("logs", "s").stdout


def test_long_lines_of_two_nodes_stay_whole(direct, sandbox):
    sandbox.suite(benchmark(f"for i in $(seq 50); do printf '%05000d\\n' $NODE_RANK; done; {steps(5)}; printf end"))
    assert sandbox.materialize() is None
    lines = Path(sandbox.json("results")[0]["log_uri"]).read_text().splitlines()
    assert [lines.count(each) for n in (0, 1) for each in (f"{n}: {n:05000}", f"{n}: end")] == [50, 1, 50, 1]


def test_checkpoints_metrics_and_profiles_are_reached_through_ssh(remote, sandbox):
    sandbox.write("trace.json", kineto())
    train = {
        "command": f'cat "$BENCH_CHECKPOINT/w"; cp trace.json "$BENCH_OUTPUT"; ({steps(5, 3.0)}) > "$BENCH_OUTPUT/m"',
        "metrics": "{output}/m",
        "profile": "{output}/**/*.json",
    }
    sandbox.suite(
        benchmark(train, convert='echo weights | tee -a conversions > "$BENCH_CHECKPOINT/w"', hardware="h100-4")
    )
    key = "llama2-7b/h100-4/host"
    assert (sandbox.materialize(key), sandbox.materialize(key, "2026-03-02")) == (None, None)
    row = sandbox.json("results")[-1]
    assert (row["step_time_s"], sandbox.json("profile", row["run_id"])["steps"]) == (3.0, 4)
    assert (sandbox.lines("conversions"), remote.artifacts.exists()) == (["weights"], False)

    remote.configure(project={"checkpoint_retention": "1s"})
    assert [each["kind"] for each in wait_for(lambda: sandbox.json("gc"))] == ["checkpoint"]
    assert remote.slurm.run("find", remote.artifacts, "-name", "w") == ""


def test_an_experiment_and_a_bisection(remote, sandbox):
    remote.configure(max_concurrent=3)
    commits = Code(sandbox.root / "code").history(4, {3: SLOW})
    sandbox.suite(trainer(hardware="h100-4"))
    key = "llama2-7b/h100-4/host"
    found = sandbox.json("bisect", key, "--good", commits[0], "--bad", commits[4])
    assert (found["status"], found["culprit"]) == ("found", commits[3])

    sandbox.suite(benchmark({"command": steps(5, "$T"), "env": {"T": "2.0"}}, hardware="h100-4"))
    (tried,) = sandbox.json("try", key, "--env", "T=3.0", "--against", "control", "--repeat", "2")
    assert (tried["verdict"], round(tried["change_pct"]), remote.leftovers()) == ("slower", 50, [])


@pytest.mark.parametrize(
    ("container", "said"),
    [
        ("pyxis", "slurmstepd: error: pyxis: failed to import docker image"),
        ("apptainer", "FATAL:   Unable to handle docker://x uri: manifest unknown"),
    ],
)
def test_an_image_that_the_runtime_cannot_fetch(direct, sandbox, container, said):
    """A script stands in for the runtime, which cannot run here."""
    direct.configure(container=container, project={"images": {"host": "/images/trainer.file"}})
    direct.slurm.wrap("srun" if container == "pyxis" else "apptainer", f"echo '{said}'; exit 1")
    sandbox.suite(benchmark())
    assert said[-25:] in sandbox.materialize()
    assert direct.outcomes() == [("failed", "image_pull")]


def test_the_smoke_suite_runs_from_a_login_node(direct, sandbox):
    shutil.copytree(REPOSITORY / "suites", sandbox.root / "suites", ignore=shutil.ignore_patterns("m*"))
    shutil.copy(REPOSITORY / "catalogue.yaml", sandbox.root)
    sandbox.write("bench.yaml", json.dumps({"clusters": {"here": {"kind": "slurm", "poll_interval": "1s"}}}))
    done = sandbox.run("run", "tiny-gqa/cpu/host/batch=16")
    assert (done.returncode, len(sandbox.json("results"))) == (0, 1), done.stderr
