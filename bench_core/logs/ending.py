"""Keep the last lines of a log, to quote when a command fails and shows no known failure."""

import re
from collections.abc import Callable

from bench_core.logs.plain_text import plain_text

_SLURMS_ECHO = re.compile(
    rb"srun: (?:.*Terminating |Job step aborted|error: \S+ tasks? )|\*\*\* STEP .* CANCELLED AT \S+ \*"
)
_KEPT_BYTES = 1 << 14
_COLOURED_BYTES = 2 * _KEPT_BYTES  # as many as may hold those, before their colours are removed
_LINES = 10


class Ending:
    """The last whole lines of the source that was read last."""

    def __init__(self) -> None:
        self._source = ""
        self._text = b""

    def keep(self, source: str, text: bytes, start: int, stop: int) -> None:
        """Take the lines between two offsets."""
        if source != self._source:
            self._source = source
            self._text = b""
        if stop - start > _COLOURED_BYTES:
            self._text = b""
            start = max(start, text.rfind(b"\n", 0, stop - _COLOURED_BYTES) + 1)
        kept = self._text + plain_text(text[start:stop])
        self._text = kept[kept.rfind(b"\n", 0, max(0, len(kept) - _KEPT_BYTES)) + 1 :]

    def lines(self, is_wanted: Callable[[bytes], bool]) -> list[bytes]:
        """The last few lines that are wanted. Slurm's echo of a failure is left out, unless there is nothing else."""
        printed = [line for line in self._text.split(b"\n") if line.strip() and is_wanted(line)]
        own = [line for line in printed if not _SLURMS_ECHO.search(line)] or printed
        return own[-_LINES:]
