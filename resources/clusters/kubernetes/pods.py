"""Keep an up-to-date picture of one workload's pods, including the last state of those that have been deleted."""

import json
import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial

import urllib3

from bench_core.manifests.pod import MAIN, MAIN_ANNOTATION
from resources.clusters.kubernetes.api import BRIEF_RETRY_S, PODS, Api, Object, condition, interrupt, patiently
from resources.errors import ClusterError, Unreachable

STARTING = "looking for its pods"

_WATCH_S = 60
_UNKNOWN = "unknown"


class PodWatch:
    """Watches the pods that match a selector, in a thread. `trouble` says why its picture may be out of date."""

    def __init__(self, api: Api, selector: str, on_change: Callable[[Object], None]) -> None:
        self._api = api
        self._selector = selector
        self._on_change = on_change
        self._pods: dict[str, Object] = {}
        self._reply: urllib3.BaseHTTPResponse | None = None
        self._closed = threading.Event()
        self.trouble: str | None = STARTING
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def pods(self) -> list[Object]:
        """Every pod that has been seen. One that is gone has a `deletionTimestamp`, like one that is going."""
        return list(self._pods.values())

    def close(self) -> None:
        """End the watch."""
        self._closed.set()
        interrupt(self._reply)

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                self._follow(self.refresh())
                self._closed.wait(0.1)
            except ClusterError as error:
                self.trouble = str(error)
                self._closed.wait(0.5)

    def refresh(self) -> str:
        """List the pods now, and give the version to watch from."""
        listing = self._api.call(
            "GET", self._api.path(PODS), retry_timeout_s=BRIEF_RETRY_S, labelSelector=self._selector
        )
        present = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
        for uid, pod in (self._pods | present).items():
            self._update(pod, is_gone=uid not in present)
        self.trouble = None
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> None:
        query = {
            "watch": "true",
            "labelSelector": self._selector,
            "resourceVersion": version,
            "timeoutSeconds": _WATCH_S,
        }
        connect = partial(self._api.open, "GET", self._api.path(PODS), None, _WATCH_S + 15, **query)
        self._reply = patiently(connect, BRIEF_RETRY_S)
        rest = b""
        for chunk in self._api.chunks(self._reply):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                try:
                    event = json.loads(line)
                except ValueError:
                    raise Unreachable(f"The cluster {self._api.name} sent an event that is not JSON.") from None
                if event["type"] == "ERROR" or self._closed.is_set():
                    return
                self._update(event["object"], is_gone=event["type"] == "DELETED")

    def _update(self, pod: Object, is_gone: bool) -> None:
        if is_gone:
            pod["metadata"].setdefault("deletionTimestamp", _UNKNOWN)
        self._pods[pod["metadata"]["uid"]] = pod
        if not is_gone:
            self._on_change(pod)


def is_deleted(pod: Object) -> bool:
    """Say whether a pod, or any other object, is gone or going."""
    return "deletionTimestamp" in pod["metadata"]


def container_statuses(pod: Object) -> list[Object]:
    """List the statuses of a pod's containers, with its init containers first."""
    status = pod.get("status") or {}
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def sidecars(pod: Object) -> set[str]:
    """Name the init containers that run beside a pod's command."""
    return {each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always"}


def main_name(pod: Object) -> str:
    """Name the container that runs a pod's command."""
    return str(pod["metadata"].get("annotations", {}).get(MAIN_ANNOTATION, MAIN))


def main_status(pod: Object) -> Object:
    """Give the status of the container that runs a pod's command. Its state is empty until there is one."""
    return next((status for status in container_statuses(pod) if status["name"] == main_name(pod)), {"state": {}})


def job_of(pod: Object) -> str | None:
    """Name the Job that made a pod."""
    name: str | None = pod["metadata"].get("labels", {}).get("batch.kubernetes.io/job-name")
    return name


def started_at(pod: Object) -> float | None:
    """Give the time at which a pod's command started, if it has. One that is waiting to restart has."""
    status = main_status(pod)
    run = status.get("lastState", {}).get("terminated") or status["state"].get("running")
    return moment((run or status["state"].get("terminated") or {}).get("startedAt"))


def ready_at(pod: Object) -> float | None:
    """Give the time since which a pod has been ready or finished. Without a readiness probe, that is its start."""
    if not any("readinessProbe" in container for container in pod["spec"]["containers"]):
        return started_at(pod)
    return moment((condition(pod, "Ready") or {}).get("lastTransitionTime")) or finished_at(pod)


def finished_at(pod: Object) -> float | None:
    """Give the time at which a pod's command ended, if it has."""
    return moment(main_status(pod)["state"].get("terminated", {}).get("finishedAt"))


def deleted_at(pod: Object) -> float | None:
    """Give the time at which somebody asked to delete a pod. None if nobody has, or if we missed when."""
    metadata = pod["metadata"]
    if not (grace_ends_at := moment(metadata.get("deletionTimestamp"))):
        return None
    return grace_ends_at - int(metadata.get("deletionGracePeriodSeconds", 0))


def moment(text: str | None) -> float | None:
    """Parse a time. A container that could not start is stamped with 1970, which gives None."""
    if not text or text == _UNKNOWN:
        return None
    return datetime.fromisoformat(text).timestamp() or None
