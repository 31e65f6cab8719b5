"""Made-up logs of each main trainer, in which every line is a step and each host prints its own times and figures."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

TOTAL_STEPS = 1_000_000

_STEP_S = 2.0
_START = datetime(2026, 1, 5, 10, tzinfo=UTC)


class Report(NamedTuple):
    """What one host knows of one step."""

    step: int  # from 1
    clock: str  # as 2026-01-05 10:00:00.123456
    seconds: float
    loss: float
    gibibytes: float


def _maxtext(report: Report) -> str:
    step, clock, seconds, loss, _ = report
    return (
        f"I{clock[5:7]}{clock[8:]} 140303512976256 metric_logger.py:318] completed step: {step - 1}, "
        f"seconds: {seconds:.3f}, TFLOP/s/device: {700 / seconds:.3f}, Tokens/s/device: {16384 / seconds:.3f}, "
        f"total_weights: 196608, loss: {loss:.3f}, lm_loss: {loss:.3f}, perplexity: {2.71828**loss:.3f}"
    )


def _megatron(report: Report) -> str:
    step, clock, seconds, loss, _ = report
    return (
        f" [{clock[:19]}] iteration {step:8}/{TOTAL_STEPS:8} | consumed samples: {step * 512:12} | "
        f"elapsed time per iteration (ms): {seconds * 1000:.1f} | "
        f"throughput per GPU (TFLOP/s/GPU): {700 / seconds:.1f} | "
        f"learning rate: 2.500000E-04 | global batch size:   512 | lm loss: {loss:.6E} | loss scale: 1.0 | "
        f"grad norm: {loss / 9:.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |"
    )


def _nemo(report: Report) -> str:
    step, _, seconds, loss, _ = report
    return (
        f"Training epoch 0, iteration {step - 1}/{TOTAL_STEPS - 1} | lr: 7.496e-05 | global_batch_size: 512 | "
        f"global_step: {step - 1} | reduced_train_loss: {loss:.4g} | train_step_timing in s: {seconds:.4g} | "
        f"consumed_samples: {step * 512}"
    )


def _torchtitan(report: Report) -> str:
    step, clock, seconds, loss, gibibytes = report
    return (
        f"[titan] {clock[:19]},{clock[20:23]} - root - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss: {loss:7.4f}  "
        f"\x1b[38;2;180;60;0mgrad_norm: {loss / 9:7.4f}  \x1b[38;2;54;234;195mmemory: {gibibytes:5.2f}GiB"
        f"({gibibytes / 0.79:.2f}%)  \x1b[34mtps: {round(16384 / seconds):,}  \x1b[36mtflops: {700 / seconds:,.2f}  "
        f"\x1b[35mmfu: {70.8 / seconds:.2f}%\x1b[39m"
    )


def _huggingface(report: Report) -> str:
    """A frame of the bar, a record, and the frame that is drawn again under it."""
    step, _, seconds, loss, _ = report
    times = f"{_hours(step * _STEP_S)}<{_hours((TOTAL_STEPS - step) * _STEP_S)}, {seconds:5.2f}s/it"
    frame = f"{100 * step // TOTAL_STEPS:3}%|          | {step}/{TOTAL_STEPS} [{times}]"
    record = {"loss": round(loss, 4), "grad_norm": loss / 9, "learning_rate": 2e-05, "epoch": round(step / 10_000, 2)}
    return f"{frame}\n{record}\n{frame}"


def _hours(total_s: float) -> str:
    minutes, seconds = divmod(int(total_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


def _deepspeed(report: Report) -> str:
    """The timer's line. Before the first comes the batch, by which it is held against the timestamps."""
    step, clock, seconds, _, gibibytes = report
    start = f"[{clock[:19]},{clock[20:23]}] [INFO]"
    batch = f"{start} [config.py:999:print]   train_batch_size ............. 512\n" if step == 1 else ""
    return (
        f"{batch}{start} [timer.py:264:stop] epoch=0/micro_step={step}/global_step={step}, "
        f"RunningAvgSamplesPerSec={511.9 / _STEP_S}, CurrSamplesPerSec={512 / seconds}, MemAllocated=5.52GB, "
        f"MaxMemAllocated={round(gibibytes, 2)}GB"
    )


def _json(report: Report) -> str:
    return f'{{"step": {report.step}, "step_time_s": {report.seconds}, "loss": {report.loss}}}'


@cache
def _pod(host: int) -> str:
    name = "".join("bcdfghjklmnpqrstvwxz2456789"[(host + 1) * 7919 // 27**place % 27] for place in range(5))
    return f"train-job-0-{host}-{name}"


def kubectl(host: int, clock: str) -> str:
    """The prefix of `kubectl logs --prefix --timestamps`."""
    return f"[pod/{_pod(host)}/main] {clock[:10]}T{clock[11:]}704Z "


def srun(host: int, clock: str) -> str:
    """The prefix of `srun --label`. It is short, so a megabyte holds more lines, and we do worse against `grep`."""
    return f"{host:2}: "


@dataclass(frozen=True)
class Trainer:
    """How one trainer prints a step."""

    marker: str  # what `grep` looks for
    prints: Callable[[Report], str]
    prefix: Callable[[int, str], str]

    def lines(self, host: int, report: Report) -> str:
        """What one host prints for a step."""
        prefix = self.prefix(host, report.clock)
        return prefix + self.prints(report).replace("\n", "\n" + prefix) + "\n"


TRAINERS = {
    "MaxText": Trainer("completed step", _maxtext, kubectl),
    "Megatron": Trainer("elapsed time per iteration", _megatron, srun),
    "NeMo 2": Trainer("reduced_train_loss", _nemo, srun),
    "TorchTitan": Trainer("tps: ", _torchtitan, srun),
    "JSON lines": Trainer("step_time_s", _json, srun),
    "DeepSpeed": Trainer("CurrSamplesPerSec", _deepspeed, srun),
    "Hugging Face Trainer": Trainer("s/it", _huggingface, srun),
}


def reports(hosts: int, steps: int) -> Iterator[tuple[int, Report]]:
    """Each host's report of each step. They share the loss, differ by up to 2% in time, and arrive in any order."""
    chance = random.Random(0)
    order = list(range(hosts))
    for step in range(1, steps + 1):
        second = str(_START + timedelta(seconds=step * _STEP_S))[:19]
        loss = 2 + 9 / step**0.3 + chance.random() / 10
        chance.shuffle(order)
        for host in order:
            noise = chance.random()
            clock = f"{second}.{int(noise * 40_000):06}"
            yield host, Report(step, clock, _STEP_S * (0.99 + noise / 50), loss, 60 + host / 10)
