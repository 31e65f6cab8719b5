"""Run one local workload, in a process of its own that outlives a crash of the orchestrator.

It holds the workload's slot, enforces the deadline, and ends every descendant before it exits. It is run as a
script, with its orders as JSON on standard input, and imports nothing of this project.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

REPORT = "report.json"
STOP = "stop"
GRACE_S = 3

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.05


def shepherd(folder: Path, orders: dict[str, Any]) -> None:
    """Run the command until it ends, runs out of time or is stopped, and report on it in `folder`."""
    if sys.platform == "linux":  # a child that leaves its session and its parent then still counts as ours
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: (folder / STOP).touch())
    report: dict[str, Any] = {"started_at": time.time()}
    _write(folder, report)
    deadline = time.monotonic() + orders["timeout_s"]
    command = subprocess.Popen(
        orders["argv"], env=orders["env"], cwd=orders["cwd"], stdin=subprocess.DEVNULL, process_group=0
    )
    while command.poll() is None and time.monotonic() < deadline and folder.exists() and not (folder / STOP).exists():
        time.sleep(_POLL_S)
    report["timed_out"] = command.poll() is None and time.monotonic() >= deadline
    _end_descendants(command)
    _write(folder, report | {"exit_code": command.wait(), "ended_at": time.time()})


def _end_descendants(command: subprocess.Popen[bytes]) -> None:
    if command.returncode is not None and _descendants():
        time.sleep(4 * _POLL_S)  # a `tee` behind the command may still be writing its last lines
    number = signal.SIGTERM
    grace_ends = time.monotonic() + GRACE_S
    while True:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(command.pid, number)
        for process in _descendants():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != command.pid:
                    process.send_signal(number)
        while _descendants() and time.monotonic() < grace_ends:
            time.sleep(_POLL_S)
        if not _descendants():
            return
        number = signal.SIGKILL
        grace_ends = time.monotonic() + _POLL_S


def _descendants() -> list[psutil.Process]:
    living = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def _write(folder: Path, report: dict[str, Any]) -> None:
    draft = folder / f"{REPORT}.part"
    draft.write_text(json.dumps(report))
    draft.replace(folder / REPORT)


if __name__ == "__main__":
    shepherd(Path(sys.argv[1]), json.load(sys.stdin))
