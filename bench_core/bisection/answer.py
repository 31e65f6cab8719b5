"""Put the legs of a bisection into its answer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from bench_core.bisection.legs import Leg
from bench_core.bisection.record import Answer, Bisection
from bench_core.bisection.sentences import aside, change_pct, details, summary


def answer_of(bisection: Bisection, legs: Sequence[Leg], stopped_because: str | None) -> Answer:
    """Answer from the leg that tells most. Without `stopped_because`, one with runs to make is still running."""
    leg = _most_telling(legs)
    decision = leg.decision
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
    images = next((each for each in legs if each.lineup.over == "image" and each.decision.has_a_range), None)
    if images and len(in_doubt := images.decision.in_doubt) == 1:
        answer.first_bad_image = images.lineup.candidates[in_doubt[0]].image
    if decision.why == "found":
        answer.status = "found"
        answer.culprit, answer.subject, answer.link = candidates[0].name, candidates[0].subject, candidates[0].link
    elif decision.why in ("same", "too_noisy", "good_end_broken", "bad_end_broken"):
        answer.status = "not_reproduced"
    elif leg.lineup.site:
        answer.link = leg.lineup.site.between(leg.lineup.candidates[decision.in_doubt[0] - 1].name, candidates[-1].name)
    if leg.decision.has_a_range and leg.judgement.kind == "slowdown":
        answer.change_pct = change_pct(leg, decision.in_doubt[0] - 1, decision.in_doubt[-1])
    answer.summary = summary(leg, bisection.symptom.levels)
    answer.notes = [*details(leg), *(aside(each, bisection.symptom.levels) for each in legs if each is not leg)]
    if answer.status == "not_reproduced":
        answer.notes.append(f"`bench bisect {bisection.id} --afresh` tries it again.")
    if legs[-1].decision.to_run:
        answer.status = "narrowed" if stopped_because else "running"
        answer.notes += filter(None, [stopped_because])
    return answer


def _most_telling(legs: Sequence[Leg]) -> Leg:
    """The last, unless its ends did not differ. An image may be bad for what else it holds than the source."""
    if legs[-1].decision.to_run:
        return legs[-1]
    ended_in = (("found", "broken", "several_changes"), ("same",))
    return next((each for whys in ended_in for each in legs[::-1] if each.decision.why in whys), legs[-1])


def _probes(leg: Leg) -> Iterator[dict[str, Any]]:
    judgement = leg.judgement
    in_doubt = leg.decision.in_doubt
    for probe in judgement.probes:
        side = None
        if leg.decision.confidence and in_doubt and probe.run_id not in judgement.outdated:
            side = "good" if probe.position < in_doubt[0] else "bad" if probe.position >= in_doubt[-1] else None
        value = judgement.values.get(probe.run_id)
        ratio = judgement.work_ratios.get(probe.run_id)
        yield {
            "run_id": probe.run_id,
            "over": leg.lineup.over,
            "candidate": leg.lineup.candidates[probe.position].name,
            "position": probe.position,
            "side": "broken" if judgement.is_broken(probe) else side,
            "step_time_s": value * ratio if value and ratio else None,
            "work_ratio": ratio,
            "loss": value if judgement.kind == "numerics" else None,
            "failure": probe.failure and probe.failure.name,
        }
