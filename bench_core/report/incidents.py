"""The report's incidents. Each names, for every one of its cells, that cell's own runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bench_core.incidents import LIVE, Incident
from bench_core.incidents.blame import Cause
from bench_core.incidents.differences import describe
from bench_core.incidents.failures import Streak
from bench_core.incidents.numerics import LossEpisode
from bench_core.profiles.sentences import PART_NAMES
from bench_core.report.entry import rounded
from bench_core.rows import RunRow


@dataclass(frozen=True)
class Part:
    """One cell's part in an incident."""

    runs: dict[str, RunRow]  # by their labels
    training: str | None = None  # a failure is of all
    slowdown: float | None = None

    @property
    def cell(self) -> str:
        """The cell's key."""
        return next(iter(self.runs.values()))["cell"]


@dataclass(frozen=True)
class Card:
    """An incident, with the runs that its card leads to."""

    incident: Incident
    parts: list[Part]
    began: str  # the night since which it is as it is. A failure's class may have changed after its onset
    loss_episode: LossEpisode | None = None
    is_usual: bool = False  # such as any night has, and so no news

    @property
    def is_live(self) -> bool:
        """Whether it may need a person."""
        return self.incident.status in LIVE

    def shown(self) -> dict[str, Any]:
        """Give it as the page's script takes it."""
        links = [
            {
                "cell": part.cell,
                "training": part.training,
                "slowdown": rounded(part.slowdown),
                "runs": [[label, run["run_id"], run["night"]] for label, run in part.runs.items()],
            }
            for part in sorted(self.parts, key=lambda part: (-(part.slowdown or 0), part.cell))
        ]
        return asdict(self.incident) | {
            "changed": list(map(describe, self.incident.changed)),
            "profile": _bars(self.incident.profile),
            "losses": self.loss_episode and _curves(self.loss_episode),
            "began": self.began,
            "isUsual": self.is_usual,
            "links": links,
        }


def of_a_slowdown(incident: Incident, cause: Cause) -> Card:
    """Lead to each cell's first slow run, and to its last good one."""
    parts = [
        Part({"first slow run": each.first_slow, "last good run": each.last_good}, each.series.training, each.size)
        for each in cause.episodes
    ]
    return Card(incident, parts, incident.onset, is_usual=cause.is_usual)


def of_a_changed_loss(incident: Incident, episodes: Sequence[LossEpisode]) -> Card:
    """Lead to each cell's first run with another loss, and to its last good one."""
    parts = [
        Part({"first changed run": each.runs[0], "last good run": each.last_good}, each.series.training)
        for each in episodes
    ]
    return Card(incident, parts, incident.onset, episodes[0])


def of_a_failure(incident: Incident, streak: Streak) -> Card:
    """Lead to each cell's latest failed run or missed night, and to the first if that is another."""
    noun = "miss" if incident.failure == "missed" else "failure"
    firsts = {row["cell"]: row for row in reversed(streak)}
    lasts = {row["cell"]: row for row in streak}
    parts = [
        Part({noun: last} if last is firsts[key] else {f"latest {noun}": last, f"first {noun}": firsts[key]})
        for key, last in lasts.items()
    ]
    return Card(incident, parts, next(row["night"] for row in streak if row["failure"] == streak[-1]["failure"]))


def newest_first(cards: Sequence[Card]) -> list[Card]:
    """Order cards by when they began. The usual bad runs, and those in quarantine, are last of all."""

    def urgency(card: Card) -> tuple[bool, str, bool, bool, float]:
        incident = card.incident
        is_silent = incident.kind != "failure"  # and would be lost among a large fleet's nightly failures
        is_news = not incident.quarantined and not card.is_usual
        return is_news, card.began, is_silent, incident.status == "open", incident.change_pct or 0

    return sorted(cards, key=urgency, reverse=True)


def _bars(difference: Mapping[str, Any] | None) -> list[list[Any]] | None:
    """Give each part of a profiled step, with its seconds before and after."""
    parts = difference["parts"] if difference and difference["is_for_a_step"] else []
    return [[PART_NAMES[each["part"]], rounded(each["before_s"]), rounded(each["after_s"])] for each in parts] or None


def _curves(episode: LossEpisode) -> dict[str, Any]:
    runs = {"last good": episode.last_good, "latest changed": episode.runs[-1]}
    curves = [
        [f"{label}, {run['night']}", sorted([int(step), rounded(loss)] for step, loss in (run["losses"] or {}).items())]
        for label, run in runs.items()
    ]
    return {"cell": episode.series.cell, "curves": curves}
