"""The lines that show a failure, and which of them count.

Healthy logs say nan, preemption and Traceback too. So each pattern is a whole message and not a word, and a message
counts only if no step follows it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import get_args

from bench_core.logs.model import Evidence, LogFailure, Training
from bench_core.logs.parser import Rule
from bench_core.logs.quoting import LINE_CHARS, TRACEBACK, OpenTraceback, exception_in, excerpt
from bench_core.logs.stream import HOST_SKEW_STEPS, Stream

_LAUNCHERS_ECHO = "ChildFailedError"  # torchrun's own exception, after any of a rank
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


def _rule(failure: LogFailure, marker: str, pattern: str, *, exited: bool = False, signalled: bool = False) -> Rule:
    def rule(line: str, stream: Stream) -> bool:
        message = _near(marker, line)
        if re.search(pattern, message) and not _QUOTED.search(message):
            evidence = Evidence(failure, excerpt(line, marker), exited, signalled)
            is_unexplained = evidence.exited and not stream.evidence and not stream.traceback
            if is_unexplained and exception_in(stream.previous_line):
                evidence = evidence._replace(line=excerpt(stream.previous_line), then=evidence.line)
            stream.suspect(evidence)
        return False  # the line may say more

    return rule


def _near(marker: str, line: str) -> str:
    at = line.find(marker)
    return line[max(0, at - LINE_CHARS // 2) : at + LINE_CHARS]


def _traceback(line: str, stream: Stream) -> bool:
    """Suspect a crash, unless Python goes on after this traceback, and start waiting for its exception."""
    message = _near(TRACEBACK, line)
    handled = stream.traceback == "chained" or bool(_HANDLED.search(stream.previous_line[:LINE_CHARS] + message))
    stream.traceback = "handled" if handled else None
    if not handled and not _QUOTED.search(message):
        stream.suspect(Evidence("crashed", excerpt(line, TRACEBACK)))
        prefix, _, rest = line.partition(TRACEBACK)
        stream.open_traceback = OpenTraceback(prefix[:LINE_CHARS])
        if exception := exception_in(rest):  # some collectors join a traceback's lines
            _name_exception(exception, exception, stream)
    return False


def follow_traceback(line: str, stream: Stream) -> None:
    """Take any line of a stream whose traceback is open, in case it is the exception."""
    if stream.open_traceback and TRACEBACK not in line and (exception := stream.open_traceback.exception(line)):
        _name_exception(exception, line, stream)


def _name_exception(exception: str, line: str, stream: Stream) -> None:
    """Make the crash quote its exception, in place of the traceback's first line."""
    stream.open_traceback = None
    for index, found in enumerate(stream.evidence):
        if found.failure != "crashed" or found.exited:
            continue
        if TRACEBACK in found.line:
            stream.evidence[index] = found._replace(line=excerpt(line, exception[:20]))
        elif excerpt(exception) not in found.line and _LAUNCHERS_ECHO not in exception:
            stream.evidence[index] = found._replace(then=excerpt(exception))


def _chained(line: str, stream: Stream) -> bool:
    """Note that the next traceback is part of the last."""
    stream.traceback = "chained" if stream.traceback else None
    return False


RULES: dict[bytes, Rule] = {
    **{m.encode(): _rule(failure, m, pattern) for failure, found in _MESSAGES.items() for m, pattern in found.items()},
    **{marker.encode(): _rule("preempted", marker, pattern, signalled=True) for marker, pattern in _SIGTERMS.items()},
    **{marker.encode(): _rule("crashed", marker, pattern, exited=True) for marker, pattern in _EXITS.items()},
    TRACEBACK.encode(): _traceback,
    b"handling of the above exception": _chained,
    b"above exception was the direct cause": _chained,
}


def most_telling(evidence: Iterable[Evidence]) -> Evidence | None:
    """Pick the failure that best explains the rest.

    One fault sets off others: a rank out of memory times out the rest, and all of them print tracebacks.
    """
    found = sorted(evidence, key=lambda each: _TELLING_FIRST.index(each.failure))
    if not found:
        return None
    if found[0].exited:  # an exit status says nothing of why
        cause = next((each for each in found if not each.exited), found[0])
        return cause._replace(exited=True)
    return found[0]


def causes(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Keep the evidence that may be a cause.

    A launcher sends SIGTERM to the other ranks after one fails, which is no preemption.
    """
    return [found for index, found in enumerate(evidence) if not found.signalled or index == 0]


def _has_kept_up(stream: Stream, training: Training) -> bool:
    return (stream.last_step or 0) >= training.last - HOST_SKEW_STEPS


def far_behind(training: Training, streams: Iterable[Stream]) -> Evidence | None:
    """Find the failure of a file or pod that stopped well before the others.

    It does not fail the training, since a restart may have replaced that pod.
    """
    for stream in streams:
        is_behind = stream.training is training and not _has_kept_up(stream, training)
        if is_behind and (found := most_telling(causes(stream.evidence))):
            return found
    return None


def judge(training: Training, streams: Iterable[Stream], is_last: bool) -> tuple[Evidence | None, Evidence | None]:
    """Decide a training's failure, and what went wrong only after it had finished. A NaN counts wherever it shows."""
    fatal = [training.failure] if training.failure else []
    late: list[Evidence] = []
    for stream in streams:
        found = [each for left, evidence in stream.left_behind if left is training for each in causes(evidence)]
        later_stage_failed = False
        if stream.training is training and _has_kept_up(stream, training):
            found += causes(stream.evidence)  # further behind, it was replaced by a host that got further
            later_stage_failed = stream.starting_another and bool(stream.evidence)
        elif stream.training is None and is_last:
            found += causes(stream.evidence)
        if stream.training is training or (stream.training is None and is_last):
            fatal += [each for each in stream.evidence if each.failure == "nan_loss"]
        grave = any(each.exited or each.failure in ("oom", "nan_loss") for each in found)
        # A file with no steps may be the standard error of an earlier try.
        ended_badly = later_stage_failed or (grave and stream.training is not None)
        if training.finished() and not ended_badly:
            late += found
        else:
            fatal += found
    return most_telling(fatal), most_telling(late)
