"""Settle a slowdown that has come back after a few good nights, as when a change is reverted and landed again.

So few nights look like strays beside the later ones, so the step that ends them would stay in doubt for ever.
"""

from bench_core.regression.likelihood import Split
from bench_core.regression.staircase import BRIEF_NIGHTS, Staircase

_NIGHTS_BACK = 3  # at the slow level, before it counts as a relapse


def with_relapses_settled(fit: Staircase, certain: float) -> Staircase:
    """Give each relapse the evidence of the recovery before it. If that is below `certain`, drop both."""
    last = 2
    while last < len(fit.splits):
        if not _is_a_doubted_relapse(fit, last, certain):
            last += 1
            continue
        splits, levels = list(fit.splits), list(fit.levels)
        recovery, relapse = splits[last - 1 : last + 1]
        if recovery.evidence >= certain:
            splits[last] = Split(relapse.at, recovery.evidence, recovery.doubt)
        else:
            del splits[last - 1 : last + 1], levels[last - 1 : last + 1]
        fit = fit._replace(splits=splits, levels=levels)
    return fit


def _is_a_doubted_relapse(fit: Staircase, last: int, certain: float) -> bool:
    slowdown, recovery, relapse = fit.splits[last - 2 : last + 1]
    usual, slow, recovered, again = fit.levels[last - 2 : last + 2]
    end = fit.splits[last + 1].at if last + 1 < len(fit.splits) else len(fit.trend)
    if slowdown.evidence < certain or relapse.evidence >= certain:
        return False
    if relapse.at - recovery.at > BRIEF_NIGHTS or end - relapse.at < _NIGHTS_BACK:
        return False
    return abs(again - slow) < min(slow - usual, slow - recovered) / 2
