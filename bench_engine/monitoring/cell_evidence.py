"""Sort a history by cell, into the evidence that decides each cell's states."""

from collections import defaultdict
from collections.abc import Collection

from bench_core.columnar import Rows
from bench_core.incidents.cell_states import CellState, Evidence
from bench_core.incidents.comparison import Estimate, estimate_today
from bench_core.incidents.numerics import LossEpisode
from bench_core.incidents.series import Series
from bench_core.renaming import other_hardware
from bench_core.rows import AttemptRow
from bench_engine.monitoring.history import History
from resources.services import Services


class CellEvidence:
    """Answers for the cells of a history, which must also hold the smaller points of their searches."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._attempts = history.past_attempts.by("cell")
        self._states: dict[tuple[str, str], list[CellState]] = {}
        self._estimates: dict[Series, Estimate] = {}
        self._baselines: dict[str, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
        self._loss_episodes: dict[tuple[str, str], list[LossEpisode]] = defaultdict(list)
        self._last_nights: dict[object, str] = {}
        for series in history.series:
            self._baselines[series.cell][series.training].append(series)
            sweep = self._sweep_of(series.cell)
            self._last_nights[sweep] = max(self._last_nights.get(sweep, ""), series.runs[-1]["night"])
        for episode in (each for _, group in history.numerics for each in group):
            self._loss_episodes[episode.series.cell, episode.series.training].append(episode)

    def attempts(self, key: str) -> Rows[AttemptRow]:
        """Give a cell's attempts of the nights that have come, oldest first."""
        return self._attempts[key] if key in self._attempts else self.history.attempts[:0]

    def trainings(self, key: str) -> list[str]:
        """Name the trainings of a cell. Those that it no longer runs come last. With no step time, it has `main`."""
        own = self._baselines[key]
        return sorted(own, key=lambda name: not any(each.is_current for each in own[name])) or ["main"]

    def baselines(self, key: str, training: str) -> list[Series]:
        """Give the series of one training of a cell."""
        return self._baselines[key].get(training, [])

    def of(self, key: str, training: str) -> Evidence:
        """Give the evidence on one training of a cell."""
        attempts = self.attempts(key)
        counted = (row for row in reversed(attempts) if not row["excluded"])
        return Evidence(
            outcomes=self.history.outcomes_of(key),
            latest_attempt=next(counted, attempts[-1] if attempts else None),
            is_skipped=self.history.is_skipped(key),
            sweeps_last_night=self._last_nights.get(self._sweep_of(key)),
            other_hardware=self._other_hardware(key, training),
            baselines=self.baselines(key, training),
            loss_episodes=self._loss_episodes[key, training],
        )

    def states(self, key: str, training: str) -> list[CellState]:
        """Give the states of one training of a cell, the most urgent first."""
        if (key, training) not in self._states:
            self._states[key, training] = self.of(key, training).states()
        return self._states[key, training]

    def estimate(self, series: Series) -> Estimate:
        """Give the step time that stands for one of the history's series today."""
        if series not in self._estimates:
            self._estimates[series], _ = estimate_today(series)
        return self._estimates[series]

    def _other_hardware(self, key: str, training: str) -> str | None:
        recorded = next(
            (each.runs[-1]["recorded_cell"] for each in self.baselines(key, training) if each.is_current), None
        )
        return other_hardware(recorded, key, self.history.services.project.catalogue) if recorded else None

    def _sweep_of(self, key: str) -> object:
        cell = self.history.cells.get(key)
        return (cell.suite_name, cell.index, cell.hardware, cell.image) if cell else key


def evidence_on(services: Services, keys: Collection[str]) -> CellEvidence:
    """Read the history of some cells, and of the smaller points of their searches."""
    project = services.project
    smaller = {each.key for key in keys if key in project.cells for each in project.smaller_points(project.cells[key])}
    return CellEvidence(History(services, cell=sorted({*keys, *smaller})))
