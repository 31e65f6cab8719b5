"""What a bisection looks for, and so whether each probe looks good, bad or broken."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench_core.bisection.levels import Levels
from bench_core.bisection.search import TRIES, Decision
from bench_core.bisection.slowdown import Runs, search_slowdown
from bench_core.bisection.verdicts import search_verdicts
from bench_core.incidents.findings import work_ratio
from bench_core.regression.losses import Band, Curve, last_step
from bench_core.rows import AnyRow, ResultRow

Kind = Literal["slowdown", "failure", "numerics"]

KINDS: dict[str, Kind] = {"slowdown": "slowdown", "failure": "failure", "loss": "numerics"}  # by the word that asks
NOT_THE_CODES = ("lost", "preempted", "queue_timeout", "unschedulable", "image_pull", "missed")  # classes of failure

_UNSPECIFIC = ("crashed", "incomplete")  # as a broken build's failure is too
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b")
_WORDS = 4


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """What is wrong at the bad end. Whatever is None, the runs of the ends must show."""

    kind: Kind | None = None
    training: str | None = None
    failure: str | None = None
    levels: Levels = field(default_factory=Levels)
    sizes: dict[str, int | None] | None = None  # the batch and the sequence length that the levels are for
    curves: list[Curve] = field(default_factory=list)  # the usual losses


@dataclass(frozen=True)
class Failure:
    """How a probe failed."""

    stage: str
    name: str  # its class
    marks: tuple[object, ...]  # what else tells it from another of its class
    message: str

    @classmethod
    def of(cls, stage: str, name: str, exit_code: int | None, message: str, last_line: str) -> "Failure":
        """Describe a failure by its exception, or with none, by its exit status and the last that it printed."""
        exception = _EXCEPTION.search(message)
        text = message[exception.end() :].partition(". ")[0] if exception else last_line
        words = tuple(word for word in text.split() if word.strip(":,.").isalpha())[:_WORDS]
        marks = (exception[0] if exception else exit_code, words)
        return cls(stage, name, marks if name in _UNSPECIFIC else (), message)


@dataclass(frozen=True, kw_only=True)
class Probe:
    """One run of a candidate that has said something about it: its results, or its own failure."""

    position: int
    run_id: str
    results: Sequence[ResultRow] = ()
    failure: Failure | None = None


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What some probes come to."""

    kind: Kind
    decision: Decision
    values: dict[str, float]  # the step time or the loss of each probe that gave one, by run id
    looks_bad: dict[str, bool]  # likewise, for a failure or a loss
    probes: Sequence[Probe]

    @property
    def times(self) -> Runs:
        """The position and the step time of each probe that has one."""
        return [(each.position, self.values[each.run_id]) for each in self.probes if each.run_id in self.values]

    def is_broken(self, probe: Probe) -> bool:
        """Say whether a probe showed nothing of the symptom."""
        return probe.run_id not in self.values and probe.run_id not in self.looks_bad


def judge(symptom: Symptom, last: int, probes: Sequence[Probe], missing: Collection[int], slots: int = 1) -> Judgement:
    """Decide from the probes so far, oldest first. The candidates at `missing` cannot be run at all.

    With no kind given, it looks for a failure if the bad end gives no step time. Else it looks for a slowdown, and
    if there is none, for another loss.
    """
    inquiry = _Inquiry(symptom, last, probes, missing, slots)
    if symptom.kind:
        return {"slowdown": inquiry.slowdown, "failure": inquiry.failure, "numerics": inquiry.numerics}[symptom.kind]()
    of_the_bad_end = [each for each in probes if each.position == last]
    if of_the_bad_end and not any(row["step_time_s"] for each in of_the_bad_end for row in each.results):
        return inquiry.failure()
    slowdown = inquiry.slowdown()
    if slowdown.decision.why in ("same", "too_noisy") and any((numerics := inquiry.numerics()).looks_bad.values()):
        return numerics
    return slowdown


@dataclass(frozen=True)
class _Inquiry:
    """Reads the same probes for each kind of symptom."""

    symptom: Symptom
    last: int
    probes: Sequence[Probe]
    missing: Collection[int]
    slots: int

    def slowdown(self) -> Judgement:
        rows = {run_id: row for run_id, row in self._rows().items() if row["step_time_s"]}
        sizes: AnyRow = self.symptom.sizes or next(iter(rows.values()), {})
        times = {run_id: (row["step_time_s"] or 0) / work_ratio(sizes, row) for run_id, row in rows.items()}
        runs = [(each.position, times[each.run_id]) for each in self.probes if each.run_id in times]
        decision = search_slowdown(self.last, runs, self._broken(times), self.symptom.levels, self.slots)
        return Judgement(kind="slowdown", decision=decision, values=times, looks_bad={}, probes=self.probes)

    def failure(self) -> Judgement:
        """A probe is bad if it fails as the bad end does, in all that the bad end's own failures have in common."""
        failures = {each.run_id: each.failure for each in self.probes if each.failure}
        of_the_bad_end = [each.failure for each in self.probes if each.failure and each.position == self.last]
        own = [each for each in of_the_bad_end if each.name not in NOT_THE_CODES]
        name = self.symptom.failure or (own[0].name if own else None)
        models = [each for each in own if each.name == name]
        of_its_class = {run_id: each for run_id, each in failures.items() if each.name == name}
        looks_bad = {each.run_id: False for each in self.probes if not each.failure}
        looks_bad |= {run_id: True for run_id, each in of_its_class.items() if _is_like(each, models)}
        decision = self._search(looks_bad)
        if len(of_the_bad_end) == 1 and of_its_class.keys() - looks_bad.keys():  # its own failures may differ as much
            decision = Decision(why="ends", to_run=[self.last], in_doubt=range(1, self.last + 1))
        return Judgement(kind="failure", decision=decision, values={}, looks_bad=looks_bad, probes=self.probes)

    def numerics(self) -> Judgement:
        """A probe is bad if its loss leaves the band of the history, or else that of the good end's runs."""
        curves = {run_id: row["losses"] for run_id, row in self._rows().items() if row["losses"]}
        usual = self.symptom.curves or [
            curves[each.run_id] for each in self.probes if each.position == 0 and each.run_id in curves
        ]
        end = last_step(usual[-1]) if usual else None
        curves = {run_id: curve for run_id, curve in curves.items() if end in (None, last_step(curve))}
        band = Band.around([each for each in usual if last_step(each) == end]) if usual else None
        departures = {run_id: band and band.departure(curve) for run_id, curve in curves.items()}
        looks_bad = {run_id: bool(departure) for run_id, departure in departures.items()}
        step = next((each.step for each in departures.values() if each), None)
        losses = {run_id: curve.get(step or "", curve[last_step(curve)]) for run_id, curve in curves.items()}
        decision = self._search(looks_bad, runs_of_an_end=1 if self.symptom.curves else 2)
        return Judgement(kind="numerics", decision=decision, values=losses, looks_bad=looks_bad, probes=self.probes)

    def _search(self, looks_bad: dict[str, bool], runs_of_an_end: int = 1) -> Decision:
        runs = [(each.position, looks_bad[each.run_id]) for each in self.probes if each.run_id in looks_bad]
        return search_verdicts(self.last, runs, self._broken(looks_bad), self.slots, runs_of_an_end)

    def _broken(self, telling: Collection[str]) -> dict[int, int]:
        tries = Counter(each.position for each in self.probes if each.run_id not in telling)
        return dict(tries) | dict.fromkeys(self.missing, TRIES)

    def _rows(self) -> dict[str, ResultRow]:
        """Give each probe's result for the training that is watched."""
        training = self.symptom.training or self._most_slowed_training()
        rows = {}
        for probe in self.probes:
            for row in probe.results:
                if row["training"] == training or (len(probe.results) == 1 and training == "main"):
                    rows[probe.run_id] = row
        return rows

    def _most_slowed_training(self) -> str:
        good, bad = (
            {row["training"]: row["step_time_s"] for each in self.probes[::-1] for row in _at(each, end)}
            for end in (0, self.last)
        )
        if len(bad) < 2:
            return "main"
        return max(bad, key=lambda name: (bad[name] or 0) / (good.get(name) or float("inf")))


def _at(probe: Probe, position: int) -> Sequence[ResultRow]:
    return probe.results if probe.position == position else ()


def _is_like(failure: Failure, models: Sequence[Failure]) -> bool:
    """Say whether a failure has each trait on which the models agree. With no model yet, its class is enough."""
    traits = zip(*((each.stage, *each.marks) for each in (failure, *models)), strict=True)
    return all(own in theirs or len(set(theirs)) != 1 for own, *theirs in traits)
