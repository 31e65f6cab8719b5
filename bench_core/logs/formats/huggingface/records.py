"""The records that the Trainer logs: of training steps, of an evaluation, and one that sums up the run."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from bench_core.logs.fields import from_gibibytes, json_loss, number, positive, whole

_FLAT_DICT = re.compile(r"\{'[^{}]{1,20000}\}")
_ITEM = re.compile(r"'([^']{1,200})': (?:'([^']*)'|([^,}]*))")
_DURATION = re.compile(r"(?:(\d{1,4}) ?d(?:ays?,)? ?)?(?:(\d{1,4})[h:] ?)??(?:(\d\d?)[m:] ?)?(?:(\d\d?)s?)?", re.ASCII)
MEMORY_KEY = re.compile(r"(?i)mem.{0,40}\(gib\)")
_OF_REWARDS = re.compile(r"rewards?(?:/|$)|logps/|objective/")
_QUOTED_DIGITS = 4


class Rounded(NamedTuple):
    """A figure, and the most by which it may differ from the true one."""

    value: float
    error: float = 0.0

    @property
    def relative_error(self) -> float:
        """The error as a share of the figure."""
        return self.error / self.value if self.value else math.inf


@dataclass(frozen=True)
class Record:
    """One call of the Trainer's `log`. A number that is text was printed with four significant digits."""

    values: Mapping[str, Any]
    line: str = ""

    @property
    def is_step(self) -> bool:
        """Whether it reports the training steps since the last such record."""
        return self.loss is not None

    @property
    def is_summary(self) -> bool:
        """Whether it is the one that ends a training."""
        return "train_runtime" in self.values and "loss" not in self.values

    @cached_property
    def loss(self) -> float | None:
        """Its loss. The Trainer leaves a NaN out of its mean, so 0 beside a gradient that is NaN stands for NaN."""
        loss = json_loss(self.values.get("loss"))
        norm = json_loss(self.values.get("grad_norm"))
        return math.nan if loss == 0 and norm is not None and not math.isfinite(norm) else loss

    @property
    def position(self) -> tuple[int | None, int | None]:
        """Its step and the training's total, where it states them, as the Trainer's own output does not."""
        step, _, total = str(self.values.get("global_step/max_steps", "")).partition("/")
        numbers = (whole(self.values.get(key)) for key in ("step", "global_step", "current_steps"))
        return next(filter(None, numbers), whole(step)), whole(self.values.get("total_steps", total)) or None

    @property
    def epoch(self) -> Rounded | None:
        """How many passes over the data have been made."""
        epoch = self.figure("epoch", decimals=2)
        given = self.values.get("epoch")
        is_unrounded = isinstance(given, float) and round(given, 2) != given
        return Rounded(epoch.value) if epoch and is_unrounded else epoch

    @property
    def clock(self) -> Rounded | None:
        """The seconds since the training started."""
        if runtime := self.figure("train_runtime", decimals=4):
            return runtime
        found = _DURATION.fullmatch(str(self.values.get("elapsed_time")))
        if not found or not found[0]:
            return None
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return Rounded(((days * 24 + hours) * 60 + minutes) * 60 + seconds, 0.5)

    @property
    def evaluation_s(self) -> float | None:
        """How long the evaluation that it reports took."""
        return next((positive(value) for key, value in self.values.items() if is_evaluation_time(key)), None)

    @property
    def memory_bytes(self) -> float | None:
        """The most memory that it reports, as ms-swift and Axolotl do."""
        sizes = (from_gibibytes(value) for key, value in self.values.items() if MEMORY_KEY.search(key))
        return max(filter(None, sizes), default=None)

    @property
    def has_rewards(self) -> bool:
        """Whether it is of a training on preferences or rewards, which runs more than the model's own passes."""
        return any(_OF_REWARDS.match(key) for key, value in self.values.items() if value is not None)

    @property
    def numbers(self) -> dict[str, float | None]:
        """Its values as numbers, by tag."""
        return {key: number(value) for key, value in self.values.items() if key != "step"}

    def figure(self, key: str, decimals: int) -> Rounded | None:
        """A value that is zero or more, which the Trainer has rounded to so many decimals."""
        given = self.values.get(key)
        value = 0.0 if number(given) == 0 else positive(given)
        if value is None:
            return None
        if not isinstance(given, str):
            return Rounded(value, 10**-decimals / 2)
        printed = 10.0 ** (math.floor(math.log10(value or 1)) + 1 - _QUOTED_DIGITS)
        return Rounded(value, (printed if key == "epoch" else max(printed, 10**-decimals)) / 2)


def is_evaluation_time(key: str) -> bool:
    """Whether a record's key or an event's tag holds an evaluation's seconds. Each data set has its own."""
    return key.startswith(("eval_", "eval/")) and key.endswith("runtime")


def printed_records(line: str) -> list[Record]:
    """The Trainer's records among the Python dicts in a line."""
    records = []
    for text in _FLAT_DICT.findall(line):
        values = {key: quoted or _unquoted(bare) for key, quoted, bare in _ITEM.findall(text)}
        record = Record(values, line)
        is_step = record.is_step and ("learning_rate" in values or "grad_norm" in values)
        if "epoch" in values and (is_step or record.is_summary or record.evaluation_s):
            records.append(record)
    return records


def _unquoted(text: str) -> float | None:
    return json_loss(text.removeprefix("tensor(").removesuffix(")"))
