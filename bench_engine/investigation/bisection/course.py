"""The order of a bisection's legs: the images, and then the commits between the last good one and the first bad."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bench_core.bisection.legs import Candidate, Leg, Lineup
from bench_core.bisection.record import Bisection, End
from bench_core.bisection.symptom import judge
from bench_core.cell import Cell
from bench_core.commits import version_in
from bench_core.errors import BadInput
from bench_engine.investigation.bisection.lineups import Lineups
from bench_engine.investigation.bisection.probes import Probes


class Course:
    """Works out where a bisection stands from its probes. It launches nothing."""

    def __init__(self, bisection: Bisection, cell: Cell, lineups: Lineups, probes: Probes) -> None:
        self.missing: dict[Candidate, str] = {}  # why each of some candidates cannot be run
        self.notes: list[str] = []  # on what the latest `legs` could not search
        self._bisection = bisection
        self._cell = cell
        self._source = cell.benchmark.source
        self._lineups = lineups
        self._probes = probes

    def legs(self, slots: int = 1) -> list[Leg]:
        """Give the legs so far. Only the last may have runs to make, and then up to `slots` of them."""
        self.notes = list(self._bisection.notes)
        self._lineups.commit_reaches_convert |= self._probes.has_a_failed_conversion
        legs = []
        for leg in self._in_order(slots):
            legs.append(leg)
            if leg.decision.to_run or leg.decision.why in ("too_noisy", "several_changes"):
                break
        return legs

    def _in_order(self, slots: int) -> Iterator[Leg]:
        """Two images with none between them come last, since the commits' ends would show the same and more."""
        good, bad = self._bisection.good, self._bisection.bad
        images = self._lineups.of_images(good, bad)
        if images and images.last > 1:
            leg = self._leg(images, slots)
            yield leg
            good, bad = self._ends_after(leg)
        for lineup in self._of_commits(good, bad, has_images=bool(images)):
            leg = self._leg(lineup, slots)
            yield leg
            if leg.decision.has_a_range:
                return
        if images and images.last == 1:
            yield self._leg(images, slots)

    def _leg(self, lineup: Lineup, slots: int) -> Leg:
        missing = {at: self.missing[each] for at, each in enumerate(lineup.candidates) if each in self.missing}
        judge_by = partial(
            judge, self._bisection.symptom, lineup.last, missing=missing, reverts=lineup.reverts, slots=slots
        )
        variable = self._source.env if self._source and self._lineups.commit_reaches_convert else None
        judgement = judge_by(self._probes.of(lineup, variable))
        do_the_ends_differ = judgement.decision.why == "searching" or judgement.decision.has_a_range
        if do_the_ends_differ and self._probes.borrowed:  # only now, since the cluster may have changed since those
            judgement = judge_by(self._probes.of(lineup, variable, with_borrowed=True))
        return Leg(lineup, judgement, missing, self._doubt(lineup) if judgement.decision.why == "same" else None)

    def _doubt(self, lineup: Lineup) -> str | None:
        """Say why two commits that look alike may not have been run as they are."""
        source = self._cell.benchmark.source
        if lineup.over != "commit" or not source or not source.env:
            return None
        doubts = []
        logs = (self._probes.log(each) for each in self._probes.of_candidate(lineup.candidates[0]) if each.logs)
        if not source.version or not any(version_in(log, source.version) for log in logs):
            doubts.append(f"the command ignores ${source.env}, since no probe's log states its commit")
        if "convert" in self._cell.stages and not self._lineups.commit_reaches_convert:
            doubts.append("it is in the conversion, which every commit shared")
        return ", or ".join(doubts) or None

    def _of_commits(self, good: End, bad: End, has_images: bool) -> list[Lineup]:
        try:
            return self._lineups.of_commits(good, bad)
        except BadInput as error:
            if not has_images:
                raise
            self.notes.append(f"Its commits cannot be searched. {error}")
            return []

    def _ends_after(self, images: Leg) -> tuple[End, End]:
        """Give the ends that the search of the images has left for the commits."""
        good, bad = self._bisection.good, self._bisection.bad
        if not good.run_id:  # it was asked only about images
            return good, good
        decision = images.decision
        if not images.decision.has_a_range:
            with suppress(BadInput):
                if decision.why == "same" and self._commit_of(images.lineup.candidates[0]) == good.commit:
                    return replace(good, commit=None), bad  # the images carry the commits, which are thus cleared
            return good, bad
        before, after = (images.lineup.candidates[at] for at in (decision.in_doubt[0] - 1, decision.in_doubt[-1]))
        held = End(image=after.image, digest=after.digest or self._probes.digest_of(after.image))
        held = replace(held, recipe_commit=bad.recipe_commit)
        if not self._source or not self._source.can_be_probed:
            return held, held
        try:
            commits = [self._commit_of(each) for each in (before, after)]
        except BadInput as error:
            self.notes.append(f"Its commits cannot be searched. {error}")
            return held, held
        if commits[0] == commits[1]:
            self.notes.append(
                f"The image before it has the same commit, {commits[0][:7]}, so the cause is in what else it holds."
            )
        return replace(held, commit=commits[0]), replace(held, commit=commits[1])

    def _commit_of(self, image: Candidate) -> str:
        """Give the commit that an image's probes were of."""
        if not self._source:
            raise BadInput("The benchmark has no `source`.")
        attempts = list(self._probes.of_candidate(image))
        return self._lineups.sources.commit_of(
            self._source, max(attempts, key=lambda a: (a.gives_rows, a.status == "failed"))
        )
