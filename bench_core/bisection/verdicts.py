"""What runs show that are simply good or bad: they fail or pass, or have the usual loss or another."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bench_core.bisection.search import Belief, Decision, confirmed, decide
from bench_core.regression.likelihood import Floats

# The share of runs that look bad, on each side of the culprit, with the probability of each share.
_BEFORE = {0.03: 0.97, 0.2: 0.03}
_AFTER = {0.98: 0.5, 0.75: 0.25, 0.45: 0.25}
_NO_CHANGE = 0.7  # most of it for a fault that comes at random, whatever the candidate
_AT_RANDOM = 0.8


def search_verdicts(
    last: int, runs: Sequence[tuple[int, bool]], broken: Mapping[int, int], slots: int = 1, runs_of_an_end: int = 1
) -> Decision:
    """Decide from runs that are each a position, and whether it looked bad, oldest first.

    A fault may show in only some runs, and a good candidate may fail by chance.
    """
    ordered = sorted(runs)
    positions = [position for position, _ in ordered]
    looks_bad = np.array([is_bad for _, is_bad in ordered], bool)

    def sums(share: float) -> Floats:
        """The log-likelihood of the first runs, for each count of them, if this share of such runs looks bad."""
        return np.append(0, np.cumsum(np.log(np.where(looks_bad, share, 1 - share))))

    as_good = [(sums(share), prior) for share, prior in _BEFORE.items()]
    as_bad = [(sums(share), prior) for share, prior in _AFTER.items()]
    weights = sum(one * other * np.exp(good + bad[-1] - bad) for good, one in as_good for bad, other in as_bad)
    steadily = sum(prior * math.exp(each[-1]) for each, prior in (*as_good, *as_bad)) / 2
    at_any_rate = 1 / ((len(runs) + 1) * math.comb(len(runs), int(looks_bad.sum())))
    alike = (1 - _AT_RANDOM) * steadily + _AT_RANDOM * at_any_rate
    belief = Belief.of(positions, last, np.log((1 - _NO_CHANGE) * weights), math.log(_NO_CHANGE * alike))
    decision = decide(belief, positions, broken, slots, runs_of_an_end)
    return confirmed(decision, runs) if decision.has_a_range else decision
