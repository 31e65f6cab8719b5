"""Refuse a hosted set-up that would keep the truth on a disk which ends with its pod."""

from pathlib import Path

from bench_core.cell import Cell
from bench_core.errors import BadInput
from bench_core.project import Project
from resources.clusters.kind import cluster_kind

VARIABLE = "BENCH_HOSTED"

_MOUNTS = Path("/proc/self/mountinfo")


def require_lasting_storage(project: Project) -> None:
    """Raise `BadInput` if records or rows would end with this pod.

    A folder will do only on a volume that other pods share.
    """
    settings = project.settings
    faults = []
    if not settings.artifacts.startswith("gs://") and _ends_with_the_pod(project.path(settings.artifacts)):
        faults.append((["artifacts"], "logs and records would be lost with the pod. Give `artifacts: gs://…`"))
    if settings.warehouse.kind == "sqlite" and _ends_with_the_pod(project.state):
        faults.append((["warehouse"], "rows would be lost with the pod. Give `warehouse: {kind: bigquery, …}`"))
    if faults:
        raise BadInput("\n".join(f"{project.document.place(at)}: hosted, {fault}." for at, fault in faults))


def require_hosted(project: Project, cell: Cell) -> None:
    """Raise `BadInput` unless the storage and the cell's clusters suit a run in a pod. Call it in the run's own pod."""
    require_lasting_storage(project)
    for stage in cell.stages:
        if problem := cluster_kind(project, project.cluster_name(cell, stage)).hosting_problem:
            raise BadInput(f"{cell.place(stage)}: hosted, {problem}")


def _ends_with_the_pod(path: Path) -> bool:
    mounts = [line.split() for line in _MOUNTS.read_text().splitlines()] if _MOUNTS.exists() else []
    holding = (each for each in reversed(mounts) if path.resolve().is_relative_to(each[4].replace("\\040", " ")))
    if not (mount := max(holding, key=lambda each: len(each[4]), default=None)):
        return True
    source = mount[3]
    mount_point = mount[4]
    file_system = mount[mount.index("-") + 1]
    return mount_point == "/" or "kubernetes.io~empty-dir" in source or file_system == "tmpfs"
