"""What differs in a step between profiles: first the parts of the split, then categories, then ops."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from bench_core.profiles.changes import Change, OpChange, ProfileDifference
from bench_core.profiles.doubts import doubts_beside_the_log, doubts_of
from bench_core.profiles.matching import Group
from bench_core.profiles.model import PARTS, Part, Profile, Straggler
from bench_core.profiles.sentences import summary_of
from bench_core.profiles.sides import Sides, times_of
from bench_core.profiles.verdict import judge, obstacle

_LEAST_PART = 0.1  # of the step's change, for a part's categories and ops to be looked at
_LEAST_SHARE = 0.02
_LEAST_OWN = 0.25  # of an op's change, that its own calls must show
_LEAST_NEW = 0.0005  # of a step, for an op that came or went to be listed
_ONE_OP = 0.8  # of a group's change, for one of its ops to stand for itself
_SEVERAL_OPS = 4
_LEAST_PACE = 0.4  # of the change, that a common pace must explain
_LISTED = 20

ChangeT = TypeVar("ChangeT", bound=Change)


class RunsProfile(NamedTuple):
    """A profile, and the step time in its run's log if that is known."""

    profile: Profile
    logged_step_s: float | None = None


def difference_of_runs(before: Sequence[RunsProfile], after: RunsProfile) -> ProfileDifference:
    """Compare one run with earlier ones, and hold that against their logs if all have a step time."""
    profiles = [each.profile for each in before]
    logged_s = [each.logged_step_s for each in before if each.logged_step_s]
    if not after.logged_step_s or len(logged_s) < len(before):
        return difference(profiles, [after.profile])
    found = difference(profiles, [after.profile], after.logged_step_s / median(logged_s) - 1, is_certain=False)
    found.warnings += doubts_beside_the_log(found, median(logged_s))
    return found


def difference(
    before: Sequence[Profile], after: Sequence[Profile], logged_change: float | None = None, is_certain: bool = True
) -> ProfileDifference:
    """Compare the profiles of some runs with those of earlier ones. Each side needs at least one.

    `logged_change` is the fraction by which the logs' step time has changed, which the profiles should explain.
    `is_certain` says whether that is beyond the noise between runs.
    """
    sides = Sides(before, after)
    found = ProfileDifference(verdict="unknown", profiles=[len(before), len(after)], logged_change=logged_change)
    if reason := obstacle(sides):
        found.warnings.append(reason)
    else:
        is_certain = is_certain and logged_change is not None
        found.is_for_a_step = bool(before[0].steps)
        _Changes(sides, judge(found, sides, is_certain), is_certain).fill_in(found)
        found.warnings += doubts_of(found, before, after)
    found.summary = summary_of(found)
    return found


class _Changes:
    """Works out how the parts, categories and ops of two sides differ."""

    def __init__(self, sides: Sides, whole_s: float | None, is_certain: bool) -> None:
        """`whole_s` is the change that shares are of, if the step has changed."""
        self._sides = sides
        self._whole_s = whole_s
        self._is_certain = is_certain

    def fill_in(self, found: ProfileDifference) -> None:
        """Fill in the parts and the ops that came and went, and if the step has changed, what explains that."""
        found.parts = [self._change(part, part, self._sides.of_part(part)) for part in PARTS]
        changes = [(self._op_change(group), self._has_changed(group)) for group in self._sides.groups]
        found.came, found.went = (
            self._only_on_one_side(changes, each, found.before_s or 0) for each in ("new", "gone")
        )
        if self._whole_s:
            self._explain(found, [each for each, has_changed in changes if has_changed])

    def _explain(self, found: ProfileDifference, changes: list[OpChange]) -> None:
        moved = [
            each
            for each in found.parts
            if (each.share or 0) >= _LEAST_PART and self._sides.is_beyond_noise(self._sides.of_part(each.part))
        ]
        if not moved:
            found.verdict = "unexplained"
            return
        leading = max(moved, key=lambda each: each.share or 0)
        if leading.part in ("compute", "communication"):
            found.pace = self._common_pace(found.parts[PARTS.index("compute")], leading)
        if found.pace and self._sides.all[0].platform == "cpu" and not self._is_certain:
            found.verdict = "unexplained"  # other work on the machine does that to unchanged runs
            return
        parts = {each.part for each in moved}
        categories = list(self._categories())
        found.category_changes = _largest([each for each in categories if each.part in parts])
        # An op whose category went the other way has only traded work with its like.
        traded = {(c.part, c.name) for c in categories if (c.share or 0) < 0}
        found.changes = _largest([c for c in changes if c.part in parts and (c.part, c.category) not in traded])
        if found.verdict == "slower":
            found.cause = leading.part
            found.waiting_for = self._new_straggler(leading)

    def _has_changed(self, group: Group) -> bool:
        """Say whether ops have changed beyond their noise, and have not only come out from under others."""
        op = next(op for ops in group for op in ops)
        own_s = self._sides.moved([sum(op.step_own_s for op in ops) for ops in group])
        moved_s = self._sides.moved(times_of(group))
        is_its_own = op.part != "compute" or (moved_s != 0 and own_s / moved_s >= _LEAST_OWN)
        return is_its_own and self._sides.is_beyond_noise(times_of(group))

    def _common_pace(self, compute: Change, leading: Change) -> float | None:
        """Give the factor by which the usual op's time has changed, if the ops are the same and that explains most."""
        if len(paces := self._sides.paces()) < _SEVERAL_OPS:
            return None
        explained_s = (median(paces) - 1) * compute.before_s
        return median(paces) if explained_s / max(compute.change_s, leading.change_s, key=abs) >= _LEAST_PACE else None

    def _categories(self) -> Iterator[Change]:
        times = [{(each.part, each.name): each.step_s for each in profile.categories} for profile in self._sides.all]
        for part, name in dict.fromkeys(key for each in times for key in each):
            values = [each.get((part, name), 0) for each in times]
            if self._sides.is_beyond_noise(values):
                yield self._change(name, part, values)

    def _new_straggler(self, leading: Change) -> Straggler | None:
        """Find the device whose lateness is most of what communication grew by."""
        waits = [each.straggler.wait_s if each.straggler else 0 for each in self._sides.all]
        before_s, after_s = self._sides.levels(waits)
        late = [each.straggler for each in self._sides.after if each.straggler]
        is_the_reason = leading.part == "communication" and 2 * (after_s - before_s) >= leading.change_s
        return late[-1] if late and is_the_reason else None

    def _op_change(self, group: Group) -> OpChange:
        group = self._narrowed(group)
        old, new = (
            max((op for ops in side for op in ops), key=lambda op: op.step_s, default=None)
            for side in (group[: len(self._sides.before)], group[len(self._sides.before) :])
        )
        op = new or old
        assert op
        names_now = {each.name for ops in group[len(self._sides.before) :] for each in ops}
        was = old.name if old and new and old.name not in names_now else None
        return OpChange(
            **vars(self._change(op.name, op.part, times_of(group))),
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
        whole = self._sides.moved(times_of(group))
        # Ops that have only swapped their numbers would pass for changes, which cancel out.
        moves = {name: self._sides.moved(times_of(own)) for name, own in by_name.items()}
        name = max(sorted(moves), key=lambda name: abs(moves[name]))
        stands_out = abs(moves[name]) > _ONE_OP * sum(map(abs, moves.values())) and moves[name] * whole > 0
        return by_name[name] if stands_out else group

    def _only_on_one_side(self, changes: list[tuple[OpChange, bool]], status: str, step_s: float) -> list[OpChange]:
        """List the ops that came or went. One that is small enough may only be missing from a list of the largest."""
        unlisted_s = max(
            (min(op.step_s for op in each.ops) for each in self._sides.all if each.ops_left_out), default=0
        )
        least_s = max(step_s * _LEAST_NEW, 2 * unlisted_s)
        found = [each for each, _ in changes if each.status == status and abs(each.change_s) > least_s * each.ops]
        return sorted(found, key=lambda each: -abs(each.change_s))[:_LISTED]

    def _change(self, name: str, part: Part, values: list[float]) -> Change:
        before_s, after_s = self._sides.levels(values)
        share = (after_s - before_s) / self._whole_s if self._whole_s else None
        return Change(
            name=name, part=part, before_s=before_s, after_s=after_s, change_s=after_s - before_s, share=share
        )


def _largest(changes: list[ChangeT]) -> list[ChangeT]:
    notable = [each for each in changes if (each.share or 0) >= _LEAST_SHARE]
    return sorted(notable, key=lambda each: -(each.share or 0))[:_LISTED]
