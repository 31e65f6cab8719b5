"""Follow the progress bars of many hosts at once, for as long as each frame is a drawing of the same or the next step.

This is `Bar.draw` for that case alone.
"""

import numpy as np

from bench_core.logs.bulk.bar_layouts import ELAPSED, RATE, TOTAL, FrameKind
from bench_core.logs.bulk.figures import NUMBER, Indices, Mask, seconds_of
from bench_core.logs.bulk.span import Span, by_stream
from bench_core.logs.formats.huggingface.bars import REFRESH_S, Frame, Pace, fits_clock, is_too_soon, unsmoothed

_REMEMBERED = 3  # the frames of a `Pace`


class Frames:
    """The frames of a span, sorted by stream. Each stream's first are those that its bar remembers, in row -1."""

    def __init__(self, span: Span, rows: Indices, paces: list[Pace]) -> None:
        self._paces = paces
        remembered = np.array([(pace.rate_changed, pace.update, pace.frame) for pace in paces], float).reshape(-1, 4)
        stream = np.append(np.arange(len(paces)).repeat(_REMEMBERED), span.stream[rows])
        order = by_stream(stream)
        self.stream = stream[order]
        self.row = np.append(np.full(len(remembered), -1), rows)[order]
        is_per_second = np.isin(span.kind[rows], _kinds_per_second(span))
        rate = span.figure(RATE)[rows]
        step_s = np.divide(1, rate, out=rate, where=is_per_second & (rate > 0))
        shown = (span.figure(NUMBER)[rows], span.figure(TOTAL)[rows], seconds_of(span.figure(ELAPSED)[rows]), step_s)
        self.done, self._total, self._elapsed_s, self._step_s = (
            np.append(before, now)[order] for before, now in zip(remembered.T, shown, strict=True)
        )
        self._starts = np.searchsorted(self.stream, np.arange(len(paces)))
        self._is_drawn = self.row >= 0
        self._advance = np.diff(self.done, prepend=0)
        self.is_update = self._is_drawn & (self._advance > 0)
        self._is_new_rate = self._is_drawn & (np.diff(self._step_s, prepend=0) != 0)
        self._rate_changed = _latest(self._is_new_rate, self._starts)
        self._update = _latest(self.is_update, self._starts + 1)
        self.updates = np.flatnonzero(self.is_update)
        self._time_updates()

    def _time_updates(self) -> None:
        now, before = self.updates, self._update[self.updates - 1]
        self._weight = np.array([pace.weight for pace in self._paces])[self.stream[now]]
        seconds = unsmoothed(self._step_s[now], self._weight, self._step_s[before], self._weight)
        self._fits = (seconds > 0) & fits_clock(seconds, self._elapsed_s[now] - self._elapsed_s[before])
        self.seconds = np.where(self._fits, seconds, self._step_s[now])  # of each of `updates`

    def are_regular(self) -> bool:
        """Whether each frame goes on with its bar by at most a step, and each new step has a time."""
        goes_on = (np.diff(self._total, prepend=0) == 0) & (np.diff(self._elapsed_s, prepend=0) >= 0)
        is_regular = goes_on & (self._advance >= 0) & (self._advance <= 1) & (self._step_s >= REFRESH_S)
        if not is_regular[self._is_drawn].all() or (~self._fits & (self._weight != 1)).any():
            return False
        now = np.flatnonzero(self.is_update & ~self._is_new_rate)
        since = self._rate_changed[now]
        implied_s = (self.done[now] - self.done[since]) * self._step_s[now]
        return not is_too_soon(implied_s, self._elapsed_s[now] - self._elapsed_s[since]).any()

    def after(self, stream: Indices, rows: Indices) -> Indices:
        """For rows of these streams, the next frame. If a stream has none, that is another's, or past the end."""
        size = max(self.row.max(), rows.max(initial=0)) + 2
        after: Indices = np.searchsorted(self.stream * size + self.row, stream * size + rows, side="right")
        return after

    def last_paces(self) -> list[Pace]:
        """What each bar remembers after the span."""
        lasts = np.append(self._starts[1:], len(self.row)) - 1
        remembered = (self._frames(at) for at in (self._rate_changed[lasts], self._update[lasts], lasts))
        return list(map(Pace, *remembered, [pace.weight for pace in self._paces]))

    def _frames(self, at: Indices) -> list[Frame]:
        whole = (column[at].astype(np.intp).tolist() for column in (self.done, self._total, self._elapsed_s))
        return list(map(Frame, *whole, self._step_s[at].tolist()))


def _kinds_per_second(span: Span) -> list[int]:
    return [index for index, kind in span.kinds.items() if isinstance(kind, FrameKind) and kind.is_per_second]


def _latest(is_such: Mask, remembered: Indices) -> Indices:
    """For each frame, the latest up to it that is such, or else the one that its bar remembers as such."""
    at = np.where(is_such, np.arange(len(is_such)), 0)
    at[remembered] = remembered
    return np.maximum.accumulate(at)
