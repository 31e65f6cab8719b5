"""What a Helm chart rendered: one Job or JobSet, whatever its name, and the objects that go with it."""

from dataclasses import dataclass
from typing import Any

from bench_core.errors import BadInput

Manifest = dict[str, Any]

WORKLOAD_KINDS = ("Job", "JobSet")
OTHER_KINDS = ("ConfigMap", "Secret", "Service")


@dataclass(frozen=True)
class Release:
    """The objects of a rendered chart: its one Job or JobSet, and the others."""

    workload: Manifest
    others: list[Manifest]

    @classmethod
    def of(cls, documents: list[Any]) -> "Release":
        """Sort what Helm printed, or raise `BadInput` if a run could not own it."""
        listed = [each.get("items") or [] if _kind(each) == "List" else [each] for each in documents]
        objects = [_without_nulls(each) for items in listed for each in items]
        if strange := sorted({_kind(each) for each in objects} - {*WORKLOAD_KINDS, *OTHER_KINDS}):
            raise BadInput(
                f"the chart renders {', '.join(strange)}. Beside its Job or JobSet, a run can own only "
                f"{', '.join(OTHER_KINDS)}. Install the rest once, and leave it out of the chart."
            )
        workloads = [each for each in objects if each["kind"] in WORKLOAD_KINDS]
        if len(workloads) != 1:
            raise BadInput(f"the chart renders {len(workloads)} Jobs and JobSets, and a stage is exactly one.")
        release = cls(workloads[0], [each for each in objects if each["kind"] in OTHER_KINDS])
        try:
            names = [each["metadata"]["name"] for each in objects]
            counts = [count for replicas, job in release.jobs for count in (replicas, job.get("parallelism", 1))]
            if not all(isinstance(count, int) for count in counts):
                raise BadInput("the chart renders a `parallelism` or `replicas` that is no number. Remove its quotes.")
            if all(names) and [main_container(job["template"])["name"] for _, job in release.jobs]:
                return release
        except (KeyError, ValueError, TypeError, AttributeError):
            pass
        raise BadInput("the chart renders an object with no name, or a workload with no pod or container.")

    @property
    def jobs(self) -> list[tuple[int, Manifest]]:
        """Each Job spec, with the number of Jobs that are made from it."""
        spec = self.workload["spec"]
        if self.workload["kind"] == "Job":
            return [(1, spec)]
        return [(each.get("replicas", 1), each["template"]["spec"]) for each in spec["replicatedJobs"]]

    @property
    def never_pulls(self) -> bool:
        """Whether every main container has `imagePullPolicy: Never`."""
        return all(main_container(job["template"]).get("imagePullPolicy") == "Never" for _, job in self.jobs)


def main_container(template: Manifest) -> Manifest:
    """Pick a pod's main container: the one that has the accelerators, else the pod's default, else its first."""
    containers: list[Manifest] = template["spec"]["containers"]
    default = template.get("metadata", {}).get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    return max(containers, key=lambda each: (bool(accelerators(each)), each["name"] == default))


def accelerators(container: Manifest) -> dict[str, Any]:
    """Give the count of each GPU or TPU resource that a container asks for."""
    resources = container.get("resources", {})
    asked = resources.get("requests", {}) | resources.get("limits", {})
    return {name: count for name, count in asked.items() if name.endswith(("/gpu", "/tpu")) and str(count) != "0"}


def _kind(document: Any) -> str:
    kind = document.get("kind") if isinstance(document, dict) else None
    return "an object of no kind" if kind is None else str(kind)


def _without_nulls(value: Any) -> Any:
    """Drop every null. Charts render an empty `initContainers:`, which a server refuses."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
