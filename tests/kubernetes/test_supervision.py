"""Each fault ends in the right class and leaves nothing in the namespace."""

import itertools
import re
import time
from pathlib import Path

import pytest

from resources.clusters.kubernetes.api import EVENTS, PODS
from tests.kubernetes.cluster import KEY, host_path, on_cpu, outcomes
from tests.projects import steps, wait_for, wait_to_hear

pytestmark = pytest.mark.kubernetes

HELD = f"echo $HOSTNAME >> started; {steps(3)}; until [ -e go ]; do sleep 0.1; done; {steps(2, start=3)}"
SMALL = {"containers": [{"name": "main", "resources": {"limits": {"memory": "40Mi"}}}]}
FAILING_SIDECAR = {
    "name": "helper",
    "image": "localhost/busybox:test",
    "command": ["false"],
    "restartPolicy": "Always",
    "startupProbe": {"exec": {"command": ["false"]}},
}
HOG = "sleep 2; python3 -c 'x = b\"x\" * 2**30'"


def requesting(resources):
    return {"containers": [{"name": "main", "resources": {"limits": resources}}]}


@pytest.mark.parametrize(
    ("train", "settings", "failure", "words"),
    [
        ({"command": "echo begun; exit 3"}, {}, "crashed", "exited with status 3"),
        ({"command": steps(4)}, {}, "incomplete", "stopped at step 3"),
        ({"command": f"{steps(2, loss='NaN')}; sleep 600"}, {}, "nan_loss", "NaN"),
        ({"command": f"{steps(4)}; sleep 600", "stall_timeout": "2s"}, {}, "stalled", "after step 3"),
        ({"command": "sleep 600", "timeout": "3s"}, {}, "time_limit", "`timeout` of 3s"),
        ({"command": HOG, "pod": SMALL}, {}, "oom", "too much memory"),
        ({"command": f"{HOG} || true; sleep 1", "pod": SMALL}, {}, "oom", "too much memory"),
        ({}, {"image": "localhost/absent:test"}, "image_pull", "localhost/absent:test"),
        ({}, {"image": "127.0.0.1:9/absent:test", "pull": "IfNotPresent"}, "image_pull", "connection refused"),
        ({"pod": {"nodeSelector": {"pool": "absent"}}}, {}, "unschedulable", "pool=absent"),
        ({"pod": requesting({"nvidia.com/gpu": 80})}, {}, "unschedulable", "Insufficient nvidia.com/gpu"),
        ({"secrets": {"TOKEN": "absent/token"}}, {}, "unschedulable", '"absent" not found'),
        ({"volumes": host_path("/absent", type="Directory")}, {}, "unschedulable", "cannot be mounted"),
        ({}, {"service_account": "absent"}, "unschedulable", '"absent" not found'),
        (
            {"pod": {"initContainers": [{"name": "setup", "image": "localhost/busybox:test", "command": ["false"]}]}},
            {},
            "crashed",
            "setup",
        ),
        (
            {"pod": {"initContainers": [FAILING_SIDECAR]}},
            {"start_grace": "20s"},  # longer than the kubelet keeps a container's last state
            "crashed",
            "helper keeps exiting with status 1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_that_no_retry_would_mend(namespace, sandbox, train, settings, failure, words):
    namespace.configure(**settings)
    sandbox.suite(on_cpu({"command": steps(5)} | train))
    assert words in sandbox.materialize(KEY)
    assert (outcomes(sandbox), sandbox.json("results"), namespace.leftovers()) == ([failure], [], [])


def test_one_failed_pod_ends_the_others_and_every_log_is_kept(namespace, sandbox):
    command = 'echo "hello $JOB_COMPLETION_INDEX"; echo up >> up; until [ $(wc -l < up) = 3 ]; do sleep 0.1; done; '
    sandbox.suite(
        on_cpu(
            command + '[ $JOB_COMPLETION_INDEX != 1 ] || { sleep 2; echo "CUDA out of memory"; exit 1; }; sleep 600',
            hardware="3xcpu",
        )
    )
    assert "(oom)" in sandbox.materialize("llama2-7b/3xcpu/test")
    assert sorted(re.findall(r"hello (\d)", Path(sandbox.json("runs")[0]["log_uri"]).read_text())) == ["0", "1", "2"]
    assert namespace.leftovers() == []


def test_a_killed_conversion_that_exits_with_0_is_no_checkpoint(namespace, sandbox):
    trapping = "trap 'exit 0' TERM; echo half > $BENCH_CHECKPOINT/w; sleep 600 & wait"
    sandbox.suite(on_cpu(convert={"command": trapping, "pod": {"activeDeadlineSeconds": 8}}))
    assert "convert failed" in sandbox.materialize(KEY)
    assert (outcomes(sandbox), list(sandbox.root.rglob("marker.json"))) == (["time_limit"], [])


def test_pods_that_have_started_do_not_wait_long_for_the_rest(namespace, sandbox):
    port = {"containers": [{"name": "main", "ports": [{"containerPort": 7778, "hostPort": 7778}]}]}
    namespace.configure(gang_timeout="3s", retries=0)
    sandbox.suite(on_cpu({"command": "sleep 600", "pod": port}, hardware="2xcpu"))
    assert "waiting for busy nodes" in sandbox.materialize("llama2-7b/2xcpu/test")
    assert (outcomes(sandbox), namespace.leftovers()) == (["unschedulable"], [])


@pytest.mark.parametrize(
    ("storage_class", "failure", "words"),
    [
        (None, "unschedulable", "The PersistentVolumeClaim data has no volume: no persistent volumes available"),
        ("absent", "unschedulable", 'storageclass.storage.k8s.io "absent" not found'),
        ("slow", "queue_timeout", "waiting for a volume"),
    ],
)
def test_a_claim_is_waited_for_only_if_a_volume_may_come(namespace, sandbox, storage_class, failure, words):
    slow = {"metadata": {"name": "slow"}, "provisioner": "example.com/slow"}
    namespace.api.unless(409)("POST", "/apis/storage.k8s.io/v1/storageclasses", slow)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    spec = size | {"storageClassName": storage_class}
    namespace.create("api/v1/persistentvolumeclaims", "data", kind="PersistentVolumeClaim", spec=spec)
    namespace.configure(queue_timeout="12s" if storage_class == "slow" else "2m")
    sandbox.suite(on_cpu({"command": steps(5), "volumes": {"/d": {"persistentVolumeClaim": {"claimName": "data"}}}}))
    assert words in sandbox.materialize(KEY)
    assert (outcomes(sandbox), namespace.leftovers()) == ([failure], [])


def test_a_pod_that_used_up_its_nodes_memory_is_not_retried(namespace, sandbox):
    """The status stands in for the kubelet's, whose wording it has."""
    sandbox.suite(on_cpu(HELD))
    launch = sandbox.start("run", KEY)
    wait_to_hear(launch, "step ")
    (pod,) = namespace.pods()
    why = "Container main was using 9Gi, request is 0, has larger consumption of memory."
    pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": why}
    del pod["metadata"]["resourceVersion"]
    namespace.api.call("PUT", namespace.api.path(PODS, pod["metadata"]["name"]) + "/status", pod)
    assert (launch.wait(), outcomes(sandbox)) == (1, ["oom"])


def test_a_long_compilation_is_no_stall(namespace, sandbox):
    sandbox.suite(on_cpu({"command": f"sleep 3; {steps(1)}; sleep 3; {steps(4, start=1)}", "stall_timeout": "1s"}))
    assert sandbox.materialize(KEY) is None


def test_a_pod_that_awaits_the_autoscaler_is_left_waiting(namespace, sandbox):
    """The event stands in for the autoscaler's."""
    namespace.configure(start_grace="6s", queue_timeout="16s")
    sandbox.suite(on_cpu({"command": steps(5), "pod": {"nodeSelector": {"pool": "empty"}}}))
    launch = sandbox.start("run", KEY)
    (pod,) = wait_for(namespace.pods)
    about = {"kind": "Pod", "name": pod["metadata"]["name"], "namespace": namespace.name}
    namespace.create(EVENTS, "scale-up", kind="Event", reason="TriggeredScaleUp", involvedObject=about)
    assert "the autoscaler is adding nodes" in launch.communicate()[1]
    assert (outcomes(sandbox), namespace.leftovers()) == (["queue_timeout"], [])


def test_a_pod_waits_for_a_node_that_is_only_busy(namespace, sandbox):
    port = {"containers": [{"name": "main", "ports": [{"containerPort": 7777, "hostPort": 7777}]}]}
    namespace.configure(max_concurrent=2, start_grace="1s")
    sandbox.suite(on_cpu({"command": HELD, "pod": port}, sweep={"N": [1, 2]}))
    launch = sandbox.start("run", "s")
    wait_to_hear(launch, "waiting for busy nodes")
    time.sleep(5)
    sandbox.write("go", "")
    assert (launch.wait(), outcomes(sandbox)) == (0, ["succeeded"] * 2)


def test_the_clusters_own_faults_are_retried_within_the_budget(namespace, sandbox):
    def end_the_pod(tries, path, method, **body):
        wait_for(lambda: len(sandbox.lines("started")) == tries)
        (name,) = (pod["metadata"]["name"] for pod in namespace.pods())
        namespace.api.call(
            method, namespace.api.path(PODS, name) + path, body | {"metadata": {"name": name}} if body else None
        )

    eviction = ("/eviction", "POST"), {"apiVersion": "policy/v1", "kind": "Eviction"}
    namespace.configure(retries=1)
    sandbox.suite(on_cpu(HELD))
    launch = sandbox.start("run", KEY)
    end_the_pod(1, *eviction[0], **eviction[1])
    end_the_pod(2, "", "DELETE")
    assert (launch.wait(), outcomes(sandbox), namespace.leftovers()) == (1, ["preempted", "lost"], [])
    launch = sandbox.start("run", KEY)
    end_the_pod(3, *eviction[0], **eviction[1])
    wait_for(lambda: len(sandbox.lines("started")) == 4)
    sandbox.write("go", "")
    assert (launch.wait(), outcomes(sandbox)[2:], namespace.leftovers()) == (0, ["preempted", "succeeded"], [])


def numbered_lines(run):
    return sorted(
        int(number) for number in re.findall(r"Z line (\d+)$", Path(run["log_uri"]).read_text(), re.MULTILINE)
    )


def test_throttling_errors_lost_replies_and_torn_streams_lose_and_double_nothing(namespace, sandbox, proxy):
    faults, lost = itertools.cycle([None, 429, None, 503, None, "refuse", None]), set()

    def fault(method, path):
        if method != "GET" and "dryRun" not in path and (method, path) not in lost:
            lost.add((method, path))
            return "lose the reply"
        return next(faults) or "tear"

    proxy.fault = fault
    chatter = "for n in $(seq 300); do echo line $n >&$((n % 2 + 1)); echo same; sleep 0.03; done"
    sandbox.suite(on_cpu(f"{chatter}; {steps(5)}; printf 'line 301'"))
    assert sandbox.materialize(KEY) is None
    (run,) = sandbox.json("runs")
    assert (numbered_lines(run), Path(run["log_uri"]).read_text().count("Z same\n")) == (list(range(1, 302)), 300)
    assert (len(proxy.created), namespace.leftovers()) == (1, [])


def test_a_server_that_throttles_the_first_try_of_every_request_holds_up_no_deadline(namespace, sandbox, proxy):
    throttled_at = {}

    def fault(method, path):
        if time.monotonic() - throttled_at.pop((method, path), 0) < 1.4:
            return None
        throttled_at[method, path] = time.monotonic()
        return 429

    proxy.fault = fault
    sandbox.suite(on_cpu({"command": "echo line 1; sleep 600", "timeout": "20s"}))  # which takes a renewal of the lease
    assert sandbox.materialize(KEY)
    (run,) = sandbox.json("runs")
    assert (run["failure"], numbered_lines(run), namespace.leftovers()) == ("time_limit", [1], [])


def test_a_lost_api_server_is_ridden_out(namespace, sandbox, proxy):
    namespace.configure(lease_timeout="4s")
    stepping = """for i in $(seq 0 59); do
        echo "line $i"; printf '{"step": %d, "step_time_s": 2, "loss": 1}\\n' $i; sleep 0.2
    done"""
    sandbox.suite(on_cpu({"command": stepping, "stall_timeout": "3s"}, steps=60))
    launch = sandbox.start("run", KEY)
    wait_to_hear(launch, " of 59")
    time.sleep(1)
    proxy.fault = lambda method, path: "refuse"
    proxy.cut()
    wait_for(lambda: namespace.pods()[0]["status"]["phase"] == "Succeeded")
    proxy.fault = lambda method, path: None
    assert (launch.wait(), outcomes(sandbox), namespace.leftovers()) == (0, ["succeeded"], [])
    assert numbered_lines(sandbox.json("runs")[0]) == list(range(60))
