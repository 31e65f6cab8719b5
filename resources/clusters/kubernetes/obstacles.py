"""Why a workload has not started, and whether waiting can help."""

import re
from dataclasses import dataclass
from typing import Any

from kubernetes.utils import parse_quantity

from bench_core.errors import suggest
from bench_core.manifests.objects import QUEUE_LABEL
from resources.clusters.kubernetes.api import EVENTS, Api, Object, condition
from resources.clusters.kubernetes.pods import container_statuses

_KUEUE_VERSIONS = ("v1beta2", "v1beta1")
_NO_SUCH_IMAGE = re.compile(
    r"not ?found|manifest unknown|denied|unauthorized|forbidden|no match for platform", re.IGNORECASE
)
_NO_NODE_MATCHES = re.compile(
    r"0/(\d+) nodes are available: \1 node\(s\) didn't match Pod's node affinity|\" not found"
)
_TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.", "cloud.google.com/impending", "ToBeDeleted")


@dataclass(frozen=True)
class Obstacle:
    """What keeps a workload from starting."""

    message: str
    failure: str | None = None  # if it will not pass by itself
    certain: bool = False  # otherwise it must last for the cluster's `start_grace`


def queue_obstacle(api: Api, workload: Object) -> Obstacle:
    """Say why a suspended workload has not been admitted.

    To its owner a mistyped queue looks like a busy one, so this asks Kueue's own objects.
    """
    queue = workload["metadata"]["labels"].get(QUEUE_LABEL)
    uid = workload["metadata"]["uid"]
    if not queue:
        return Obstacle("it has been suspended")
    for admission in _kueue_items(api, "workloads", labelSelector=f"kueue.x-k8s.io/job-uid={uid}") or []:
        if refusal := condition(admission, "QuotaReserved", "False"):
            message = refusal.get("message", "")
            if refusal.get("reason") in ("Inadmissible", "Misconfigured") and "doesn't exist" in message:
                return Obstacle(
                    f"Kueue cannot admit it: {message}. {missing_queue(api, queue) or ''}", "unschedulable", True
                )
            return Obstacle(f"queued in {queue}: {message}")
    if problem := missing_queue(api, queue):
        return Obstacle(problem, "unschedulable")
    return Obstacle(f"queued in {queue}")


def missing_queue(api: Api, queue: str) -> str | None:
    """Give a message if the namespace has no such LocalQueue, and None if it has or we may not look."""
    queues = _kueue_items(api, "localqueues")
    names = [each["metadata"]["name"] for each in queues or []]
    if queues is None or queue in names:
        return None
    return f"The namespace {api.namespace} has no Kueue LocalQueue {queue!r}. {suggest(queue, names)}"


def pod_obstacle(api: Api, name: str, pods: list[Object]) -> Obstacle:
    """Find the gravest of what holds up the pods that have not started."""
    for pod in pods:
        for status in container_statuses(pod):
            if obstacle := _container_obstacle(status):
                return obstacle
    for pod in pods:
        if (refusal := condition(pod, "PodScheduled", "False")) and refusal.get("reason") == "Unschedulable":
            return _scheduling_obstacle(api, name, pod, refusal.get("message", ""))
    if pods:
        for message in _events(api, name, "FailedMount"):
            if "not found" in message or "hostPath type check" in message:
                return Obstacle(f"A volume cannot be mounted: {message}", "unschedulable")
    elif messages := _events(api, name, "FailedCreate"):
        message = messages[0]
        is_refused = "forbidden" in message.lower() or "invalid" in message.lower()
        is_lasting = is_refused and "exceeded quota" not in message
        return Obstacle(f"Its pods cannot be created: {message}", "unschedulable" if is_lasting else None)
    return Obstacle("its pods are starting")


def _container_obstacle(status: Object) -> Obstacle | None:
    waiting = status["state"].get("waiting") or {}
    reason = waiting.get("reason", "")
    message = waiting.get("message", "")
    if reason in ("ErrImageNeverPull", "InvalidImageName", "ErrImagePull", "ImagePullBackOff"):
        certain = reason in ("ErrImageNeverPull", "InvalidImageName") or bool(_NO_SUCH_IMAGE.search(message))
        return Obstacle(f"The image {status['image']} cannot be pulled ({reason}): {message}", "image_pull", certain)
    if reason in ("CreateContainerConfigError", "CreateContainerError"):
        return Obstacle(
            f"The container {status['name']} cannot be made: {message}", "unschedulable", "not found" in message
        )
    return None


def _scheduling_obstacle(api: Api, name: str, pod: Object, message: str) -> Obstacle:
    selector = ",".join(f"{label}={value}" for label, value in pod["spec"].get("nodeSelector", {}).items())
    if selector:
        message += f" It asks for nodes with {selector}."
    if _events(api, name, "TriggeredScaleUp"):
        return Obstacle("the autoscaler is adding nodes")
    if any(re.search("backoff|max .*reached", refusal) for refusal in _events(api, name, "NotTriggerScaleUp")):
        return Obstacle(f"the autoscaler cannot add nodes yet: {message}")
    nodes = api.unless(403)("GET", "/api/v1/nodes", retry_timeout_s=0, labelSelector=selector)
    if _NO_NODE_MATCHES.search(message) or (nodes and not any(_could_hold(node, pod) for node in nodes["items"])):
        return Obstacle(f"No node can hold it, and none is being added: {message}", "unschedulable")
    return Obstacle(f"waiting for busy nodes: {message}")


def _could_hold(node: Object, pod: Object) -> bool:
    """Whether the pod would fit if the node were empty."""
    requests = [container.get("resources", {}).get("requests", {}) for container in pod["spec"]["containers"]]
    offered = node["status"].get("allocatable", {})
    for resource in {name for each in requests for name in each}:
        if sum(parse_quantity(each.get(resource, 0)) for each in requests) > parse_quantity(offered.get(resource, 0)):
            return False
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    tolerated = {toleration.get("key") for toleration in pod["spec"].get("tolerations", ())}
    return None in tolerated or all(
        taint["key"] in tolerated or taint["key"].startswith(_TRANSIENT_TAINTS) for taint in taints
    )


def _events(api: Api, name: str, reason: str) -> list[str]:
    """The messages about the workload, its Jobs and its pods, all of whose names start with its own."""
    events = api.unless(403)("GET", api.path(EVENTS), retry_timeout_s=0, fieldSelector=f"reason={reason}")
    if not events:
        return []
    return [
        event.get("message", "")
        for event in events["items"]
        if event["involvedObject"].get("name", "").startswith(name)
    ]


def _kueue_items(api: Api, plural: str, **query: Any) -> list[Object] | None:
    """List Kueue's objects. Gives None if we may not look, and an empty list if Kueue is not installed."""
    for version in _KUEUE_VERSIONS:
        path = api.path(f"apis/kueue.x-k8s.io/{version}/{plural}")
        if api.unless(404)("GET", f"/apis/kueue.x-k8s.io/{version}", retry_timeout_s=0):
            listing = api.unless(403, 404)("GET", path, retry_timeout_s=0, **query)
            return None if listing is None else list(listing["items"])
    return []
