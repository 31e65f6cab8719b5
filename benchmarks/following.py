"""What supervising a workload costs, on the test cluster, beside kubectl. Run with `make bench-k8s`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.reading import BENCH
from benchmarks.table import Line, print_table
from resources.warehouse.schema import RESULTS
from resources.warehouse.sqlite import SqliteWarehouse

PODS = 64
WINDOW_S = 30
RUNS = 5
NAMESPACE = f"benchmark-{os.getpid()}"

_STEP = """printf '{"step": %d, "step_time_s": 1, "loss": 2.5}\\n' $((i++))"""


def kubectl(*arguments: str) -> list[str]:
    """Build a kubectl command line for the test cluster and this benchmark's namespace."""
    folder = Path(os.environ["BENCH_TEST_CLUSTER"])
    where = ["--kubeconfig", f"{folder}/cluster/kubeconfig", "--cache-dir", f"{folder}/cluster/cache", "-n", NAMESPACE]
    return [f"{folder}/tools/bin/kubectl", *where, *arguments]


def launch(root: Path, hardware: str, command: str) -> subprocess.Popen[bytes]:
    """Write a project of one cell that runs `command`, and start `bench run` on it."""
    cluster = {
        "kind": "kubernetes",
        "kubeconfig": kubectl()[2],
        "context": "test",
        "namespace": NAMESPACE,
        "workload": "job",
        "volumes": {path: {"hostPath": {"path": path}} for path in ("/usr", str(root))},
        "pod": {"containers": [{"name": "main", "imagePullPolicy": "Never", "workingDir": str(root)}]},
    }
    benchmark = {"model": "llama2-7b", "hardware": hardware, "images": ["test"], "train": {"command": command}}
    (root / "suites").mkdir(parents=True)
    (root / "bench.yaml").write_text(
        json.dumps({"images": {"test": "localhost/busybox:test"}, "clusters": {"k": cluster}})
    )
    (root / "suites/s.yaml").write_text(json.dumps({"benchmarks": [benchmark]}))
    return subprocess.Popen([BENCH, "run", "s"], cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> float:
    """Wait until the condition holds, and return the time. Fail if the process ends first."""
    while not condition():
        assert process.poll() is None, "bench run ended too soon"
        time.sleep(0.05)
    return time.time()


def delay_of_one_row(root: Path) -> tuple[float, float]:
    """Seconds from the command's last act to the stored row, and to kubectl's seeing the Job complete or go."""
    run = launch(root, "cpu", f"touch begun; for _ in 1 2 3 4; do {_STEP}; sleep 1; done; touch ended")
    wait_for((root / "begun").exists, run)
    condition = "--for=jsonpath={.status.phase}=Succeeded"
    waiting = subprocess.Popen(
        kubectl("wait", "pod", "--all", condition), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    warehouse = SqliteWarehouse(root / ".bench/warehouse.sqlite")
    moments: dict[str, float] = {}

    def both() -> bool:
        for name, happened in (("row", warehouse.rows(RESULTS)), ("kubectl", waiting.poll() is not None)):
            if happened:
                moments.setdefault(name, time.time())
        return len(moments) == 2

    wait_for(both, run)
    assert run.wait() == 0
    ended_at = (root / "ended").stat().st_mtime
    return moments["row"] - ended_at, moments["kubectl"] - ended_at


def cpu_seconds(pid: int) -> float:
    """Total the CPU time of a process and its descendants."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def measure_following(root: Path) -> Line:
    """Measure the CPU that following many pods' logs takes, beside `kubectl logs -f`."""
    run = launch(root, f"{PODS}xcpu", f"touch up-$HOSTNAME; until [ -e stop ]; do {_STEP}; sleep 1; done")
    wait_for(lambda: len(list(root.glob("up-*"))) == PODS, run)
    subprocess.run(
        kubectl("wait", "pod", "--all", "--for=condition=Ready", "--timeout=300s"), check=True, capture_output=True
    )
    selector = ("-l", "bench-assets.dev/workload", f"--max-log-requests={PODS}")
    peer = subprocess.Popen(kubectl("logs", "-f", "--prefix", "--timestamps", *selector), stdout=subprocess.DEVNULL)
    time.sleep(10)
    (log,) = root.rglob("log.txt")
    lines = log.read_bytes().count(b"\n")
    before = [cpu_seconds(process.pid) for process in (run, peer)]
    time.sleep(WINDOW_S)
    ours, theirs = (
        (cpu_seconds(process.pid) - was) / WINDOW_S for process, was in zip((run, peer), before, strict=True)
    )
    assert log.read_bytes().count(b"\n") - lines > 0.9 * PODS * WINDOW_S
    assert peer.poll() is None
    peer.terminate()
    peer.wait()
    (root / "stop").touch()
    assert run.wait() == 0, subprocess.check_output([BENCH, "runs", "--json"], cwd=root)
    result = f"{ours:.1%} of a core; `kubectl logs -f` {theirs:.1%}"
    return f"Following {PODS} logs of a line a second, for {WINDOW_S} s", result, "10%", ours < 0.1


def measure(folder: Path) -> Iterator[Line]:
    """Measure the delay of a row, and then the cost of following logs."""
    rows, baselines = zip(*(delay_of_one_row(folder / str(index)) for index in range(RUNS)), strict=True)
    result = f"median {statistics.median(rows):.1f} s, slowest {max(rows):.1f} s"
    result += f"; `kubectl wait` {statistics.median(baselines):.1f} s"
    yield f"From the command's end to the stored row, {RUNS} runs", result, "3 s", max(rows) <= 3
    yield measure_following(folder / "many")


def main() -> int:
    """Run the benchmark in a namespace of its own, and return its exit status."""
    subprocess.run(kubectl("create", "namespace", NAMESPACE), check=True, capture_output=True)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return print_table(measure(Path(folder)))
    finally:
        subprocess.run(kubectl("delete", "namespace", NAMESPACE, "--wait=false"), check=True, capture_output=True)


if __name__ == "__main__":
    sys.exit(main())
