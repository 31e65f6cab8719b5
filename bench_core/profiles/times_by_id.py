"""Find when something happened from an id that two events share, such as a kernel and its launch."""

from array import array
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bench_core.profiles.timeline import Times


class TimesById:
    """Millions of ids, each with a time. Add all of them before asking for any."""

    def __init__(self) -> None:
        self._ids = array("q")
        self._times = array("d")

    def add(self, its_id: int, time: float) -> None:
        """Add one."""
        self._ids.append(its_id)
        self._times.append(time)

    def extend(self, ids: NDArray[np.int64], times: Times) -> None:
        """Add many."""
        self._ids.frombytes(ids.tobytes())
        self._times.frombytes(times.tobytes())

    def times_of(self, wanted: NDArray[np.int64]) -> Times:
        """Give the time of each id, or NaN if it has none."""
        if not self._ids:
            return np.full(len(wanted), np.nan)
        ids, times = self._in_order
        at = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
        return np.where(ids[at] == wanted, times[at], np.nan)

    @cached_property
    def _in_order(self) -> tuple[NDArray[np.int64], Times]:
        order = np.argsort(self._ids, kind="stable")
        return np.asarray(self._ids)[order], np.asarray(self._times)[order]
