"""Stand-ins for the JobSet and Kueue controllers, which cannot be installed here.

They act on the real CRDs, and do only what the two projects' sources say of child Jobs, conditions and suspension.
"""

import threading
from contextlib import suppress
from copy import deepcopy

from resources.clusters.kubernetes.api import JOBS, JOBSETS, Refused, condition

QUEUES, ADMISSIONS = (f"apis/kueue.x-k8s.io/v1beta2/{plural}" for plural in ("localqueues", "workloads"))


def stated(kind, status, reason, message=""):
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }


def owned_by(item, kind):
    version = "batch/v1" if kind == "Job" else "jobset.x-k8s.io/v1alpha2"
    return [{"apiVersion": version, "kind": kind, "name": item["metadata"]["name"], "uid": item["metadata"]["uid"]}]


class Controllers:
    def __init__(self, namespace):
        self._namespace, self._api = namespace, namespace.api
        self.quota = True  # clearing it evicts what runs, and holds what waits
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def add_queue(self, name):
        self._namespace.create(QUEUES, name, kind="LocalQueue", spec={"clusterQueue": "all"})

    def close(self):
        self._ended.set()
        self._thread.join()

    def _run(self):
        while not self._ended.wait(0.4):
            with suppress(Refused):  # a conflict, or an object just deleted: the next round sees it afresh
                jobs = self._api.items(JOBS)
                for jobset in self._api.items(JOBSETS):
                    self._admit(jobset, "JobSet", JOBSETS)
                    self._reconcile(jobset, jobs)
                for job in jobs:
                    self._admit(job, "Job", JOBS)

    def _put(self, collection, item, part=""):
        self._api.call("PUT", self._api.path(collection, item["metadata"]["name"]) + part, item)

    def _admit(self, owner, kind, collection):
        if not (queue := owner["metadata"].get("labels", {}).get("kueue.x-k8s.io/queue-name")):
            return
        name = f"{kind.lower()}-{owner['metadata']['name']}-{owner['metadata']['uid'][:5]}"
        if not (admission := self._api.get(ADMISSIONS, name)):
            metadata = {
                "labels": {"kueue.x-k8s.io/job-uid": owner["metadata"]["uid"]},
                "ownerReferences": owned_by(owner, kind),
            }
            pods = [{"name": "main", "count": 1, "template": {"spec": {"containers": [{"name": "main"}]}}}]
            admission = self._namespace.create(
                ADMISSIONS, name, kind="Workload", metadata=metadata, spec={"podSets": pods}
            )
        if not self._api.get(QUEUES, queue):
            verdict = stated("QuotaReserved", "False", "Inadmissible", f"LocalQueue {queue} doesn't exist")
        elif self.quota:
            verdict = stated("QuotaReserved", "True", "QuotaReserved")
        else:
            verdict = stated("QuotaReserved", "False", "Pending", "insufficient unused quota")
        if admission.get("status", {}).get("conditions") != [verdict]:
            self._put(ADMISSIONS, admission | {"status": {"conditions": [verdict]}}, "/status")
        if owner["spec"].get("suspend") != (suspend := verdict["status"] == "False"):
            self._put(collection, owner | {"spec": owner["spec"] | {"suspend": suspend}})

    def _reconcile(self, jobset, jobs):
        name, suspend = jobset["metadata"]["name"], jobset["spec"].get("suspend", False)
        (replicated,) = jobset["spec"]["replicatedJobs"]
        existing, children = {job["metadata"]["name"]: job for job in jobs}, []
        if jobset.get("status", {}).get("terminalState"):
            return
        for index in range(replicated["replicas"]):
            if not (child := existing.get(child_name := f"{name}-{replicated['name']}-{index}")):
                template = deepcopy(replicated["template"])
                template["metadata"]["ownerReferences"] = owned_by(jobset, "JobSet")
                template["spec"]["suspend"] = suspend
                child = self._namespace.create(JOBS, child_name, kind="Job", **template)
            elif child["spec"]["suspend"] != suspend:
                self._put(JOBS, child | {"spec": child["spec"] | {"suspend": suspend}})
            children.append(child)
        if failed := [child["metadata"]["name"] for child in children if condition(child, "Failed")]:
            end = stated("Failed", "True", "ReachedMaxRestarts", f"(first failed job: {failed[0]})")
        elif all(condition(child, "Complete") for child in children):
            end = stated("Completed", "True", "AllJobsCompleted")
        else:
            return
        self._put(JOBSETS, jobset | {"status": {"terminalState": end["type"], "conditions": [end]}}, "/status")
