"""Announce each open incident once, and close it once.

An incident's id can change: a backfill moves its first night, a rename its key, a later run its blame. So a notice is
matched to incidents by the bad runs that they share.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, get_args

from bench_core.attempts.attempt import timestamp
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.incidents import FIRST_RUNS, Incident, Status
from bench_engine.monitoring.endings import closing_of
from bench_engine.monitoring.history import History
from bench_engine.monitoring.last_decisions import keep_decisions
from bench_engine.monitoring.notice_text import bisection_notice, closing_notice, opening_notice
from bench_engine.monitoring.sent import Sent, SentNotices, SlowSeries, sender_for
from bench_engine.records.witness import LACKING, Witness
from resources.errors import NotifierDown, NotifierError
from resources.notifiers import Notice, Notifier
from resources.notifiers.github import GitHub
from resources.notifiers.slack import Slack

_KEPT_RUNS = 10  # of each end of a streak of failures


@dataclass(frozen=True, eq=False)
class _Case:
    """An incident, with what a notice must remember to find it again."""

    incident: Incident
    topic: str
    run_ids: list[str]
    series: list[SlowSeries]

    @property
    def kept_run_ids(self) -> list[str]:
        """Those that its notice keeps."""
        if self.topic in ("slowdown", "numerics"):
            return self.run_ids
        return list(dict.fromkeys([*self.run_ids[:_KEPT_RUNS], *self.run_ids[-_KEPT_RUNS:]]))


def deliver(history: History) -> list[str]:
    """Tell each notifier of its owners' incidents, from the whole history. Only `prod` sends anything.

    Return a message for each thing that could not be delivered. The next call tries those again.
    """
    project = history.services.project
    if project.settings.environment != "prod" or not project.settings.notifiers:
        return []
    for name, decisions in history.decisions.items():
        keep_decisions(history.services, name, decisions)
    cases = list(_cases(history))
    if Witness.consult(history.services).state == "lacking":  # asked after the rows were read, so it speaks for them
        return [f"Nobody has been told anything. {LACKING}"]
    problems = []
    for name, settings in project.settings.notifiers.items():
        try:
            project.require("notifiers", name)
            with sender_for(history.services.artifacts.store, name) as sender:
                notifier = Slack(settings, sender) if settings.kind == "slack" else GitHub(settings, sender)
                problems += _Delivery(history, notifier, name, settings.owners).run(cases)
        except BadInput as error:
            problems.append(str(error))
    return problems


def _cases(history: History) -> Iterator[_Case]:
    found = {}
    for incident, streak in history.streaks:
        topic = "missed" if incident.failure == "missed" else "failure"
        found[incident.id] = _Case(incident, topic, [row["run_id"] for row in streak], [])
    for incident, cause in history.slowdowns:
        if cause.switches:  # it never pages, and must not stand in for a slowdown whose first runs it shares
            continue
        run_ids = [run["run_id"] for episode in cause.episodes for run in episode.runs[:FIRST_RUNS]]
        series = [
            SlowSeries(
                cell=e.series.cell, training=e.series.training, baseline=e.series.baseline, recovery_s=e.recovery_s
            )
            for e in cause.episodes
        ]
        found[incident.id] = _Case(incident, "slowdown", run_ids, series)
    for incident, episodes in history.numerics:
        run_ids = [run["run_id"] for episode in episodes for run in episode.runs[:FIRST_RUNS]]
        found[incident.id] = _Case(incident, "numerics", run_ids, [])
    return (found[incident.id] for incident in history.incidents if incident.id in found)


class _Delivery:
    """Brings one notifier up to date with the incidents."""

    def __init__(self, history: History, notifier: Notifier, name: str, owners: Sequence[str]) -> None:
        self._history = history
        self._notifier = notifier
        self._name = name
        self._owners = set(owners)
        self._sent = SentNotices(history.services.artifacts.store, name)

    def run(self, cases: Sequence[_Case]) -> list[str]:
        """Open, update or close each notice. Return the problems."""
        problems = [
            f"{uri} is damaged, so the notifier {self._name} hears no more of {incident_id}. "
            "Restore it, or delete it to announce the incident again."
            for incident_id, uri in self._sent.damaged.items()
        ]
        for step in self._steps(cases):
            try:
                step()
            except NotifierError as error:
                problems.append(f"The notifier {self._name} has not been told: {error}.")
                if isinstance(error, NotifierDown):
                    break
        return list(dict.fromkeys(problems))

    def _steps(self, cases: Sequence[_Case]) -> list[Callable[[], None]]:
        matching = _matcher(cases)
        behind = {record.id: matching(record) for record in self._sent.open}
        announced = {case for found in behind.values() for case in found}
        earlier = {case: record for record in self._sent.closed if record.id not in behind for case in matching(record)}
        steps: list[Callable[[], None]] = []
        for case in cases:
            incident = case.incident
            is_theirs = not self._owners or self._owners & {*incident.owners}
            is_due = incident.status == "open" and not incident.quarantined and incident.id not in self._sent.damaged
            if case in announced or not is_due:
                continue
            if record := self._still_true_of(case, behind):
                behind[record.id].append(case)
            elif record := earlier.get(case):
                steps.append(partial(self._reopen, record, [case]))
            elif is_theirs:
                steps.append(partial(self._announce, case))
        return steps + [partial(self._follow, record, behind[record.id]) for record in self._sent.open]

    def _still_true_of(self, case: _Case, behind: dict[str, list[_Case]]) -> Sent | None:
        """Find an open notice of the same cells whose own incident is over. Its owner already knows what this says."""
        for record in self._sent.open:
            cells = {self._history.corrections.present_key(cell, record.sent_at) for cell in record.cells}
            is_over = all(each.incident.status == "resolved" for each in behind[record.id])
            if is_over and record.topic == case.topic and cells & {*case.incident.cells}:
                return record
        return None

    def _announce(self, case: _Case) -> None:
        notice = opening_notice(self._history.services, case.incident)
        self._remember([case], notice, self._notifier.open(notice))

    def _reopen(self, record: Sent, cases: Sequence[_Case]) -> None:
        """Take up a notice again, as when a rename or an exclusion has brought its incident back.

        That is no news, unless its owner last heard "Resolved" and there has since been another bad night.
        """
        notice = replace(opening_notice(self._history.services, cases[0].incident), id=record.id)
        is_news = record.heard_resolved and _last_night(cases) > (record.last_night or "")
        self._notifier.reopen(record.handle, notice, quietly=not is_news)
        self._remember(cases, notice, record.handle, heard_resolved=record.heard_resolved and not is_news)

    def _follow(self, record: Sent, cases: list[_Case]) -> None:
        cases = sorted(cases, key=lambda each: get_args(Status).index(each.incident.status))
        incidents = [case.incident for case in cases]
        if still_open := [case for case in cases if case.incident.status == "open"]:
            if record.version == _version(still_open) or incidents[0].quarantined:
                return
            if record.heard_resolved:
                self._reopen(record, still_open)
            else:
                notice = replace(opening_notice(self._history.services, incidents[0]), id=record.id)
                self._notifier.update(record.handle, notice)
                heard = record.heard_culprit
                if _is_news(incidents[0].bisection, heard):
                    self._notifier.follow_up(bisection_notice(self._history.services, incidents[0]))
                self._remember(still_open, notice, record.handle, heard_culprit=heard)
        elif incidents and incidents[0].status == "suspect":
            return
        elif closing := closing_of(self._history, record, incidents):
            notice = closing_notice(self._history.services, Notice(**record.notice), closing)
            self._notifier.close(record.handle, notice, quietly=any(each.quarantined for each in incidents))
            record.heard_resolved = closing.status == "resolved"
            # Whoever takes an acceptance back wants to hear of the incident again.
            self._sent.close(record, may_come_back=closing.status != "accepted")

    def _remember(
        self,
        cases: Sequence[_Case],
        notice: Notice,
        handle: str,
        heard_resolved: bool = False,
        heard_culprit: str | None = None,
    ) -> None:
        bisection = cases[0].incident.bisection
        if bisection and _is_news(bisection, heard_culprit):
            heard_culprit = bisection["culprit"] or ""
        record = Sent(
            id=notice.id,
            topic=cases[0].topic,
            cells=sorted({cell for case in cases for cell in case.incident.cells}),
            notice=asdict(notice),
            handle=handle,
            version=_version(cases),
            run_ids=[run_id for case in cases for run_id in case.kept_run_ids],
            series=[series for case in cases for series in case.series],
            last_night=_last_night(cases),
            sent_at=timestamp(),
            heard_resolved=heard_resolved,
            heard_culprit=heard_culprit,
        )
        self._sent.save(record)


def _matcher(cases: Sequence[_Case]) -> Callable[[Sent], list[_Case]]:
    """Make a function that finds the incidents which a notice is about."""
    by_name: dict[tuple[str, str], list[_Case]] = defaultdict(list)
    for case in cases:
        for name in (case.incident.id, *case.run_ids):
            by_name[case.topic, name].append(case)

    def matching(record: Sent) -> list[_Case]:
        names = (record.id, *record.run_ids)
        return list(dict.fromkeys(case for name in names for case in by_name.get((record.topic, name), ())))

    return matching


def _last_night(cases: Sequence[_Case]) -> str:
    return max(case.incident.last_night or "" for case in cases)


def _version(cases: Sequence[_Case]) -> str:
    states: list[object] = [[case.kept_run_ids, case.incident.last_night, case.incident.cells] for case in cases]
    bisections = filter(None, (case.incident.bisection for case in cases))
    return short_hash(states + [each["summary"] for each in bisections if each["status"] != "running"])


def _is_news(bisection: dict[str, Any] | None, heard_culprit: str | None) -> bool:
    """A culprit is news once. So is the end of the sensor's search without one, of which nobody else would hear."""
    if not bisection or bisection["status"] == "running":
        return False
    if bisection["culprit"]:
        return bool(bisection["culprit"] != heard_culprit)
    return bisection["is_automatic"] and heard_culprit is None
