"""Tag a run with the process that works on it, so that its death can be seen from the same machine."""

import socket
import time
from pathlib import Path

import dagster as dg
import psutil

MAX_RETRIES_TAG = "dagster/max_retries"
NO_RETRIES = {MAX_RETRIES_TAG: "0"}

_TAG = ".dagster/bench_worker"  # hidden in the UI
_FIRST_STEP_S = 300


def mark_worker(instance: dg.DagsterInstance, run_id: str) -> None:
    process = psutil.Process()
    instance.add_run_tags(run_id, {_TAG: f"{run_id} {_machine()} {process.pid} {_started(process)}"})


def has_dead_worker(record: dg.RunRecord, runs_only_here: bool) -> bool:
    """For a run of ours that has started. A retry inherits the tag, so the tag also names its run."""
    run = record.dagster_run
    run_id, host, pid, started = run.tags.get(_TAG, "- - - -").split()
    if run_id != run.run_id:  # its first step would have tagged it
        return time.time() - (record.start_time or time.time()) > _FIRST_STEP_S
    if host != _machine():  # as after its container was made anew
        return runs_only_here and run.remote_job_origin is not None
    try:
        return (process := psutil.Process(int(pid))).status() == psutil.STATUS_ZOMBIE or _started(process) != started
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return True
    except psutil.AccessDenied:
        return False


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
