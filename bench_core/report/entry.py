"""An entry of the report: one training of one cell, with all that its tables and charts say of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bench_core.cell import Cell
from bench_core.incidents.cell_states import CellState, why_unsound
from bench_core.incidents.comparison import Estimate
from bench_core.incidents.series import Series
from bench_core.rows import ResultRow


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """Every cell has one at least, also one that has never given a figure."""

    index: int  # its place among the entries, by which the page's sections name it
    cell: Cell
    training: str
    states: list[CellState]
    series: Series | None  # the baseline of its latest step time
    estimate: Estimate | None  # of that series today
    result: ResultRow | None  # of its latest run. It has the columns of a series, and those of `details.FIGURES`

    @property
    def is_sound(self) -> bool:
        """Whether it has a figure that stands for a sound run today."""
        return self.result is not None and not why_unsound(self.states)

    def is_in(self, state: str) -> bool:
        """Say whether it has the state of this name."""
        return any(each.name == state for each in self.states)


def rounded(value: float | None) -> float | None:
    """Round to five significant digits, to keep the page small."""
    return None if value is None else float(f"{value:.5g}")


def as_words(numbers: Sequence[float | None], form: str) -> str:
    """Write numbers with spaces between them, which is far faster than rounding each for JSON. Unknown is `nan`."""
    return " ".join([form] * len(numbers)) % tuple([math.nan if each is None else each for each in numbers])
