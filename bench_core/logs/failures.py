"""The lines that show a failure, and which of them count.

Healthy logs say nan, preemption and Traceback too. So each pattern is a whole message and not a word, and a message
counts only if no step follows it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import get_args

from bench_core.logs.model import Evidence, LogFailure, Training
from bench_core.logs.parser import Rule
from bench_core.logs.stream import HOST_SKEW_STEPS, Stream

_LINE_CHARS = 400
_TELLING_FIRST: tuple[LogFailure, ...] = get_args(LogFailure)

# Each marker, with a pattern that the line must also match where the marker alone is not enough.
_MESSAGES: dict[LogFailure, dict[str, str]] = {
    "oom": {
        "OutOfMemoryError": r"OutOfMemoryError(:|\s*$)",
        "CUDA out of memory": "",
        "HIP out of memory": "",
        "out of memory": r"(?i)(CUDA (driver )?error|\[CUDA\]): out of memory|Cuda failure \d+ 'out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED": "",
        "RESOURCE_EXHAUSTED": r"(?i)memory|allocat|hbm|\boom\b",
        "Ran out of memory": "",
        "MemoryError": r"MemoryError(:|\s*$)",
        "std::bad_alloc": "",
        "can't allocate memory": "",
        "OOMKilled": r"OOMKilled(?!\W{1,4}false)",
        "oom-kill event": "",
        "oom_kill event": "",
        ": Out Of Memory": "",
    },
    "nan_loss": {
        "Aborting training due to": r"due to (NaN|Inf) loss",
        "found NaN in local": "",
        "found Inf in local": "",
        "Loss is not finite": "",
        "FloatingPointError: invalid value": "",
    },
    "time_limit": {
        "DUE TO TIME LIMIT": "",
        "job killed: walltime": "",
        "Job was active longer than specified deadline": "",
    },
    "preempted": {
        "DUE TO PREEMPTION": "",
        "Preemption detected": "",
        "Job is preempted": "",
        "DUE TO JOB REQUEUE": "",
    },
    "collective_timeout": {
        "caught collective operation timeout": "",
        "watchdog got stuck": "",
        "Barrier timed out": "",
        "Timed out waiting": r"Timed out waiting \d+ms for (send|recv)",
        "Termination timeout for": "",
        "stopped sending heartbeats": "",
        "MegaScale detects a hang": "",
    },
    "crashed": {
        "Traceback (most recent call last)": "",
        "Fatal Python error": "",
        "Segmentation fault": "",
        "(core dumped)": "",
        "terminate called": "",
        "Check failed: ": r"\bF\d{4} |: F ",
        "MAXTEXT CONFIG ERROR": "",
        "DUE TO NODE FAILURE": "",
        " Killed": r"(tasks? [\d,-]+:|line \d+: +\d+) Killed",
    },
}
_SIGTERMS = {
    "Job received termination signal": "",
    "SIGTERM caught at": "",
    "Received signal 15": "",
    "death signal, shutting down": r"Received (15|\S*SIGTERM) death",
    "exiting program after receiving SIGTERM": "",
    "EXIT_CODE=143": "",
}
_EXITS = {
    "EXIT_CODE=": r"EXIT_CODE=(?!143\b)[1-9]",
    "Exited with exit code": r"exit code [1-9]",
    "ChildFailedError:": "",
    "failed (exitcode:": "",
}
# A warning, a setting, a shell trace or a line of quoted source reports no failure.
_QUOTED = re.compile(
    r"Config param |Warning: |\bWARNING\b(?!.*signal)|^\++ |\b(?:except|raise|if) [\w.\"']*(?:Err|RES)"
)
# Python goes on after these tracebacks.
_HANDLED = re.compile(r"Exception ignored|Exception in thread|Logging error|\bWARNING\b|(?:^|\s)W\d{4} |\[NeMo W ")


def _rule(failure: LogFailure, marker: str, pattern: str, **kind: bool) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        at = line.find(marker)
        line = line[max(0, at - _LINE_CHARS // 2) : at + _LINE_CHARS]
        handled = False
        if marker.startswith("Traceback"):
            handled = stream.traceback == "chained" or bool(_HANDLED.search(stream.previous_line + line))
            stream.traceback = "handled" if handled else None
        if not handled and re.search(pattern, line) and not _QUOTED.search(line):
            stream.suspect(Evidence(failure, line.strip(), **kind))
        return False  # the line may say more

    return rule


def _chained(line: str, stream: Stream) -> bool:
    """Note that the next traceback is part of the last."""
    stream.traceback = "chained" if stream.traceback else None
    return False


RULES: dict[bytes, Rule] = {
    **{m.encode(): _rule(failure, m, pattern) for failure, found in _MESSAGES.items() for m, pattern in found.items()},
    **{marker.encode(): _rule("preempted", marker, pattern, signalled=True) for marker, pattern in _SIGTERMS.items()},
    **{marker.encode(): _rule("crashed", marker, pattern, exited=True) for marker, pattern in _EXITS.items()},
    b"handling of the above exception": _chained,
    b"above exception was the direct cause": _chained,
}


def most_telling(evidence: Iterable[Evidence]) -> Evidence | None:
    """Pick the failure that best explains the rest.

    One fault sets off others: a rank out of memory times out the rest, and all of them print tracebacks.
    """
    return min(evidence, key=lambda found: _TELLING_FIRST.index(found.failure), default=None)


def causes(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Keep the evidence that may be a cause.

    A launcher sends SIGTERM to the other ranks after one fails, which is no preemption.
    """
    return [found for index, found in enumerate(evidence) if not found.signalled or index == 0]


def judge(training: Training, streams: Iterable[Stream], is_last: bool) -> tuple[Evidence | None, list[str]]:
    """Decide a training's failure, and warn of what went wrong only after it had finished."""
    diverged = training.failure and any(step.diverged for step in training.steps.values())
    fatal = [training.failure] if training.failure and diverged else []
    late: list[Evidence] = []
    for stream in streams:
        found = [each for left, evidence in stream.left_behind if left is training for each in causes(evidence)]
        later_stage_failed = False
        if stream.training is training and (stream.last_step or 0) >= training.last - HOST_SKEW_STEPS:
            found += causes(stream.evidence)  # further behind, it was replaced by a host that got further
            later_stage_failed = stream.starting_another and bool(stream.evidence)
        elif stream.training is None and is_last:
            found += causes(stream.evidence)
        grave = any(each.exited or each.failure in ("oom", "nan_loss") for each in found)
        # A file with no steps may be the standard error of an earlier try.
        ended_badly = later_stage_failed or (grave and stream.training is not None)
        if training.finished() and not ended_badly:
            late += found
        else:
            fatal += found
    after = most_telling(late)
    return most_telling(fatal), [f"After its last step the log shows: {after.line}"] if after else []
