"""Work out what a bisection would search, and at what cost, before anything is launched."""

import math
from dataclasses import asdict, dataclass, replace

from bench_core.attempts.ids import BISECTION_PREFIX, is_bisection_id
from bench_core.bisection.failures import NOT_THE_CODES
from bench_core.bisection.legs import Lineup
from bench_core.bisection.levels import Levels
from bench_core.bisection.onset import ends_at, symptom_at
from bench_core.bisection.record import Bisection, End
from bench_core.bisection.search import MOST_RUNS
from bench_core.bisection.slowdown import expected_runs
from bench_core.bisection.symptom import Kind, Symptom
from bench_core.cell import Cell
from bench_core.errors import BadInput, suggest
from bench_core.hashing import short_hash
from bench_core.incidents import Incident
from bench_core.incidents.onsets import Onset
from bench_engine.investigation.bisection.ends import EndFinder
from bench_engine.investigation.bisection.lineups import Lineups
from bench_engine.launch.cost import Cost, costs, past_attempts
from bench_engine.monitoring.baselines import history_up_to
from bench_engine.monitoring.history import History
from bench_engine.records.bisections import Bisections
from bench_engine.records.restore import AROUND_A_LAUNCH_S, Say
from resources.services import Services


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a person asks: an incident, an earlier bisection, or a cell with its two ends."""

    target: str
    good: str | None = None
    bad: str | None = None
    kind: Kind | None = None  # with none, the runs of the ends show it
    image: str | None = None
    of_recipe: bool = False
    afresh: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A bisection that is ready to run, or to go on."""

    bisection: Bisection
    cell: Cell
    lineups: Lineups
    searched: list[Lineup]  # as they are before any probe has narrowed them
    cost: Cost  # of one run
    incident_kind: str | None = None
    first_bad_run_id: str | None = None

    @property
    def expected_runs(self) -> int:
        """The runs that it should take in all. Where the noise is unknown, they are those of a quiet machine."""
        counts = [lineup.last for lineup in self.searched]
        if self.searched[0].over == "image" and len(counts) > 1:
            counts = [counts[0], math.ceil(counts[-1] / counts[0])] if counts[0] > 1 else counts[1:]
        return sum(expected_runs(count, self.bisection.symptom.levels) for count in counts)

    def describe(self) -> str:
        """Say in a line what it searches."""
        parts = [
            f"{lineup.last:,} {lineup.noun}{'s' if lineup.last > 1 else ''} after {lineup.candidates[0].short_name}, "
            f"up to {lineup.candidates[-1].short_name}"
            for lineup in self.searched
        ]
        return f"{self.bisection.id} searches {self.cell.key} over {', and '.join(parts)}."

    def worst_chip_hours(self, budget: float | None) -> float:
        """Give the most that one go at it can take."""
        return min(MOST_RUNS * self.cost.worst_chip_hours, math.inf if budget is None else budget)

    def describe_cost(self, budget: float | None) -> str:
        """Say in a line what it should take, and what it may."""
        runs, cost = self.expected_runs, self.cost
        is_noise_known = self.bisection.symptom.levels.step or self.bisection.symptom.kind in ("failure", "numerics")
        text = f"Expect about {runs} runs" if is_noise_known else f"Expect {runs} runs, or more if they are noisy"
        if cost.usual_chip_hours is None:
            text += ". Their usual cost is unknown, since the cell has not run lately"
        else:
            money = "" if cost.usual_cost is None else f", which cost {runs * cost.usual_cost:,.2f}"
            text += f": {runs * cost.usual_chip_hours:,.3g} chip-hours{money}"
        answer = self.bisection.answer
        so_far = f" It has made {answer.runs} so far." if answer and answer.runs else ""
        worst = self.worst_chip_hours(budget)
        return f"{text}. At worst it takes {worst:,.4g} chip-hours, and stops after {MOST_RUNS} runs.{so_far}"


def plan_bisection(services: Services, question: Question, say: Say) -> Plan:
    """Plan what is asked. Raises `BadInput` for a question that has no answer."""
    if question.good is None and question.bad is None:
        if question.kind or question.image or question.of_recipe:
            raise BadInput("--for, --image and --recipe need a cell with --good and --bad.")
        if is_bisection_id(question.target):
            return _resumed(services, Bisections(services).require(question.target))
        history = History.up_to_date(services, say, forgiving=True, budget_s=AROUND_A_LAUNCH_S)
        return plan_for_incident(history, _incident(history, question.target), question.afresh)
    if not question.good or not question.bad:
        raise BadInput("Give both --good and --bad.")
    cell = _one_cell(services, question.target)
    if question.kind in ("slowdown", "numerics") and "train" not in cell.stages:
        raise BadInput(f"{cell.key} only compiles, so it has no step time and no loss. Bisect it --for failure.")
    lineups = Lineups(services, cell)
    finder = EndFinder(services, cell, lineups)
    good, bad = finder.named(question.good, question.bad, question.image, question.of_recipe)
    night = cell.night_at()
    series = [each for each in history_up_to(services, [cell.key], night, night).series if each.is_current]
    noise = series[0].analysis.noise if len(series) == 1 else None
    symptom = Symptom(kind=question.kind, levels=Levels(noise=noise, smallest=cell.suite.smallest_slowdown_pct / 100))
    asked = [*(_what_differs(one, other) for one, other in ((good, bad), (bad, good))), question.image]
    bisection = _new(services, cell, good, bad, symptom, asked, finder.notes)
    if not question.afresh and (earlier := Bisections(services).get(bisection.id)):
        bisection = earlier
    return _plan(services, bisection, lineups)


def plan_for_incident(history: History, incident: Incident, afresh: bool = False) -> Plan:
    """Go on with an incident's bisection, or else choose the cheapest of its cells that has something to search."""
    services = history.services
    if incident.failure in NOT_THE_CODES:
        raise BadInput(f"{incident.id} is {incident.failure}, which is not the code's doing.")
    history.require_one_cause(incident)
    onsets = [each for each in history.onsets(incident) if each.good["cell"] in history.cells]
    if not onsets:
        raise BadInput(
            f"{incident.id} has no good run before a bad one in a cell that a suite has. "
            "Give a cell with --good and --bad."
        )
    earlier = Bisections(services).of_incident(incident.kind, (run for each in onsets for run in each.first_run_ids))
    if earlier and not afresh and _is_current(services, earlier):
        return _resumed(services, earlier)
    problems = []
    for onset, symptom in _cheapest_first(history, incident, onsets):
        cell = history.cells[onset.good["cell"]]
        lineups = Lineups(services, cell)
        finder = EndFinder(services, cell, lineups)
        try:
            good, bad = finder.of_runs(*(run["run_id"] for run in ends_at(onset, symptom.levels)))
            bisection = _new(services, cell, good, bad, symptom, [good.run_id, bad.run_id, incident.kind], finder.notes)
            plan = _plan(services, replace(bisection, incident=incident.id), lineups)
        except BadInput as error:
            problems.append(error)
        else:
            return replace(plan, incident_kind=incident.kind, first_bad_run_id=onset.first_run_ids[0])
    raise problems[0]


def _cheapest_first(history: History, incident: Incident, onsets: list[Onset]) -> list[tuple[Onset, Symptom]]:
    """Order them by what a search should take in chip-hours. A noisy cell needs more runs."""
    launches = [(history.cells[each.good["cell"]], each.bad["night"]) for each in onsets]
    prices = {each.cell: each.likely_chip_hours for each in costs(history.services.project, launches, history.attempts)}

    def cost(option: tuple[Onset, Symptom]) -> tuple[float, int]:
        runs = expected_runs(16, option[1].levels)
        return runs * prices[option[0].good["cell"]], runs

    return sorted(((each, symptom_at(each, incident.failure)) for each in onsets), key=cost)


def _incident(history: History, incident_id: str) -> Incident:
    known = {each.id: each for each in history.incidents}
    if incident_id in known:
        return known[incident_id]
    if incident_id in history.cells or incident_id in history.services.project.suites:
        raise BadInput(f"To bisect {incident_id}, give --good and --bad. Or give an id from `bench incidents`.")
    raise BadInput(f"There is no incident {incident_id!r}. {suggest(incident_id, known)} `bench incidents` lists them.")


def _one_cell(services: Services, selector: str) -> Cell:
    cells = services.project.select([selector])
    if len(cells) > 1:
        raise BadInput(
            f"{selector} names {len(cells):,} cells, and a bisection runs one. Give a key, such as {cells[0].key}."
        )
    return cells[0]


def _what_differs(end: End, other: End) -> dict[str, str | None]:
    """What is held at both ends may be another tomorrow, and the question still the same."""
    return {name: value for name, value in asdict(end).items() if value != getattr(other, name)}


def _new(
    services: Services, cell: Cell, good: End, bad: End, symptom: Symptom, asked: object, notes: list[str]
) -> Bisection:
    environment = services.project.settings.environment
    recipe_hash = _recipe_hash(services, cell)
    return Bisection(
        id=BISECTION_PREFIX + short_hash([environment, cell.key, recipe_hash, asked, symptom.kind])[:10],
        environment=environment,
        cell=cell.key,
        recipe_hash=recipe_hash,
        good=good,
        bad=bad,
        symptom=symptom,
        notes=[services.project.hide_secrets(each) for each in notes],
    )


def _recipe_hash(services: Services, cell: Cell) -> str:
    """A chart from a repository is held at a commit, so only one in the project's folder counts.

    Timeouts do not, since a budget may need shorter ones.
    """
    has_own_chart = any(stage.helm and not stage.helm.repo for stage in cell.stages.values())
    source = cell.benchmark.source
    recipe = dict((services.recipes.resolve(cell) if has_own_chart else cell).recipe)
    for stage in cell.stages:
        recipe[stage] = {key: value for key, value in recipe[stage].items() if not key.endswith("timeout")}
    return short_hash([recipe, source and [source.env, source.image]])


def _is_current(services: Services, bisection: Bisection) -> bool:
    cell = services.project.cells.get(bisection.cell)
    return cell is not None and _recipe_hash(services, cell) == bisection.recipe_hash


def _resumed(services: Services, bisection: Bisection) -> Plan:
    if bisection.environment != services.project.settings.environment:
        raise BadInput(f"{bisection.id} belongs to the environment {bisection.environment}.")
    if not _is_current(services, bisection):
        raise BadInput(
            f"{bisection.cell} has been edited or removed since {bisection.id} began. Ask its question again."
        )
    return _plan(services, bisection, Lineups(services, services.project.cells[bisection.cell]))


def _plan(services: Services, bisection: Bisection, lineups: Lineups) -> Plan:
    cell = services.project.cells[bisection.cell]
    for stage in cell.stages:
        if why := services.project.catalogue.hardware(cell.hardware_for(stage)).why_unbounded:
            raise BadInput(why)
    lineups.note_the_bad_run(bisection.bad.run_id)
    searched = list(filter(None, [lineups.of_images(bisection.good, bisection.bad)]))
    try:
        searched += lineups.of_commits(bisection.good, bisection.bad)
    except BadInput:
        if not searched:
            raise
    if not searched:
        hint = (
            []
            if cell.benchmark.source or not bisection.good.run_id
            else ["With a `source`, its commits would be known."]
        )
        why = " ".join([*bisection.notes, *hint])
        raise BadInput(
            f"{cell.key} has nothing to bisect: its ends are not known to differ in image or commit. {why}".strip()
        )
    night = cell.night_at()
    (cost,) = costs(services.project, [(cell, night)], past_attempts(services, [cell], month_up_to=night))
    return Plan(bisection=bisection, cell=cell, lineups=lineups, searched=searched, cost=cost)
