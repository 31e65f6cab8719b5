"""Numerics incidents: runs whose loss has left the curve that their series used to repeat."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import compress
from typing import get_args

from bench_core.cell import image_in
from bench_core.config.accepted_file import Acceptance, AcceptedFile
from bench_core.hashing import short_hash
from bench_core.incidents import ONSET_NIGHTS, Incident, Status
from bench_core.incidents.series import MOST_RERUNS, Series
from bench_core.regression.losses import Band, Curve, Departure, are_all_alike, last_step
from bench_core.rows import SeriesRun

LEARNING_NIGHTS = 5
_CERTAIN_NIGHTS = 10  # after which one gross departure needs no confirming
_REMEMBERED_NIGHTS = 30
_RELEARN_NIGHTS = 15  # a band that no run leaves is learnt again only this often, since that is the cost
_GOOD_NIGHTS = 2
_STAYS_TO_LEARN = 2  # at another curve, each of which ended by itself, after which that is known to come and go
_LONGEST_STAY_NIGHTS = 5  # at such a curve, that is no incident
_REMEMBERED_STAYS = 20
_MOST_NAMED = 10


@dataclass(eq=False)
class LossEpisode:
    """A stretch of runs in which one series' loss was outside its band."""

    series: Series
    last_good: SeriesRun
    runs: list[SeriesRun]  # those that were outside
    departure: Departure  # of the latest of them
    status: Status
    usual_curves: list[Curve]  # one for each night that its band was learnt from
    note: str | None = None  # why it is accepted or retired
    good_nights: set[str] = field(default_factory=set)  # since the latest of its runs

    @property
    def wants_a_rerun(self) -> bool:
        """Whether it is a suspect that one more run could confirm or clear."""
        return self.status == "suspect" and self.series.is_current and len(self.runs) <= MOST_RERUNS


class LossHistory:
    """Goes through a series' runs in order, learning its band from those that stay inside it."""

    def __init__(self, series: Series, accepted: AcceptedFile) -> None:
        self.episodes: list[LossEpisode] = []
        self._series = series
        self._accepted = accepted
        self._curves: dict[str, Curve] = {}  # one for each remembered night, since its runs are alike
        self._band: Band | None = None
        self._unlearnt = 0
        self._stays: deque[Curve] = deque(maxlen=_REMEMBERED_STAYS)  # one curve of each that has ended
        self._visit: list[SeriesRun] = []  # the latest runs, while they are at a curve that comes and goes
        self._ongoing: LossEpisode | None = None
        self._last_good = series.runs[0]
        losses = series.runs.column("losses")
        if are_all_alike(list(filter(None, losses))):  # then no band needs to be learnt
            by_night = dict(compress(zip(series.nights, losses, strict=True), losses))
            self._curves = {night: by_night[night] for night in list(by_night)[-_REMEMBERED_NIGHTS:]}
            return
        for run in series.runs:
            if run["losses"]:
                self._take(run, run["losses"])
        self._settle_acceptance("9999")
        if self._ongoing and series.retired_because:
            self._retire(series.retired_because)

    @property
    def curves(self) -> list[Curve]:
        """The curves that stand for the series now: those of an open incident, else the usual ones."""
        if self._ongoing and self._ongoing.status == "open":
            return [run["losses"] for run in self._ongoing.runs[-_REMEMBERED_NIGHTS:] if run["losses"]]
        return list(self._curves.values())

    def _take(self, run: SeriesRun, curve: Curve) -> None:
        if self._ongoing:
            self._settle_acceptance(run["night"])
        if self._curves and last_step(curve) != last_step(next(reversed(self._curves.values()))):
            self._retire(f"Since {run['night']}, {run['cell']} ends at another step, and so has another curve.")
            self._curves = {}
            self._band = None
            self._stays.clear()
        if departure := self._departure(curve):
            if not self._is_a_short_visit(run, curve):
                for each in (*self._visit, run):
                    self._note_departure(each, departure)
                self._visit = []
            return
        self._visit = []
        if episode := self._ongoing:
            if not episode.good_nights:
                self._stays.append(episode.runs[-1]["losses"] or {})
            episode.good_nights.add(run["night"])
            if episode.status == "suspect":
                self.episodes.pop()
                self._ongoing = None
            elif len(episode.good_nights) >= _GOOD_NIGHTS:
                episode.status = "resolved"
                self._ongoing = None
        self._last_good = run
        self._curves[run["night"]] = curve
        self._unlearnt += 1
        if len(self._curves) > _REMEMBERED_NIGHTS:
            del self._curves[next(iter(self._curves))]

    def _departure(self, curve: Curve) -> Departure | None:
        if len(self._curves) < LEARNING_NIGHTS:
            return None
        is_settled = len(self._curves) == _REMEMBERED_NIGHTS and self._unlearnt < _RELEARN_NIGHTS
        if self._band and is_settled and not self._band.departure(curve):
            return None
        if not self._band or self._unlearnt:
            self._forget_an_early_stay()
            self._band = Band.around(list(self._curves.values()))
            self._unlearnt = 0
        return self._band.departure(curve)

    def _forget_an_early_stay(self) -> None:
        """Drop one stretch of nights at another curve from before there was a band. It would hide every change."""
        nights = list(self._curves)
        if not LEARNING_NIGHTS < len(nights) <= 3 * LEARNING_NIGHTS:
            return
        latest = Band.around([self._curves[night] for night in nights[-LEARNING_NIGHTS:]])
        odd = [index for index, night in enumerate(nights) if latest.departure(self._curves[night])]
        if odd and odd[-1] - odd[0] + 1 == len(odd):
            self._stays.append(self._curves[nights[odd[-1]]])
            for index in odd:
                del self._curves[nights[index]]

    def _is_a_short_visit(self, run: SeriesRun, curve: Curve) -> bool:
        """Note a run at a curve that has come and gone before, unless it has now stayed too long."""
        assert self._band
        there = replace(self._band, usual={step: curve[step] for step in self._band.usual if step in curve})
        is_known = sum(not there.departure(stay) for stay in self._stays) >= _STAYS_TO_LEARN
        if self._ongoing or not is_known or len({each["night"] for each in (*self._visit, run)}) > _LONGEST_STAY_NIGHTS:
            return False
        self._visit.append(run)
        return True

    def _note_departure(self, run: SeriesRun, departure: Departure) -> None:
        if episode := self._ongoing:
            episode.runs.append(run)
            episode.departure = departure
            episode.status = "open"
            episode.good_nights.clear()
            return
        assert self._band
        is_exact = self._band.allowance[departure.step] < abs(departure.loss - departure.usual) / 10
        is_certain = departure.is_gross and is_exact and len(self._curves) >= _CERTAIN_NIGHTS
        status: Status = "open" if is_certain else "suspect"
        self._ongoing = LossEpisode(
            self._series, self._last_good, [run], departure, status, list(self._curves.values())
        )
        self.episodes.append(self._ongoing)

    def _settle_acceptance(self, night: str) -> None:
        """Once past the nights that were accepted, move the band to the accepted curve. It keeps its spread."""
        episode = self._ongoing
        entry = episode and self._acceptance_of(episode)
        if not episode or not entry or night <= (entry.last_night or entry.onset):
            return
        episode.status = "accepted"
        episode.note = f"Accepted: {entry.reason}"
        self._ongoing = None
        if episode.good_nights or not (accepted := episode.runs[-1]["losses"]):
            return
        latest = next(reversed(self._curves.values()))
        if any(not Band.around([accepted]).departure(stay) for stay in self._stays):  # it switches between the two
            self._stays.extend([latest] * _STAYS_TO_LEARN)
        self._curves = {
            its_night: {step: loss + curve.get(step, 0) - latest.get(step, 0) for step, loss in accepted.items()}
            for its_night, curve in self._curves.items()
        }
        self._band = None
        self._last_good = episode.runs[-1]

    def _acceptance_of(self, episode: LossEpisode) -> Acceptance | None:
        onset = episode.runs[0]["night"]
        wanted = (self._series.cell, self._series.training)
        for entry in reversed(self._accepted.accepted):
            earliest = str(date.fromisoformat(entry.onset) - timedelta(ONSET_NIGHTS))
            is_ours = any(each.loss is not None and (each.cell, each.training) == wanted for each in entry.levels)
            if is_ours and earliest <= onset <= (entry.last_night or entry.onset):
                return entry
        return None

    def _retire(self, reason: str) -> None:
        if self._ongoing and self._ongoing.status == "suspect":
            self.episodes.pop()
        elif self._ongoing:
            self._ongoing.status = "retired"
            self._ongoing.note = f"Retired with no recovery: {reason}"
        self._ongoing = None


def numerics_incidents(episodes: Iterable[LossEpisode]) -> Iterator[tuple[Incident, list[LossEpisode]]]:
    """Make one incident of the episodes that began on one night with one image. Each list starts with its lead."""
    groups = defaultdict(list)
    for episode in episodes:
        first = episode.runs[0]
        groups[first["night"], image_in(first["recorded_cell"] or first["cell"])].append(episode)
    for (onset, image), group in groups.items():
        group.sort(key=lambda each: (get_args(Status).index(each.status), -each.departure.size, each.series.cell))
        yield _incident(f"n-{short_hash([onset, image])[:8]}", onset, group), group


def _incident(incident_id: str, onset: str, episodes: Sequence[LossEpisode]) -> Incident:
    lead = episodes[0]
    cells = sorted({each.series.cell for each in episodes})
    where = lead.series.cell if lead.series.training == "main" else f"{lead.series.cell}, in {lead.series.training},"
    summary = f"The loss of {where} is {lead.departure.describe()}"
    lines = [f"The usual curve is that of {len(lead.usual_curves)} earlier nights."]
    if len(cells) > 1:
        lines = [f"{each.series.cell}: {each.departure.describe()}." for each in episodes[:_MOST_NAMED]]
        summary = f"The loss of {len(cells)} cells has changed, by up to {max(e.departure.size for e in episodes):.1%}"
    return Incident(
        id=incident_id,
        kind="numerics",
        status=lead.status,
        cells=cells,
        onset=onset,
        summary=summary,
        message="\n".join(filter(None, [*lines, lead.note])),
        nights=len({run["night"] for each in episodes for run in each.runs}),
        last_night=max(each.runs[-1]["night"] for each in episodes),
        run_id=lead.runs[0]["run_id"],
        last_good_run_id=lead.last_good["run_id"],
    )
