"""Why a workload's pods have not started, and whether waiting can help."""

import re
from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from resources.clusters.kubernetes.api import BRIEF_RETRY_S, Api, Object, condition
from resources.clusters.kubernetes.events import events_during, messages_about
from resources.clusters.kubernetes.pods import container_statuses

_NO_SUCH_IMAGE = re.compile(
    r"not ?found|manifest unknown|denied|unauthorized|forbidden|no match for platform", re.IGNORECASE
)
_NO_NODE_MATCHES = re.compile(
    r"0/(\d+) nodes are available: \1 node\(s\) didn't match Pod's node affinity|\" not found"
)
_NO_SUCH_CLAIM = re.compile(r'persistentvolumeclaim "[^"]+" not found')
_NEVER_BINDS = re.compile(r'no storage class is set|storageclass\S* "[^"]+" not found')
# With exclusive placement, JobSet refuses the rest of a Job's pods until its first has a node.
_AWAITS_ITS_LEADER = re.compile(r'webhook "[vm]pod\.kb\.io" denied')
_CRASH_LOOP = 2  # restarts of a sidecar
_TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.", "cloud.google.com/impending", "ToBeDeleted")


@dataclass(frozen=True)
class Obstacle:
    """What keeps a workload from starting."""

    message: str
    failure: str | None = None  # if it will not pass by itself
    certain: bool = False  # otherwise it must last for the cluster's `start_grace`
    is_hold: bool = False  # it was stopped on purpose, so submitting it again would overrule somebody


def job_obstacle(api: Api, workload: Object) -> Obstacle | None:
    """Find out whether the API server refuses a JobSet's Jobs, of which only an Event tells."""
    refusals = filter(_is_lasting, messages_about(api, workload, "JobCreationFailed"))
    refusal = next(refusals, None)
    return Obstacle(f"Its Jobs cannot be created: {refusal}", "unschedulable") if refusal else None


def pod_obstacle(api: Api, workload: Object, pods: list[Object], lacks_pods: bool) -> Obstacle:
    """Find the gravest of what holds up the `pods` that have not started, or those that have not been created."""
    for pod in pods:
        for status in container_statuses(pod):
            if obstacle := _container_obstacle(status):
                return obstacle
    for pod in pods:
        if (refusal := condition(pod, "PodScheduled", "False")) and refusal.get("reason") == "Unschedulable":
            return _scheduling_obstacle(api, workload, pod, refusal.get("message", ""))
    if pods:
        for message in messages_about(api, workload, "FailedMount"):
            if "not found" in message or "hostPath type check" in message:
                return Obstacle(f"A volume cannot be mounted: {message}", "unschedulable")
    if lacks_pods:
        refusals = [*messages_about(api, workload, "JobCreationFailed"), *messages_about(api, workload, "FailedCreate")]
        for refusal_text in reversed(refusals):
            if not _AWAITS_ITS_LEADER.search(refusal_text):
                failure = "unschedulable" if _is_lasting(refusal_text) else None
                return Obstacle(f"Its pods cannot be created: {refusal_text}", failure)
    return Obstacle("its pods are starting")


def _is_lasting(refusal: str) -> bool:
    is_refused = re.search("forbidden|invalid|denied the request", refusal, re.IGNORECASE)
    return bool(is_refused) and not re.search("exceeded quota|status unknown for quota", refusal)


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
    # Between restarts, a kubelet may keep the exit as the state, and it drops the last state within seconds.
    ended = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
    if ended and status.get("restartCount", 0) >= _CRASH_LOOP and not status.get("ready"):
        failing = f"The container {status['name']} keeps exiting with status {ended['exitCode']}"
        return Obstacle(f"{failing}, so the command cannot start. {ended.get('message', '')[:500]}", "crashed")
    return None


def _scheduling_obstacle(api: Api, workload: Object, pod: Object, message: str) -> Obstacle:
    if missing := _NO_SUCH_CLAIM.search(message):
        return Obstacle(f"A volume cannot be mounted: {missing[0]}", "unschedulable")
    if "unbound immediate PersistentVolumeClaims" in message:
        return _claim_obstacle(api, workload, pod)
    selector = ",".join(f"{label}={value}" for label, value in pod["spec"].get("nodeSelector", {}).items())
    if selector:
        message += f" It asks for nodes with {selector}."
    if messages_about(api, workload, "TriggeredScaleUp"):
        return Obstacle("the autoscaler is adding nodes")
    if any(re.search("backoff|max .*reached", each) for each in messages_about(api, workload, "NotTriggerScaleUp")):
        return Obstacle(f"the autoscaler cannot add nodes yet: {message}")
    nodes = api.unless(403)("GET", "/api/v1/nodes", retry_timeout_s=BRIEF_RETRY_S, labelSelector=selector)
    if _NO_NODE_MATCHES.search(message) or (nodes and not any(_could_hold(node, pod) for node in nodes["items"])):
        return Obstacle(f"No node can hold it, and none is being added: {message}", "unschedulable")
    return Obstacle(f"waiting for busy nodes: {message}")


def _claim_obstacle(api: Api, workload: Object, pod: Object) -> Obstacle:
    """Say why a pod's claims have no volume. Making one takes minutes, so only an Event shows that none will come."""
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
    claims = {source["claimName"] for source in sources if source}
    obstacle = Obstacle("waiting for a volume for its PersistentVolumeClaims")
    for reason in ("FailedBinding", "ProvisioningFailed"):
        for event in events_during(api, workload, reason):
            if (claim := event["involvedObject"].get("name")) in claims:
                message = f"The PersistentVolumeClaim {claim} has no volume: {event.get('message', '')}"
                if _NEVER_BINDS.search(message):
                    return Obstacle(message, "unschedulable")
                obstacle = Obstacle(message)
    return obstacle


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
