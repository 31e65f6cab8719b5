"""Say in words what a leg of a bisection has come to."""

import math
from collections.abc import Iterator

from bench_core.bisection.failures import UNMET
from bench_core.bisection.legs import Leg
from bench_core.bisection.levels import Levels
from bench_core.config.project_file import LOCAL_IMAGE

_ALIKE_SHARE = 0.2  # by which a culprit's change may differ from the whole, and need no remark
_MOST_LISTED = 5


def summary(leg: Leg, levels: Levels) -> str:
    """Give the answer in a sentence or two. `levels` are the history's."""
    decision = leg.decision
    noun = leg.lineup.noun
    good, bad = _ends(leg)
    if decision.why == "found":
        culprit = leg.lineup.candidates[decision.in_doubt[0]]
        subject = f' "{culprit.subject}"' if culprit.subject else ""
        return f"The first bad {noun} is {culprit.short_name}{subject}{_confidence(leg)}."
    if decision.why in ("broken", "searching"):
        first, last = (leg.lineup.candidates[decision.in_doubt[end]].short_name for end in (0, -1))
        among = f"one of {len(decision.in_doubt):,}, from {first} to {last}" if first != last else f"probably {first}"
        return f"The first bad {noun} is {among}{_confidence(leg)}."
    if decision.why == "same":
        return _of_like_times(leg, levels) if leg.judgement.kind == "slowdown" else _of_like_verdicts(leg)
    if decision.why == "several_changes":
        return f"No one {noun} from {good} to {bad} explains a third of the change, which comes in several parts."
    if decision.why == "too_noisy":
        return f"Whether the {noun}s {good} and {bad} differ is unknown: their runs vary too much to tell."
    if decision.why == "ends":
        return f"It is not known yet whether the {noun}s {good} and {bad} differ today."
    return f"The cause is unknown. {_of_a_broken_end(leg)}"


def aside(leg: Leg, levels: Levels) -> str:
    """Tell of a leg that is not the answer."""
    if leg.decision.why in ("good_end_broken", "bad_end_broken"):
        return _of_a_broken_end(leg)
    if leg.decision.why != "same":
        return summary(leg, levels)
    good, bad = _ends(leg)
    if leg.lineup.over == "image":
        return f"The images {good} and {bad} are alike today."
    where = " in one image" if leg.lineup.candidates[0].image == leg.lineup.candidates[-1].image != LOCAL_IMAGE else ""
    return f"The {leg.lineup.noun}s {good} and {bad} are alike{where} today, so they hold no culprit{_unless(leg)}."


def details(leg: Leg) -> Iterator[str]:
    """Say what the culprit does, and why a range is no smaller."""
    decision, judgement = leg.decision, leg.judgement
    if judgement.outdated:
        yield f"A candidate's step time moved meanwhile, so {len(judgement.outdated)} earlier runs do not count."
    if not decision.has_a_range:
        return
    before, after = decision.in_doubt[0] - 1, decision.in_doubt[-1]
    if decision.why == "broken":
        for position in decision.in_doubt[:-1][:_MOST_LISTED]:
            yield f"{leg.lineup.candidates[position].short_name} cannot be measured. {_why_broken(leg, position)}"
        for each in (leg.lineup.candidates[position] for position in decision.in_doubt[:_MOST_LISTED]):
            if each.subject:
                yield f'In doubt: {each.short_name} "{each.subject}"'
    if judgement.kind == "slowdown":
        own, whole = change_pct(leg, before, after), change_pct(leg, 0, leg.lineup.last)
        step = "a step" if judgement.training in (None, "main") else f"a step of {judgement.training}"
        ratio = judgement.work_ratio_at(after) / judgement.work_ratio_at(before)
        work = "" if ratio == 1 else f" for a token, since a step has {ratio:.4g} times as many"
        rest = f" The ends differ by {whole:.1f}%." if abs(own - whole) > _ALIKE_SHARE * whole else ""
        yield f"With it, {step} goes from {_seconds(leg, before)} to {_seconds(leg, after)}: {own:+.1f}%{work}.{rest}"
    elif judgement.kind == "numerics":
        old, new, good, bad = map(judgement.value_at, (before, after, 0, leg.lineup.last))
        is_all = abs((new - old) - (bad - good)) <= _ALIKE_SHARE * abs(bad - good)
        rest = "" if is_all else f" The ends have {good:.5g} and {bad:.5g}."
        yield f"With it, the loss goes from {old:.5g} to {new:.5g}.{rest}"
    else:
        failure = next(p.failure for p in judgement.probes if p.position == after and judgement.looks_bad.get(p.run_id))
        assert failure
        how = "misses its `expect`" if failure.name == UNMET else f"fails in {failure.stage}, as {failure.name}"
        yield f"With it, the run {how}. {failure.message}"


def change_pct(leg: Leg, before: int, after: int) -> float:
    """Give how much longer the same work takes at one position than at another."""
    return 100 * (leg.judgement.value_at(after) / leg.judgement.value_at(before) - 1)


def _of_like_verdicts(leg: Leg) -> str:
    good, bad = _ends(leg)
    is_a_failure = leg.judgement.kind == "failure"
    looks_bad = list(leg.judgement.looks_bad.values())
    if min(sum(looks_bad), looks_bad.count(False)) > 1:
        return f"It comes and goes today, at the good {leg.lineup.noun}, {good}, as at the bad one, {bad}."
    if 2 * sum(looks_bad) > len(looks_bad):
        what = "fails in the same way" if is_a_failure else "has another loss too"
        return f"The good {leg.lineup.noun}, {good}, {what} today, so {_not_in_the_code(leg)}."
    what = "does not fail" if is_a_failure else "has the usual loss"
    return f"The bad {leg.lineup.noun}, {bad}, {what} today, so there is nothing to bisect{_unless(leg)}."


def _of_like_times(leg: Leg, levels: Levels) -> str:
    noun, last = leg.lineup.noun, leg.lineup.last
    good, bad = _ends(leg)
    gap_pct = change_pct(leg, 0, last)
    times = f"The good one takes {_seconds(leg, 0)} a step, and the bad one {_seconds(leg, last)}"
    if not levels.good_s or not levels.bad_s:
        if gap_pct < -100 * levels.smallest:
            return f"The bad {noun}, {bad}, is faster today than the good one, {good}. {times}. Are they swapped?"
        return (
            f"The {noun}s {good} and {bad} are alike today. {times}. "
            f"If the good one used to be faster, {_not_in_the_code(leg)}."
        )
    if leg.judgement.value_at(0) < math.sqrt(levels.good_s * levels.bad_s):
        return f"The bad {noun}, {bad}, is not slow today{_unless(leg)}. It took {levels.bad_s:.4g} s. {times}."
    most = "most of " if gap_pct > 100 * levels.smallest else ""
    rest = f": {gap_pct:+.1f}%, which --good and --bad would bisect" if most else ""
    verdict = f"The good {noun}, {good}, is slow today too, so {most}{_not_in_the_code(leg)}."
    return f"{verdict} It took {levels.good_s:.4g} s. {times}{rest}."


def _not_in_the_code(leg: Leg) -> str:
    return f"the cause is not in the code{' or the image' if leg.lineup.over == 'image' else ''}{_unless(leg)}"


def _unless(leg: Leg) -> str:
    return f", unless {leg.doubt}" if leg.doubt else ""


def _of_a_broken_end(leg: Leg) -> str:
    side, position = ("good", 0) if leg.decision.why == "good_end_broken" else ("bad", leg.lineup.last)
    name = leg.lineup.candidates[position].short_name
    return f"The {side} {leg.lineup.noun}, {name}, cannot be measured. {_why_broken(leg, position)}"


def _why_broken(leg: Leg, position: int) -> str:
    if position in leg.missing:
        return leg.missing[position]
    probe = next(each for each in reversed(leg.judgement.probes) if each.position == position)
    if failure := probe.failure:
        otherwise = "otherwise, " if leg.judgement.kind == "failure" else ""
        return f"Its run {probe.run_id} failed {otherwise}in {failure.stage}, as {failure.name}. {failure.message}"
    what = "step time" if leg.judgement.kind == "slowdown" else "loss that ends at the usual step"
    return f"Its run {probe.run_id} gave no {what} for this training."


def _ends(leg: Leg) -> tuple[str, str]:
    return leg.lineup.candidates[0].short_name, leg.lineup.candidates[-1].short_name


def _seconds(leg: Leg, position: int) -> str:
    """Give a candidate's step time as it was logged."""
    return f"{leg.judgement.value_at(position) * leg.judgement.work_ratio_at(position):.4g} s"


def _confidence(leg: Leg) -> str:
    if not leg.decision.confidence:
        return ""
    return f", with a confidence of {math.floor(min(leg.decision.confidence, 0.999) * 1000) / 10:g}%"
