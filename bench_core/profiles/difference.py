"""What differs in a step between profiles: first the parts of the split, then categories, then ops."""

import math
from collections.abc import Iterator, Sequence
from statistics import median, stdev
from typing import TypeVar

from bench_core.profiles.changes import Change, OpChange, ProfileDifference
from bench_core.profiles.matching import Group, identity, matched_ops
from bench_core.profiles.model import PARTS, OpTime, Part, Platform, Profile, Straggler
from bench_core.profiles.sentences import summary_of

# The change of a step that two unchanged runs may show, for when too few good runs have profiles to tell.
USUAL_NOISE: dict[Platform, float] = {"tpu": 0.01, "gpu": 0.02, "cpu": 0.25}
ENOUGH_RUNS = 5

_LEAST_CHANGE = 0.005  # of a step
_SIGMAS = 3
_LEAST_PART = 0.1  # of the step's change, for a part's categories and ops to be looked at
_LEAST_SHARE = 0.02
_LEAST_EXPLAINED = 0.5  # of a change that the logs show
_ONE_OP = 0.8  # of a group's change, for one of its ops to stand for itself
_SEVERAL_OPS = 4
_LEAST_PACE = 0.4  # of the change, that a common pace must explain
_LISTED = 20


ChangeT = TypeVar("ChangeT", bound=Change)


def difference(
    before: Sequence[Profile], after: Sequence[Profile], logged_change: float | None = None
) -> ProfileDifference:
    """Compare the profiles of some runs with those of earlier ones. Each side needs at least one.

    `logged_change` is the fraction by which the step time is known to have changed, which the profiles should explain.
    """
    found = _Sides(before, after).difference(logged_change)
    found.summary = summary_of(found)
    return found


class _Sides:
    """The two sides of a comparison. A list of values has one for each profile, with those from before first."""

    def __init__(self, before: Sequence[Profile], after: Sequence[Profile]) -> None:
        self._before = before
        self._after = after
        self._all = [*before, *after]
        self._groups = list(matched_ops(before, after))
        self._whole_s: float | None = None  # the change that shares are of

    def difference(self, logged_change: float | None) -> ProfileDifference:
        """Work out all but the summary."""
        profiles = [len(self._before), len(self._after)]
        if obstacle := self._obstacle():
            return ProfileDifference(verdict="unknown", warnings=[obstacle], profiles=profiles)
        lengths = [each.step.total_s for each in self._all]
        before_s, after_s = self._levels(lengths)
        change_s = after_s - before_s
        noise_s = self._noise_of_a_step(lengths, is_known_to_differ=logged_change is not None)
        found = ProfileDifference(
            verdict="slower" if change_s > noise_s else "faster" if change_s < -noise_s else "same",
            before_s=before_s,
            after_s=after_s,
            noise_s=noise_s,
            logged_change=logged_change,
            is_for_a_step=bool(self._all[0].steps),
            profiles=profiles,
        )
        if logged_change and (found.verdict == "same" or change_s / before_s / logged_change < _LEAST_EXPLAINED):
            found.verdict = "unexplained"
        if found.verdict in ("slower", "faster"):
            self._whole_s = max(change_s, (logged_change or 0) * before_s, key=abs)
        found.parts = [self._change(part, part, [each.step.of(part) for each in self._all]) for part in PARTS]
        changes = [(self._op_change(group), self._is_beyond_noise(_times(group))) for group in self._groups]
        found.came, found.went = (self._only_on_one_side(changes, status, before_s) for status in ("new", "gone"))
        if self._whole_s:
            self._explain(found, [each for each, is_beyond_noise in changes if is_beyond_noise])
        return found

    def _obstacle(self) -> str | None:
        """Say why the profiles cannot be compared, if they cannot."""
        if len(platforms := dict.fromkeys(each.platform.upper() for each in self._all)) > 1:
            return f"They are of different kinds of device: {' and '.join(platforms)}."
        with_steps = [bool(each.steps) for each in self._all]
        if any(with_steps) and not all(with_steps):
            return "Only some of them mark their steps."
        if not any(with_steps) and not self._cover_the_same_work():
            return "They mark no steps, and their ops ran unlike numbers of times, so they may cover other work."
        return None

    def _cover_the_same_work(self) -> bool:
        shared = [group for group in self._groups if all(group) and group[0][0].part != "idle"]
        return 2 * sum(len(set(map(self._calls, group, self._all))) == 1 for group in shared) > len(shared)

    def _explain(self, found: ProfileDifference, changes: list[OpChange]) -> None:
        moved = [
            each
            for each in found.parts
            if (each.share or 0) >= _LEAST_PART and self._is_beyond_noise([p.step.of(each.part) for p in self._all])
        ]
        if not moved:
            found.verdict = "unexplained"
            return
        leading = max(moved, key=lambda each: each.share or 0)
        if leading.part in ("compute", "communication"):
            found.pace = self._common_pace(found.parts[PARTS.index("compute")], leading)
        if found.pace and self._all[0].platform == "cpu" and found.logged_change is None:
            found.verdict = "unexplained"  # other work on the machine does that to unchanged runs
            return
        parts = {each.part for each in moved}
        found.category_changes = _largest([each for each in self._categories() if each.part in parts])
        found.changes = _largest([each for each in changes if each.part in parts])
        if found.verdict == "slower":
            found.cause = leading.part
            found.waiting_for = self._new_straggler(leading)

    def _common_pace(self, compute: Change, leading: Change) -> float | None:
        """Give the factor by which the usual op's time has changed, if the ops are the same and that explains most."""
        ratios = []
        for group in self._groups:
            before_s, after_s = self._levels(_times(group))
            ops = [op for own in group for op in own]
            if ops[0].part == "compute" and max(before_s, after_s) >= _LEAST_SHARE * compute.after_s:
                calls = {self._calls(own, profile) for own, profile in zip(group, self._all, strict=True)}
                if len(calls) > 1 or len(set(map(identity, ops))) > 1 or not before_s:
                    return None
                ratios.append(after_s / before_s)
        if len(ratios) < _SEVERAL_OPS:
            return None
        explained_s = (median(ratios) - 1) * compute.before_s
        return median(ratios) if explained_s / max(compute.change_s, leading.change_s, key=abs) >= _LEAST_PACE else None

    @staticmethod
    def _calls(ops: list[OpTime], profile: Profile) -> float:
        """Count how often some ops run on one device, in a step or else in the whole trace."""
        return round(sum(op.count for op in ops) / len(profile.each_device) / (profile.steps or 1), 1)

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

    def _noise_of_a_step(self, lengths: list[float], is_known_to_differ: bool) -> float:
        """Give the change of a step's length that is too small to believe. Runs are the samples, so steps only add."""
        if is_known_to_differ:
            return self._spread(lengths)
        least = _LEAST_CHANGE if len(self._before) >= ENOUGH_RUNS else USUAL_NOISE[self._all[0].platform]
        errors = self._levels([median(device.step_error_s for device in each.each_device) for each in self._all])
        return max(least * self._levels(lengths)[0], self._spread(lengths), _SIGMAS * math.hypot(*errors))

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


def _largest(changes: list[ChangeT]) -> list[ChangeT]:
    return sorted((each for each in changes if (each.share or 0) >= _LEAST_SHARE), key=lambda c: -(c.share or 0))[
        :_LISTED
    ]
