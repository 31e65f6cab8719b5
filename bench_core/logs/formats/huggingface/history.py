"""Report the Trainer's records to a stream as the steps of a training, whichever file they come from."""

import math
from dataclasses import dataclass, replace

from bench_core.logs.fields import count, json_loss, positive, word
from bench_core.logs.formats.huggingface import model
from bench_core.logs.formats.huggingface.records import Record, Rounded
from bench_core.logs.model import Config, Format, Setup, Step, Training, is_diverged
from bench_core.logs.stream import Stream

SHARING_KEYS = (
    "sequence_parallel_size",
    "context_parallel_size",
    "tensor_parallel_size",
    "cp_size",
    "sp_size",
    "tp_size",
)
_SAVING = "It saves so often that a step time from its timestamps includes saving. Raise save_steps."
_ZERO_LOSS = "A loss is exactly 0, which is also how the Trainer logs a NaN. Set logging_nan_inf_filter=False to tell."


def setup(config: Config) -> Setup:
    """Read what ran from the start-up lines or the arguments. Batches may be padded, so no length is stated."""
    return replace(
        model.described(config[model.KEY]) if model.KEY in config else Setup(),
        global_batch=count(config, "total_train_batch_size"),
        precision=next((name for name in ("bf16", "fp16") if word(config, name)), None),
        total_steps=count(config, "max_steps"),
        optimizer=word(config, "optim"),
    )


TRAINER = Format(
    framework="huggingface",
    setup=setup,
    first_step=1,
    is_sparse=True,
    how_to_check=(
        "The log does not say how many parameters are trained, so all are counted, which is too many for LoRA. "
        'Give its output, with log_level="info".'
    ),
    how_to_time=(
        'Give its TensorBoard file (report_to="tensorboard") or its output with the progress bar, which is on '
        'standard error; or set include_num_input_tokens_seen=True and log_level="info".'
    ),
)


@dataclass
class Sharing:
    """Whether a stream has shown that ranks share a sample, which the Trainer's samples/s then count on each."""

    is_on: bool = False


class History:
    """One call of `train`, as one stream reports it. Its clock stands still during evaluations."""

    def __init__(self, stream: Stream, *, notes_scalars: bool = True) -> None:
        self._stream = stream
        self._notes_scalars = notes_scalars
        self._paused_s = 0.0
        self._clock_s: float | None = None
        self._first_tokens: tuple[int, float] | None = None  # a step, and the tokens seen by its end

    @property
    def training(self) -> Training | None:
        """The stream's training, if it is the Trainer's."""
        training = self._stream.training
        return training if training and training.format is TRAINER else None

    def unnumbered_step(self, record: Record, clock: Rounded | None) -> Step:
        """Make the step of a record, with 0 for its number. Records must come in order, evaluations among them."""
        self._clock_s = clock.value if clock else None
        return Step(
            number=0,
            loss=record.loss,
            ended_at=clock.value - self._paused_s if clock else None,
            memory_bytes=record.memory_bytes,
            clock_resolution_s=2 * clock.error if clock else None,
        )

    def evaluate(self, record: Record) -> None:
        """Leave the evaluation that a record reports out of the clock."""
        if record.evaluation_s:
            self._paused_s += record.evaluation_s
        elif (clock := record.clock) and self._clock_s is not None:
            self._paused_s += max(0, clock.value - self._clock_s)
            self._clock_s = clock.value

    def take(self, record: Record, clock: Rounded | None = None) -> None:
        """Report a record that states its own step."""
        number, _ = record.position
        if not record.is_step:
            self.evaluate(record)
        elif number:
            self.report(self.unnumbered_step(record, clock or record.clock)._replace(number=number), record)

    def report(self, step: Step, record: Record | None = None, *, is_numbered: bool = True) -> None:
        """Add a step. It may come late, so it does not show that the training went on after a failure."""
        stream = self._stream
        evidence, last_step = stream.evidence, stream.last_step
        training = self.training
        if training and not stream.starting_another and step.number <= (last_step or 0):
            training.steps[step.number] = training.steps.get(step.number, step).filled_from(step)
            training.first = min(training.first, step.number)
            if step.memory_bytes:
                stream.hold(step.memory_bytes)
            if step.diverged:
                stream.diverge(record.line if record and record.line else f"step {step.number}: loss {step.loss}")
        else:
            stream.step(TRAINER, step, record.line if record else "")
            stream.evidence = evidence if training in (None, self.training) else stream.evidence
        if record and self.training:
            if self._notes_scalars and stream.run.keeps_scalars:
                stream.note(step.number, record.numbers)
            if is_numbered and (tokens := positive(record.values.get("num_input_tokens_seen"))):
                self._count_tokens(step.number, tokens)
            if record.has_rewards:
                stream.observe(Setup(uncountable="it trains on preferences or rewards"))
            elif record.loss == 0:
                self.warn(_ZERO_LOSS)

    def _count_tokens(self, number: int, tokens: float) -> None:
        """Take the tokens of a step from the difference of two records, since both may be placed a step early."""
        if self._first_tokens is None or number <= self._first_tokens[0]:
            self._first_tokens = (number, tokens)
        elif tokens > self._first_tokens[1]:
            first, before = self._first_tokens
            self._stream.observe(Setup(tokens_per_step=(tokens - before) / (number - first)))

    def end(self, summary: Record, last_step: int | None, batch_unit: int = 1) -> None:
        """Report the summary. `last_step` is None unless it is certain. The batch is a multiple of `batch_unit`."""
        if last_step:
            self.report(Step(last_step))
        if is_diverged(json_loss(summary.values.get("train_loss"))):
            self._stream.diverge(summary.line or "train_loss is not finite")
        if not (training := self.training):
            return
        shares_samples = self._stream.state(Sharing).is_on or any(
            (count(training.config, key) or 1) > 1 for key in SHARING_KEYS
        )
        flops = positive(summary.values.get("total_flos"))
        stated = Setup(
            total_steps=last_step,
            inferred_batch=None if shares_samples else _batch(summary, last_step or training.last, batch_unit),
            weight_flops_per_step=flops / last_step if flops and last_step else None,
        )
        training.setup = training.setup.filled_from(stated)
        training.says_finished = training.says_finished or not last_step
        if rate := positive(summary.values.get("train_steps_per_second")):
            training.overall_step_s = 1 / rate

    def warn_of_saving(self, save_steps: float | None, logging_steps: float | None) -> None:
        """Warn if at least half of the intervals between timed records hold a checkpoint."""
        timed = self.training and any(step.ended_at is not None for step in self.training.steps.values())
        if timed and save_steps and logging_steps and save_steps <= 2 * logging_steps:
            self.warn(_SAVING)

    def warn(self, warning: str) -> None:
        """Give the training a warning, once."""
        if self.training:
            self.training.warn(warning)


def _batch(summary: Record, steps: int, unit: int) -> int | None:
    """The global batch, if only one fits the summary's rates. An epoch's last step may be short, or left out."""
    samples = summary.figure("train_samples_per_second", decimals=3)
    rate = summary.figure("train_steps_per_second", decimals=3)
    epoch = summary.epoch
    if not samples or not rate or not epoch or not samples.value or rate.value <= rate.error:
        return None
    one_step = (epoch.value + epoch.error) / max(1, steps)  # as a share of an epoch
    if one_step >= 1:
        return None
    least = (samples.value - samples.error) / (rate.value + rate.error) / (1 + one_step)
    most = (samples.value + samples.error) / (rate.value - rate.error) / (1 - one_step)
    multiple = math.ceil(least / unit)
    return multiple * unit if multiple > 0 and multiple == math.floor(most / unit) else None
