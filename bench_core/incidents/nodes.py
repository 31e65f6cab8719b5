"""Find the node that a series' slow runs share and its good ones lack."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import comb
from typing import NamedTuple

from bench_core.rows import SeriesRun

_MOST_CHANCE = 0.05
_STAYS = 3  # nights
_MOST_NODES = 4  # that came together, to be named together


class SharedNode(NamedTuple):
    """A node that is suspected of a slowdown, or a few that cannot be told apart."""

    names: list[str]
    slow_nights: int
    good_nights: int
    placement_varies: bool  # else the node came when all else that changed did, and proves less

    @property
    def evidence(self) -> str:
        """The reason for suspecting it, as a sentence."""
        which = f"the node {self.names[0]}" if len(self.names) == 1 else f"the nodes {', '.join(self.names)}"
        return (
            f"The slow runs of {self.slow_nights} nights used {which}, and the good ones of {self.good_nights} did not."
        )


def shared_node(
    good: Sequence[SeriesRun], slow: Sequence[SeriesRun], nodes_of: Mapping[str, Sequence[str]]
) -> SharedNode | None:
    """Find it, unless chance would often give one. Runs of one night count once, and unknown nodes not at all."""
    good_nights, slow_nights = (_by_night(runs, nodes_of) for runs in (good, slow))
    if len(slow_nights) < 2 or not good_nights:
        return None
    in_all_slow = set.intersection(*({*nodes_of[run["run_id"]]} for run in slow if nodes_of.get(run["run_id"])))
    names = sorted(in_all_slow.difference(*good_nights.values()))
    if not 1 <= len(names) <= _MOST_NODES:
        return None
    # Any node that came and went could have fallen on just the slow nights. Those that always came together are one.
    nights = [*good_nights.values(), *slow_nights.values()]
    uses = Counter(name for night in nights for name in night)
    patterns = {tuple(name in night for night in nights) for name, count in uses.items() if 1 < count < len(nights)}
    if len(patterns) / comb(len(nights), len(slow_nights)) > _MOST_CHANCE:
        return None
    comes_and_goes = max(good_nights) > min(slow_nights)  # a good night follows a slow one
    if not comes_and_goes and _turnover(nights, len(slow_nights)) > _MOST_CHANCE:
        return None
    moves = sum(earlier != later for earlier, later in pairwise(good_nights.values()))
    return SharedNode(names, len(slow_nights), len(good_nights), comes_and_goes or 2 * moves > len(good_nights))


def _turnover(nights: Sequence[frozenset[str]], slow: int) -> float:
    """Give the share of the good nights on which a new node came and stayed, as the suspected one did."""
    good = len(nights) - slow
    stays = min(slow, _STAYS)
    arrivals = sum(
        bool(frozenset.intersection(*nights[at : at + stays]).difference(*nights[:at])) for at in range(2, good)
    )
    return arrivals / good


def _by_night(runs: Sequence[SeriesRun], nodes_of: Mapping[str, Sequence[str]]) -> dict[str, frozenset[str]]:
    nights: dict[str, frozenset[str]] = {}
    for run in sorted(runs, key=lambda run: run["night"]):
        if nodes := nodes_of.get(run["run_id"]):
            nights[run["night"]] = nights.get(run["night"], frozenset()).union(nodes)
    return nights
