"""Sort one file's or one pod's steps into trainings.

A stream may itself hold many hosts, interleaved or one after another, and restarts. All of these repeat a config
that the stream has already shown, which is how they are told from a further training.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar, cast

from bench_core.errors import BadInput
from bench_core.logs.model import FIRST_SIZE, Config, Count, Evidence, Format, Setup, Step, Training
from bench_core.logs.quoting import OpenTraceback, excerpt
from bench_core.logs.repeats import OTHER_RUNS, merge_repeat
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.timestamps import seconds_between

State = TypeVar("State")

MAX_STEPS = 1_000_000
MAX_TRAININGS = 200
MAX_CONFIG_KEYS = 10_000
MAX_TAGS = 10_000
HOST_SKEW_STEPS = 2  # how far one host's output may trail another's
COMPARED_STEPS = 32  # at a training's start, where every host's report is read in full

# Dates, times and addresses differ between hosts and between restarts of one training.
_GENERATED = re.compile(
    r"0x[0-9a-f]{6,}|(?<![\d.])(?:20\d\d[-_]?[01]\d[-_]?[0-3]\d(?:[-_T:]?\d\d){0,3}|1\d{9})(?!\d)", re.ASCII
)
_REVERSED = "The log's newest line comes first, so its config and failures are misread. Reverse it, as with tac."
_STEP_LINE_CHARS = 2000
_NOT_FINITE_IN_JSON = re.compile(r"""['"{ ,/](?:reduced_train_)?loss['"]?: *['"]?[-+]?\.?(?i:nan|inf|infinity)\b""")


def without_generated(text: str) -> str:
    """Remove the dates, times and addresses from a text, so that it is the same on each host and night."""
    return _GENERATED.sub("", text)


class Stream:
    """The state of reading one file or one pod. A format's rules report config, steps and failures to it."""

    def __init__(self, run: RunFindings) -> None:
        self.run = run
        self.position = run.streams_made  # among the run's streams
        run.streams_made += 1
        self.training: Training | None = None
        self.last_step: int | None = None
        self.blocks: dict[Callable[[Config], Setup], dict[str, str]] = {}  # config that no step has followed yet
        self.counts: dict[str, Count] = {}  # likewise, what it has stated about the model's size
        self.memory_bytes = 0.0  # the most that it has stated before it had a training
        self.evidence: list[Evidence] = []  # failures that no step has followed yet
        self.left_behind: list[tuple[Training, list[Evidence]]] = []  # those that another training followed
        self.previous_line = ""  # kept up to date for the failure rules alone
        self.traceback: Literal["handled", "chained"] | None = None  # likewise
        self.open_traceback: OpenTraceback | None = None
        self.follower: Callable[[str], bool] | None = None  # takes each next line, for as long as it returns true
        self.opening_line = ""  # the first line of whatever is now starting up
        self.tasks: list[Stream] = []  # all of its log, if that has tasks which are read apart
        self.reports = 0  # of config and of steps
        self._joined: list[tuple[Training, dict[str, str]]] = []  # each with the config that this stream gave it
        self._steps_compared = 0
        self._failed_after = 0  # the highest step that its evidence has directly followed
        self._blocks_before_failure: set[Callable[[Config], Setup]] = set()
        self._states: dict[type, object] = {}

    def state(self, kind: type[State]) -> State:
        """What a format remembers from one line of this stream to the next. It is made on first use."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(State, self._states[kind])

    def configure(self, setup: Callable[[Config], Setup], values: Config, line: str = "") -> None:
        """Add to the config block of the next training. A later block overwrites one that had no steps."""
        self.reports += 1
        block = self.blocks.setdefault(setup, {})
        if not block and self.training:
            self.opening_line = line
        if len(block) < MAX_CONFIG_KEYS:
            block.update(values)

    def observe(self, setup: Setup) -> None:
        """State facts about the training in progress, from one of its step lines."""
        if self.training:
            self.training.setup = setup.filled_from(self.training.setup)

    def observe_size(self, global_batch: int | None, total_steps: int | None = None) -> None:
        """Like `observe`, for the two facts that each step line may repeat. It costs little unless they change."""
        known = self.training and self.training.setup
        if known and not (global_batch in (None, known.global_batch) and total_steps in (None, known.total_steps)):
            self.observe(Setup(global_batch=global_batch, total_steps=total_steps))

    def hold(self, memory_bytes: float | None) -> None:
        """Note how much memory a device has held."""
        holder = self.training or self
        holder.memory_bytes = max(holder.memory_bytes, memory_bytes or 0)

    def suspect(self, evidence: Evidence) -> None:
        """Note a sign of failure, which counts unless a further step follows it."""
        if evidence.signalled and (self.run.ignores_signals or any(t.evidence for t in self.tasks if t is not self)):
            return  # Slurm ends the other tasks after one has failed
        if not self.evidence:
            self._failed_after = 0
            self._blocks_before_failure = set(self.blocks)
        self._failed_after = max(self._failed_after, self.last_step or 0)
        if all(known._replace(line="", then="") != evidence._replace(line="", then="") for known in self.evidence):
            self.evidence.append(evidence)

    @property
    def starting_another(self) -> bool:
        """Whether a config block has come since the last step."""
        return self.training is not None and self.training.format.setup in self.blocks

    @property
    def is_steady(self) -> bool:
        """Whether it has shown no failure and no config since its last step."""
        return not self.evidence and not self.starting_another

    @property
    def has_been_compared(self) -> bool:
        """Whether enough of its repeats, and of the run's, have been compared to pass over its further ones."""
        return self._steps_compared >= 3 and self.run.has_many_repeats

    def skip_repeat(self, number: int, diverged: bool) -> bool:
        """Take a step by its number alone if all else about it is known, and say whether that was done.

        `diverged` says that this report's loss or gradient is not finite. Such a report is never skipped.
        """
        training = self.training
        if diverged or training is None or number < training.first + COMPARED_STEPS:
            return False
        known = training.steps.get(number)
        if known is None or known.time_s is None or known.loss is None:
            return False
        if not self.is_steady or not self.has_been_compared:
            return False
        self.last_step = number
        return True

    def diverge(self, line: str) -> None:
        """Note a line that is no step and shows a loss that is not finite. It fails the training in progress."""
        evidence = Evidence("nan_loss", excerpt(line, chars=_STEP_LINE_CHARS))
        if self.training:
            self.training.failure = self.training.failure or evidence
        else:
            self.suspect(evidence)

    def unreadable(self, line: str, why: str = "is not valid JSON") -> None:
        """Note a record that is left out. If its loss is plainly not finite, that still counts."""
        if _NOT_FINITE_IN_JSON.search(line):
            self.diverge(line)
        if line.endswith("\n") or line.count("{") <= line.count("}"):  # else it is only cut short
            self.run.unreadable_lines += 1
            self.run.first_unreadable = self.run.first_unreadable or f"{why}: {excerpt(line, chars=200)}"

    def null_loss(self, number: int) -> None:
        """Note that the record of the step just added has a loss that is no number."""
        if self.training:
            self.training.null_losses.add(number)

    def step(self, format: Format, step: Step, line: str = "", size: float | None = None) -> None:
        """Add a step to the training that it belongs to, which may be a new one.

        `size` is the step's batch, in any unit. With no config to go by, another size is another training.
        """
        self.reports += 1
        before = self.training
        has_new_config = format.setup in self.blocks and format.setup not in self._blocks_before_failure
        starts_again = before is None or (step.number == before.first and {*before.config} <= {FIRST_SIZE})
        if size and starts_again and format.setup not in self.blocks:
            self.configure(format.setup, {FIRST_SIZE: str(size)}, self.opening_line)
        training = self._training_for(format, step.number)
        if training.format.unnumbered and not format.unnumbered:
            _give_way(training, format)
        elif format.unnumbered and not training.format.unnumbered:
            training.unnumbered, step = step, Step(training.last)
        if self.counts:
            training.setup = replace(training.setup, counts={**(training.setup.counts or {}), **self.counts})
            self.counts = {}
        if training is not before:
            if before and self.evidence and len(self.left_behind) < MAX_TRAININGS:
                self.left_behind.append((before, self.evidence))
            self.evidence = []
            self._steps_compared = 0
        elif self.evidence and step.number != self.last_step:
            self._review_evidence(training, step.number, has_new_config)
        self.training = training
        self.last_step = step.number
        if not training.steps:
            training.first = step.number
            training.startup_s = seconds_between(self.opening_line, line) or None
        elif step.number == training.first - 1 and training is before and len(training.steps) > 1:
            training.warn_if_few(_REVERSED)
        self._record(training, format, step, line)
        if step.memory_bytes:
            self.hold(step.memory_bytes)
        if self.run.keeps_scalars and line:
            self.note(step.number, format.scalars(line))

    def _review_evidence(self, training: Training, number: int, has_new_config: bool) -> None:
        """Drop the signs of failure if a step shows that the training went on, or was restarted.

        One of the last few steps before them, with no new config, is only the report of a host that trails.
        """
        is_second_pass = number < self._failed_after - HOST_SKEW_STEPS
        if is_second_pass:  # which does not undo the first's NaN
            training.failure = training.failure or next((e for e in self.evidence if e.failure == "nan_loss"), None)
        if is_second_pass or has_new_config or number > self._failed_after:
            self.evidence = []

    def note(self, number: int, values: Mapping[str, Any]) -> None:
        """Keep the finite scalars of a step of the training in progress. Their first report stands."""
        if self.run.keeps_scalars and self.training:
            kept = self.training.scalars
            for tag, value in values.items():
                is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
                if is_number and (tag in kept or len(kept) < MAX_TAGS):
                    kept.setdefault(tag, {}).setdefault(number, float(value))

    def _record(self, training: Training, format: Format, step: Step, line: str) -> None:
        """Store a step. Its first report stands, except for a figure that it lacks and a loss that is not finite."""
        if step.diverged and training.failure is None:
            shown = excerpt(line, chars=_STEP_LINE_CHARS) or f"step {step.number}: loss {step.loss}"
            training.failure = Evidence("nan_loss", shown)
        if known := training.steps.get(step.number):
            self._steps_compared += 1
            self.run.repeats_compared += 1
            step = merge_repeat(training, format, known, step)
        elif len(training.steps) >= MAX_STEPS:
            raise too_many_steps()
        training.steps[step.number] = step
        if step.number < training.first:
            training.first = step.number
        if step.number > training.last:
            training.last = step.number

    def _training_for(self, format: Format, number: int) -> Training:
        current = self.training if self.training and self.training.format.setup is format.setup else None
        block = self.blocks.get(format.setup)
        if current and number <= current.first and self._another_is_due(current):
            return self._join(format, self.blocks.pop(format.setup, current.config))
        if current and (block is None or max(current.first, current.last - HOST_SKEW_STEPS) < number <= current.last):
            return current  # with a block waiting, this is a host that trails the one that printed it
        block = self.blocks.pop(format.setup, {})
        for training, config in reversed(self._joined):
            if training.format.setup is format.setup and _repeats(block, config):
                return training
        if current and number > current.first and not current.finished() and agree(format.setup(block), current.setup):
            return current  # resumed from a checkpoint, which changes a few config keys
        return self._join(format, block)

    def _another_is_due(self, current: Training) -> bool:
        """Whether the suite expects a further training.

        Only the declared number tells a second run of one command from a second host.
        """
        expected = self.run.expected_trainings or 1
        return len(self._joined) < expected and current.finished(self.run.expected_steps)

    def _join(self, format: Format, block: dict[str, str]) -> Training:
        """The first training of another stream that this one can be and has not yet been, or else a new one."""
        setup = format.setup(block)
        mine = {training for training, _ in self._joined}
        for training in self.run.trainings:
            if training not in mine and training.format.framework == format.framework and agree(setup, training.setup):
                shared = (block.keys() & training.config.keys()) - {FIRST_SIZE}
                differing = sorted(key for key in shared if not _repeats({key: block[key]}, training.config))
                if differing and training.format is format:
                    training.warn_if_few(f"The logs' configs differ in {', '.join(differing[:5])}. {OTHER_RUNS}")
                training.setup = training.setup.filled_from(setup)
                training.config = block | training.config
                break
        else:
            if len(self.run.trainings) >= MAX_TRAININGS:
                raise BadInput(f"The log has more than {MAX_TRAININGS} trainings. Give a part of it.")
            training = Training(format, setup, block)
            self.run.trainings.append(training)
        self._joined.append((training, block))
        return training


def too_many_steps() -> BadInput:
    """The error for a training that has passed `MAX_STEPS`."""
    return BadInput(f"The log has more than {MAX_STEPS:,} steps in one training. Give a part of it.")


def finished(line: str, stream: Stream) -> bool:
    """The rule for a line in which a trainer says that it is done."""
    if stream.training:
        stream.training.says_finished = True
    return True


def agree(one: Setup, other: Setup) -> bool:
    """Whether two setups can be of one training: they differ in nothing that both state."""
    one, other = (replace(s, name=s.name and without_generated(s.name)) for s in (one, other))
    pairs = [
        (getattr(one, key), getattr(other, key)) for key in ("name", "global_batch", "seq_len", "precision", "devices")
    ]
    pairs += [(value, (other.dimensions or {}).get(key)) for key, value in (one.dimensions or {}).items()]
    return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)


def _give_way(training: Training, format: Format) -> None:
    """Forget the steps that we had to number ourselves, now that the trainer's own numbers have come."""
    training.unnumbered = training.steps[training.last]
    training.format = format
    training.steps = {}
    training.scalars = {}
    training.repeat_ratios = {}
    training.last = -1


def _repeats(block: Config, config: Config) -> bool:
    return all(
        key in config and (value == config[key] or without_generated(value) == without_generated(config[key]))
        for key, value in block.items()
    )
