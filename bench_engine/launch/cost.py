"""What a launch could cost, before it is made."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median

from bench_core.cell import Cell
from bench_core.project import Project
from bench_core.rows import AttemptRow, is_baseline
from resources.services import Services
from resources.warehouse.schema import ATTEMPTS

_COLUMNS = ("cell", "night", "stage", "status", "chip_hours", "purpose", "cluster")
_WHOLE_FROM = 100  # chip-hours, from which no fraction is shown
_MONTH = timedelta(days=30)


@dataclass(frozen=True)
class Cost:
    """The chip-hours that one launch of a cell could take."""

    cell: str
    night: str
    worst_chip_hours: float  # with every stage running to its timeout. Infinite if its chips are unknown
    usual_chip_hours: float | None  # the median of its successes
    worst_cost: float | None  # those at the project's prices, if every stage that takes chips has one
    usual_cost: float | None

    @property
    def likely_chip_hours(self) -> float:
        """What to set aside for it: the usual, or the worst where that is unknown."""
        return self.worst_chip_hours if self.usual_chip_hours is None else self.usual_chip_hours


def past_attempts(services: Services, cells: Iterable[Cell], month_up_to: str | None = None) -> list[AttemptRow]:
    """Read what `costs` needs of some cells. A question that is asked often gives a night, to be billed less."""
    nights = (str(date.fromisoformat(month_up_to) - _MONTH), month_up_to) if month_up_to else None
    keys = sorted({cell.key for cell in cells})
    return services.warehouse.rows(ATTEMPTS, nights=nights, columns=_COLUMNS, cell=keys) if keys else []


def costs(project: Project, launches: Sequence[tuple[Cell, str]], attempts: Iterable[AttemptRow]) -> list[Cost]:
    """Estimate the cost of each launch, given as a cell and a night, by some past attempts."""
    past = defaultdict(list)
    for row in filter(is_baseline, attempts):
        if row["status"] == "succeeded" and row["chip_hours"] is not None and row["chip_hours"] >= 0:
            past[row["cell"], row["stage"]].append(row["chip_hours"])
    found = []
    for cell, night in launches:
        hardware = {name: project.catalogue.hardware(cell.hardware_for(name)) for name in cell.stages}
        worst = sum(hardware[name].most_chip_hours(stage.timeout) for name, stage in cell.stages.items())
        usual = {name: median(past[cell.key, name] or [0]) for name in cell.stages}
        is_known = bool(past[cell.key, cell.measured_stage])
        prices = {name: project.price_of(each.name) for name, each in hardware.items() if not each.is_cpu}
        usual_cost = None
        if is_known and prices and None not in prices.values():
            usual_cost = sum(usual[name] * (price or 0) for name, price in prices.items())
        found.append(
            Cost(
                cell.key, night, worst, sum(usual.values()) if is_known else None, worst_cost(project, cell), usual_cost
            )
        )
    return found


def never_under_the_cap(project: Project, cells: Iterable[Cell]) -> list[str]:
    """Tell of each stage that its suite's cap would refuse on any night, with its place in the suite."""
    found = []
    for cell in cells:
        if not (cap := cell.suite.chip_hours_cap):
            continue
        for name, stage in cell.stages.items():
            hardware = project.catalogue.hardware(cell.hardware_for(name))
            if (most := hardware.most_chip_hours(stage.timeout)) > cap:
                too_long = f"On {hardware.name} it could take {most:.4g}. Shorten its `timeout`, or raise the cap."
                why = hardware.why_unbounded or too_long
                found.append(f"{cell.place(name)}: It can never start under the `chip_hours_cap` of {cap:g}. {why}")
    return list(dict.fromkeys(found))


def worst_cost(project: Project, cell: Cell) -> float | None:
    """Give the cost of a cell with every stage running to its timeout. A CPU stage with no price is left out."""
    known = []
    for name, stage in cell.stages.items():
        hardware = cell.hardware_for(name)
        if (cost := project.cost_of(hardware, stage.timeout)) is not None:
            known.append(cost)
        elif not project.catalogue.hardware(hardware).is_cpu:
            return None
    return sum(known) if known else None


def worst_case_text(project: Project, runs: str, chip_hours: Sequence[float], amounts: Sequence[float | None]) -> str:
    """Say in a line what some runs may take. `runs` is their number in words, and `amounts` are their costs."""
    taken = chip_hours_text(chip_hours, ",.0f" if sum(filter(math.isfinite, chip_hours)) >= _WHOLE_FROM else ".3g")
    return f"Runs: {runs}. With every stage running to its timeout, they take {taken}.{cost_sentence(project, amounts)}"


def chip_hours_text(chip_hours: Sequence[float], spec: str) -> str:
    """Total some worst cases in words, without passing off those of unknown hardware as nothing."""
    known = [each for each in chip_hours if math.isfinite(each)]
    if len(known) == len(chip_hours):
        return f"{sum(known):{spec}} chip-hours"
    unknown = "an unknown number of chip-hours on hardware whose chips the catalogue cannot count"
    return f"{sum(known):{spec}} chip-hours, and {unknown}" if sum(known) else unknown


def if_known(worst_chip_hours: float) -> float | None:
    """Give a worst case as tables and JSON show it, where an unknown one is null."""
    return worst_chip_hours if math.isfinite(worst_chip_hours) else None


def cost_sentence(project: Project, amounts: Sequence[float | None]) -> str:
    """Say what some launches cost together, after a space. It is empty for a project with no prices."""
    if not project.settings.prices or not amounts:
        return ""
    unpriced = amounts.count(None)
    if unpriced == len(amounts):
        return " Their cost is unknown: their hardware has no price, or an unknown number of chips."
    lacking = f", and more for the {unpriced:,} with no price or number of chips" if unpriced else ""
    return f" That costs {sum(filter(None, amounts)):,.2f}{lacking}."
