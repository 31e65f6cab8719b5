"""Put the legs of a bisection into its answer, and into words."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from bench_core.bisection.legs import Leg
from bench_core.bisection.record import Answer, Bisection
from bench_core.bisection.slowdown import time_at

_SHOWN_SHARE = 0.8  # of the slowdown. Where a culprit explains less, the answer says so
_MOST_LISTED = 5


def answer_of(bisection: Bisection, legs: Sequence[Leg], stopped_because: str | None) -> Answer:
    """Answer from the leg that tells most. Without `stopped_because`, one with runs to make is still running."""
    leg = _most_telling(legs)
    decision = leg.judgement.decision
    candidates = [leg.lineup.candidates[position] for position in decision.in_doubt]
    answer = Answer(
        id=bisection.id,
        cell=bisection.cell,
        incident=bisection.incident,
        kind=leg.judgement.kind,
        status="narrowed",
        over=leg.lineup.over,
        candidates=[each.name for each in candidates],
        confidence=decision.confidence and math.floor(min(decision.confidence, 0.9999) * 1e4) / 1e4,
        probes=[probe for each in legs for probe in _probes(each)],
    )
    images = next((each for each in legs if each.lineup.over == "image" and each.has_a_range), None)
    if images and len(in_doubt := images.judgement.decision.in_doubt) == 1:
        answer.first_bad_image = images.lineup.candidates[in_doubt[0]].image
    if decision.why == "found":
        answer.status = "found"
        answer.culprit, answer.subject, answer.link = candidates[0].name, candidates[0].subject, candidates[0].link
    elif decision.why in ("same", "too_noisy", "good_end_broken", "bad_end_broken"):
        answer.status = "not_reproduced"
    elif leg.lineup.site:
        answer.link = leg.lineup.site.between(leg.lineup.candidates[decision.in_doubt[0] - 1].name, candidates[-1].name)
    if leg.has_a_range and leg.judgement.kind == "slowdown":
        answer.change_pct = _change_pct(leg, decision.in_doubt[0] - 1, decision.in_doubt[-1])
    answer.summary = _summary(bisection, leg)
    answer.notes = [*_details(leg), *(_summary(bisection, each) for each in legs if each is not leg)]
    if legs[-1].judgement.decision.to_run:
        answer.status = "narrowed" if stopped_because else "running"
        answer.notes += filter(None, [stopped_because])
    return answer


def _most_telling(legs: Sequence[Leg]) -> Leg:
    """The last, unless its ends did not differ. An image may be bad for what else it holds than the source."""
    if legs[-1].judgement.decision.to_run:
        return legs[-1]
    ended_in = (("found", "broken", "several_changes"), ("same",))
    return next((each for whys in ended_in for each in legs[::-1] if each.judgement.decision.why in whys), legs[-1])


def _summary(bisection: Bisection, leg: Leg) -> str:
    decision = leg.judgement.decision
    noun = leg.lineup.noun
    good, bad = (leg.lineup.candidates[end].short_name for end in (0, -1))
    if decision.why == "found":
        culprit = leg.lineup.candidates[decision.in_doubt[0]]
        subject = f' "{culprit.subject}"' if culprit.subject else ""
        return f"The first bad {noun} is {culprit.short_name}{subject}, with a confidence of {_percent(leg)}."
    if decision.why in ("broken", "searching"):
        first, last = (leg.lineup.candidates[decision.in_doubt[end]].short_name for end in (0, -1))
        among = f"one of {len(decision.in_doubt):,}, from {first} to {last}" if first != last else f"probably {first}"
        sure = f", with a confidence of {_percent(leg)}" if decision.confidence else ""
        return f"The first bad {noun} is {among}{sure}."
    if decision.why == "same":
        return _why_the_same(bisection, leg, f"{noun}, {good},", f"{noun}, {bad},")
    if decision.why == "several_changes":
        return f"No one {noun} from {good} to {bad} explains a third of the slowdown, which comes in several parts."
    if decision.why == "too_noisy":
        return f"Whether the {noun}s {good} and {bad} differ is unknown: their runs vary too much to tell."
    if decision.why == "ends":
        return f"It is not known yet whether the {noun}s {good} and {bad} differ today."
    side, position = ("good", 0) if decision.why == "good_end_broken" else ("bad", leg.lineup.last)
    name = leg.lineup.candidates[position].short_name
    return f"The cause is unknown, since the {side} {noun}, {name}, cannot be measured. {_why_broken(leg, position)}"


def _why_the_same(bisection: Bisection, leg: Leg, good: str, bad: str) -> str:
    judgement = leg.judgement
    levels = bisection.symptom.levels
    not_there = (
        "so the cause is not in the code"
        if leg.lineup.over != "image"
        else "so the cause is not in the code or the image"
    )
    if judgement.kind != "slowdown":
        looks_bad = list(judgement.looks_bad.values())
        if 2 * sum(looks_bad) > len(looks_bad):
            what = "fails in the same way" if judgement.kind == "failure" else "has another loss too"
            return f"The good {good} {what} today, {not_there}."
        what = "does not fail" if judgement.kind == "failure" else "has the usual loss"
        return f"The bad {bad} {what} today, so there is nothing to bisect."
    good_s, bad_s = (time_at(judgement.times, end) for end in (0, leg.lineup.last))
    times = f"{good_s:.4g} s a step, and the bad one {bad_s:.4g} s"
    if not levels.good_s or not levels.bad_s:
        return f"The good {good} is no faster today than the bad one, {not_there}. It takes {times}."
    if good_s > math.sqrt(levels.good_s * levels.bad_s):
        return f"The good {good} is slow today too, {not_there}. It took {levels.good_s:.4g} s, and now takes {times}."
    return f"The bad {bad} is not slow today: it took {levels.bad_s:.4g} s a step, and now takes {bad_s:.4g} s."


def _details(leg: Leg) -> Iterator[str]:
    decision = leg.judgement.decision
    if not leg.has_a_range:
        return
    before, after = decision.in_doubt[0] - 1, decision.in_doubt[-1]
    if decision.why == "broken":
        for position in decision.in_doubt[:-1][:_MOST_LISTED]:
            yield f"{leg.lineup.candidates[position].short_name} cannot be measured. {_why_broken(leg, position)}"
        for each in (leg.lineup.candidates[position] for position in decision.in_doubt[:_MOST_LISTED]):
            if each.subject:
                yield f'In doubt: {each.short_name} "{each.subject}"'
    if leg.judgement.kind == "slowdown":
        own, whole = _change_pct(leg, before, after), _change_pct(leg, 0, leg.lineup.last)
        times = " to ".join(f"{time_at(leg.judgement.times, each):.4g} s" for each in (before, after))
        rest = f" The ends differ by {whole:.1f}%." if own < _SHOWN_SHARE * whole else ""
        yield f"With it, a step goes from {times}: {own:+.1f}%.{rest}"
    elif leg.judgement.kind == "numerics":
        losses = {each.position: leg.judgement.values.get(each.run_id) for each in leg.judgement.probes}
        if None not in (losses[before], losses[after]):
            yield f"With it, the loss goes from {losses[before]:.5g} to {losses[after]:.5g}."
    elif failed := [each.failure for each in leg.judgement.probes if each.position == after and each.failure]:
        yield f"With it, the run fails in {failed[-1].stage}, as {failed[-1].name}. {failed[-1].message}"


def _why_broken(leg: Leg, position: int) -> str:
    if position in leg.missing:
        return leg.missing[position]
    probe = next(each for each in reversed(leg.judgement.probes) if each.position == position)
    if failure := probe.failure:
        otherwise = "otherwise, " if leg.judgement.kind == "failure" else ""
        return f"Its run {probe.run_id} failed {otherwise}in {failure.stage}, as {failure.name}. {failure.message}"
    what = "step time" if leg.judgement.kind == "slowdown" else "loss that ends at the usual step"
    return f"Its run {probe.run_id} gave no {what} for this training."


def _change_pct(leg: Leg, before: int, after: int) -> float:
    return 100 * (time_at(leg.judgement.times, after) / time_at(leg.judgement.times, before) - 1)


def _percent(leg: Leg) -> str:
    return f"{math.floor(min(leg.judgement.decision.confidence or 0, 0.999) * 1000) / 10:g}%"


def _probes(leg: Leg) -> Iterator[dict[str, Any]]:
    judgement = leg.judgement
    in_doubt = judgement.decision.in_doubt
    for probe in judgement.probes:
        side = None
        if in_doubt and judgement.decision.why in ("found", "broken", "searching"):
            side = "good" if probe.position < in_doubt[0] else "bad" if probe.position >= in_doubt[-1] else None
        value = judgement.values.get(probe.run_id)
        yield {
            "run_id": probe.run_id,
            "over": leg.lineup.over,
            "candidate": leg.lineup.candidates[probe.position].name,
            "position": probe.position,
            "side": "broken" if judgement.is_broken(probe) else side,
            "step_time_s": value if judgement.kind == "slowdown" else None,
            "loss": value if judgement.kind == "numerics" else None,
            "failure": probe.failure and probe.failure.name,
        }
