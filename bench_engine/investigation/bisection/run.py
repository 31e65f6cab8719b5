"""Run a bisection in rounds, until it has its answer or must stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.bisection.answer import answer_of
from bench_core.bisection.legs import Leg
from bench_core.bisection.record import Answer, Bisection
from bench_core.bisection.search import MOST_AT_ONCE, MOST_RUNS
from bench_core.errors import BadInput
from bench_engine.investigation.alone import alone
from bench_engine.investigation.arm import Watcher
from bench_engine.investigation.bisection.course import Course
from bench_engine.investigation.bisection.launching import CannotRun, Prober, Ready
from bench_engine.investigation.bisection.plan import Plan
from bench_engine.investigation.bisection.probes import Probes, is_telling
from bench_engine.investigation.bisection.room import free_slots, room_under_the_cap
from bench_engine.records.bisections import Bisections
from bench_engine.records.ledger import Ledger
from resources.services import Services

SENSORS_TRIGGER = "bisect"  # on the probes of a bisection that the sensor has started

_MOST_FAULTS = 3  # rounds in a row that the cluster spoils
_WAIT_S = 5


@dataclass(frozen=True, kw_only=True)
class Terms:
    """On what terms one go at a bisection runs."""

    chip_hours: float | None = None  # for all its probes, the earlier ones too
    chip_hours_left: Callable[[], float] | None = None  # of the sensor's, if that has started it
    afresh: bool = False
    is_needless: Callable[[], bool] = field(default=lambda: False)  # as once its incident has ended
    nights_runs: Callable[[], int] = field(default=lambda: 0)  # counts the baseline runs that are due on its cluster

    def __post_init__(self) -> None:
        if self.chip_hours is not None and not 0 <= self.chip_hours < math.inf:
            raise BadInput(f"A budget of {self.chip_hours:g} chip-hours cannot be kept. Give a number, from 0 up.")

    @property
    def is_automatic(self) -> bool:
        """Whether the sensor has started it."""
        return self.chip_hours_left is not None


def run_bisection(services: Services, plan: Plan, terms: Terms, watcher: Watcher) -> Answer:
    """Go on with a bisection from the probes that it has. An interrupt ends its workloads, and is then raised."""
    with alone(
        services, plan.cell, f"bisect-{plan.bisection.id}", lambda: watcher.say("waiting for it in another process")
    ):
        bisections = Bisections(services)
        bisection = bisections.get(plan.bisection.id) or plan.bisection  # another process may have gone on with it
        if terms.afresh:
            earlier = _Rounds(services, plan, replace(bisection, ignored_run_ids=[]), terms, watcher).adopt()
            ignored = [*earlier.attempts, *earlier.borrowed]
            bisection = replace(plan.bisection, began_at=timestamp(), ignored_run_ids=ignored, answer=None)
        if not terms.is_automatic:
            bisections.take_up(bisection.id)
        bisections.save(bisection)
        if plan.incident_kind and plan.first_bad_run_id:
            bisections.tie_to_run(bisection, plan.incident_kind, plan.first_bad_run_id)
        return _Rounds(services, plan, bisection, terms, watcher).run()


class _Rounds:
    """One go at a bisection. Each round runs what the search asks for, as far as the money allows."""

    def __init__(self, services: Services, plan: Plan, bisection: Bisection, terms: Terms, watcher: Watcher) -> None:
        self._services = services
        self._ledger = Ledger(services)
        self._bisections = Bisections(services)
        self._plan = plan
        self._bisection = bisection
        self._terms = terms
        self._watcher = watcher
        self._probes = Probes(self._ledger, bisection)
        self._course = Course(bisection, plan.cell, plan.lineups, self._probes)
        trigger = SENSORS_TRIGGER if terms.is_automatic else None
        self._prober = Prober(services, bisection, plan.cell, plan.lineups, self._probes, watcher, trigger)
        self._checked: set[str] = set()  # the candidates whose logs were held against their commits
        self._faults = 0

    def adopt(self) -> Probes:
        """Take in the stored probes, once those that still run have ended."""
        self._probes.refresh()
        self._prober.adopt()
        self._probes.refresh()
        return self._probes

    def run(self) -> Answer:
        """Run rounds, and store the answer after each."""
        try:
            self.adopt()
            stopped_because = self._rounds()
        except KeyboardInterrupt:
            if not self._watcher.is_retried():
                self._probes.refresh()
                self._store(self._course.legs(), f"It was interrupted. {self._how_to_go_on}")
            raise
        except BadInput as error:
            if answer := self._bisection.answer:
                answer.status = "narrowed"
                answer.notes.append(self._services.project.hide_secrets(f"It stopped: {error}"))
                self._bisections.save(self._bisection)
                self._ledger.note_a_change()
            raise
        answer = self._store(self._course.legs(), stopped_because)
        self._ledger.note_a_change()
        return answer

    @property
    def _how_to_go_on(self) -> str:
        return f"`bench bisect {self._bisection.id}` goes on with it."

    def _rounds(self) -> str | None:
        """Give the reason for stopping early, if there is one."""
        terms = self._terms
        budget = math.inf if terms.chip_hours is None else terms.chip_hours
        if terms.chip_hours_left:
            budget = min(budget, self._probes.chip_hours + terms.chip_hours_left())
        last_run = self._probes.runs + MOST_RUNS
        while True:
            legs = self._course.legs()
            self._refuse_other_commits(legs[-1])
            if not legs[-1].decision.to_run:
                return None
            self._store(legs, None)
            taken = self._wait_for_the_night()
            if self._bisections.is_called_off(self._bisection.id):
                return f"It was cancelled. {self._how_to_go_on}"
            if terms.is_needless():
                return f"Its incident has ended, so it stopped. {self._how_to_go_on}"
            if self._probes.runs >= last_run:
                return f"It stopped after {MOST_RUNS} runs. {self._how_to_go_on}"
            room = room_under_the_cap(self._services, self._plan.cell)
            if lack := self._lack_of_money(budget, room):
                return lack
            ready = self._prepare(self._slots(taken, min(budget - self._probes.chip_hours, room or math.inf)))
            attempts = self._prober.run(ready[: last_run - self._probes.runs])
            self._probes.refresh()
            if reason := self._reason_to_stop(attempts):
                return reason

    def _wait_for_the_night(self) -> int:
        """Wait while baseline runs want every slot, and give how many they then want."""
        cell = self._plan.cell
        slots = self._services.project.cluster_settings(cell, cell.measured_stage).max_concurrent
        if (taken := self._terms.nights_runs()) >= slots:
            self._watcher.say("waiting behind the night's own runs")
        while taken >= slots and not self._bisections.is_called_off(self._bisection.id):
            self._watcher.stop.wait(_WAIT_S)
            self._watcher.raise_if_stopped()
            taken = self._terms.nights_runs()
        return taken

    def _lack_of_money(self, budget: float, room: float | None) -> str | None:
        worst, spent = self._plan.cost.worst_chip_hours, self._probes.chip_hours
        if spent + worst > budget:
            return (
                f"It has used {spent:.4g} of its {budget:.4g} chip-hours, and a run could take {worst:.4g} before its "
                f"timeout. `bench bisect {self._bisection.id} --chip-hours N`, with more, goes on with it."
            )
        if worst and room is not None and worst > room:
            return (
                f"The suite's cap leaves {max(room, 0):.4g} chip-hours today beside its own runs, and a run could take "
                f"{worst:.4g}. {self._how_to_go_on}"
            )
        return None

    def _slots(self, taken: int, chip_hours: float) -> int:
        """Runs side by side tell less each, so they are made only while money is not short."""
        cost = self._plan.cost
        slots = min(free_slots(self._services, self._plan.cell, taken), MOST_AT_ONCE)
        to_come = max(0, self._plan.expected_runs - self._probes.runs) * (cost.usual_chip_hours or 0)
        return slots if slots * cost.worst_chip_hours + 2 * to_come <= chip_hours else 1

    def _prepare(self, slots: int) -> list[Ready]:
        """Get the next candidates ready, and at first both ends. Finding that one cannot run costs nothing."""
        while True:
            leg = self._course.legs(slots)[-1]
            to_run = leg.decision.to_run
            to_prepare = (
                to_run if leg.judgement.probes or not to_run else [*dict.fromkeys([*to_run, 0, leg.lineup.last])]
            )
            ready = []
            for candidate in (leg.lineup.candidates[position] for position in to_prepare):
                try:
                    ready.append(self._prober.prepare(candidate))
                except CannotRun as error:
                    self._watcher.say(f"{candidate.short_name}: {error}")
                    self._course.missing[candidate] = str(error)
            if len(ready) == len(to_prepare):
                return ready[: len(to_run)]

    def _refuse_other_commits(self, leg: Leg) -> None:
        """Every probe would look alike if the command ignored its commit, and the code would be cleared wrongly."""
        for probe in leg.judgement.probes:
            if probe.run_id not in self._checked:
                self._checked.add(probe.run_id)
                if problem := self._prober.other_commit(leg.lineup.candidates[probe.position]):
                    raise BadInput(problem)

    def _reason_to_stop(self, attempts: Sequence[Attempt]) -> str | None:
        for attempt in attempts:
            if attempt.cancelled_by or attempt.status == "missed":
                return f"{attempt.message} {self._how_to_go_on}"
        self._faults = self._faults + 1 if attempts and not any(map(is_telling, attempts)) else 0
        if self._faults >= _MOST_FAULTS:
            return (
                f"The cluster spoilt {_MOST_FAULTS} rounds in a row, the last as {attempts[-1].outcome}. "
                f"{attempts[-1].message} {self._how_to_go_on}"
            )
        return None

    def _store(self, legs: Sequence[Leg], stopped_because: str | None) -> Answer:
        hide = self._services.project.hide_secrets
        answer = answer_of(self._bisection, legs, stopped_because)
        answer.summary = hide(answer.summary)
        answer.subject = answer.subject and hide(answer.subject)
        answer.notes = [hide(each) for each in (*answer.notes, *self._course.notes)]
        answer.runs, answer.chip_hours = self._probes.runs, self._probes.chip_hours
        earlier = self._bisection.answer
        answer.is_automatic = self._terms.is_automatic or bool(earlier and earlier.is_automatic)
        if answer.status == "running" and (not earlier or earlier.summary != answer.summary) and answer.runs:
            self._watcher.say(answer.summary)
        self._bisection.answer = answer
        self._bisections.save(self._bisection)
        return answer
