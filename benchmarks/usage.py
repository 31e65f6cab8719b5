"""What one `bench` command uses: its CPU, its peak memory and its requests to the artifact store. Needs Linux.

Run as a module, it is `bench` itself, and writes those figures into the file that its first argument names.
"""

import json
import math
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench_cli.main import start
from resources.storage.folder import FolderStore

_REQUESTS = ("open", "read", "write", "names", "has_data", "last_modified", "delete")
_NAMES_IN_A_PAGE = 1_000  # of a bucket's listing


class Usage(NamedTuple):
    """What a command's process used, with its start-up."""

    wall_s: float
    cpu_s: float
    memory_mb: float
    requests: int


def usage_of(root: Path, *arguments: str | Path) -> Usage:
    """Run `bench` on a project, in a process of its own. Raises if it fails."""
    with tempfile.NamedTemporaryFile() as figures:
        command = [sys.executable, "-m", __name__, figures.name, "--project", root, *arguments]
        started = time.monotonic()
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        return Usage(wall_s=time.monotonic() - started, **json.load(figures))


class _Counter:
    """Counts the calls to a folder store that would be requests to a bucket."""

    def __init__(self) -> None:
        self.requests = 0
        for name in _REQUESTS:
            setattr(FolderStore, name, self._counted(getattr(FolderStore, name)))

    def _counted(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            self.requests += 1
            answer = method(*arguments)
            if isinstance(answer, list) and answer:
                self.requests += math.ceil(len(answer) / _NAMES_IN_A_PAGE) - 1
            return answer

        return call


def _peak_memory_mb() -> float:
    """Read it from /proc, since `getrusage` starts a child at its parent's peak."""
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024 / 1e6


def main() -> None:
    """Run `bench`, and write what it used."""
    figures = Path(sys.argv.pop(1))
    counter = _Counter()
    try:
        start()
    finally:
        cpu_s = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        figures.write_text(json.dumps({"cpu_s": cpu_s, "memory_mb": _peak_memory_mb(), "requests": counter.requests}))


if __name__ == "__main__":
    main()
