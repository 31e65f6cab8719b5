"""Which incidents the sensor is to bisect, and how many chip-hours it has left for them."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from bench_core.bisection.search import MOST_RUNS
from bench_core.errors import BadInput
from bench_core.incidents import LIVE
from bench_core.project import Project
from bench_engine.investigation.bisection.plan import plan_for_incident
from bench_engine.investigation.bisection.run import SENSORS_TRIGGER
from bench_engine.launch.cost import costs
from bench_engine.monitoring.history import History
from bench_engine.records.restore import Say
from resources.errors import ServiceError
from resources.services import Services
from resources.storage import keys
from resources.warehouse.schema import ATTEMPTS

_SPENT_COLUMNS = ("cell", "status", "chip_hours", "ended_at", "purpose", "trigger")


@dataclass(frozen=True, kw_only=True)
class Due:
    """An open incident whose bisection has not ended."""

    incident: str
    bisection: str
    chip_hours: float  # that it should have before it starts


def is_on(project: Project) -> bool:
    """Say whether a project bisects with nobody asking."""
    return project.settings.environment == "prod" and project.settings.bisect_chip_hours > 0


def note_what_is_due(history: History, say: Say) -> None:
    """List the incidents to bisect for the sensor, the newest first. `say` is told why any is left out."""
    services = history.services
    if not is_on(services.project):
        return
    due = []
    for incident in reversed(history.incidents):
        answer = incident.bisection
        if incident.status != "open" or incident.quarantined or not _is_the_sensors_to_do(answer):
            continue
        try:
            plan = plan_for_incident(history, incident)
        except BadInput as error:
            say(services.project.hide_secrets(f"{incident.id} is not bisected. {error}"))
            continue
        cost, limit = plan.cost, services.project.settings.bisect_chip_hours
        to_come = 0 if answer and answer["runs"] else min(plan.expected_runs, MOST_RUNS) * (cost.usual_chip_hours or 0)
        # One that a whole day's chip-hours cannot finish is still narrowed with them.
        wanted = max(cost.worst_chip_hours, min(to_come + cost.worst_chip_hours, limit))
        due.append(Due(incident=incident.id, bisection=plan.bisection.id, chip_hours=wanted))
    services.artifacts.store.write(keys.DUE_BISECTIONS, [json.dumps([asdict(each) for each in due]).encode()])


def _is_the_sensors_to_do(answer: dict[str, Any] | None) -> bool:
    """A bisection that a person has begun is theirs, once it has made a run."""
    if not answer:
        return True
    return bool(answer["status"] == "running" if answer["is_automatic"] else not answer["runs"])


def what_is_due(services: Services) -> list[Due]:
    """Read that list. One that cannot be read is empty until the next is written."""
    with suppress(ValueError, TypeError):
        return [Due(**each) for each in json.loads(services.artifacts.store.read(keys.DUE_BISECTIONS) or b"[]")]
    return []


def has_its_incident_ended(services: Services, bisection_id: str) -> bool:
    """Say whether the incident that a bisection is for has been resolved, accepted or retired since it was due."""
    if any(each.bisection == bisection_id for each in what_is_due(services)):
        return False
    with suppress(BadInput, ServiceError):
        incidents = History(services, forgiving=True).incidents
        own = [each for each in incidents if each.bisection and each.bisection["id"] == bisection_id]
        return bool(own) and all(each.status not in LIVE for each in own)
    return False


def chip_hours_left(services: Services) -> float:
    """Give what the last 24 hours leave of `bisect_chip_hours`. A probe of unknown length counts at its timeout."""
    project = services.project
    now = datetime.now(UTC)
    since = now - timedelta(days=1)
    nights = (str((now - timedelta(days=3)).date()), str((now + timedelta(days=1)).date()))
    spent = 0.0
    for row in services.warehouse.rows(ATTEMPTS, nights=nights, columns=_SPENT_COLUMNS):
        is_recent = not row["ended_at"] or datetime.fromisoformat(row["ended_at"]) >= since
        if (row["purpose"], row["trigger"]) != ("probe", SENSORS_TRIGGER) or row["status"] == "missed" or not is_recent:
            continue
        if row["chip_hours"] is not None:
            spent += row["chip_hours"]
        elif cell := project.cells.get(row["cell"]):
            spent += costs(project, [(cell, "")], [])[0].worst_chip_hours
    return max(0, project.settings.bisect_chip_hours - spent)
