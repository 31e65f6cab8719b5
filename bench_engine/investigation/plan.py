"""Work out what an experiment would run, against what, and at what cost, before anything is launched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

from bench_core.attempts.attempt import Arm
from bench_core.cell import Cell
from bench_core.change import Change
from bench_core.errors import BadInput
from bench_core.incidents.findings import Against, Usual
from bench_core.incidents.gate import Gate
from bench_core.project import Project
from bench_core.regression.sequential import MOST_RUNS
from bench_engine.launch.cost import costs, never_under_the_cap, worst_case_text
from bench_engine.launch.preflight import preflight
from bench_engine.monitoring.baselines import history_up_to, usual_now
from bench_engine.monitoring.history import History
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import AROUND_A_LAUNCH_S, bring_up_to_date
from resources.services import Services

MOST_REPEATS = 100

_FRESH = timedelta(days=14)


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a person asks of an experiment."""

    selectors: list[str]
    change: Change
    repeat: int | None = None  # with none, it runs until the answer is clear
    against: Against | None = None  # with none, the history where that can tell
    gate: Gate = field(default_factory=Gate)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One cell's part of an experiment."""

    cell: Cell  # unchanged
    night: str
    against: Against
    most_runs: int  # of each side
    usual: dict[str, Usual]  # by training
    warnings: list[str]
    worst_chip_hours: float
    worst_cost: float | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """An experiment that is ready to run."""

    question: Question
    project: Project
    changed: Project
    trials: list[Trial]

    @property
    def worst_chip_hours(self) -> float:
        """Its chip-hours if it takes every run that it may, and each lasts to its timeout."""
        return sum(trial.worst_chip_hours for trial in self.trials)

    def sides(self, trial: Trial) -> dict[Arm, Project]:
        """Give the project that each side of a trial runs."""
        if trial.against == "control":
            return {"candidate": self.changed, "control": self.project}
        return {"candidate": self.changed}

    def describe_cost(self) -> str:
        """Say in a line what it may take."""
        runs = sum(trial.most_runs * (2 if trial.against == "control" else 1) for trial in self.trials)
        number = f"{runs:,}" if self.question.repeat else f"up to {runs:,}"
        chip_hours = [trial.worst_chip_hours for trial in self.trials]
        return worst_case_text(self.project, number, chip_hours, [trial.worst_cost for trial in self.trials])

    def check(self) -> None:
        """Raise unless the clusters would accept both sides."""
        preflight(Ledger(Services.of(self.changed)), [self.changed.cells[each.cell.key] for each in self.trials])
        if controls := [each.cell for each in self.trials if each.against == "control"]:
            preflight(Ledger(Services.of(self.project)), controls)


def plan_experiment(services: Services, question: Question, say: Callable[[str], None]) -> Plan:
    """Choose each cell's reference and bound its cost. Raises `BadInput` for a question that has no answer."""
    project = services.project
    if not question.selectors:
        raise BadInput("The experiment has no cells. Give a suite, a key or a glob.")
    if question.repeat is not None and not 1 <= question.repeat <= MOST_REPEATS:
        raise BadInput(f"The number of repeats must be from 1 to {MOST_REPEATS}.")
    cells = project.select(question.selectors)
    changed = question.change.applied(project, cells)
    keys = [cell.key for cell in cells]
    bring_up_to_date(Ledger(services), say, AROUND_A_LAUNCH_S, cells=keys)
    nights = [cell.night_at() for cell in cells]
    history = history_up_to(services, [*keys, *_smaller_keys(project, cells)], min(nights), max(nights))
    trials = []
    for cell, night in zip(cells, nights, strict=True):
        if cell.key not in question.selectors and _is_known_not_to_fit(history, cell):
            say(f"{cell.key} is left out, since it does not fit. Name its key to try it.")
        else:
            trials.append(_trial(services, question, history, cell, night))
    if not trials:
        raise BadInput("None of these cells fits. Name a key to try it all the same.")
    return Plan(question=question, project=project, changed=changed, trials=trials)


def _smaller_keys(project: Project, cells: Sequence[Cell]) -> list[str]:
    return [each.key for cell in cells for each in project.smaller_points(cell)]


def _is_known_not_to_fit(history: History, cell: Cell) -> bool:
    return bool(cell.search) and (history.last_failure(cell.key) == "oom" or history.is_skipped(cell.key))


def _trial(services: Services, question: Question, history: History, cell: Cell, night: str) -> Trial:
    usual = usual_now(history, cell.key)
    warnings = question.change.warnings(cell) + never_under_the_cap(services.project, [cell])
    if question.change.image and not services.clusters.kind_for(cell, cell.measured_stage).runs_images:
        warnings.append("Its cluster starts no container, so --image matters only if the command reads $BENCH_IMAGE.")
    doubt = _doubt_about_the_history(services, history, cell, night, usual)
    only_compiles = "train" not in cell.stages
    against = question.against or ("control" if doubt and not only_compiles else "history")
    if against == "history" and not only_compiles:
        if not usual:
            raise BadInput(f"{cell.key} has no history to compare with. Use --against control.")
        warnings += filter(None, [doubt])
    if question.repeat == 1 and not only_compiles and not any(each.baseline.noise for each in usual.values()):
        warnings.append("One run cannot show the noise, and nor can the history, so the verdict will be `undecided`.")
    most_runs = question.repeat or (1 if only_compiles else MOST_RUNS)
    runs = most_runs * (2 if against == "control" else 1)
    (cost,) = costs(services.project, [(cell, night)], [])  # too much: each side converts and compiles only once
    return Trial(
        cell=cell,
        night=night,
        against=against,
        most_runs=most_runs,
        usual=usual,
        warnings=warnings,
        worst_chip_hours=runs * cost.worst_chip_hours,
        worst_cost=cost.worst_cost and runs * cost.worst_cost,
    )


def _doubt_about_the_history(
    services: Services, history: History, cell: Cell, night: str, usual: dict[str, Usual]
) -> str | None:
    """Say why the history may not show what the unchanged cell would do today."""
    if not usual or any(each.baseline.noise is None for each in usual.values()):
        return "The history has too few nights to show its noise."
    if (last := max(each.latest["night"] for each in usual.values())) < str(date.fromisoformat(night) - _FRESH):
        return f"The history ends on {last}, and the cell may have changed since."
    recipe_hash = services.recipes.resolve_if_possible(cell).recipe_hash
    if any(each.latest["recipe_hash"] != recipe_hash for each in usual.values()):
        return "The recipe has been edited since the cell last ran, so the history is of another."
    own = (series for series in history.series if series.cell == cell.key and series.is_current)
    if any(episode.status == "suspect" for series in own for episode in series.episodes):
        return "The cell's latest runs are not at its usual level, so the unchanged cell may differ from it too."
    return None
