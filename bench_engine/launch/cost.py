"""What a launch could cost, before it is made."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from bench_core.cell import Cell
from bench_core.project import Project
from bench_core.rows import AttemptRow

COLUMNS = ("cell", "night", "stage", "status", "chip_hours")


@dataclass(frozen=True)
class Cost:
    """The chip-hours that one launch of a cell could take."""

    cell: str
    night: str
    worst_chip_hours: float  # with every stage running to its timeout
    usual_chip_hours: float | None  # the median of its successes


def costs(project: Project, launches: Sequence[tuple[Cell, str]], attempts: Iterable[AttemptRow]) -> list[Cost]:
    """Estimate the cost of each launch, given as a cell and a night. The past `attempts` need only `COLUMNS`."""
    past = defaultdict(list)
    for row in attempts:
        if row["status"] == "succeeded" and row["chip_hours"] is not None and row["chip_hours"] >= 0:
            past[row["cell"], row["stage"]].append(row["chip_hours"])
    found = []
    for cell, night in launches:
        hardware = {name: project.catalogue.hardware(cell.hardware_for(name)) for name in cell.stages}
        worst = sum(hardware[name].chip_hours(stage.timeout) or 0 for name, stage in cell.stages.items())
        usual = sum(median(past[cell.key, name] or [0]) for name in cell.stages)
        found.append(Cost(cell.key, night, worst, usual if past[cell.key, cell.measured_stage] else None))
    return found
