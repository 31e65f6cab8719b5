"""How much a bisection may run now: in slots, and under its suite's cap."""

import math
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from bench_core.cell import Cell
from bench_core.config.suite_file import keeps_to_its_output
from bench_core.project import Project
from bench_core.rows import AttemptRow, is_baseline
from bench_engine.launch.cost import costs, past_attempts
from bench_engine.scheduling.cron import cron_times
from resources.services import Services


def free_slots(services: Services, cell: Cell, taken: int) -> int:
    """Count the probes that could start side by side, and at least one. `taken` slots are known to be spoken for."""
    project = services.project
    stage = cell.stages[cell.measured_stage]
    if cell.suite.sequential or not keeps_to_its_output(stage.metrics, stage.profile):
        return 1
    cluster = project.cluster_name(cell, cell.measured_stage)
    running = sum((each.cluster, each.status) == (cluster, "running") for each in services.attempts.open_attempts())
    return max(1, project.settings.clusters[cluster].max_concurrent - max(running, taken))


def room_under_the_cap(services: Services, cell: Cell) -> float | None:
    """Give the chip-hours of today's cap that are neither spent nor needed by scheduled cells, if there is a cap.

    The launcher holds the cap itself. This keeps probes from making a later nightly be missed.
    """
    suite = cell.suite
    if not suite.chip_hours_cap:
        return None
    night = cell.night_at()
    cells = [each for each in services.project.cells.values() if each.suite is suite]
    rows = past_attempts(services, cells, month_up_to=night)
    tonight = [row for row in rows if row["night"] == night]
    room = suite.chip_hours_cap - sum(_spent(services.project, row) for row in tonight)
    zone = ZoneInfo(suite.timezone)
    midnight = datetime.combine(date.fromisoformat(night), time(), zone) - timedelta(seconds=1)
    now = datetime.now(zone)
    is_due_today, is_due_later = (
        (due := next(cron_times(suite, after), None)) is not None and cell.night_at(due) == night
        for after in (midnight, now)
    )
    ended = {
        row["cell"]
        for row in tonight
        if is_baseline(row) and row["status"] != "running" and (row["stage"] == "train" or row["status"] != "succeeded")
    }
    to_come = [each for each in cells if is_due_later or (is_due_today and each.key not in ended)]
    needs = costs(services.project, [(each, night) for each in to_come], rows)
    if needs := [each for each in needs if math.isfinite(each.worst_chip_hours)]:  # the cap refuses the others
        room -= sum(each.likely_chip_hours for each in needs)
        room -= max(each.worst_chip_hours - each.likely_chip_hours for each in needs)
    return room


def _spent(project: Project, row: AttemptRow) -> float:
    """A workload whose time is unknown counts at its timeout. A nightly that still runs is among those to come."""
    if row["chip_hours"] is not None:
        return row["chip_hours"]
    has_run_here = row["cluster"] and row["status"] != "missed"
    if not has_run_here or (is_baseline(row) and row["status"] == "running"):
        return 0
    cell = project.cells[row["cell"]]
    name = row["stage"] if row["stage"] in cell.stages else cell.measured_stage
    return project.catalogue.hardware(cell.hardware_for(name)).most_chip_hours(cell.stages[name].timeout)
