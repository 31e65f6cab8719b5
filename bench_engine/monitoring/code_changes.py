"""Add to incidents the commits that came with them, and what a bisection has made of those."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from bench_core.config.suite_file import Source
from bench_core.errors import BadInput
from bench_core.incidents import LIVE, Incident
from bench_core.incidents.onsets import Onset
from bench_core.rows import Difference
from bench_engine.monitoring.sources import MOST_LISTED, Sources
from bench_engine.records.bisections import Bisections
from resources.services import Services

_GIT_S = 60  # a page waits for it


def add_code_changes(
    services: Services, incidents: Sequence[Incident], onsets_of: Callable[[Incident], list[Onset]]
) -> None:
    """Fill in the incidents' `commits` and `bisection`. Only one that is open or suspect makes anything be fetched."""
    cells = services.project.cells
    sources = Sources(services, _GIT_S)
    bisections = Bisections(services)
    for incident in incidents:
        if not bisections.tied and not any(key in cells and cells[key].benchmark.source for key in incident.cells):
            continue
        onsets = onsets_of(incident)
        bisection = bisections.of_incident(incident.kind, (run for each in onsets for run in each.first_run_ids))
        if bisection and bisection.answer:
            incident.bisection = asdict(bisection.answer)
            if bisection.answer.culprit and incident.blame == "undecided":  # its first line says that nothing tells why
                incident.message = (incident.message or "").partition("\n")[2] or None
        for onset in onsets:
            if (cell := cells.get(onset.good["cell"])) and (source := cell.benchmark.source):
                try:
                    _add_commits(services, sources, source, incident, onset)
                except BadInput as error:
                    incident.commits_summary = services.project.hide_secrets(f"Its commits are unknown. {error}")
                break


def _add_commits(services: Services, sources: Sources, source: Source, incident: Incident, onset: Onset) -> None:
    good, bad = (services.attempts.get(run["cell"], run["run_id"]) for run in (onset.good, onset.bad))
    if not good or not bad:
        raise BadInput(f"The artifact store has no attempt {(onset.bad if good else onset.good)['run_id']}.")
    if not (found := sources.between(source, good, bad, may_fetch=incident.status in LIVE)):
        return
    first, last, count = found["good"][:7], found["bad"][:7], found["count"]
    incident.commits = found["commits"]
    incident.commits_link = found["link"]
    if not count:
        incident.commits_summary = f"Its source did not change: both runs were of the commit {first}."
        return
    listed = f", of which the first {MOST_LISTED} are listed" if count > MOST_LISTED else ""
    incident.commits_summary = (
        f"{count:,} commit{'s' if count > 1 else ''} came with it, after {first} and up to {last}{listed}."
    )
    if source.version and all(each["name"] != source.version for each in incident.changed):  # as a label is not
        incident.changed = [
            Difference(kind="version", name=source.version, before=first, after=last),
            *incident.changed,
        ]
