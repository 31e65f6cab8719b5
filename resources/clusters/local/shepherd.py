"""Run one local workload, in a process of its own that outlives a crash of the orchestrator.

It holds the workload's slot, enforces the deadline, and ends every descendant before it exits. It is run as a
script, with its orders as JSON on standard input, and imports nothing of this project.
"""

import ctypes
import errno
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
ALIVE = "alive"
STOP = "stop"
GRACE_S = 3

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.05
_DRAFT = Path(f"{REPORT}.part")
_REPORT_BYTES = 512


def shepherd(folder: Path, orders: dict[str, Any]) -> None:
    """Run the command until it ends, runs out of time or is stopped, and report on it in `folder`."""
    if sys.platform == "linux":  # a child that leaves its session and its parent then still counts as ours
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.chdir(folder)  # so that it keeps hold of the folder when the project is moved
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: Path(STOP).touch())
    report: dict[str, Any] = {"started_at": time.time()}
    began = time.monotonic()
    _write(report)
    _DRAFT.write_bytes(b" " * _REPORT_BYTES)  # room for the last report, should the disk fill meanwhile
    deadline = began + orders["timeout_s"]
    command = subprocess.Popen(
        orders["argv"], env=orders["env"], cwd=orders["cwd"], stdin=subprocess.DEVNULL, process_group=0
    )
    while command.poll() is None and time.monotonic() < deadline and Path(ALIVE).exists() and not Path(STOP).exists():
        time.sleep(_POLL_S)
    report["timed_out"] = command.poll() is None and time.monotonic() >= deadline
    _end_descendants(command)
    report |= {"exit_code": command.wait(), "ended_at": time.time(), "run_s": time.monotonic() - began}
    while Path(ALIVE).exists():
        try:
            _write(report)
            return
        except OSError as error:  # a file system that copies on write has not kept that room
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            time.sleep(1)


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


def _write(report: dict[str, Any]) -> None:
    _DRAFT.touch()
    with _DRAFT.open("r+") as file:  # over the bytes that it has, and so with no need for more
        file.write(json.dumps(report).ljust(_REPORT_BYTES))
    _DRAFT.replace(REPORT)


if __name__ == "__main__":
    shepherd(Path(sys.argv[1]), json.load(sys.stdin))
