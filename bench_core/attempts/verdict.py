"""Decide whether a stage succeeded. An exit status of 0 is not enough: recipes' containers exit 0 after a crash."""

from dataclasses import dataclass

from bench_core.logs.failures import most_telling
from bench_core.logs.model import Log
from bench_core.logs.quoting import exception_in
from bench_core.mfu.facts import Declared

LAST_LINES = 10
_QUOTED_LINES = 3


@dataclass(frozen=True)
class Ending:
    """How a workload ended, as its cluster or its supervisor saw it."""

    exit_code: int | None = None
    failure: str | None = None
    message: str | None = None
    retryable: bool = False  # the cluster's fault, not the workload's
    evicted: bool = False  # its queue took the chips back, which is no fault
    by_itself: bool = False  # the cluster did not end it, so a SIGTERM in its log only followed its own failure
    oom_killed: bool = False  # a process was, although the command exited with 0


CANCELLED = Ending(failure="cancelled", message="It was cancelled.")  # no attempt is stored with this failure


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
    return log.non_finite_loss.line if log.non_finite_loss else None


def missing_steps(log: Log, declared: Declared) -> str | None:
    """Say what the log lacks of the declared trainings and steps, and of the steps that it states itself."""
    missing = _first_lack(log, declared)
    return f"{missing} {log.left_out}" if missing and log.left_out else missing


def _first_lack(log: Log, declared: Declared) -> str | None:
    if not log.trainings:
        return (
            "The log shows no training step: none in a known format, or with a `step_pattern`, none that it matches. "
            "`bench mfu --step-pattern` tries one on the log."
        )
    for position, training in enumerate(log.trainings, start=1):
        total = max(declared.steps or 0, training.setup.total_steps or 0)
        if total and not training.finished(total):
            which = f"Training {position}" if len(log.trainings) > 1 else "The training"
            return (
                f"{which} stopped at step {training.last}; its {total} steps end at step {training.final_step(total)}."
            )
        if training.lacks_last_loss:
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
    elif failed := judge_ending(ending, log):
        return failed
    missing = missing_steps(log, declared)
    if ending.oom_killed and not complete:
        return _OOM_KILLED
    if shown and not complete:
        return Verdict(shown.failure, f"{missing or ''} The log shows: {shown.quote}".strip())
    if missing:
        return Verdict("incomplete", missing + _last_error(log))
    if shown:
        warnings.append(f"Every step was made, but the log also shows: {shown.quote}")
    if declared.trainings and len(log.trainings) > declared.trainings:
        warnings.append(f"The log shows {len(log.trainings)} trainings, but {declared.trainings} were declared.")
    if any(all(step.loss is None for step in training.steps.values()) for training in log.trainings):
        warnings.append("The log gives no loss, so it could not be checked.")
    return Verdict(warnings=tuple(warnings))


def judge_preparation(ending: Ending, log: Log, last_lines: list[str]) -> Verdict:
    """Pass the verdict on a `convert` or `compile` stage.

    With no steps to show that it went on, a traceback fails it only if it is among the log's last lines.
    """
    if failed := judge_ending(ending, log):
        return failed
    if ending.oom_killed:
        return _OOM_KILLED
    shown = log.first_failure
    if shown is None or (shown.failure == "crashed" and not shown.exited and log.compile_figures.get("compiled")):
        return Verdict()
    is_at_the_end = any((shown.then or shown.line) in line or exception_in(line) for line in last_lines)
    if shown.failure == "crashed" and not is_at_the_end:
        return Verdict(warnings=(f"The command went on after: {shown.quote}",))
    return Verdict(shown.failure, f"The command exited with 0, but its log shows: {shown.quote}")


def judge_ending(ending: Ending, log: Log) -> Verdict | None:
    """Pass the verdict on a workload that was ended, or exited with an error. Gives None for any other."""
    if ending.failure:
        detail = f" The log shows: {log.first_failure.quote}" if log.first_failure else _last_error(log)
        return Verdict(ending.failure, f"{ending.message}{detail}")
    if not ending.exit_code:
        return None
    message = ending.message or f"The command exited with status {ending.exit_code}."
    shown = most_telling(filter(None, (log.first_failure, log.late_failure)))
    if shown:
        message += f" The log shows: {shown.quote}"
    if not shown or (shown.exited and not exception_in(shown.line)):
        message += _last_output(log)
    return Verdict(shown.failure if shown else "crashed", message + _last_error(log, message))


def _last_error(log: Log, quoted: str = "") -> str:
    """A sentence that quotes the last error among the log's last lines, unless it is `quoted` already."""
    line = log.last_error
    if not line or (exception_in(line) or line)[:100] in quoted:
        return ""
    return f" Near its end it printed: {line}"


def _last_output(log: Log) -> str:
    """A sentence that quotes the log's last lines. They are no known failure, so it does not call them the cause."""
    if not log.last_lines:
        return "" if log.last_error else " It printed nothing."
    return f" It printed last: {' | '.join(log.last_lines[-_QUOTED_LINES:])}"
