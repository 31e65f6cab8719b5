"""`plan`, `doctor` and `gc`, as far as they need no cluster."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest
import yaml

from tests.projects import CELL, FIXTURES, NIGHT, REPOSITORY, benchmark

SUITES = ("maxtext-sweep", "maxtext-aot", "maxtext-moe-tpu")
FAMILIES = (
    *("v4-8", "v5litepod-256", "2xv5p-128", "v6e-8", "tpu7x-128", "h100-80gb-16", "a3mega-16", "a3ultra-256"),
    *("b200-16", "gb200-8", "gb300-8", "a100-1", "n2-standard-64-2", "cpu"),
)
CLUSTER = {"kind": "kubernetes", "kubeconfig": "absent", "context": "c"}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("the network was used")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    for name in [
        name for name in os.environ if re.match("BENCH_(GCP|BUCKET|DATASET|REGISTRY|QUEUE|V4|A3|V6E|CPU)", name)
    ]:
        monkeypatch.delenv(name)


@pytest.fixture
def checkout(sandbox):
    shutil.copytree(REPOSITORY / "suites", sandbox.root / "suites")
    shutil.copy(REPOSITORY / "bench.yaml", sandbox.root)
    return sandbox


def on_kubernetes(sandbox, *benchmarks, **cluster):
    sandbox.configure(images={"host": "registry.example/maxtext:{date}"}, clusters={"k8s": CLUSTER | cluster})
    sandbox.suite(*benchmarks)
    return sandbox


def assert_golden(name, result, suffix="yaml"):
    """Set BENCH_UPDATE_GOLDEN to write them again, and read the difference before you commit it."""
    path = FIXTURES / "manifests" / f"{name}.{suffix}"
    if os.environ.get("BENCH_UPDATE_GOLDEN"):
        path.write_text(result.stdout)
    assert (result.exit_code, result.stdout) == (0, path.read_text())


def pod_of(sandbox):
    manifest = sandbox.json("plan", "s")[0]
    return manifest["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(("suite", "chip_hours"), list(zip(SUITES, (3 * 64, 8 * 5, 256 * 2 * 2.5), strict=True)))
def test_the_production_suites_plan_in_a_fresh_checkout(checkout, suite, chip_hours):
    assert_golden(suite, result := checkout.invoke("plan", suite, "--night", NIGHT))
    assert (f"Worst case: {chip_hours:g} chip-hours" in result.stderr, (checkout.root / ".bench").exists()) == (
        True,
        False,
    )


def test_their_cells_and_schedules(checkout):
    assert {cell["cell"]: cell["schedule"] for cell in checkout.json("ls", *SUITES)} == {
        **{f"maxtext-16b/v4-128/stable/per_device_batch_size={size}": None for size in (2, 4, 8)},
        "llama2-7b/h100-8/gpu-stable/aot": "0 5 * * *",
        **{
            f"mixtral-{size}/v6e-256/{image}": "0 1 * * *"
            for size in ("8x7b", "8x22b")
            for image in ("stable", "nightly")
        },
    }


def test_placeholders_are_refused_by_name_before_anything_is_contacted(checkout):
    from bench_core.errors import BadInput
    from bench_engine.launch.preflight import preflight
    from bench_engine.records.ledger import Ledger

    with pytest.raises(BadInput) as refusal:
        preflight(Ledger(checkout.services), checkout.services.project.select(SUITES))
    names = "GCP_PROJECT BUCKET DATASET_BUCKET REGISTRY V4_CLUSTER A3_CLUSTER V6E_CLUSTER CPU_CLUSTER"
    assert set(re.findall(r"BENCH_(\w+)", str(refusal.value))) == set(names.split())


@pytest.mark.parametrize("hardware", FAMILIES)
def test_each_family_of_hardware(sandbox, hardware):
    on_kubernetes(sandbox, benchmark("bash train.sh", hardware=hardware), artifacts="gs://bucket")
    assert_golden(hardware, sandbox.invoke("plan", "s", "--night", NIGHT))


def test_an_indexed_job_with_every_setting(sandbox):
    train = {
        "command": "bash train.sh",
        "secrets": {"HF_TOKEN": "hub/token"},
        "volumes": {"/data": {"persistentVolumeClaim": {"claimName": "c4"}}},
    }
    settings = {
        "queue": "q",
        "priority_class": "high",
        "service_account": "trainer",
        "annotations": {"gke-gcsfuse/volumes": "true"},
    }
    on_kubernetes(
        sandbox, benchmark(train, hardware="a3ultra-16"), workload="job", gpu_networks=["default", "fast"], **settings
    )
    assert_golden("job", sandbox.invoke("plan", "s", "--night", NIGHT))


@pytest.mark.parametrize(
    ("hardware", "topology", "pods"),
    [
        ("v4-128", "4x4x4", 16),
        ("v5p-8", "2x2x1", 1),
        ("v5e-256", "16x16", 64),
        ("v6e-8", "2x4", 2),
        ("tpu7x-8", "2x2x1", 1),
    ],
)
def test_slices(sandbox, hardware, topology, pods):
    job = on_kubernetes(sandbox, benchmark(hardware=hardware)).json("plan", "s")[0]["spec"]["replicatedJobs"][0][
        "template"
    ]["spec"]
    assert (job["template"]["spec"]["nodeSelector"]["cloud.google.com/gke-tpu-topology"], job["completions"]) == (
        topology,
        pods,
    )


def test_names_leave_room_for_the_controllers_and_stay_distinct(sandbox):
    on_kubernetes(sandbox, benchmark(model="7B.Very_Long+" * 7, hardware="100xv5p-8192", sweep={"A" * 90: ["1", "2"]}))
    names = [manifest["metadata"]["name"] for manifest in sandbox.json("plan", "s")]
    assert len(set(names)) == 2
    assert all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", f"{name}-slice-99-1023-abcde") for name in names)


def test_the_overlay_merges_by_name_and_keeps_text_as_text(sandbox):
    on_kubernetes(sandbox, benchmark({"command": "true", "env": {"A": "ours"}, "pod": "OVERLAY"}, hardware="v6e-4"))
    overlay = """
      hostNetwork: null
      nodeSelector: {spot: true}
      tolerations: [{key: spot, operator: Exists}]
      terminationGracePeriodSeconds: 5
      containers:
      - name: main
        env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, {name: B, value: 1}]
        resources: {limits: {cpu: 2}}
      - {name: helper, image: x}"""
    suite = sandbox.root / "suites/s.yaml"
    suite.write_text(suite.read_text().replace("OVERLAY", overlay))
    pod = pod_of(sandbox)
    main, helper = pod["containers"]
    variables = {each.pop("name"): each for each in main["env"]}
    assert (list(variables["A"]), variables["B"], helper["image"]) == (["valueFrom"], {"value": "1"}, "x")
    assert (main["resources"]["limits"], pod["nodeSelector"]["spot"]) == ({"google.com/tpu": 4, "cpu": 2}, "true")
    assert (len(pod["tolerations"]), "hostNetwork" in pod, pod["terminationGracePeriodSeconds"]) == (2, False, 5)


def test_a_projects_own_chip_brings_its_nodes(sandbox):
    chip = {"peak_tflops": {"bf16": 1}, "nodes": {"resource": "amd.com/gpu", "chips": 4, "selector": {"gpu": "zz9"}}}
    sandbox.write("catalogue.yaml", yaml.safe_dump({"chips": {"zz9": chip}}))
    pod = pod_of(on_kubernetes(sandbox, benchmark(hardware="zz9-8")))
    assert (pod["nodeSelector"], pod["containers"][0]["resources"]["limits"]) == ({"gpu": "zz9"}, {"amd.com/gpu": 4})


@pytest.mark.parametrize(
    ("keys", "cluster", "words"),
    [
        ({"hardware": "h100-12"}, {}, "Use 8 or 16"),
        ({"hardware": "v6e-24"}, {}, "Use one of 1, 4, 8, 16"),
        ({"hardware": "zz9-8"}, {}, "no known chip"),
        ({"hardware": "2xv6e-8"}, {"workload": "job"}, "`workload: jobset`"),
        ({"convert": "true"}, {}, "share no storage"),
        ({"train": {"command": "true", "metrics": "{output}/m"}}, {}, "share no storage"),
        ({"train": {"command": "true", "pod": {"containers": [{"image": "x"}]}}}, {}, "Our container is `main`"),
        ({"train": {"command": "true", "secrets": {"T": "hf_abc123"}}}, {}, "Never the secret itself"),
    ],
)
def test_what_cannot_run_is_refused(sandbox, keys, cluster, words):
    on_kubernetes(sandbox, benchmark(**keys), **cluster)
    for command in ("plan", "run"):
        result = sandbox.invoke(command, "s")
        assert (result.exit_code, words in result.stderr, "s.yaml:" in result.stderr) == (2, True, True), result.stderr


def test_a_missing_kubeconfig_is_named(sandbox):
    on_kubernetes(sandbox, benchmark())
    run, doctor = sandbox.invoke("run", "s"), sandbox.invoke("doctor")
    assert (
        run.exit_code,
        doctor.exit_code,
        "absent does not exist" in run.stderr,
        "absent does not exist" in doctor.stdout,
    ) == (2, 1, True, True)


def test_a_local_cluster_needs_no_canary(sandbox):
    sandbox.suite(benchmark())
    assert sandbox.json("doctor", "--launch") == sandbox.json("doctor")
    assert "--wait needs --launch" in sandbox.invoke("doctor", "--wait", 5).stderr


def test_gc_removes_failed_and_expired_checkpoints_and_no_other(sandbox):
    write = 'echo w > "$BENCH_CHECKPOINT/w"'
    sandbox.suite(benchmark(convert=write), benchmark(convert=f"{write}; exit 1", variant="bad"))
    assert (sandbox.materialize(), bool(sandbox.materialize(f"{CELL}/bad"))) == (None, True)
    good, bad = (Path(run["checkpoint_uri"]) for run in sandbox.json("runs") if run["stage"] == "convert")
    (foreign := good.with_name("not-ours")).mkdir()
    assert (len(sandbox.json("gc", "--dry-run")), bad.exists(), sandbox.invoke("doctor").exit_code) == (1, True, 0)
    assert ([each["name"] for each in sandbox.json("gc")], bad.exists(), good.exists()) == ([str(bad)], False, True)
    sandbox.configure(checkpoint_retention="0.001s")
    assert ([each["name"] for each in sandbox.json("gc")], good.exists(), foreign.exists()) == (
        [str(good)],
        False,
        True,
    )
    assert (sandbox.materialize(), len(sandbox.json("results"))) == (None, 2)
