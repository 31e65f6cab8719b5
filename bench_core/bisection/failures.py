"""Tell the failure that is being bisected from that of a build which is merely broken."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bench_core.commits import hashes_in

NOT_THE_CODES = ("lost", "preempted", "queue_timeout", "unschedulable", "image_pull", "missed")  # classes of failure
LAST_LINES = 60  # of a log, in which to look for a traceback's last frame

_UNSPECIFIC = ("crashed", "incomplete")  # as a broken build's failure is too
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b")
_FRAME = re.compile(r'File "(?:[^"]*/)?([^"/]+)", line \d+, in (\S+)')


@dataclass(frozen=True)
class Failure:
    """How a probe failed."""

    stage: str
    name: str  # its class
    marks: tuple[object, ...]  # what else tells it from another of its class
    message: str

    @classmethod
    def of(cls, stage: str, name: str, exit_code: int | None, message: str, last_lines: Sequence[str]) -> "Failure":
        """Describe a failure by its exception and where that was raised; or else by its exit status and last lines.

        Words with digits are left out, and so are lines that name a commit: they differ between runs of one fault.
        """
        if name not in _UNSPECIFIC:
            return cls(stage, name, (), message)
        if exception := _EXCEPTION.search(message):
            frames = _FRAME.findall("\n".join(last_lines))
            text = _words(message[exception.end() :].partition(" | ")[0].partition(". ")[0])
            return cls(stage, name, (exception[0], text, frames[-1:]), message)
        printed = ["", "", *(line for line in last_lines if line.strip() and not hashes_in(line))]
        return cls(stage, name, (exit_code, _words(printed[-1]), _words(printed[-2])), message)

    def is_like(self, models: Sequence["Failure"]) -> bool:
        """Say whether it has each trait on which some failures of its class agree. With none, its class is enough."""
        traits = zip(*((each.stage, *each.marks) for each in (self, *models)), strict=True)
        return all(own in theirs or any(each != theirs[0] for each in theirs) or not theirs for own, *theirs in traits)


def _words(text: str) -> list[str]:
    return [word for word in text.split() if not re.search(r"\d", word)]
