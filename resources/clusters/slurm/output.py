"""Join the output files of a job's tasks into one log, in the form of `srun --label`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from resources.clusters.slurm.login_node import LoginNode
from resources.clusters.slurm.remote import files

_LONE_RETURN = re.compile(rb"\r(?!\n)")
_END_BYTES = 1 << 16


class Output:
    """Reads on from where it stopped. A line keeps its length, so a log tells how much of each file it holds."""

    def __init__(self, node: LoginNode, folder: str) -> None:
        self._node = node
        self._folder = folder
        self._offsets: Counter[str] = Counter()

    def resume(self, log: Path) -> None:
        """Go on from a log that an earlier launch has written, and drop any line that it left unfinished."""
        with log.open("r+b") as file:
            size = 0
            for line in file:
                if not line.endswith(b"\n"):
                    file.truncate(size)
                    break
                label, text_size = _label_and_size(line)
                self._offsets[label] += text_size
                size += len(line)

    def unread_in(self, log: Path) -> Iterator[bytes]:
        """Give the lines of a launch's log that have not been read from the job's own files."""
        read = self._offsets.copy()
        with log.open("rb") as file:
            for line in file:
                label, size = _label_and_size(line)
                read[label] -= size
                if read[label] < 0:
                    yield line

    def read(self, is_final: bool, retry_timeout_s: float) -> bytes:
        """Give some of the lines that are new, or nothing if there are none."""
        found = self._node.call(
            files.new_lines, self._folder, dict(self._offsets), is_final, retry_timeout_s=retry_timeout_s
        )
        parts = []
        for label in sorted(found, key=lambda label: (not label.isdecimal(), len(label), label)):
            # A progress bar's return ends a line too. One without an end takes the place of the byte after it.
            text = _LONE_RETURN.sub(b"\n", found[label]).removesuffix(b"\n")
            self._offsets[label] += len(text) + 1
            prefix = f"{label}: ".encode()
            parts += [prefix, text.replace(b"\n", b"\n" + prefix), b"\n"]
        return b"".join(parts)

    def rest(self, is_final: bool, retry_timeout_s: float) -> Iterator[bytes]:
        """Give all the lines that are new."""
        while chunk := self.read(is_final, retry_timeout_s):
            yield chunk


def _label_and_size(line: bytes) -> tuple[str, int]:
    label, _, text = line.partition(b": ")
    return label.decode(errors="replace"), len(text)


def end_of(log: Path) -> str:
    """Give the last lines of a log."""
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - _END_BYTES))
        return file.read().decode(errors="replace")
