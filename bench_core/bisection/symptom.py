"""What a bisection looks for, and so whether each probe looks good, bad or broken."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Literal

from bench_core.bisection.failures import NOT_THE_CODES, Failure
from bench_core.bisection.levels import Levels
from bench_core.bisection.search import TRIES, Decision
from bench_core.bisection.slowdown import LEAST_SHARE, current_runs, search_slowdown
from bench_core.bisection.verdicts import search_verdicts
from bench_core.incidents.findings import work_ratio
from bench_core.regression.losses import LEAST_LOSS_SHARE, Band, Curve, last_step
from bench_core.rows import AnyRow, ResultRow

Kind = Literal["slowdown", "failure", "numerics"]

KINDS: dict[str, Kind] = {"slowdown": "slowdown", "failure": "failure", "loss": "numerics"}  # by the word that asks

_RUNS_FOR_A_SPREAD = 6  # of each end


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """What is wrong at the bad end. Whatever is None, the runs of the ends must show."""

    kind: Kind | None = None
    training: str | None = None
    failure: str | None = None
    levels: Levels = field(default_factory=Levels)
    sizes: dict[str, int | None] | None = None  # the batch and the sequence length that the levels are for
    curves: list[Curve] = field(default_factory=list)  # the usual losses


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
    work_ratios: dict[str, float] = field(default_factory=dict)  # by which each logged step time has been divided
    outdated: Collection[str] = ()  # the probes from before the cluster changed
    training: str | None = None

    def value_at(self, position: int) -> float:
        """Give the step time or the loss of a candidate that has one. Of two times the faster stands."""
        own = [each.run_id for each in self.probes if each.position == position and each.run_id not in self.outdated]
        return median_low(self.values[run_id] for run_id in own if run_id in self.values)

    def work_ratio_at(self, position: int) -> float:
        """Give the tokens of a timed candidate's step, against those that the values are for."""
        return next(
            self.work_ratios[p.run_id] for p in self.probes if p.position == position and p.run_id in self.values
        )

    def is_broken(self, probe: Probe) -> bool:
        """Say whether a probe showed nothing of the symptom."""
        return probe.run_id not in self.values and probe.run_id not in self.looks_bad


def judge(
    symptom: Symptom,
    last: int,
    probes: Sequence[Probe],
    missing: Collection[int] = (),
    reverts: Mapping[int, int] | None = None,
    slots: int = 1,
) -> Judgement:
    """Decide from the probes so far, oldest first.

    The candidates at `missing` cannot be run at all. `reverts` gives the position that undoes each of some others. If
    that is good, then what it undid was bad only for a while, and the culprit comes later.
    """
    judgement = _Inquiry(symptom, last, probes, missing, slots).judgement()
    while (
        judgement.decision.why == "found"
        and (undone := (reverts or {}).get(judgement.decision.in_doubt[0], last)) < last
    ):
        later = [replace(each, position=each.position - undone) for each in probes if each.position >= undone]
        rest = _Inquiry(
            replace(symptom, kind=judgement.kind),
            last - undone,
            later,
            [each - undone for each in missing if each >= undone],
            slots,
        )
        decision = rest.judgement().decision.shifted(undone)
        if decision.to_run:
            return replace(
                judgement, decision=Decision(why="searching", to_run=decision.to_run, in_doubt=range(1, last + 1))
            )
        if not decision.has_a_range:
            break
        judgement = replace(judgement, decision=decision)
    return judgement


@dataclass(frozen=True)
class _Inquiry:
    """Reads the same probes for each kind of symptom."""

    symptom: Symptom
    last: int
    probes: Sequence[Probe]
    missing: Collection[int]
    slots: int

    def judgement(self) -> Judgement:
        """With no kind given, it is a failure if the bad end gives no step time; else a slowdown, else a loss."""
        if self.symptom.kind:
            return {"slowdown": self.slowdown, "failure": self.failure, "numerics": self.numerics}[self.symptom.kind]()
        of_the_bad_end = [each for each in self.probes if each.position == self.last]
        if of_the_bad_end and not any(row["step_time_s"] for each in of_the_bad_end for row in each.results):
            return self.failure()
        slowdown = self.slowdown()
        if slowdown.decision.why not in ("same", "too_noisy"):
            return slowdown
        numerics = self.numerics()
        return numerics if any(numerics.looks_bad.values()) or self._ends_are_apart(numerics.values) else slowdown

    def slowdown(self) -> Judgement:
        levels = self.symptom.levels
        rows = {run_id: row for run_id, row in self._rows().items() if row["step_time_s"]}
        sizes: AnyRow = self.symptom.sizes or next(iter(rows.values()), {})
        ratios = {run_id: work_ratio(sizes, row) for run_id, row in rows.items()}
        times = {run_id: (row["step_time_s"] or 0) / ratios[run_id] for run_id, row in rows.items()}
        timed = [each for each in self.probes if each.run_id in times]
        runs = [(each.position, times[each.run_id]) for each in timed]
        return Judgement(
            kind="slowdown",
            decision=search_slowdown(self.last, runs, self._broken(times), levels, self.slots),
            values=times,
            looks_bad={},
            probes=self.probes,
            work_ratios=ratios,
            outdated={each.run_id for each in timed[: len(runs) - len(current_runs(runs, levels))]},
            training=next((row["training"] for row in rows.values()), None),
        )

    def failure(self) -> Judgement:
        """A probe is bad if it fails as the bad end does, in all that the bad end's own failures have in common."""
        failures = {each.run_id: each.failure for each in self.probes if each.failure}
        of_the_bad_end = [each.failure for each in self.probes if each.failure and each.position == self.last]
        own = [each for each in of_the_bad_end if each.name not in NOT_THE_CODES]
        name = self.symptom.failure or (own[0].name if own else None)
        models = [each for each in own if each.name == name]
        of_its_class = {run_id: each for run_id, each in failures.items() if each.name == name}
        looks_bad = {each.run_id: False for each in self.probes if not each.failure}
        looks_bad |= {run_id: True for run_id, each in of_its_class.items() if each.is_like(models)}
        decision = self._search(looks_bad)
        if len(of_the_bad_end) == 1 and of_its_class.keys() - looks_bad.keys():  # its own failures may differ as much
            decision = Decision(why="ends", to_run=[self.last], in_doubt=range(1, self.last + 1))
        return Judgement(kind="failure", decision=decision, values={}, looks_bad=looks_bad, probes=self.probes)

    def numerics(self) -> Judgement:
        """A probe is bad if its loss leaves the usual band, at least half as far as the bad end's does.

        That band is the history's, or else that of the good end's runs, with the spread of both ends'.
        """
        curves = {run_id: row["losses"] for run_id, row in self._rows().items() if row["losses"]}
        usual = self.symptom.curves or [curves[run_id] for run_id in self._run_ids_at(0) if run_id in curves]
        end = last_step(usual[-1]) if usual else None
        curves = {run_id: curve for run_id, curve in curves.items() if end in (None, last_step(curve))}
        of_the_bad_end = [curves[run_id] for run_id in self._run_ids_at(self.last) if run_id in curves]
        alike = [] if self.symptom.curves else [of_the_bad_end]
        band = Band.around([each for each in usual if last_step(each) == end], *alike) if usual else None
        departures = {run_id: band and band.departure(curve) for run_id, curve in curves.items()}
        model = next(filter(None, (departures.get(run_id) for run_id in self._run_ids_at(self.last))), None)
        losses = {
            run_id: curve.get(model.step if model else "", curve[last_step(curve)]) for run_id, curve in curves.items()
        }
        looks_bad = {
            run_id: bool(departure)
            and (not model or 2 * abs(losses[run_id] - model.usual) > abs(model.loss - model.usual))
            for run_id, departure in departures.items()
        }
        decision = self._search(looks_bad, runs_of_an_end=1 if self.symptom.curves else 2)
        if band and not model and (end not in band.narrow or self._ends_are_apart(losses)):
            decision = self._until_the_spread_is_known(decision)
        judgement = Judgement(
            kind="numerics", decision=decision, values=losses, looks_bad=looks_bad, probes=self.probes
        )
        if decision.has_a_range:
            before, after, good, bad = map(
                judgement.value_at, (decision.in_doubt[0] - 1, decision.in_doubt[-1], 0, self.last)
            )
            if abs(after - before) < LEAST_SHARE * abs(bad - good):
                return replace(judgement, decision=Decision(why="several_changes", in_doubt=range(1, self.last + 1)))
        return judgement

    def _ends_are_apart(self, losses: Mapping[str, float]) -> bool:
        """Say whether all the losses of one end are clearly above all those of the other."""
        ends = [[losses[run_id] for run_id in self._run_ids_at(end) if run_id in losses] for end in (0, self.last)]
        if not all(ends):
            return False
        lower, upper = sorted(ends, key=min)
        return min(upper) - max(lower) > LEAST_LOSS_SHARE * abs(max(lower))

    def _until_the_spread_is_known(self, decision: Decision) -> Decision:
        """A band from few runs is wide, so staying inside it does not show that the loss is the usual one."""
        if decision.why != "same":
            return decision
        everything = range(1, self.last + 1)
        ends = [end for end in (0, self.last) if len(self._run_ids_at(end)) < _RUNS_FOR_A_SPREAD]
        if not ends:
            return Decision(why="too_noisy", in_doubt=everything)
        to_run = sorted(ends, key=lambda end: len(self._run_ids_at(end)))[: self.slots]
        return Decision(why="ends", to_run=to_run, in_doubt=everything)

    def _run_ids_at(self, position: int) -> list[str]:
        return [each.run_id for each in self.probes if each.position == position]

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
