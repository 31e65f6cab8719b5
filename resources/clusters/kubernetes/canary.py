"""Run one canary, and tell what would stop a workload too from what stopped only the canary."""

import re
import time
from dataclasses import dataclass

from bench_core.manifests.canary import CanaryPod, canary_workload
from bench_core.manifests.objects import WORKLOAD_LABEL
from resources.clusters.kubernetes.api import BRIEF_RETRY_S, EVENTS, JOBS, JOBSETS, PODS, Object, Refused, condition
from resources.clusters.kubernetes.canary_report import Identity, read_report
from resources.clusters.kubernetes.cluster import KubernetesCluster
from resources.clusters.kubernetes.kueue import queue_obstacle
from resources.clusters.kubernetes.obstacles import pod_obstacle
from resources.clusters.kubernetes.pods import container_statuses
from resources.errors import ClusterError, Unknown, Unreachable

RETRY_TIMEOUT_S = 3

_WORKLOAD_IDENTITY_LABEL = "iam.gke.io/gke-metadata-server-enabled"
# Other refusals, such as a quota's, may be for what the canary lacks.
_REFUSES_ANY_POD = re.compile(r"service ?account|PriorityClass|PodSecurity|privilege|host ?(network|namespace)", re.I)
_MOUNT_FAULT = re.compile(r"not found|hostPath type check|PermissionDenied|Unauthenticated|NotFound")
_MOUNT_REMEDY = (
    "A gcsfuse volume needs the cluster's GcsFuseCsiDriver add-on, Workload Identity, and a role on its bucket for the "
    "pod's service account."
)


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where a canary runs."""

    title: str
    place: Object  # merged over its pod's spec
    node_labels: dict[str, str] | None = None  # where the nodes are known
    doubt: str | None = None
    is_elsewhere: bool = False  # on a node that the workload would not get


class KubernetesCanary:
    """A `Canary` as a Job or JobSet of one pod. `stages` has the titles of those that it stands for."""

    def __init__(self, cluster: KubernetesCluster, pod: CanaryPod, site: Site) -> None:
        self._api = cluster.api
        self._project_id = cluster.project_id
        self._start_grace_s = cluster.settings.start_grace
        self._pod = pod
        self._site = site
        self._collection = JOBSETS if pod.workload["kind"] == "JobSet" else JOBS
        self._name = ""
        self._uri: str | None = None
        self._fault_since: dict[str, float] = {}
        self.stages: dict[str, None] = {}
        self.other_containers: set[str] = set()  # of those stages' pods, which it does not run

    @property
    def title(self) -> str:
        first, *others = self.stages
        more = f" and {len(others)} more" if others else ""
        return f"a pod like that of {first}{more}, on {self._site.title}"

    @property
    def doubt(self) -> str | None:
        kinds = " and ".join(self._pod.left_out)
        lacked = f"It ran without the chart's own {kinds}, which only a run makes." if kinds else None
        return " ".join(filter(None, (self._site.doubt, lacked))) or None

    def start(self, name: str, uri: str | None, timeout_s: float) -> None:
        self._name = name
        self._uri = uri
        manifest = canary_workload(
            self._pod, place=self._site.place, name=name, uri=uri, project_id=self._project_id, timeout_s=timeout_s
        )
        path = self._api.path(self._collection)
        try:
            self._api.unless(409)("POST", path, manifest, retry_timeout_s=RETRY_TIMEOUT_S, fieldValidation="Strict")
        except ClusterError as error:
            raise Unknown(f"The stage passed a dry run, but this could not be submitted. {error}") from None

    def outcome(self, is_out_of_time: bool) -> str | None:
        try:
            return self._outcome(is_out_of_time)
        except (Unreachable, Refused) as error:
            if is_out_of_time:
                raise Unknown(str(error)) from None
            return None

    def _outcome(self, is_out_of_time: bool) -> str | None:
        api = self._api
        selector = f"{WORKLOAD_LABEL}={self._name}"
        pods = api.items(PODS, labelSelector=selector, retry_timeout_s=BRIEF_RETRY_S)
        for pod in pods:
            if ended := self._termination(pod):
                return self._report(pod, ended)
            if pod["status"].get("phase") == "Failed":
                raise Unknown(f"The cluster ended its pod: {pod['status'].get('message')}")
        workload = api.get(self._collection, self._name, retry_timeout_s=BRIEF_RETRY_S)
        if workload is None:
            raise Unknown("It was deleted from outside. Run this again.")
        if workload["spec"].get("suspend"):
            waits_for = queue_obstacle(api, workload).message
        else:
            waits_for = self._obstacle(workload, pods, is_out_of_time)
        if is_out_of_time:
            raise Unknown(f"It had not ended in time: {waits_for.rstrip('.')}. A longer --wait may help.")
        return None

    def _termination(self, pod: Object) -> Object | None:
        """Find how our container ended. A webhook may have added others."""
        name = self._pod.template["spec"]["containers"][0]["name"]
        return next((each["state"].get("terminated") for each in container_statuses(pod) if each["name"] == name), None)

    def _report(self, pod: Object, ended: Object) -> str:
        spec = pod["spec"]
        if ended["exitCode"]:
            said = ended.get("message") or ended.get("reason")
            raise Unknown(f"Its script, which needs bash, ended with status {ended['exitCode']}: {said}")
        path = f"{self._api.path(PODS, pod['metadata']['name'])}/log"
        container = self._pod.template["spec"]["containers"][0]["name"]
        log = b"".join(self._api.chunks(self._api.open("GET", path, None, 10, container=container)))
        labels = self._site.node_labels
        identity = Identity(
            service_account=f"{self._api.namespace}/{spec.get('serviceAccountName', 'default')}",
            is_on_host_network=bool(spec.get("hostNetwork")),
            node_has_workload_identity=None if labels is None else labels.get(_WORKLOAD_IDENTITY_LABEL) == "true",
        )
        did = read_report(log.decode(errors="replace"), self._uri, identity)
        if self.other_containers:
            return f"without trying the containers {', '.join(sorted(self.other_containers))}, {did}"
        return did

    def _obstacle(self, workload: Object, pods: list[Object], is_out_of_time: bool) -> str:
        """Say what the pod waits for. Raises `ClusterError` once that is sure to stop a workload too."""
        obstacle = pod_obstacle(self._api, workload, pods, lacks_pods=not pods)
        if obstacle.failure and obstacle.certain:
            raise ClusterError(obstacle.message)
        message = obstacle.message
        if not pods:
            is_fault = bool(_REFUSES_ANY_POD.search(message))
        elif not condition(pods[0], "PodScheduled"):
            # A claim's fault. Its nodes, though, are not chosen as a workload's are.
            is_fault = '" not found' in message or "no storage class" in message
        else:
            events = self._events(pods[0])
            mounts = [each["message"] for each in events if each.get("reason") == "FailedMount"]
            if fault := next(filter(_MOUNT_FAULT.search, mounts), None):
                message = f"A volume cannot be mounted: {fault}" + (f"\n{_MOUNT_REMEDY}" if "gcs" in fault else "")
            elif events and not obstacle.failure:
                message = events[-1].get("message", message)
            is_waiting = pods[0]["status"].get("phase") == "Pending"
            is_fault = is_waiting and bool(fault or obstacle.failure)
        if is_fault:
            since = self._fault_since.setdefault(message, time.monotonic())
            if is_out_of_time or time.monotonic() - since > self._start_grace_s:
                raise ClusterError(message)
        return message

    def _events(self, pod: Object) -> list[Object]:
        about = f"involvedObject.uid={pod['metadata']['uid']}"
        return self._api.items(EVENTS, fieldSelector=about, retry_timeout_s=BRIEF_RETRY_S)
