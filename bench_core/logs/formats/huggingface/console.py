"""The Trainer's output: start-up lines, a progress bar with the steps and their times, and records with the losses.

The bar goes to standard error. The records go to standard output, which may be another file, or arrive much later.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from bench_core.logs.fields import count
from bench_core.logs.formats.huggingface import epochs, model
from bench_core.logs.formats.huggingface.bars import Bar, Bars, Frame, Pace
from bench_core.logs.formats.huggingface.history import History, setup
from bench_core.logs.formats.huggingface.records import Record, Rounded
from bench_core.logs.model import Step
from bench_core.logs.stream import HOST_SKEW_STEPS, MAX_STEPS, Stream, too_many_steps
from bench_core.logs.timestamps import clock_of

_STAMP_ERROR_S = 0.0005
_APPROXIMATE = "The log's records name no step, so their losses are placed by their epochs, which are rounded."
_UNNUMBERED = "The log's records name no step, so they are numbered in order. One may stand for many steps."
_ONLY_THE_LAST = "The log's records name no step, so only the last loss is kept."


class Standing(NamedTuple):
    """Where a console is, while it follows one steady bar."""

    pace: Pace
    latest: Record | None
    waiting: tuple[Step, Record] | None  # for the next frame
    holds_back: bool  # its records have come apart from the bar, so all wait to be placed by their epochs


class Console:
    """Joins the bar and the records that one stream shows of the Trainer.

    Any program may draw a bar, so its steps are held back until a start-up line or a record shows whose it is.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._bars = Bars()
        self._is_starting = False
        self.has_records = False
        self.has_bar = False
        self._reset()

    def _reset(self) -> None:
        self._history = History(self._stream)
        self._config: dict[str, str] = {}
        self._bar: Bar | None = None
        self._waiting: list[tuple[Step, Record]] = []  # for their numbers
        self._latest: Record | None = None
        self._recent: deque[Record] = deque(maxlen=HOST_SKEW_STEPS + 1)  # the last records, where there is no bar
        self._last_recorded: int | None = None  # the step that was last given a record
        self._steps_since_failure = 0

    def start(self, line: str) -> None:
        """Take the first of the start-up lines."""
        self._place_waiting(None)
        self._reset()
        self._is_starting = True
        printed = self._stream.state(model.Printed).take_the_only_one()
        self._stream.configure(setup, {model.KEY: printed} if printed else {}, line)

    def state(self, key: str, value: str, line: str) -> None:
        """Take a start-up line's value. An evaluation prints some of the same lines, which do not count."""
        if self._is_starting or key in ("total_train_batch_size", "max_steps"):
            self._config[key] = value
            self._stream.configure(setup, {key: value}, line)
            self._is_starting = self._is_starting and key != "max_steps"

    def draw(self, frame: Frame) -> None:
        """Take a frame of any bar."""
        before = self._bar.frame if self._bar else None
        is_unseen = len(self._waiting) == 1 and before is not None and before.done == self._last_recorded
        bar = self._bars.draw(frame, follows_unseen_step=is_unseen)
        if bar.has_ended:  # the summary is printed before the bar's last drawing
            for step in bar.steps:
                self._history.report(Step(step.number))
            bar.steps.clear()
        elif self._bar is None and frame.total == count(self._config, "max_steps"):
            self._adopt(bar)
        if bar is not self._bar:
            return
        self._take_steps()
        if len(self._waiting) == 1:  # the bar is drawn again right under a record, unless that drawing is lost
            number = before.done if before and bar.was_updated else frame.done
            self._last_recorded = number
            self.place(*self._waiting.pop(), max(1, number))

    def take(self, record: Record) -> None:
        """Take a record."""
        if record.is_summary:
            self._end(record)
        elif not record.is_step:
            self._history.evaluate(record)
        elif not self._latest or record.values != self._latest.values:  # else it is another host's
            self._latest = record
            self._take_step(record)

    def with_step(self, record: Record) -> tuple[Step, Record]:
        """Make the step of a record, which has no number yet."""
        stamp = clock_of(record.line)
        clock = record.clock or (Rounded(stamp, _STAMP_ERROR_S) if stamp else None)
        return self._history.unnumbered_step(record, clock), record

    def place(self, step: Step, record: Record, number: int) -> None:
        """Report a record's step under a number."""
        self._history.report(step._replace(number=number), record)

    def standing(self) -> Standing | None:
        """Where it is, if `bulk/consoles.py` can go on from there. That reports back with the next three methods."""
        bar = self._bar
        if not bar or self._bars.open[-1:] != [bar] or self._steps_since_failure:
            return None
        pace = bar.pace()
        if not pace or self._stream.last_step != bar.frame.done:
            return None
        if any(_UNNUMBERED in training.warnings for training in self._stream.run.trainings):
            return None
        waiting = self._waiting[0] if len(self._waiting) == 1 else None
        return Standing(pace, self._latest, waiting, holds_back=len(self._waiting) > 1)

    def pass_over_frames(self, pace: Pace) -> None:
        """Go on after frames whose steps have been reported."""
        if self._bar:
            self._bar.skip_to(pace)
            self._stream.last_step = pace.frame.done

    def pass_over_placing(self, last_number: int) -> None:
        """Go on after records have been placed, and with them any that was waiting."""
        self._waiting.clear()
        self._last_recorded = last_number

    def pass_over_records(self, last: Record, waiting: int) -> None:
        """Go on after some records, of which so many wait. Those share an epoch, so the last stands for them all."""
        self.has_records = True
        self._latest = last
        self._waiting += [self.with_step(last)] * waiting
        if len(self._waiting) > MAX_STEPS:
            raise too_many_steps()

    def finish_bar(self) -> None:
        """Take this stream's bar for that of a training whose records are in another."""
        if not self.has_bar and not self.has_records and (bar := self._bars.likeliest()):
            self._adopt(bar)

    def finish_records(self) -> None:
        """Report the records of a training that has no summary."""
        self._place_waiting(epochs.stated_epoch_steps(self._config))

    def _take_step(self, record: Record) -> None:
        stream = self._stream
        self.has_records = True
        newest = self._bars.open[-1] if self._bars.open else None
        restarted = self._bar and newest and newest is not self._bar and newest.frame.total == self._bar.frame.total
        if restarted:
            stream.last_step = None
            self._adopt(newest)
        elif self._bar is None and not self._config:
            self._adopt(self._bars.likeliest())
        number, total = record.position
        if total:
            self._state_total(total)
        if self._bar is None:  # with a bar, a record may be one that a crash has flushed
            self._go_on(record)
        step, _ = self.with_step(record)
        if number:
            self._history.report(step._replace(number=number), record)
            return
        if len(self._waiting) >= MAX_STEPS:
            raise too_many_steps()
        self._waiting.append((step, record))
        if self._bar is None and (steps_in_an_epoch := epochs.stated_epoch_steps(self._config)):
            self._place_waiting(steps_in_an_epoch)
        if step.diverged:
            if not self._history.training:
                self._place_waiting(None)
            stream.diverge(record.line)

    def _go_on(self, record: Record) -> None:
        """Drop the signs of failure other than a NaN, unless a record is only that of a host that trails."""
        if all(record.values != recent.values for recent in self._recent):
            self._recent.append(record)
            self._stream.evidence = [found for found in self._stream.evidence if found.failure == "nan_loss"]

    def _end(self, summary: Record) -> None:
        if self._bar is None and (runtime := summary.clock):
            self._adopt(self._bars.likeliest(runtime.value))
        if self._bar is None and self._latest is None and not self._config and self._history.training:
            return  # another host's, or printed again
        self.has_records = True
        steps_in_an_epoch = epochs.stated_epoch_steps(self._config)
        last = self._last_step(summary, steps_in_an_epoch)
        if last and (not steps_in_an_epoch or steps_in_an_epoch.error):
            steps_in_an_epoch = epochs.epoch_steps(summary, last) or steps_in_an_epoch
        is_certain = last is not None and last.error < 0.5
        if last and is_certain and not self._history.training:
            self._state_total(round(last.value))
        self._place_waiting(steps_in_an_epoch, round(last.value) if last else None)
        if last and not is_certain:
            self._history.report(Step(max(1, round(last.value))))
        self._history.end(summary, round(last.value) if last and is_certain else None)
        if self._bar:
            self._bar.has_ended = True
        self._bars.open = [self._bar] if self._bar else []
        self._reset()

    def _last_step(self, summary: Record, steps_in_an_epoch: Rounded | None) -> Rounded | None:
        total = count(self._config, "max_steps")
        if number := summary.position[0]:
            return Rounded(number)
        if self._bar and self._bar.frame.done:
            return Rounded(self._bar.frame.done)
        records = [record for _, record in self._waiting]
        found = epochs.step_of(summary, steps_in_an_epoch) or epochs.steps_made(summary, records)
        expected = total or self._stream.run.expected_steps
        if found and expected and abs(found.value - expected) <= found.error + 0.5:
            return Rounded(expected)
        return found and Rounded(round(found.value), 0 if found.error < 0.5 else found.error)

    def _adopt(self, bar: Bar | None) -> None:
        """Take a bar for the training's."""
        if bar:
            self._bar = bar
            self.has_bar = True
            self._state_total(bar.frame.total)
            self._take_steps()

    def _state_total(self, total: int) -> None:
        if "max_steps" not in self._config:
            self._config["max_steps"] = str(total)
            self._stream.configure(setup, {"max_steps": str(total)})

    def _take_steps(self) -> None:
        """Report the bar's new steps. It is drawn once more as a crash closes it, so only a second undoes a failure."""
        steps = self._bar.steps if self._bar else []
        for step in steps:
            self._history.report(step)
        if len(steps) == 1:
            self._steps_since_failure = self._steps_since_failure + 1 if self._stream.evidence else 0
        if self._steps_since_failure > 1:
            self._stream.evidence = []
            self._steps_since_failure = 0
        steps.clear()

    def _place_waiting(self, steps_in_an_epoch: Rounded | None, last_step: int | None = None) -> None:
        """Report the waiting records, at the steps that their epochs come to, or else as well as can be."""
        waiting = [next(same) for _, same in groupby(self._waiting, id)]  # one may stand for many of its epoch
        self._waiting = []
        places = [place for _, record in waiting if (place := epochs.step_of(record, steps_in_an_epoch))]
        if len(places) < len(waiting):
            self._place_without_epochs(waiting)
        else:
            self._place_by_epochs(waiting, places, last_step)
        self._stream.hold(max((step.memory_bytes or 0 for step, _ in waiting), default=0))  # not all get a place

    def _place_by_epochs(
        self, waiting: list[tuple[Step, Record]], places: list[Rounded], last_step: int | None
    ) -> None:
        is_exact = all(place.error < 0.5 for place in places)
        limit = last_step or count(self._config, "max_steps") or math.inf
        numbers = (int(max(1, min(round(place.value), limit))) for place in places)
        for number, (step, record) in dict(zip(numbers, waiting, strict=True)).items():
            self._history.report(step._replace(number=number, ended_at=step.ended_at if is_exact else None), record)
        if not is_exact:
            self._history.warn(_APPROXIMATE)

    def _place_without_epochs(self, waiting: list[tuple[Step, Record]]) -> None:
        known = [each for each in self._stream.run.trainings if each.format.setup is setup]
        training = self._history.training or (known[-1] if known else None)
        if training is None or _UNNUMBERED in training.warnings:
            first = (self._stream.last_step or 0) + 1 if self._history.training else 1  # a library's steps do not count
            for number, (step, record) in enumerate(waiting, start=first):
                self._history.report(step._replace(number=number, ended_at=None), record, is_numbered=False)
            self._history.warn(_UNNUMBERED)
        elif all(step.loss is None for step in training.steps.values()):
            step, record = waiting[-1]
            self._history.report(step._replace(number=training.last, ended_at=None), record, is_numbered=False)
            self._history.warn(_ONLY_THE_LAST)


@dataclass
class _Slot:
    """Where a stream keeps its console, once it has shown a line that needs one."""

    console: Console | None = None


def report_the_rest(streams: Sequence[Stream]) -> None:
    """Report what is still held back, now that every file has been read."""
    consoles = [console for stream in streams if (console := stream.state(_Slot).console)]
    if any(each.has_records for each in consoles) and not any(each.has_bar for each in consoles):
        for console in consoles:
            console.finish_bar()
    for console in consoles:
        console.finish_records()


def console_of(stream: Stream) -> Console:
    """The console of a stream, which is made on first use."""
    slot = stream.state(_Slot)
    slot.console = slot.console or Console(stream)
    return slot.console
