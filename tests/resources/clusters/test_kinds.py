"""A kind of cluster answers for itself: nothing else asks which kind it is, and a new kind needs no other edit."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from bench_core.config.project_file import ClusterSettings, CommonClusterSettings
from tests.projects import CELL, REPOSITORY, benchmark, strict_json

PACKAGES = ("bench_core", "resources", "bench_engine", "bench_assets", "jobs", "bench_cli")
SETTINGS_FILE = "bench_core/config/project_file.py"
KINDS = {get_args(each.model_fields["kind"].annotation)[0]: each for each in get_args(get_args(ClusterSettings)[0])}
KUBERNETES = {"kind": "kubernetes", "kubeconfig": "${env:BENCH_TEST_UNSET}", "context": "c"}
NEVER_PULLS = {"pod": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}
IMAGE = "registry.example/trainer:1"


def switches_on(kind, source, owner_keys=()):
    """The lines that compare with a kind's name, or use its settings class, its folder or a key of its own.

    `owner_keys` are those of another kind, if the source belongs to that.
    """
    settings = KINDS[kind]
    # The other keys are words that unrelated objects use too.
    own_keys = (settings.model_fields.keys() - CommonClusterSettings.model_fields.keys() - {*owner_keys}) & {
        *("gke", "kubeconfig", "in_cluster", "artifacts_mounted", "retries", "lease_timeout", "queue_timeout")
    }
    lines = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare() | ast.MatchValue():
                asks = any(isinstance(part, ast.Constant) and part.value == kind for part in ast.walk(node))
            case ast.ImportFrom(module=module, names=names):
                imported = [f"{module}.{each.name}." for each in names]
                asks = any(f"clusters.{kind}." in each or f".{settings.__name__}." in each for each in imported)
            case ast.Import(names=names):
                asks = any(f"clusters.{kind}" in each.name for each in names)
            case ast.Attribute(value=owner, attr=name):
                asks = name == settings.__name__ or (name in own_keys and "kind" not in ast.unparse(owner))
            case _:
                asks = False
        if asks:
            lines.add(node.lineno)
    return sorted(lines)


def owner_of(name):
    if name.startswith("bench_core/manifests/"):
        return "kubernetes"  # its renderer, which is handed its settings
    return next((kind for kind in KINDS if name.startswith(f"resources/clusters/{kind}/")), None)


@pytest.mark.parametrize("kind", KINDS)
def test_no_code_outside_a_kinds_folder_asks_for_that_kind(kind):
    found = []
    for package in PACKAGES:
        for path in (REPOSITORY / package).rglob("*.py"):
            name = path.relative_to(REPOSITORY).as_posix()
            if name != SETTINGS_FILE and (owner := owner_of(name)) != kind:
                keys = KINDS[owner].model_fields if owner else ()
                found += [f"{name}:{line}" for line in switches_on(kind, path.read_text(), keys)]
    assert found == []


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("local", "settings.kind != 'local'"),
        ("local", "kind in ('slurm', 'local')"),
        ("local", "match kind:\n case 'local': pass"),
        ("kubernetes", "from bench_core.config.project_file import KubernetesSettings"),
        ("kubernetes", "from resources.clusters.kubernetes import health"),
        ("kubernetes", "cluster.gke"),
    ],
)
def test_the_scan_sees_each_way_of_asking(kind, source):
    assert switches_on(kind, source)


@pytest.mark.parametrize(
    ("cluster", "image", "decides", "repeats"),
    [
        ({"kind": "local"}, "local", False, True),
        ({"kind": "local"}, IMAGE, True, True),
        (KUBERNETES, IMAGE, True, False),
        (KUBERNETES, "${env:BENCH_TEST_UNSET}", True, False),
        (KUBERNETES, "local", False, False),
        (KUBERNETES | NEVER_PULLS, IMAGE, False, False),
    ],
)
def test_what_a_digest_decides_is_known_without_a_connection(sandbox, cluster, image, decides, repeats):
    sandbox.configure(images={"host": image}, clusters={"c": cluster})
    sandbox.suite(benchmark())
    services = sandbox.services
    cell = services.project.cells[CELL]
    assert services.clusters.digest_decides(cell, "train") is decides
    assert services.clusters.repeats_without_digest(cell, "train") is repeats
    assert not services.project.state.exists()


def test_every_kind_says_its_cloud_project(sandbox):
    gke = {"kind": "kubernetes", "gke": {"project": "p", "location": "l", "name": "n"}}
    sandbox.configure(clusters={"here": {"kind": "local"}, "own": KUBERNETES, "gke": gke})
    clusters = sandbox.services.project.settings.clusters
    assert {name: each.cloud_project for name, each in clusters.items()} == {"here": None, "own": None, "gke": "p"}


def bench(sandbox, *arguments, source=REPOSITORY):
    """Run `bench` from some source, in a process where the `kubernetes` package cannot be imported."""
    script = "import sys; sys.modules['kubernetes'] = None; from bench_cli.main import start; start()"
    command = [sys.executable, "-c", script, *arguments]
    env = os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, cwd=sandbox.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_planning_for_kubernetes_needs_neither_its_client_nor_a_store(sandbox):
    sandbox.configure(images={"host": IMAGE}, clusters={"c": KUBERNETES | {"kubeconfig": "absent"}})
    sandbox.suite(benchmark())
    assert "kind: JobSet" in bench(sandbox, "plan", "s").stdout
    assert not (sandbox.root / ".bench").exists()


BATCH_SETTINGS = """
class BatchSettings(CommonClusterSettings):
    kind: Literal["batch"]
    partition: Text
    artifacts: Text

    @property
    def own_artifacts(self):
        return self.artifacts


ClusterSettings = Annotated[BatchSettings | """


@pytest.fixture
def source_with_batch(tmp_path):
    """A copy of the source with a made-up kind, added as `docs/clusters.md` says: a class, a line and a folder."""
    source = tmp_path / "source"
    for package in ("bench_core", "resources"):
        shutil.copytree(REPOSITORY / package, source / package)
    settings = source / SETTINGS_FILE
    settings.write_text(settings.read_text().replace("\nClusterSettings = Annotated[", BATCH_SETTINGS))
    folder = source / "resources/clusters/batch"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("batch_kind.py"), folder / "kind.py")
    return source


def test_a_third_kind_gets_from_validate_to_a_row(sandbox, source_with_batch):
    def ask(*arguments):
        return strict_json(bench(sandbox, *arguments, "--json", source=source_with_batch).stdout)

    cluster = {"kind": "batch", "partition": "night", "artifacts": "shared"}
    sandbox.configure(images={"host": "no image reference"}, clusters={"dgx": cluster})
    convert = 'echo w > "$BENCH_CHECKPOINT/w"; echo "$BENCH_OUTPUT" > output'
    sandbox.suite(benchmark(convert=convert, hardware="h100-12"))  # no whole number of GKE's nodes

    assert ask("validate")["cells"] == 1

    plan = bench(sandbox, "plan", "s", source=source_with_batch)
    assert f"convert on dgx\n#BATCH night\n{convert}\n" in plan.stdout
    assert "forced every retry: 24." in plan.stderr

    findings = {each["check"]: each["detail"] for each in ask("doctor") if each["subject"] != "project"}
    assert findings == {"settings": None, "partition": "night", "convert is accepted": None, "train is accepted": None}

    bench(sandbox, "run", "s", source=source_with_batch)
    (row,) = ask("results")
    assert row["cluster"] == "dgx"
    assert row["step_time_s"] == 2.0
    assert row["image_digest"] is None
    assert sandbox.lines("output")[0].startswith(str(sandbox.root / "shared/attempts"))
    assert len(list(sandbox.root.glob("shared/checkpoints/*/*/marker.json"))) == 1
