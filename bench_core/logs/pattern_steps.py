"""Take a run's steps from the lines that a user's `step_pattern` matches."""

import re
from collections.abc import Iterator

from bench_core.logs.fields import json_loss, positive, whole
from bench_core.logs.model import Format, Setup, Step, is_diverged
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.stream import Stream
from bench_core.step_pattern import Span, StepPattern

_NOT_FINITE = re.compile(r"-?\b(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_CHECKED_STEPS = 100
_AT_A_COMMA = (
    "The step pattern stops at a comma between digits, so it may have only a part of a number such as 2,000. "
    "Let the group take commas, or match the comma outside it."
)
_FINITE_STAND_IN = "0.0"

MATCHED = Format(framework="custom", setup=lambda config: Setup(), first_step=None)


def candidate_lines(pattern: StepPattern, text: bytes, start: int, stop: int) -> Iterator[int]:
    """The offsets of the lines, between two offsets, that may be steps."""
    for raw in text[start:stop].split(b"\n"):
        lower = raw.lower().replace(b"info", b"")
        if raw and (b"nan" in lower or b"inf" in lower or pattern.spans(raw.decode(errors="replace"))):
            yield start
        start += len(raw) + 1


class PatternStream(Stream):
    """A stream whose steps are those of a pattern alone. Known formats still state what ran, and report a NaN."""

    def __init__(self, run: RunFindings, pattern: StepPattern) -> None:
        super().__init__(run)
        self._pattern = pattern

    def step(self, format: Format, step: Step, line: str = "", size: float | None = None) -> None:
        """Pass over a known format's step, unless its loss is not finite."""
        if step.diverged:
            self.diverge(line or f"step {step.number}: loss {step.loss}")

    def match(self, line: str) -> None:
        """Add the steps that the pattern finds in a line."""
        text = line.removesuffix("\n")
        matches = self._pattern.spans(text)
        for spans in matches:
            is_cut_short = text == line and any(end == len(text) for _, end in spans.values())
            self._add(_groups(text, spans), line, is_cut_short=is_cut_short)
        if (
            matches
            and self.training
            and len(self.training.steps) <= _CHECKED_STEPS
            and self._pattern.stops_at_a_comma(text)
        ):
            self.training.warn_if_few(_AT_A_COMMA)
        if not any("loss" in spans for spans in matches) and (groups := self._with_non_finite_loss(text)):
            self._add(groups, line)

    def _with_non_finite_loss(self, text: str) -> dict[str, str] | None:
        """The groups of a line that fails to match only because it has a NaN where the pattern wants digits."""
        if not _NOT_FINITE.search(text):
            return None
        stood_in = _NOT_FINITE.sub(_FINITE_STAND_IN, text)
        marked = _NOT_FINITE.sub("\n" * len(_FINITE_STAND_IN), text)  # no line holds that letter otherwise
        for spans in self._pattern.spans(stood_in):
            start, end = spans.get("loss", (0, 0))
            if "\n" in marked[start:end]:
                return _groups(stood_in, spans) | {"loss": "nan"}
        return None

    def _add(self, groups: dict[str, str], line: str, *, is_cut_short: bool = False) -> None:
        loss = json_loss(groups.get("loss"))
        number = whole(groups.get("step"))
        if number is None or is_cut_short:
            if is_diverged(loss):
                self.diverge(line)
            if not is_cut_short:
                self.unreadable(line, "matches the step pattern and has no step number")
            return
        milliseconds = positive(groups.get("step_time_ms"))
        seconds = milliseconds / 1000 if milliseconds else positive(groups.get("step_time_s"))
        tokens = positive(groups.get("tokens_per_s"))
        before = self.training
        super().step(MATCHED, Step(number, seconds, loss, tokens_per_s=tokens), line)
        if loss is None and "loss" in groups:
            self.null_loss(number)
        if self.training and self.training is not before:
            for setup, block in self.blocks.items():
                self.training.setup = self.training.setup.filled_from(setup(block))
                self.training.config = block | self.training.config
        self.note(number, {"step_time_s": seconds, "tokens_per_s": tokens, "loss": loss})


def _groups(text: str, spans: dict[str, Span]) -> dict[str, str]:
    """Each group's text, without the punctuation that `\\S+` takes along, or separators of thousands."""
    groups = {name: text[start:end].strip().rstrip(",;|)]}").strip("'\"") for name, (start, end) in spans.items()}
    return {name: value.replace(",", "") if _THOUSANDS.fullmatch(value) else value for name, value in groups.items()}
