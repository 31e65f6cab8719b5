"""Tell from a workload's pods and conditions whether it has ended, and whose fault that was."""

import re

from bench_core.attempts.verdict import Ending
from bench_core.manifests.pod import MAIN, MAIN_ANNOTATION
from resources.clusters.kubernetes.api import Object, condition
from resources.clusters.kubernetes.pods import container_statuses, is_deleted, sidecars


def main_status(pod: Object) -> Object:
    """Give the status of the container that runs a pod's command. Its state is empty until there is one."""
    return next((status for status in container_statuses(pod) if status["name"] == _main(pod)), {"state": {}})


def _main(pod: Object) -> str:
    return str(pod["metadata"].get("annotations", {}).get(MAIN_ANNOTATION, MAIN))


def _is_own_fault(pod: Object, message: str) -> bool:
    """Whether the kubelet says that it evicted the pod for what that pod itself used."""
    pattern = rf"exceed(?:s|ed) (?:the|its)|Container {_main(pod)} was using .* larger consumption"
    return bool(re.search(pattern, message, re.IGNORECASE))


def is_over(workload: Object) -> bool:
    """Say whether a Job or JobSet has completed or failed."""
    return any(condition(workload, kind) for kind in ("Complete", "Completed", "Failed"))


def expected_pods(workload: Object) -> int:
    """Count the pods that must succeed for a Job or JobSet to complete."""
    spec = workload["spec"]
    jobs = [(job.get("replicas", 1), job["template"]["spec"]) for job in spec.get("replicatedJobs", ())] or [(1, spec)]
    return sum(replicas * job.get("completions", 1) for replicas, job in jobs)


def ending_of(workload: Object, pods: list[Object], out_of_time: Ending) -> Ending | None:
    """Say how a workload ended, or give None while it has not.

    `pods` are those of the current admission, with any that have been deleted.
    """
    present = [pod for pod in pods if not is_deleted(pod)]
    exited = sum(map(_exited_by_itself, present))
    complete = condition(workload, "Complete") or condition(workload, "Completed")
    if exited >= expected_pods(workload) or (complete and not any(map(_disruption, pods))):
        # The kernel may kill only a child, and the command then exits with 0.
        reasons = {main_status(pod)["state"].get("terminated", {}).get("reason") for pod in present}
        return Ending(0, oom_killed="OOMKilled" in reasons)
    failed = condition(workload, "Failed") or condition(workload, "FailureTarget")
    own_failures = filter(None, (_own_failure(pod, out_of_time) for pod in present))
    own = min(own_failures, key=lambda ending: ending.failure != "oom", default=None)  # out of memory comes first
    # Suspension deletes pods too, and only a failed workload tells that from a real loss.
    if not (failed or complete or own) and not any(map(_disruption, present)):
        return None
    if own and own.failure == "oom":
        return own
    if disruption := next(filter(None, map(_disruption, pods)), None):
        return disruption  # the other pods fail because of it
    if failed and failed.get("reason") == "DeadlineExceeded":
        return out_of_time
    return own or Ending(
        failure="lost", message=f"A pod was deleted from outside: {(failed or {}).get('message')}", retryable=True
    )


def _exited_by_itself(pod: Object) -> bool:
    """Say whether a pod's command exited with 0 of its own accord.

    One that traps SIGTERM may exit with 0 when its pod is killed, and only the phase tells.
    """
    status = pod.get("status") or {}
    ended = main_status(pod)["state"].get("terminated")
    helpers_run = len(pod["spec"]["containers"]) > 1 and status.get("phase") == "Running"
    undisturbed = not status.get("reason") and not condition(pod, "DisruptionTarget")
    return (
        bool(ended) and not ended["exitCode"] and (status.get("phase") == "Succeeded" or (helpers_run and undisturbed))
    )


def _disruption(pod: Object) -> Ending | None:
    status = pod.get("status") or {}
    name = pod["metadata"]["name"]
    cause = condition(pod, "DisruptionTarget") or (status if status.get("phase") == "Failed" else {})
    reason = cause.get("reason")
    message = cause.get("message", "")
    if not reason or reason == "DeadlineExceeded" or _is_own_fault(pod, f"{message} {status.get('message', '')}"):
        return None
    if not is_deleted(pod) and status.get("phase") != "Failed":
        return None  # a disruption that was announced may still be called off
    failure = "lost" if reason in ("DeletionByPodGC", "DeletionByTaintManager", "NodeLost") else "preempted"
    return Ending(failure=failure, message=f"The cluster ended the pod {name} ({reason}): {message}", retryable=True)


def _own_failure(pod: Object, out_of_time: Ending) -> Ending | None:
    status = pod.get("status") or {}
    name = pod["metadata"]["name"]
    if status.get("reason") == "DeadlineExceeded":
        return out_of_time
    if status.get("reason") == "Evicted" and _is_own_fault(pod, message := status.get("message", "")):
        return Ending(failure="oom" if "memory" in message else "crashed", message=f"{name} was evicted: {message}")
    for container in container_statuses(pod):
        ended = container["state"].get("terminated")
        if ended and ended["exitCode"] and container["name"] not in sidecars(pod):
            where = f"The container {container['name']} of {name}"
            if ended.get("reason") == "OOMKilled":
                return Ending(ended["exitCode"], "oom", f"{where} was killed for using too much memory.")
            detail = f" {ended['message'][:500]}" if ended.get("message") else ""
            return Ending(ended["exitCode"], message=f"{where} exited with status {ended['exitCode']}.{detail}")
    if status.get("phase") == "Failed":
        return Ending(failure="crashed", message=f"The pod {name} failed: {status.get('message')}")
    return None
