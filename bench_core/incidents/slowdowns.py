"""Slowdown incidents: one for each cause."""

from collections.abc import Iterable, Iterator
from datetime import date
from statistics import median, median_low
from typing import get_args

from bench_core.catalogue.hardware import PRECISIONS
from bench_core.cell import image_in
from bench_core.config.accepted_file import Acceptance, AcceptedFile
from bench_core.hashing import short_hash
from bench_core.incidents import ONSET_NIGHTS, Incident, Status
from bench_core.incidents.blame import Cause
from bench_core.incidents.series import BASELINE, Episode, Series
from bench_core.rows import SeriesRun

_STATUSES = get_args(Status)  # the first that any of its episodes has is the incident's
_UNDECIDED = "The evidence does not decide why"


def acceptance_of(episode: Episode, file: AcceptedFile) -> Acceptance | None:
    """Find the latest entry of accepted.yaml that covers the episode's onset and its level."""
    if not file.accepted:
        return None
    series = episode.series
    onset = date.fromisoformat(episode.first_slow["night"])
    # A recompute may have corrected the precision, which is part of the id.
    switching_ids = {_switching_id(series, each) for each in (series.runs[0]["precision"], *PRECISIONS, None)}
    for entry in reversed(file.accepted):
        if entry.incident in switching_ids:  # it covers the switching whenever that began, and no slowdown
            applies = episode.switches
        else:
            is_near = abs((onset - date.fromisoformat(entry.onset)).days) <= ONSET_NIGHTS or episode.change.is_drift
            is_within = entry.onset <= str(onset) <= (entry.last_night or "")  # a drift may later be seen as steps
            applies = (is_near or is_within) and str(onset) <= (entry.last_night or str(onset)) and not episode.switches
        if applies:
            allowance = 1 + max(series.smallest, 2 * (series.analysis.level_noise or 0))
            own = (each for each in entry.levels if (each.cell, each.training) == (series.cell, series.training))
            if any(each.step_time_s and episode.level <= each.step_time_s * allowance for each in own):
                return entry
    return None


def mark_accepted(episodes: Iterable[Episode], file: AcceptedFile) -> None:
    """Set the status `accepted` on each unresolved episode that accepted.yaml covers."""
    for episode in episodes:
        if episode.status != "resolved" and acceptance_of(episode, file):
            episode.status = "accepted"


def leading(cause: Cause) -> Episode:
    """Pick the episode that represents a cause: the most urgent, and then the one with the most evidence."""
    return min(cause.episodes, key=lambda each: (_STATUSES.index(each.status), -each.change.evidence, each.series.cell))


def slowdown_incidents(causes: Iterable[Cause], file: AcceptedFile) -> Iterator[tuple[Incident, Cause]]:
    """Make an incident of each cause, with an id that no other has."""
    taken = set()
    for cause in causes:
        incident = _incident(cause, file)
        while incident.id in taken:
            incident.id = f"s-{short_hash(incident.id)[:8]}"
        taken.add(incident.id)
        yield incident, cause


def withdraw_a_doubtful_node(incident: Incident, cause: Cause) -> None:
    """Leave the blame undecided if a node came in the same run as another change. Call it once `changed` is known."""
    if cause.rests_on_timing and any(each["kind"] != "nodes" for each in incident.changed):
        incident.blame, incident.culprit = "undecided", None
        rest = (incident.message or "").split("\n")[1:]
        incident.message = "\n".join([f"{_UNDECIDED}. More than its nodes changed in that run. {cause.reason}", *rest])


def _incident(cause: Cause, file: AcceptedFile) -> Incident:
    lead = leading(cause)
    episodes = cause.episodes
    cells = sorted({each.series.cell for each in episodes})
    onset = median_low(each.first_slow["night"] for each in episodes)
    what = f"{cells[0]} is" if len(cells) == 1 else f"{len(cells)} cells are"
    summary = f"{what} {_sizes(episodes)} slower"
    if cause.is_usual:
        summary = f"{len(episodes)} lone runs were {_sizes(episodes)} slower, about as many as on any night"
    incident_id = _slowdown_id(cause, onset)
    if lead.change.is_drift:
        summary += ", by a slow drift"
    if lead.switches:
        summary = _switching_summary(lead.series)
        incident_id = _switching_id(lead.series, lead.first_slow["precision"])
    if cause.blame == "recipe":
        verdict = f"Blame the recipe in {cause.culprit}"
    elif cause.culprit:
        verdict = f"Blame the {cause.blame} {cause.culprit}"
    else:
        verdict = _UNDECIDED
    lines = [cause.reason if cause.switches and not cause.culprit else f"{verdict}. {cause.reason}"]
    if lead.status == "accepted" and (accepted := acceptance_of(lead, file)):
        lines.append(f"Accepted: {accepted.reason}")
    if lead.status == "retired":
        lines.append(f"Retired with no recovery: {lead.series.retired_because}")
    return Incident(
        id=incident_id,
        kind="slowdown",
        status=lead.status,
        cells=cells,
        onset=onset,
        summary=summary,
        change_pct=100 * median(each.size for each in episodes),
        blame=cause.blame,
        culprit=cause.culprit,
        message="\n".join(lines),
        nights=len({night for each in episodes for night in each.runs.column("night")}),
        last_night=max(each.runs[-1]["night"] for each in episodes),
        run_id=lead.first_slow["run_id"],
        last_good_run_id=lead.last_good["run_id"],
    )


def _sizes(episodes: list[Episode]) -> str:
    """Give their median size, or their range where one is over twice another, and no one figure stands for all."""
    sizes = sorted(each.size for each in episodes)
    return f"{sizes[0]:.1%} to {sizes[-1]:.1%}" if sizes[-1] > 2 * sizes[0] else f"{median(sizes):.1%}"


def _slowdown_id(cause: Cause, onset: str) -> str:
    """Name a slowdown by its onset and its culprit, or else its first cell, as they were called when it began."""
    cell = min(_recorded_cell(each.first_slow) for each in cause.episodes)
    culprit = {"image": image_in(cell), "node": None}.get(cause.blame, cause.culprit)  # a node shows only later
    return f"s-{short_hash([onset, culprit or cell])[:8]}"


def _switching_id(series: Series, precision: str | None) -> str:
    """Name a series' switching without its onset, so that the id holds however many nights are read."""
    baseline = [precision if name == "precision" else series.runs[0][name] for name in BASELINE]
    return f"s-{short_hash(['switches', _recorded_cell(series.runs[0]), series.training, baseline])[:8]}"


def _recorded_cell(run: SeriesRun) -> str:
    """Give the key under which a run was recorded, so that an id outlasts a rename."""
    return run["recorded_cell"] or run["cell"]


def _switching_summary(series: Series) -> str:
    switching = series.analysis.switching
    fast_s = series.analysis.level
    assert switching is not None
    assert fast_s is not None
    return (
        f"{series.cell} switches between two levels, {fast_s:.4g} s and {fast_s * (1 + switching.size):.4g} s a step,"
        f" with {switching.slow_share:.0%} of its runs at the slow one"
    )
