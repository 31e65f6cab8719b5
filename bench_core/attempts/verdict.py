"""Decide whether a stage succeeded. An exit status of 0 is not enough: recipes' containers exit 0 after a crash."""

import re
from dataclasses import dataclass

from bench_core.logs.model import Log
from bench_core.mfu.facts import Declared

LAST_LINES = 10
_EXCEPTION = re.compile(r"(?:^|\s)[\w.]{0,200}(?:Error|Exception)(?::|$)")


@dataclass(frozen=True)
class Ending:
    """How a workload ended, as its cluster or its supervisor saw it."""

    exit_code: int | None = None
    failure: str | None = None
    message: str | None = None
    retryable: bool = False  # the cluster's fault, not the workload's
    oom_killed: bool = False  # a process was, although the command exited with 0


@dataclass(frozen=True)
class Verdict:
    """Whether a stage succeeded. With no `failure`, it did."""

    failure: str | None = None
    message: str | None = None
    warnings: tuple[str, ...] = ()


_OOM_KILLED = Verdict(
    "oom", "The command exited with 0, but one of its processes was killed for using too much memory."
)


def non_finite_loss(log: Log) -> str | None:
    """Find a line of the log that shows a loss which is not finite."""
    failures = [log.failure, *(training.failure for training in log.trainings)]
    return next((found.line for found in failures if found and found.failure == "nan_loss"), None)


def missing_steps(log: Log, declared: Declared) -> str | None:
    """Say what the log lacks of the declared trainings and steps, and of the steps that it states itself."""
    if not log.trainings:
        invalid = f" This line is not valid JSON: {log.unreadable}" if log.unreadable else ""
        return f"The log shows no training step in a known format.{invalid}"
    for position, training in enumerate(log.trainings, start=1):
        total = max(declared.steps or 0, training.setup.total_steps or 0)
        if total and not training.finished(total):
            which = f"Training {position}" if len(log.trainings) > 1 else "The training"
            return (
                f"{which} stopped at step {training.last}; its {total} steps end at step {training.final_step(total)}."
            )
        if training.steps[training.last].loss is None and any(
            step.loss is not None for step in training.steps.values()
        ):
            return f"The last step, {training.last}, has no loss, although earlier steps have one."
    if len(log.trainings) < (declared.trainings or 1):
        return f"The log shows {len(log.trainings)} of the {declared.trainings} declared trainings."
    return None


def provably_complete(log: Log, declared: Declared) -> bool:
    """Say whether it is known how many steps there should be, and the log shows them all."""
    return not missing_steps(log, declared) and all(training.finished(declared.steps) for training in log.trainings)


def judge_training(ending: Ending, log: Log, declared: Declared) -> Verdict:
    """Pass the verdict on a `train` stage, from how it ended and what its log shows."""
    if line := non_finite_loss(log):
        return Verdict("nan_loss", f"The loss is not finite: {line}")
    complete = provably_complete(log, declared)
    shown = log.first_failure
    warnings = []
    if complete and ending.failure in ("stalled", "time_limit") and not log.starting_another:
        warnings.append(f"The training finished its steps but did not exit, so it was ended. {ending.message}")
    elif failed := _judge_ending(ending, log):
        return failed
    missing = missing_steps(log, declared)
    if ending.oom_killed and not complete:
        return _OOM_KILLED
    if shown and not complete:
        return Verdict(shown.failure, f"{missing or ''} The log shows: {shown.line}".strip())
    if missing:
        return Verdict("incomplete", missing)
    if shown:
        warnings.append(f"Every step was made, but the log also shows: {shown.line}")
    if declared.trainings and len(log.trainings) > declared.trainings:
        warnings.append(f"The log shows {len(log.trainings)} trainings, but {declared.trainings} were declared.")
    if any(training.steps[training.last].loss is None for training in log.trainings):
        warnings.append("The log gives no loss, so it could not be checked.")
    return Verdict(warnings=tuple(warnings))


def judge_preparation(ending: Ending, log: Log, last_lines: list[str]) -> Verdict:
    """Pass the verdict on a `convert` or `compile` stage.

    With no steps to show that it went on, a traceback fails it only if it is among the log's last lines.
    """
    if failed := _judge_ending(ending, log):
        return failed
    if ending.oom_killed:
        return _OOM_KILLED
    shown = log.first_failure
    if shown is None or (shown.failure == "crashed" and not shown.exited and log.compile_figures.get("compiled")):
        return Verdict()
    if shown.failure == "crashed" and not any(shown.line in line or _EXCEPTION.search(line) for line in last_lines):
        return Verdict(warnings=(f"The command went on after: {shown.line}",))
    return Verdict(shown.failure, f"The command exited with 0, but its log shows: {shown.line}")


def _judge_ending(ending: Ending, log: Log) -> Verdict | None:
    shown = log.first_failure
    detail = f" The log shows: {shown.line}" if shown else ""
    if ending.failure:
        return Verdict(ending.failure, f"{ending.message}{detail}")
    if ending.exit_code:
        message = ending.message or f"The command exited with status {ending.exit_code}."
        return Verdict(shown.failure if shown else "crashed", message + detail)
    return None
