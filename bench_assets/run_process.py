"""Tag a run with the processes that work on it, so that their death can be seen from the same machine."""

import os
import socket
from pathlib import Path
from typing import Literal

import dagster as dg
import psutil

from bench_assets import tags

Liveness = Literal["alive", "dead", "elsewhere", "unknown"]


def mark_processes(instance: dg.DagsterInstance, run_id: str, step: str) -> None:
    """Tag the run with its own process, and with this step's if the executor gave the step another.

    If the step runs in a pod of its own, the run's process cannot be seen from here, and nothing is tagged.
    """
    run = instance.get_run_by_id(run_id)
    started = instance.all_logs(run_id, dg.DagsterEventType.RUN_START)
    if not run or not started:
        return
    run_pid, own = started[-1].get_dagster_event().pid, psutil.Process()
    candidates = [own] if own.pid == run_pid else own.parents()
    if not (process := next((each for each in candidates if each.pid == run_pid), None)):
        return
    marks = {tags.RUN_PROCESS: _mark(run_id, process)}
    if process.pid != os.getpid():
        marks[tags.STEP_PROCESS + step] = _mark(run_id, own)
    if not marks.items() <= run.tags.items():
        instance.add_run_tags(run_id, marks)


def liveness(run: dg.DagsterRun) -> Liveness:
    """Say what has become of a run's processes. It is alive while any is, since a step may outlive the rest."""
    marks = [
        value.split()
        for name, value in run.tags.items()
        if name == tags.RUN_PROCESS or name.startswith(tags.STEP_PROCESS)
    ]
    own = [mark[1:] for mark in marks if mark[0] == run.run_id]  # a retry inherits those of the run before it
    if not own:
        return "unknown"
    if any(machine != _machine() for machine, _, _ in own):
        return "elsewhere"
    return "alive" if any(_is_alive(int(pid), started) for _, pid, started in own) else "dead"


def _mark(run_id: str, process: psutil.Process) -> str:
    return f"{run_id} {_machine()} {process.pid} {_started(process)}"


def _is_alive(pid: int, started: str) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and _started(process) == started
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return False
    except psutil.AccessDenied:
        return True


def _machine() -> str:
    return f"{socket.gethostname()}/{_process_space()}"


def _process_space() -> str:
    """A container on the host's network has the host's name, and yet its own process ids."""
    return str(Path("/proc/self/ns/pid").readlink()) if psutil.LINUX else ""


def _started(process: psutil.Process) -> str:
    """Tells it from a later process with its id. On Linux, psutil's figure moves when the clock is set."""
    if psutil.LINUX:
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]
    return str(process.create_time())
