"""The states that qualify a cell's figures. The report, `compare`, `scaling` and `results --best` all go by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import takewhile

from bench_core.columnar import Rows
from bench_core.incidents.numerics import LossEpisode
from bench_core.incidents.series import Episode, Series
from bench_core.rows import AttemptRow, SeriesRun

# In these, a cell's latest figure does not stand for a sound run today.
_UNSOUND = (
    "failing",
    "below expectation",
    "out of memory",
    "skipped",
    "loss changed",
    "no step time",
    "retired",
    "stale",
)
_STALE = timedelta(days=7)  # behind another point of its sweep


@dataclass(frozen=True)
class CellState:
    """Something to know about a cell before believing its figures. A cell of which all is well has none."""

    name: str
    reason: str
    run_id: str | None = None  # the run that shows it

    @property
    def is_sound(self) -> bool:
        """Whether the cell's latest figure still stands for a sound run."""
        return self.name not in _UNSOUND


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What decides the states of one training of a cell."""

    outcomes: Rows[AttemptRow]  # as `outcomes_by_cell` gives them
    latest_attempt: AttemptRow | None  # of any status. An excluded one only if all are
    is_skipped: bool
    sweeps_last_night: str | None  # on which any point of its sweep was timed, on the same hardware and image
    other_hardware: str | None  # on which it was last timed, before a rename
    baselines: Sequence[Series]
    loss_episodes: Sequence[LossEpisode]

    @cached_property
    def series(self) -> Series | None:
        """The baseline that holds the latest step time."""
        return max(self.baselines, key=lambda each: _time_of(each.runs[-1]), default=None)

    def states(self) -> list[CellState]:
        """Give every state that holds, the most urgent first."""
        return [*self._of_its_last_run(), *self._of_its_loss(), *self._of_its_speed(), *self._of_its_attempts()]

    def _of_its_last_run(self) -> Iterator[CellState]:
        ran = (row for row in reversed(self.outcomes) if row["status"] != "missed")
        last = next(ran, None)
        series = self.series
        if last and last["status"] == "failed":
            nights = {row["night"] for row in (last, *takewhile(lambda row: row["status"] == "failed", ran))}
            since = f" It has not passed on {len(nights)} nights, since {min(nights)}." if len(nights) > 1 else ""
            name = "below expectation" if last["failure"] == "below_expectation" else "failing"
            yield CellState(name, f"Its latest run has the failure {last['failure']}.{since}", last["run_id"])
        elif last and last["failure"]:
            reason = f"Its latest run has the failure {last['failure']}. `until_oom` expects that."
            yield CellState("out of memory", reason, last["run_id"])
        elif series and series.retired_because:
            yield CellState("retired", series.retired_because)
        elif last and (not series or _time_of(last) > _time_of(series.runs[-1])):
            why = "It only compiles" if last["stage"] == "compile" else "Its latest run did not time this training"
            yield CellState("no step time", f"{why}.", last["run_id"])
        elif series and self.other_hardware:
            reason = f"It was last timed on {self.other_hardware}, before a rename."
            yield CellState("stale", reason, series.runs[-1]["run_id"])
        elif series and not self.is_skipped and self._is_left_behind(series):
            reason = f"It was last timed on {series.runs[-1]['night']}, and its sweep on {self.sweeps_last_night}."
            yield CellState("stale", reason, series.runs[-1]["run_id"])
        if self.is_skipped:
            yield CellState("skipped", "It is now skipped, since a smaller point runs out of memory.")

    def _is_left_behind(self, series: Series) -> bool:
        own = series.runs[-1]["night"]
        return date.fromisoformat(self.sweeps_last_night or own) - date.fromisoformat(own) > _STALE

    def _of_its_loss(self) -> Iterator[CellState]:
        latest = {each.status: each for each in self.loss_episodes}
        if episode := latest.get("open"):
            yield CellState("loss changed", "Its loss has changed.", episode.runs[-1]["run_id"])
        elif episode := latest.get("suspect"):
            reason = "Its loss may have changed, which no further run has confirmed yet."
            yield CellState("loss suspect", reason, episode.runs[-1]["run_id"])

    def _of_its_speed(self) -> Iterator[CellState]:
        episodes = [episode for series in self.baselines for episode in series.episodes]
        latest = {each.status: each for each in episodes if not each.switches}
        if episode := latest.get("open"):
            yield CellState("slower", f"{self._slower(episode)}.", episode.first_slow["run_id"])
        if episode := latest.get("suspect"):
            yield CellState(
                "suspect", f"{self._slower(episode)}, which is not confirmed.", episode.first_slow["run_id"]
            )
        if any(each.switches and each.status == "suspect" for each in episodes):
            yield CellState("switching", "It switches between two levels.")

    def _slower(self, episode: Episode) -> str:
        subject = (
            "It is" if episode.series is self.series else "With an earlier batch, length, precision or size, it was"
        )
        return f"{subject} {episode.size:.1%} slower since {episode.first_slow['night']}"

    def _of_its_attempts(self) -> Iterator[CellState]:
        if missed := list(takewhile(lambda row: row["status"] == "missed", reversed(self.outcomes))):
            nights = {row["night"] for row in missed}
            when = f"{len(nights)} nights, since {min(nights)}" if len(nights) > 1 else min(nights)
            yield CellState("missed", f"It did not run on {when}.", missed[0]["run_id"])
        row = self.latest_attempt
        if row is None:
            if not self.baselines and not self.is_skipped:
                yield CellState("never ran", "Nothing has launched it for any night up to today.")
        elif row["excluded"]:
            yield CellState("excluded", "Every one of its runs is excluded.", row["run_id"])
        elif row["status"] == "cancelled":
            yield CellState("cancelled", f"Its latest attempt, for {row['night']}, was cancelled.", row["run_id"])
        elif row["status"] == "running":
            yield CellState("running", f"Its attempt for {row['night']} has not ended.", row["run_id"])
        elif not self.outcomes and not self.baselines:
            yield CellState("no result", "None of its attempts has given a result.", row["run_id"])


def why_unsound(states: Sequence[CellState]) -> str | None:
    """Say why a cell's latest figure does not stand for a sound run today, if it does not."""
    return next((each.reason for each in states if not each.is_sound), None)


def _time_of(run: AttemptRow | SeriesRun) -> tuple[str, str]:
    return run["night"], run["created_at"] or ""
