"""Tell apart the hosts in one log: its pods, and the tasks of `srun --label` where they print the same things."""

import re
from collections.abc import Sequence

POD_PREFIX = re.compile(rb"\[pod/[^\]\n]{0,400}\]")  # from kubectl logs --prefix

_LABEL = re.compile(rb" {0,5}(\d{1,6}): ")
_MOST_APART = 4096


def task_at(text: bytes, start: int) -> bytes | None:
    """Give the number of the task whose label starts a line, if one does."""
    label = _LABEL.match(text, start)
    return label[1] if label else None


def host_prefix(line: bytes) -> bytes:
    """The start of a line that names its pod or its task, which is empty if it names neither."""
    found = POD_PREFIX.match(line) or _LABEL.match(line)
    return found[0] if found else b""


class Tasks:
    """Decides which tasks of one source are read as hosts of their own.

    Megatron prints its config on the first task and its steps on the last, so tasks are read together until one
    reports a config or a step of a kind that another has reported. From then on that one is read apart.
    """

    def __init__(self) -> None:
        self.apart: set[bytes] = set()
        self._reporters: dict[int, bytes] = {}  # for each marker, the task that first reported something with it

    def note_report(self, task: bytes, marker: int) -> None:
        """Note that a task's line with this marker held a config or a step."""
        self._reporters.setdefault(marker, task)

    def is_decided(self, task: bytes, markers: Sequence[int], reports: bool) -> bool:
        """Say whether a task's line with these markers would change nothing here. The last may report a step."""
        if reports and markers[-1] not in self._reporters:
            return False
        return task in self.apart or not any(self.repeats_another(task, marker) for marker in markers)

    def repeats_another(self, task: bytes, marker: int) -> bool:
        """Say whether a task that is not yet apart should be, for printing this marker."""
        return task not in self.apart and self._reporters.get(marker, task) != task and len(self.apart) < _MOST_APART
