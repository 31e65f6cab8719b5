"""Tell the failure that is being bisected from that of a build which is merely broken."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bench_core.commits import hashes_in

NOT_THE_CODES = ("lost", "preempted", "queue_timeout", "unschedulable", "image_pull", "missed")  # classes of failure
UNMET = "below_expectation"  # the class of a run that succeeds, and misses its benchmark's `expect`
LAST_LINES = 400  # of a log, in which to look for a traceback's last frame

_UNSPECIFIC = ("crashed", "incomplete")  # as a broken build's failure is too
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b")
_SLURMS = re.compile(r"\bsrun: |\bslurmstepd\b|\*\*\* (?:STEP|JOB) ")  # the same after any failure
_FRAME = re.compile(r'File "(?:[^"]*/)?([^"/]+)", line \d+, in (\S+)')


@dataclass(frozen=True)
class Failure:
    """How a probe failed."""

    stage: str
    name: str  # its class
    marks: tuple[object, ...]  # what else tells it from another of its class
    message: str

    @classmethod
    def unmet(cls, stage: str, shortfalls: Sequence[str]) -> "Failure":
        """Describe a run that misses its `expect`, by the sentences that say so."""
        missed = frozenset(key for each in shortfalls for key in re.findall(r"`(\w+)`", each))
        return cls(stage, UNMET, (missed,), " ".join(shortfalls))

    @classmethod
    def of(cls, stage: str, name: str, exit_code: int | None, message: str, last_lines: Sequence[str]) -> "Failure":
        """Describe a failure by its exception and where that was raised; or else by its exit status and last lines.

        Words with digits are left out, and so are lines that name a commit: they differ between runs of one fault.
        """
        if name not in _UNSPECIFIC:
            return cls(stage, name, (), message)
        if exception := _EXCEPTION.search(message):
            # A launcher's own traceback may follow that of the exception.
            before_each = re.split(rf"\b{exception[0]}(?::|$)", "\n".join(last_lines), flags=re.MULTILINE)[:-1]
            frames = next(filter(None, map(_FRAME.findall, before_each)), [])
            text = _words(message[exception.end() :].partition(" | ")[0].partition(". ")[0])
            return cls(stage, name, (exception[0], text, frames[-1:]), message)
        printed = ["", "", *(line for line in last_lines if _is_telling(line))]
        return cls(stage, name, (exit_code, _words(printed[-1]), _words(printed[-2])), message)

    def is_like(self, models: Sequence["Failure"]) -> bool:
        """Say whether it has each trait on which some failures of its class agree. With none, its class is enough."""
        traits = zip(*((each.stage, *each.marks) for each in (self, *models)), strict=True)
        return all(_has_what_they_share(own, theirs) for own, *theirs in traits)


def _has_what_they_share(own: object, theirs: Sequence[object]) -> bool:
    """Of lines that differ, as by a random name, the words in all of them still count."""
    if all(each == theirs[0] for each in theirs):
        return not theirs or own in theirs
    lines = [set(each) for each in theirs if isinstance(each, list)]
    return not lines or not isinstance(own, list) or set.intersection(*lines) <= set(own)


def _is_telling(line: str) -> bool:
    return bool(line.strip()) and not hashes_in(line) and not _SLURMS.search(line)


def _words(text: str) -> list[str]:
    return [word for word in text.split() if not re.search(r"\d", word)]
