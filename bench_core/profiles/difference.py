"""What differs in a step between profiles: first the parts of the split, then categories, then ops."""

import math
from collections.abc import Iterator, Sequence
from statistics import median, stdev
from typing import TypeVar

from bench_core.profiles.changes import Change, OpChange, ProfileDifference
from bench_core.profiles.doubts import doubts_of
from bench_core.profiles.matching import Group, identity, matched_ops
from bench_core.profiles.model import PARTS, Part, Platform, Profile, Straggler
from bench_core.profiles.sentences import summary_of

# The change of a step that two unchanged runs may show, for when too few good runs have profiles to tell.
USUAL_NOISE: dict[Platform, float] = {"tpu": 0.01, "gpu": 0.02, "cpu": 0.25}
SAME_OPS_ON_A_CPU = 0.6  # whatever its runs, since a busy neighbour is rare and slows it much
ENOUGH_RUNS = 5

_LEAST_CHANGE = 0.005  # of a step
_SIGMAS = 3
_LEAST_PART = 0.1  # of the step's change, for a part's categories and ops to be looked at
_LEAST_SHARE = 0.02
_LEAST_EXPLAINED = 0.5  # of a change that the logs show
_ONE_OP = 0.8  # of a group's change, for one of its ops to stand for itself
_SEVERAL_OPS = 4
_SAME_CALLS = 1.05  # times as many, since one may fall on either side of a step's end
_LEAST_PACE = 0.4  # of the change, that a common pace must explain
_LISTED = 20


ChangeT = TypeVar("ChangeT", bound=Change)


def difference(
    before: Sequence[Profile], after: Sequence[Profile], logged_change: float | None = None, is_certain: bool = True
) -> ProfileDifference:
    """Compare the profiles of some runs with those of earlier ones. Each side needs at least one.

    `logged_change` is the fraction by which the logs' step time has changed, which the profiles should explain.
    `is_certain` says whether that is beyond the noise between runs.
    """
    found = _Sides(before, after, logged_change, is_certain and logged_change is not None).difference()
    found.summary = summary_of(found)
    if found.parts:
        found.warnings += doubts_of(found, before, after)
    return found


class _Sides:
    """The two sides of a comparison. A list of values has one for each profile, with those from before first."""

    def __init__(
        self, before: Sequence[Profile], after: Sequence[Profile], logged_change: float | None, is_certain: bool
    ) -> None:
        self._before = before
        self._after = after
        self._all = [*before, *after]
        self._logged_change = logged_change
        self._is_certain = is_certain
        self._usual_noise = USUAL_NOISE[before[0].platform]
        self._groups = list(matched_ops(before, after))
        self._whole_s: float | None = None  # the change that shares are of

    def difference(self) -> ProfileDifference:
        """Work out all but the summary and the doubts."""
        found = ProfileDifference(verdict="unknown", profiles=[len(self._before), len(self._after)])
        if obstacle := self._obstacle():
            found.warnings.append(obstacle)
            return found
        found.logged_change = self._logged_change
        found.is_for_a_step = bool(self._all[0].steps)
        before_s, after_s = found.before_s, found.after_s = self._levels([each.step.total_s for each in self._all])
        self._judge(found, before_s, after_s - before_s)
        found.parts = [self._change(part, part, self._of_part(part)) for part in PARTS]
        changes = [(self._op_change(group), self._has_changed(group)) for group in self._groups]
        found.came, found.went = (self._only_on_one_side(changes, status, before_s) for status in ("new", "gone"))
        if self._whole_s:
            self._explain(found, [each for each, is_beyond_noise in changes if is_beyond_noise])
        return found

    def _judge(self, found: ProfileDifference, step_s: float, change_s: float) -> None:
        """Fill in the noise and the verdict, and if the step has changed, choose what shares are of."""
        found.noise_s = self._noise_between_runs(step_s, change_s)
        logged = self._logged_change or 0
        logged_s = logged * step_s if self._is_certain or abs(logged) > self._usual_noise else 0
        errors = self._levels([median(device.step_error_s for device in each.each_device) for each in self._all])
        if logged_s and (abs(change_s) <= found.noise_s or change_s / logged_s < _LEAST_EXPLAINED):
            found.verdict = "unexplained"
        elif abs(change_s) <= found.noise_s:
            found.verdict = "same"
        elif self._are_of_unlike_steps(change_s):
            return
        elif self._is_certain or abs(change_s) > _SIGMAS * math.hypot(*errors):
            found.verdict = "slower" if change_s > 0 else "faster"
            self._whole_s = max(change_s, logged_s, key=abs)

    def _are_of_unlike_steps(self, change_s: float) -> bool:
        """Say whether most of a change is ops that both sides ran, and only one in its typical steps."""
        moved_s = sum(
            self._moved(_times(each)) for each in self._groups if all(each) and not min(self._levels(_calls(each)))
        )
        return moved_s / change_s >= _LEAST_EXPLAINED

    def _has_changed(self, group: Group) -> bool:
        """Say whether ops have changed beyond their noise, and have not only come out from under others."""
        op = next(op for ops in group for op in ops)
        own_s = self._moved([sum(op.step_own_s for op in ops) for ops in group])
        is_its_own = op.part != "compute" or own_s * self._moved(_times(group)) >= self._moved(_times(group)) ** 2 / 4
        return is_its_own and self._is_beyond_noise(_times(group))

    def _noise_between_runs(self, step_s: float, change_s: float) -> float:
        """Give the change of a step's length that is too small to believe."""
        spread_s = self._spread([each.step.total_s for each in self._all])
        leading = max(PARTS, key=lambda part: self._moved(self._of_part(part)) * change_s)
        # A part that the good runs hold steady shows a change, though another part is erratic.
        spread_s = min(spread_s, max(self._spread(self._of_part(leading)), self._usual_noise * step_s))
        if self._is_certain:
            return spread_s
        least = _LEAST_CHANGE if len(self._before) >= ENOUGH_RUNS else self._usual_noise
        if self._all[0].platform == "cpu" and leading != "idle" and self._paces():
            least = SAME_OPS_ON_A_CPU
        return max(least * step_s, spread_s)

    def _of_part(self, part: Part) -> list[float]:
        return [each.step.of(part) for each in self._all]

    def _obstacle(self) -> str | None:
        """Say why the profiles cannot be compared, if they cannot."""
        if len(platforms := dict.fromkeys(each.platform.upper() for each in self._all)) > 1:
            return f"They are of different kinds of device: {' and '.join(platforms)}."
        with_steps = [bool(each.steps) for each in self._all]
        if any(with_steps) and not all(with_steps):
            return "Only some of them mark their steps."
        if len({each.shows_gaps for each in self._all}) > 1:
            return "One holds a single run of its program, which does not show the time between two. Profile more."
        if not any(with_steps) and not self._cover_the_same_work():
            return "They mark no steps, and their ops ran unlike numbers of times, so they may cover other work."
        return None

    def _cover_the_same_work(self) -> bool:
        shared = [group for group in self._groups if all(group) and group[0][0].part != "idle"]
        return 2 * sum(len(set(_calls(group))) == 1 for group in shared) > len(shared)

    def _explain(self, found: ProfileDifference, changes: list[OpChange]) -> None:
        moved = [
            each
            for each in found.parts
            if (each.share or 0) >= _LEAST_PART and self._is_beyond_noise(self._of_part(each.part))
        ]
        if not moved:
            found.verdict = "unexplained"
            return
        leading = max(moved, key=lambda each: each.share or 0)
        if leading.part in ("compute", "communication"):
            found.pace = self._common_pace(found.parts[PARTS.index("compute")], leading)
        if found.pace and self._all[0].platform == "cpu" and not self._is_certain:
            found.verdict = "unexplained"  # other work on the machine does that to unchanged runs
            return
        parts = {each.part for each in moved}
        found.category_changes = _largest([each for each in self._categories() if each.part in parts])
        # An op whose category went the other way has only traded work with its like.
        traded = {(c.part, c.name) for c in self._categories() if (c.share or 0) < 0}
        found.changes = _largest([c for c in changes if c.part in parts and (c.part, c.category) not in traded])
        if found.verdict == "slower":
            found.cause = leading.part
            found.waiting_for = self._new_straggler(leading)

    def _common_pace(self, compute: Change, leading: Change) -> float | None:
        """Give the factor by which the usual op's time has changed, if the ops are the same and that explains most."""
        if len(paces := self._paces()) < _SEVERAL_OPS:
            return None
        explained_s = (median(paces) - 1) * compute.before_s
        return median(paces) if explained_s / max(compute.change_s, leading.change_s, key=abs) >= _LEAST_PACE else None

    def _paces(self) -> list[float]:
        """Give each large computing op's time after, against before. There are none unless they made the same calls."""
        least_s = _LEAST_SHARE * self._levels(self._of_part("compute"))[1]
        paces = []
        for group in self._groups:
            before_s, after_s = self._levels(_times(group))
            ops = [op for own in group for op in own]
            if ops[0].part == "compute" and max(before_s, after_s) >= least_s:
                calls = _calls(group)
                if max(calls) > _SAME_CALLS * min(calls) or len(set(map(identity, ops))) > 1 or not before_s:
                    return []
                paces.append(after_s / before_s)
        return paces

    def _categories(self) -> Iterator[Change]:
        times = [{(each.part, each.name): each.step_s for each in profile.categories} for profile in self._all]
        for part, name in dict.fromkeys(key for each in times for key in each):
            values = [each.get((part, name), 0) for each in times]
            if self._is_beyond_noise(values):
                yield self._change(name, part, values)

    def _new_straggler(self, leading: Change) -> Straggler | None:
        """Find the device whose lateness is most of what communication grew by."""
        waits = [each.straggler.wait_s if each.straggler else 0 for each in self._all]
        before_s, after_s = self._levels(waits)
        late = [each.straggler for each in self._after if each.straggler]
        is_the_reason = leading.part == "communication" and 2 * (after_s - before_s) >= leading.change_s
        return late[-1] if late and is_the_reason else None

    def _op_change(self, group: Group) -> OpChange:
        group = self._narrowed(group)
        old, new = (
            max((op for ops in side for op in ops), key=lambda op: op.step_s, default=None)
            for side in (group[: len(self._before)], group[len(self._before) :])
        )
        op = new or old
        assert op
        names_now = {each.name for ops in group[len(self._before) :] for each in ops}
        was = old.name if old and new and old.name not in names_now else None
        return OpChange(
            **vars(self._change(op.name, op.part, _times(group))),
            category=op.category,
            source=op.source,
            status="gone" if not new else "new" if not old else "renamed" if was else "same",
            was=was,
            ops=max(map(len, group)),
        )

    def _narrowed(self, group: Group) -> Group:
        """Give the one op that makes a group's change, if there is one and the names have stayed as they were."""
        names = [{op.name for op in ops} for ops in group]
        if len(names[0]) < 2 or any(each != names[0] for each in names):
            return group
        by_name: dict[str, Group] = {name: [[] for _ in group] for name in names[0]}
        for at, ops in enumerate(group):
            for op in ops:
                by_name[op.name][at].append(op)
        whole = self._moved(_times(group))
        # Ops that have only swapped their numbers would pass for changes, which cancel out.
        moves = {name: self._moved(_times(own)) for name, own in by_name.items()}
        name = max(sorted(moves), key=lambda name: abs(moves[name]))
        stands_out = abs(moves[name]) > _ONE_OP * sum(map(abs, moves.values())) and moves[name] * whole > 0
        return by_name[name] if stands_out else group

    def _only_on_one_side(self, changes: list[tuple[OpChange, bool]], status: str, step_s: float) -> list[OpChange]:
        """List the ops that came or went. One that is small enough may only be missing from a list of the largest."""
        unlisted_s = max((min(op.step_s for op in each.ops) for each in self._all if each.ops_left_out), default=0)
        least_s = max(step_s * _LEAST_CHANGE / 10, 2 * unlisted_s)
        found = [each for each, _ in changes if each.status == status and abs(each.change_s) > least_s * each.ops]
        return sorted(found, key=lambda each: -abs(each.change_s))[:_LISTED]

    def _change(self, name: str, part: Part, values: list[float]) -> Change:
        before_s, after_s = self._levels(values)
        share = (after_s - before_s) / self._whole_s if self._whole_s else None
        return Change(
            name=name, part=part, before_s=before_s, after_s=after_s, change_s=after_s - before_s, share=share
        )

    def _is_beyond_noise(self, values: list[float]) -> bool:
        return abs(self._moved(values)) > self._spread(values)

    def _spread(self, values: list[float]) -> float:
        """Give how far the earlier runs' values lie apart by chance. Of many, the oddest may have had a bad host."""
        earlier = values[: len(self._before)]
        if len(earlier) > ENOUGH_RUNS:
            usual = median(earlier)
            earlier.remove(max(earlier, key=lambda each: abs(each - usual)))
        return _SIGMAS * stdev(earlier) if len(earlier) > 1 else 0.0

    def _moved(self, values: list[float]) -> float:
        before, after = self._levels(values)
        return after - before

    def _levels(self, values: list[float]) -> tuple[float, float]:
        return median(values[: len(self._before)]), median(values[len(self._before) :])


def _times(group: Group) -> list[float]:
    return [sum(op.step_s for op in ops) for ops in group]


def _calls(group: Group) -> list[float]:
    return [sum(op.step_count for op in ops) for ops in group]


def _largest(changes: list[ChangeT]) -> list[ChangeT]:
    return sorted((each for each in changes if (each.share or 0) >= _LEAST_SHARE), key=lambda c: -(c.share or 0))[
        :_LISTED
    ]
