"""Choose the suspects to run again on the same digest, so that a slowdown is confirmed or cleared tonight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bench_core.incidents import Incident
from bench_core.incidents.numerics import LossEpisode
from bench_core.incidents.series import MOST_RERUNS, Episode
from bench_engine.launch.cost import chip_hours_text, costs
from bench_engine.monitoring.history import History
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import bring_up_to_date
from resources.services import Services

RECENT = timedelta(days=2)  # an older slow run is not repeated

_HISTORY = timedelta(days=90)


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """One run that repeats a slow one, or one with another loss."""

    cell: str
    night: str
    image_digest: str | None
    trigger: str
    suspect: str  # a name that stays the same while the suspect's cells are cleared one by one, as its id would not
    chip_hours: float  # at worst


def choose_reruns(services: Services, earlier: Sequence[Rerun], chip_hours: float) -> tuple[list[Rerun], list[str]]:
    """Give the cheapest rerun of each suspect, and why any did not fit. Changed losses go first, then large slowdowns.

    This analyses the history of every cell, and may fetch and render Helm recipes.
    """
    since = (datetime.now(UTC) - _HISTORY).date().isoformat()
    bring_up_to_date(Ledger(services), lambda message: None)  # the job `incidents` tells of what it meets
    history = History(services, forgiving=True, nights=(since, "9999-12-31"))
    triggers = {each.trigger for each in earlier}
    suspects = [each.suspect for each in earlier]
    chosen, left_out = [], []
    slowdowns = sorted(history.slowdowns, key=lambda pair: (pair[1].is_usual, -(pair[0].change_pct or 0)))
    doubts: list[tuple[Incident, Sequence[Episode | LossEpisode], str | None]]
    doubts = [(incident, episodes, None) for incident, episodes in history.numerics]
    for incident, cause in slowdowns:  # the usual bad runs must not use up the reruns of a suspected image
        doubts.append((incident, cause.episodes, "bad runs" if cause.is_usual else cause.culprit))
    for incident, episodes, culprit in doubts:
        if incident.status != "suspect":
            continue
        options = [
            each
            for each in _exact_reruns(history, episodes, culprit)
            if each.trigger not in triggers and suspects.count(each.suspect) < MOST_RERUNS
        ]
        if not (rerun := min(options, key=lambda each: each.chip_hours, default=None)):
            continue
        if rerun.chip_hours > chip_hours:
            most = chip_hours_text([rerun.chip_hours], ".4g")
            left_out.append(f"{rerun.cell} could take {most}, and {chip_hours:.4g} are left for today.")
        else:
            chosen.append(rerun)
            triggers.add(rerun.trigger)  # one run serves a cell that is slower and has another loss
            chip_hours -= rerun.chip_hours
    return chosen, left_out


def _exact_reruns(history: History, episodes: Sequence[Episode | LossEpisode], culprit: str | None) -> Iterator[Rerun]:
    """Those that would repeat a recent suspect run of ours with the same recipe and image."""
    services = history.services
    for episode in episodes:
        if not episode.wants_a_rerun:
            continue
        cell, last = services.recipes.resolve_if_possible(history.cells[episode.series.cell]), episode.runs[-1]
        is_pinned = last["image_digest"] or services.clusters.repeats_without_digest(cell, "train")
        is_repeatable = last["cluster"] and is_pinned and last["recipe_hash"] == cell.recipe_hash
        is_recent = last["night"] >= str(history.today - RECENT)
        if is_repeatable and is_recent and not history.quarantine.holding(cell.key, cell.suite_name, history.today):
            yield Rerun(
                cell=cell.key,
                night=last["night"],
                image_digest=last["image_digest"],
                trigger=f"confirm {last['run_id']}",
                suspect=f"{last['night']} {culprit or cell.image}",
                chip_hours=costs(services.project, [(cell, last["night"])], [])[0].worst_chip_hours,
            )
