"""Step times from tqdm's progress bars, which are all the time that the Trainer prints by default."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from bench_core.logs.fields import positive
from bench_core.logs.model import Step

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Seconds = TypeVar("Seconds", float, "NDArray[np.float64]")

FRAME = re.compile(
    r"\| *(?P<done>\d{1,12})/(?P<total>\d{1,12}) \[(?:(?P<hours>\d{1,5}):)?(?P<minutes>\d\d):(?P<seconds>\d\d)"
    r"<[\d:?]{1,16}, {1,3}(?P<rate>[\d.?]{1,16})(?P<unit>it/s|s/it)\]",
    re.ASCII,
)
_NAME = re.compile(r"([^\W\d_]{1,40})[^|\[\]]{0,100}: {1,3}\d{1,3}%\|[^|]*$")
_NOT_A_NAME = re.compile(r"\[[^\[\]]{0,400}\]|\([^()]{0,200}\)|\d{4}-\d\d-\d\dT[\d:.]{8,18}Z?")
_TRAINING_NAMES = ("Train", "Training")
_WIDEST = 1000
_MOST_OPEN = 20
_MOST_HELD = 200_000
_SMOOTHING = 0.3  # tqdm's weight of the newest update
REFRESH_S = 0.1  # it updates no more often
_RATE_ERROR = 0.03  # of an update's time, from rates with two decimals


class Frame(NamedTuple):
    """One drawing of a bar."""

    done: int
    total: int
    elapsed_s: int
    step_s: float | None  # a moving mean, except in the last drawing


class Pace(NamedTuple):
    """All that a bar remembers while each of its updates is one step."""

    rate_changed: Frame  # the first with its present rate
    update: Frame  # the latest that changed its moving mean
    frame: Frame  # the latest
    weight: float  # tqdm's moving mean of the steps in an update, which such updates no longer move


def unsmoothed(step_s: Seconds, weight: Seconds, step_s_before: Seconds, weight_before: Seconds) -> Seconds:
    """The time of an update, from the bar's moving means of the time and of the steps, after it and before."""
    return (step_s * weight - step_s_before * ((1 - _SMOOTHING) * weight_before)) / _SMOOTHING


def fits_clock(seconds: Seconds, elapsed_s: Seconds) -> Any:
    """Whether an update's time is what the bar's clock shows, to within the rounding of both. It may be an array."""
    return abs(seconds - elapsed_s) <= 1 + _RATE_ERROR * seconds


def is_too_soon(implied_s: Seconds, elapsed_s: Seconds) -> Any:
    """Whether the bar's clock shows less time than its rate implies for the same steps. It may be an array."""
    return implied_s * (1 - _RATE_ERROR) > elapsed_s + 1


def _weight_after(steps: int, weight: float) -> float:
    return _SMOOTHING * steps + (1 - _SMOOTHING) * weight


def frames(line: str) -> Iterator[Frame]:
    """The frames in a line that may be of a training. A bar with a name, such as `Map:`, is of something else."""
    start = 0
    for found in FRAME.finditer(line):
        before = line[max(start, found.start() - _WIDEST) : found.start()]
        start = found.end()
        name = _NAME.search(_NOT_A_NAME.sub("", before)) if ": " in before else None
        if name and name[1] not in _TRAINING_NAMES:
            continue
        done, total, hours, minutes, seconds = (int(part or 0) for part in found.groups()[:5])
        rate = positive(found["rate"])
        step_s = 1 / rate if rate and found["unit"] == "it/s" else rate
        yield Frame(done, total, (hours * 60 + minutes) * 60 + seconds, step_s)


@dataclass(eq=False)
class Bar:
    """One progress bar, and the steps that it has shown and that nobody has taken yet."""

    frame: Frame  # the latest
    steps: list[Step] = field(default_factory=list)
    was_paused: bool = False  # another bar, such as an evaluation's, has run since its last step
    was_updated: bool = False  # by its latest frame, and not only drawn again
    has_ended: bool = False  # its training has
    _update: Frame | None = None  # the latest that changed its moving mean
    _rate_changed: Frame | None = None  # the first with its present rate
    _steps_in_update: int = 1
    _weight: float = 0.0  # tqdm's moving mean of the steps in an update

    def continues_with(self, frame: Frame) -> bool:
        """Whether a frame may be this bar's next."""
        mine = self.frame
        return frame.total == mine.total and frame.done >= mine.done and frame.elapsed_s >= mine.elapsed_s

    def draw(self, frame: Frame, follows_unseen_step: bool) -> None:
        """Take its next frame. `follows_unseen_step` says that a record of a step which it has not shown came first."""
        self.was_updated = frame.done > self.frame.done and not self._repeats_its_rate(frame, follows_unseen_step)
        if frame.step_s != self.frame.step_s:
            self._rate_changed = frame
        if frame.done > self.frame.done:
            seconds = self._step_time(frame) if self.was_updated else None
            if len(self.steps) < _MOST_HELD:
                self.steps.append(Step(frame.done, None if self.was_paused else seconds))
            self.was_paused = False
        self.frame = frame

    def pace(self) -> Pace | None:
        """What it remembers, if it has long been updated for every step and holds nothing back."""
        if not self._rate_changed or not self._update or self._update.done != self.frame.done:
            return None
        if self.steps or self.was_paused or self.has_ended:
            return None
        if self._steps_in_update != 1 or _weight_after(1, self._weight) != self._weight:
            return None
        has_rates = all((frame.step_s or 0) >= REFRESH_S for frame in (self._update, self.frame))
        return Pace(self._rate_changed, self._update, self.frame, self._weight) if has_rates else None

    def skip_to(self, pace: Pace) -> None:
        """Go on from a later pace, whose steps have been taken."""
        self._rate_changed, self._update, self.frame, self._weight = pace

    def _repeats_its_rate(self, frame: Frame, follows_unseen_step: bool) -> bool:
        """Whether a frame has new steps and an old rate. A bar that skips updates is so drawn under a record."""
        if frame.step_s is None:
            return True
        if frame.step_s != self.frame.step_s:
            return False
        since = self._rate_changed or self.frame
        implied_s = (frame.done - since.done) * frame.step_s
        is_early = is_too_soon(implied_s, frame.elapsed_s - since.elapsed_s)
        skips = self._steps_in_update > 1 or frame.step_s < REFRESH_S
        return follows_unseen_step or is_early or (skips and implied_s < 1)

    def _step_time(self, frame: Frame) -> float | None:
        """Undo the moving mean, which would spread a slow step or a resumed run's jump over the next dozen."""
        before = self._update or self.frame
        steps = frame.done - before.done
        weight_before = self._weight
        self._weight = _weight_after(steps, weight_before)
        self._update = frame
        self._steps_in_update = steps
        seconds = unsmoothed(frame.step_s or 0, self._weight, before.step_s or 0, weight_before)
        fits = seconds > 0 and fits_clock(seconds, frame.elapsed_s - before.elapsed_s)
        if not fits:  # frames are missing, as from a terminal's copy
            self._weight = 1.0
        if steps > 1 and (before.done == 0 or frame.done == frame.total):
            return None  # it may be the mean of the whole run
        return seconds / steps if fits else frame.step_s


class Bars:
    """The bars that a stream has shown. One that is drawn again ends those that were opened after it."""

    def __init__(self) -> None:
        self.open: list[Bar] = []

    def draw(self, frame: Frame, follows_unseen_step: bool) -> Bar:
        """Give a frame to its bar, which may be a new one."""
        for index in reversed(range(len(self.open))):
            bar = self.open[index]
            if bar.continues_with(frame):
                bar.was_paused = bar.was_paused or bar is not self.open[-1]
                del self.open[index + 1 :]
                bar.draw(frame, follows_unseen_step)
                return bar
        bar = Bar(frame, [Step(frame.done)] if frame.done else [])
        self.open = [*self.open[-_MOST_OPEN:], bar]
        return bar

    def likeliest(self, runtime_s: float | None = None) -> Bar | None:
        """The bar that is most likely the training's: one that lasted as long, else the longest that is under way."""
        free = [bar for bar in self.open if not bar.has_ended]
        if runtime_s is not None:
            fitting = (bar for bar in free if 0.5 * runtime_s - 2 <= bar.frame.elapsed_s <= runtime_s * 1.01 + 2)
            return min(fitting, key=lambda bar: abs(bar.frame.elapsed_s - runtime_s), default=None)
        under_way = [bar for bar in free[-2:] if bar.frame.done < bar.frame.total]
        return max(reversed(under_way or free), key=lambda bar: bar.frame.elapsed_s, default=None)
