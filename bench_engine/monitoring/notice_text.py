"""Write what an owner is told about an incident."""

from contextlib import suppress
from dataclasses import replace

from bench_core.errors import BadInput
from bench_core.incidents import Incident
from bench_core.incidents.code_lines import bisection_lines, commit_lines
from bench_core.incidents.differences import describe
from bench_core.incidents.step_patterns import where_it_went
from bench_core.printable import UNPRINTABLE
from bench_engine.monitoring.endings import Closing
from bench_engine.monitoring.ui_address import ui_address
from resources.notifiers import Notice
from resources.services import Services

_LOG_LINES = 12
_LINE_CHARS = 300
_MOST_CELLS = 10


def opening_notice(services: Services, incident: Incident) -> Notice:
    """Write the notice of an open incident."""
    cells = incident.cells
    lines = [
        f"Incident {incident.id}, since {incident.onset}. Nights: {incident.nights}, to {incident.last_night}.",
        f"Owner: {', '.join(incident.owners) or 'none'}",
    ]
    if len(cells) > 1:
        lines += cells[:_MOST_CELLS]
    if len(cells) > _MOST_CELLS:
        lines.append(f"and {len(cells) - _MOST_CELLS} more")
    lines += (incident.message or "").splitlines()
    lines += bisection_lines(incident.bisection) + commit_lines(incident)
    lines += [f"Changed: {describe(each)}" for each in incident.changed[:_MOST_CELLS]]
    if incident.kind == "failure" and incident.failure != "below_expectation":
        with suppress(BadInput):  # a damaged record costs only the end of its log
            lines += _end_of_the_log(services, incident)
    return _notice(services, incident, incident.summary, lines)


def bisection_notice(services: Services, incident: Incident) -> Notice:
    """Write the news that an incident's bisection has ended. It names no owner and no author."""
    assert incident.bisection
    summary, *rest = bisection_lines(incident.bisection)
    lines = [f"Incident {incident.id}: {incident.summary}.", *rest]
    lines += where_it_went(incident.profile, [])[:1]
    return _notice(services, incident, summary, lines)


def _notice(services: Services, incident: Incident, title: str, lines: list[str]) -> Notice:
    title = _fit_to_send(services, " ".join(title.split()))
    details = "\n".join(_fit_to_send(services, line)[: 4 * _LINE_CHARS] for line in lines)
    ui_url = ui_address(services.project) or services.project.settings.ui_url
    link = f"{ui_url}/runs/{incident.dagster_run_id}" if incident.dagster_run_id else None
    return Notice(incident.id, title, details, link, (incident.bisection or {}).get("link") or incident.commits_link)


def closing_notice(services: Services, last: Notice, closing: Closing) -> Notice:
    """Write the notice that closes one which has been sent."""
    reason = _fit_to_send(services, closing.reason or "It is over.")[: 4 * _LINE_CHARS]
    details = f"{reason}\n\nAs it was last told:\n{last.details}"
    return replace(last, title=f"{closing.status.capitalize()}: {last.title}", details=details)


def _end_of_the_log(services: Services, incident: Incident) -> list[str]:
    attempts = services.attempts
    attempt = attempts.get(incident.cells[0], incident.run_id or "")
    if not attempt or not attempt.logs:
        return []
    tail = [line[:_LINE_CHARS] for line in attempts.tail(attempt, _LOG_LINES)]
    return ["", f"The end of {attempts.log_uri(attempt)}:", *tail]


def _fit_to_send(services: Services, text: str) -> str:
    return UNPRINTABLE.sub("", services.project.hide_secrets(text))
