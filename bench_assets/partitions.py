"""The partitions: one for each cell."""

from pathlib import Path

import dagster as dg

from bench_core.config.locate import require_project
from bench_core.project import Project


def cell_partitions(project: str | Path | None = None) -> dg.StaticPartitionsDefinition:
    """Give the partitions of the project in this folder, for assets of your own.

    With no folder, it is that of `BENCH_PROJECT`, else the nearest one.
    """
    return partitions_of(Project.load(require_project(Path(project) if project else None)))


def partitions_of(project: Project) -> dg.StaticPartitionsDefinition:
    """Give the partitions of a project that is already loaded."""
    return dg.StaticPartitionsDefinition(list(project.cells))
