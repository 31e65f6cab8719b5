"""What `bench plan` prints and refuses for a Slurm cluster, with none at hand."""

import subprocess

import pytest

from tests.bench_cli.test_clusters import assert_golden
from tests.projects import NIGHT, benchmark

DGX = {"kind": "slurm", "ssh": "login.invalid", "artifacts": "/lustre/bench", "partition": "batch", "account": "perf"}
DIGEST = "sha256:" + "ab" * 32


def plan(sandbox, *flags, image=f"nvcr.io/nvidia/nemo:26.04@{DIGEST}", cell=None, **settings):
    sandbox.configure(images={"host": image}, clusters={"dgx": DGX | settings})
    train = {"command": "python 'train.py'", "timeout": "90m", "env": {"HF_TOKEN": "a-long-token", "NOTE": "a b"}}
    sandbox.suite(benchmark(**{"train": train, "hardware": "h100-16"} | (cell or {})))
    return sandbox.invoke("plan", "s", "--night", NIGHT, *flags)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("none", {"qos": "high", "constraint": "h100&ib", "reservation": "perf", "sbatch_options": ["--mem=1T"]}),
        ("pyxis", {"container": "pyxis", "task_per_gpu": True, "gres": "none", "srun_options": ["--mpi=pmix"]}),
        ("apptainer", {"container": "apptainer", "workdir": "/home/perf", "mounts": ["/lustre/c4:/data:ro", "/opt"]}),
    ],
)
def test_the_scripts(sandbox, name, settings):
    planned = plan(sandbox, **settings)
    assert_golden(f"slurm-{name}", planned, "txt")
    assert (subprocess.run(["bash", "-n"], input=planned.stdout, text=True).returncode, planned.stderr[:11]) == (
        0,
        "Worst case:",
    )
    assert "a-long-token" not in planned.stdout + plan(sandbox, "--json", **settings).stdout


@pytest.mark.parametrize(
    ("container", "image", "expected"),
    [
        ("pyxis", "ubuntu:24.04", "--container-image=library/ubuntu:24.04 "),
        ("pyxis", "/images/nemo.sqsh", "--container-image=/images/nemo.sqsh "),
        ("apptainer", "ubuntu:24.04", " docker://docker.io/library/ubuntu:24.04 "),
        ("apptainer", "/images/nemo.sif", " /images/nemo.sif "),
    ],
)
def test_images_without_a_digest(sandbox, container, image, expected):
    assert expected in plan(sandbox, image=image, container=container).stdout


@pytest.mark.parametrize(
    ("hardware", "settings", "nodes", "gres"),
    [
        ("h100-32", {}, 4, "gpu:8"),
        ("gb200-8", {}, 2, "gpu:4"),
        ("2xh100-4", {}, 2, "gpu:4"),
        ("mi300x-16", {"gpus_per_node": 8, "gres": "gpu:mi300x"}, 2, "gpu:mi300x:8"),
    ],
)
def test_nodes_follow_from_the_hardware(sandbox, hardware, settings, nodes, gres):
    planned = plan(sandbox, cell={"hardware": hardware}, **settings)
    assert {f"#SBATCH --nodes={nodes}", f"#SBATCH --gres={gres}"} < {*planned.stdout.splitlines()}
    assert ("takes no whole node" in planned.stderr) == (hardware == "2xh100-4") == ("--excl" not in planned.stdout)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cell": {"hardware": "h100-12"}}, "Use 8 or 16, or correct the cluster's `gpus_per_node`"),
        ({"cell": {"hardware": "mi300x-8"}}, "Give the cluster `gpus_per_node`"),
        ({"cell": {"hardware": "v6e-8"}}, "is a TPU"),
        ({"artifacts": "bench"}, "needs `artifacts`: the full path"),
        ({"artifacts": "gs://bucket/bench", "ssh": None}, "needs `artifacts`: the full path"),
        ({"artifacts": "/lustre/100%"}, "a folder with '%'"),
        ({"workdir": "~/code"}, "write it as a full path"),
        ({"partition": "a\n#SBATCH --nodes=9"}, "Write one line of text"),
        ({"sbatch_options": ["-N 4"]}, "in the form --name=value"),
        ({"sbatch_options": ["--exclusive --mem=0"]}, "in the form --name=value"),
        ({"sbatch_options": ["--job=mine"]}, "may not set --job-name"),
        ({"srun_options": ["--gpus=1"]}, "Use the keys `gres` and `gpus_per_node`"),
        ({"container": "pyxis", "image": "local"}, "a container needs a real one"),
    ],
)
def test_what_could_never_run_is_refused(sandbox, settings, words):
    planned = plan(sandbox, **settings)
    assert (planned.exit_code, words in planned.stderr) == (2, True), planned.stderr
