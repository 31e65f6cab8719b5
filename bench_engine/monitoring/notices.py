"""Send each open incident once, and close it once. What has been sent is kept in the store, under `notices/`."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from bench_core.attempts.attempt import FORMAT_VERSION
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.incidents import Incident
from bench_core.incidents.differences import describe
from resources.errors import NotifierDown, NotifierError
from resources.notifiers import Notice, Notifier
from resources.notifiers.github import GitHub
from resources.notifiers.slack import Slack
from resources.services import Services
from resources.storage import keys

_LOG_LINES = 12
_LINE_CHARS = 300
_MOST_CELLS = 10
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")


@dataclass
class _Sent:
    """The stored record of a notice that was sent and is not yet closed."""

    id: str
    topic: str
    cells: list[str]
    notice: dict[str, str]
    handle: str
    version: str
    format: int = FORMAT_VERSION


def deliver(services: Services, incidents: Sequence[Incident]) -> list[str]:
    """Tell each notifier of its owners' incidents. Only `prod` sends anything.

    Return a message for each thing that could not be delivered. The next call tries those again.
    """
    project = services.project
    if project.settings.environment != "prod":
        return []
    problems = []
    for name, settings in project.settings.notifiers.items():
        theirs = [each for each in incidents if not settings.owners or {*each.owners} & {*settings.owners}]
        try:
            project.require("notifiers", name)
            notifier = Slack(settings) if settings.kind == "slack" else GitHub(settings)
            problems += _Delivery(services, notifier, name).run(theirs)
        except BadInput as error:
            problems.append(str(error))
    return problems


class _Delivery:
    """Brings one notifier up to date with the incidents."""

    def __init__(self, services: Services, notifier: Notifier, name: str) -> None:
        self._services = services
        self._notifier = notifier
        self._name = name
        self._store = services.artifacts.store

    def run(self, incidents: list[Incident]) -> list[str]:
        """Match the incidents to what was sent, and open, update or close each notice. Return the problems."""
        names = self._store.names(keys.notices_folder(self._name))
        stored = (self._store.read(keys.listed_notice(self._name, name)) for name in names)
        unmatched = {each.id: each for each in (_Sent(**json.loads(data)) for data in stored if data)}
        work: list[tuple[Incident | None, _Sent | None]] = []
        # A backfill can move an incident's first night, and so change its id. Its cells still tell which it is.
        for incident in sorted(incidents, key=lambda each: (each.status != "open", each.id not in unmatched)):
            sent = unmatched.pop(incident.id, None)
            if not sent and incident.status == "open":
                known = {each.id for each in incidents if each.status in ("open", "suspect")}
                alike = (
                    s for s in unmatched.values() if s.topic == _topic(incident) and {*s.cells} & {*incident.cells}
                )
                sent = unmatched.pop(next((s.id for s in alike if s.id not in known), ""), None)
            work.append((incident, sent))
        problems = []
        for each, sent in [*work, *((None, sent) for sent in unmatched.values())]:
            try:
                self._bring_up_to_date(each, sent)
            except NotifierError as error:
                problems.append(f"The notifier {self._name} has not been told: {error}.")
                if isinstance(error, NotifierDown):
                    break
        return list(dict.fromkeys(problems))

    def _bring_up_to_date(self, incident: Incident | None, sent: _Sent | None) -> None:
        if incident and incident.status == "open":
            version = short_hash([incident.run_id, incident.last_night, incident.cells])
            if incident.quarantined or (sent and sent.version == version):
                return
            notice = replace(self._notice(incident), id=sent.id if sent else incident.id)
            if sent:
                self._notifier.update(sent.handle, notice)
            handle = sent.handle if sent else self._notifier.open(notice)
            record = _Sent(notice.id, _topic(incident), incident.cells, asdict(notice), handle, version)
            self._store.write(keys.notice(self._name, notice.id), [json.dumps(asdict(record)).encode()])
        elif sent and not (incident and incident.status == "suspect"):
            last = Notice(**sent.notice)
            status = incident.status if incident else "resolved"
            closing = replace(last, title=f"{status.capitalize()}: {last.title}")
            self._notifier.close(sent.handle, closing, quietly=bool(incident and incident.quarantined))
            self._store.delete(keys.notice(self._name, sent.id))

    def _notice(self, incident: Incident) -> Notice:
        cells = incident.cells
        attempts = self._services.attempts
        lines = [
            f"Incident {incident.id}, since {incident.onset}. Nights: {incident.nights}, to {incident.last_night}.",
            f"Owner: {', '.join(incident.owners) or 'none'}",
        ]
        if len(cells) > 1:
            lines += cells[:_MOST_CELLS]
        if len(cells) > _MOST_CELLS:
            lines.append(f"and {len(cells) - _MOST_CELLS} more")
        lines += (incident.message or "").splitlines()
        lines += [f"Changed: {describe(each)}" for each in incident.changed[:_MOST_CELLS]]
        if incident.kind == "failure" and (attempt := attempts.get(cells[0], incident.run_id or "")) and attempt.logs:
            tail = [line[:_LINE_CHARS] for line in attempts.tail(attempt, _LOG_LINES)]
            lines += ["", f"The end of {attempts.log_uri(attempt)}:", *tail]
        title = self._fit_to_send(" ".join(incident.summary.split()))
        details = self._fit_to_send("\n".join(line[: 4 * _LINE_CHARS] for line in lines))
        ui_url = self._services.project.settings.ui_url.rstrip("/")
        link = f"{ui_url}/runs/{incident.dagster_run_id}" if incident.dagster_run_id else None
        return Notice(incident.id, title, details, link)

    def _fit_to_send(self, text: str) -> str:
        return _UNPRINTABLE.sub("", self._services.project.hide_secrets(text))


def _topic(incident: Incident) -> str:
    return "missed" if incident.failure == "missed" else incident.kind
