"""What Kueue says of a workload: why it waits, and why it was evicted.

Kueue only suspends and resumes a Job or JobSet. Its reasons are on an object of its own, which it calls a Workload,
and which is the `admission` here.
"""

import re
from typing import Any

from kubernetes.utils import parse_quantity

from bench_core.attempts.verdict import Ending
from bench_core.errors import suggest
from bench_core.manifests.objects import QUEUE_LABEL
from resources.clusters.kubernetes.api import BRIEF_RETRY_S, Api, Object, condition
from resources.clusters.kubernetes.events import messages_about
from resources.clusters.kubernetes.obstacles import Obstacle
from resources.clusters.kubernetes.parts import parts_of
from resources.clusters.kubernetes.pods import moment

_VERSIONS = ("v1beta2", "v1beta1")
_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
_TAKING_S = 60  # from a workload's creation to that of its admission
_DEACTIVATED = "The workload is deactivated"
_NEVER_VALID = re.compile(
    r"unavailable in ClusterQueue|namespace doesn't match|resources validation failed|didn't satisfy LimitRange"
)
_FLAVOR_IS_BUSY = re.compile(r"insufficient unused quota for \S+ in flavor ([\w.-]*\w)")
_TOO_MUCH_TOGETHER = re.compile(r"current podset request \((\S+)\) > maximum capacity \((\S+)\)")
_FLAVOR_CANNOT = re.compile(
    r"insufficient quota for \S+ in flavor ([\w.-]+),[^>]*> maximum capacity \(\S+\)"
    r"|flavor ([\w.-]+) doesn't match node affinity|untolerated taint .*? in flavor ([\w.-]*\w)"
)


def queue_obstacle(api: Api, workload: Object) -> Obstacle:
    """Say why a suspended workload has not been admitted, and whether waiting can help."""
    if not (queue := workload["metadata"]["labels"].get(QUEUE_LABEL)):
        return Obstacle("it has been suspended", is_hold=True)
    admissions = _admissions(api, workload)
    if admissions:
        return _refusal(api, queue, admissions[0])
    if problem := missing_queue(api, queue) or _missing_priority(api, workload):
        return Obstacle(problem, "unschedulable")
    stops = messages_about(api, workload, "Stopped")
    if admissions is None:
        if stops and stops[-1].startswith(_DEACTIVATED):
            return _deactivation(stops[-1])
        return Obstacle(f"queued in {queue}; these credentials may not list Kueue's workloads, which say why")
    return Obstacle(
        f"Kueue has not taken it into {queue}. Only Kueue's own log says why: look for a priority class that does "
        f"not exist, and see that Kueue is running and manages {workload['kind']}s.",
        "unschedulable",
    )


def missing_queue(api: Api, queue: str) -> str | None:
    """Give a message if the namespace has no such LocalQueue, and None if it has or we may not look."""
    queues = _items(api, "localqueues")
    names = [each["metadata"]["name"] for each in queues or []]
    if queues is None or queue in names:
        return None
    return f"The namespace {api.namespace} has no Kueue LocalQueue {queue!r}. {suggest(queue, names)}"


def eviction_of(api: Api, workload: Object) -> Ending:
    """Make the ending of a workload that was suspended after its pods had started."""
    evictions = [
        each["message"]
        for admission in _admissions(api, workload) or []
        for each in (admission.get("status") or {}).get("conditions", ())
        if each["type"] == "Evicted"
    ]
    causes = evictions or messages_about(api, workload, "Stopped")
    if not causes:
        message = "It was suspended after its pods had started, and the cluster does not say why."
        return Ending(failure="preempted", message=message, retryable=True, evicted=True)
    cause = causes[-1].removeprefix("Previously: ").rstrip(".")
    if cause.startswith("Exceeded the PodsReady timeout"):  # no busy queue, but pods that did not all come up
        limit = "All its pods, even those whose turn is later, must be ready within Kueue's `waitForPodsReady`."
        return Ending(failure="unschedulable", message=f"Kueue evicted it: {cause}. {limit}", retryable=True)
    return Ending(failure="preempted", message=f"Kueue evicted it: {cause}.", retryable=True, evicted=True)


def past_admissions_s(api: Api, workload: Object) -> float | None:
    """Give how long the workload was admitted before its evictions, or None if Kueue does not say.

    It is 0 if Kueue never evicted it, or only for pods that did not start.
    """
    if not (admissions := _admissions(api, workload)):
        return None
    status = admissions[0].get("status") or {}
    if all(each["type"] != "Evicted" for each in status.get("conditions", ())):
        created_at, taken_at = (
            moment(each["metadata"]["creationTimestamp"]) or 0 for each in (workload, admissions[0])
        )
        return 0.0 if taken_at - created_at < _TAKING_S else None  # else this one replaced another, and knows no past
    evictions = status.get("schedulingStats", {}).get("evictions", ())
    if evictions and all(each.get("underlyingCause") == "WaitForStart" for each in evictions):
        return 0.0
    # The second spelling is that of v1beta1.
    seconds = status.get("accumulatedPastExecutionTimeSeconds", status.get("accumulatedPastExexcutionTimeSeconds"))
    return None if seconds is None else float(seconds)


def _refusal(api: Api, queue: str, admission: Object) -> Obstacle:
    refusal = condition(admission, "QuotaReserved", "False")
    if admission["spec"].get("active") is False:
        said = [each["message"] for each in (condition(admission, "Evicted"), refusal) if each]
        return _deactivation(next((each for each in said if each.startswith(_DEACTIVATED)), _DEACTIVATED))
    if not refusal:
        checks = (admission.get("status") or {}).get("admissionChecks", ())
        pending = [_check_text(check) for check in checks if check["state"] != "Ready"]
        return Obstacle(f"queued in {queue}: {'; '.join(pending)}" if pending else f"queued in {queue}")
    message = refusal.get("message", "")
    if refusal.get("reason") in ("Inadmissible", "Misconfigured") and "doesn't exist" in message:
        return Obstacle(f"Kueue cannot admit it: {message}. {missing_queue(api, queue) or ''}", "unschedulable", True)
    if _NEVER_VALID.search(message) or any(map(_no_flavor_could, message.split("; couldn't assign "))):
        return Obstacle(f"Kueue cannot admit it to {queue}, however long it waits: {message}", "unschedulable")
    return Obstacle(f"queued in {queue}: {message}")


def _check_text(check: Object) -> str:
    text = f"the admission check {check['name']} is {check['state']}"
    return f"{text}: {check['message']}" if check.get("message") else text


def _no_flavor_could(refusal: str) -> bool:
    """Say whether Kueue's refusal of one pod set would stand in an empty queue. It has a clause for each flavor."""
    cannot = {flavor for groups in _FLAVOR_CANNOT.findall(refusal) for flavor in groups if flavor}
    if not cannot or set(_FLAVOR_IS_BUSY.findall(refusal)) - cannot or "topology" in _FLAVOR_CANNOT.sub("", refusal):
        return False
    # An earlier pod set may be in this flavor only because its own is busy.
    fits_alone = (parse_quantity(asked) <= parse_quantity(most) for asked, most in _TOO_MUCH_TOGETHER.findall(refusal))
    return len(cannot) == 1 or not any(fits_alone)


def _deactivation(message: str) -> Obstacle:
    failure = "time_limit" if "maximum execution time" in message else "unschedulable"
    return Obstacle(f"Kueue will not admit it again: {message}", failure, is_hold=True)


def _missing_priority(api: Api, workload: Object) -> str | None:
    """Name a priority class that the workload asks for and the cluster lacks. Kueue ignores such a workload."""
    if name := workload["metadata"]["labels"].get(_PRIORITY_LABEL):
        asked = {f"WorkloadPriorityClass {name!r}": f"kueue.x-k8s.io/{_version(api)}/workloadpriorityclasses/{name}"}
    else:
        names = filter(None, (part.spec["template"]["spec"].get("priorityClassName") for part in parts_of(workload)))
        asked = {f"PriorityClass {name!r}": f"scheduling.k8s.io/v1/priorityclasses/{name}" for name in names}
    for what, path in asked.items():
        if api.lacks(f"/apis/{path}"):
            return f"The cluster has no {what}, so Kueue will not take it into its queue."
    return None


def _admissions(api: Api, workload: Object) -> list[Object] | None:
    return _items(api, "workloads", labelSelector=f"kueue.x-k8s.io/job-uid={workload['metadata']['uid']}")


def _items(api: Api, plural: str, **query: Any) -> list[Object] | None:
    """List Kueue's objects. Gives None if we may not look, and an empty list if Kueue is not installed."""
    if not (version := _version(api)):
        return []
    path = api.path(f"apis/kueue.x-k8s.io/{version}/{plural}")
    listing = api.unless(403, 404)("GET", path, retry_timeout_s=BRIEF_RETRY_S, **query)
    return None if listing is None else list(listing["items"])


def _version(api: Api) -> str | None:
    return next((version for version in _VERSIONS if not api.lacks(f"/apis/kueue.x-k8s.io/{version}")), None)
