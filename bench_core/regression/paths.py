"""Add up the likeliest paths through tables of scores, by night and level.

Each night depends on the one before, and NumPy is slow for so few values at a time. So the tables of many series are
laid side by side, and go through their nights together. Each comes out exactly as it would alone.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bench_core.regression.likelihood import Floats


class Paths(NamedTuple):
    """The likeliest paths through one table."""

    totals: Floats  # each of its scores, with the best path that leads there added
    tops: Floats  # the best total of each night


def likeliest_paths(tables: Sequence[Floats], jump_cost: float, switch_cost: float = 0) -> list[Paths]:
    """Find the paths through each table of scores by night, mode and level. All have one mode, or all have two.

    From one night to the next a path stays, or switches to the other mode of its level, or jumps to any state.
    """
    if not tables:
        return []
    widths = np.array([table.shape[2] for table in tables])
    edges = list(accumulate(widths.tolist(), initial=0))
    starts = np.array(edges[:-1])
    modes = tables[0].shape[1]
    totals = np.zeros((max(map(len, tables)), modes, edges[-1]))
    places = [(slice(len(table)), slice(None), slice(*own)) for table, own in zip(tables, pairwise(edges), strict=True)]
    for table, place in zip(tables, places, strict=True):
        totals[place] = table
    tops = np.empty((len(totals), len(tables)))
    reached: Floats | float = 0.0
    for own, top in zip(totals, tops, strict=True):
        own += reached
        np.maximum.reduceat(own[0] if modes == 1 else np.maximum(own[0], own[1]), starts, out=top)
        reached = np.maximum(own, (top - jump_cost).repeat(widths))
        if modes == 2:
            np.maximum(reached, own[::-1] - switch_cost, out=reached)
    return [Paths(totals[place], tops[place[0], index]) for index, place in enumerate(places)]
