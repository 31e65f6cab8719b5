"""This machine as a cluster: subprocesses, with `flock` for leases and slots."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import psutil

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import SHELL, Workload
from resources.clusters import Follower, Lease, State
from resources.clusters.local import shepherd
from resources.errors import ClusterError


class FileLease:
    """A lease that is a lock on a file.

    It uses `flock`, and not `filelock`, because a child must inherit it: the shepherd keeps a workload's slot after
    we have closed the file or died, and `filelock` would unlock it on release.
    """

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    @classmethod
    def take(cls, path: Path) -> "FileLease | None":
        """Lock a file, or give None if it is already locked."""
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return cls(file)

    def is_certain(self) -> bool:
        return True  # a lock lasts as long as its process

    def confirm(self) -> None:
        return

    def release(self) -> None:
        """Close the file without unlocking it, so that a child which inherited it keeps the lock."""
        self.file.close()


class LocalCluster:
    """The client of this machine. Each workload is a shepherd process, with a folder that tells how it stands."""

    def __init__(
        self, folder: Path, working_directory: Path, max_concurrent: int, withheld: Collection[str] = ()
    ) -> None:
        """Keep leases and workloads in `folder`. A command does not inherit a variable whose value is in `withheld`."""
        self._withheld = withheld
        self._folder = folder
        self._working_directory = working_directory
        self._max_concurrent = max_concurrent
        self._slots: dict[str, FileLease] = {}
        self._shepherds: dict[str, subprocess.Popen[bytes]] = {}

    def try_lease(self, name: str) -> FileLease | None:
        return FileLease.take(self._folder / "leases" / name)

    def try_slot(self, workload_name: str) -> bool:
        for index in range(self._max_concurrent):
            if slot := self.try_lease(f"slot-{index}"):
                self._slots[workload_name] = slot
                return True
        return False

    def rehearse(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> None:
        if not shutil.which(SHELL[0], path=env.get("PATH")):
            raise ClusterError(f"Commands need {SHELL[0]}, which is not on the PATH.")

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None:
        folder = self._folder / "workloads" / workload.name
        alive = FileLease.take(folder / "alive")
        slot = self._slots.pop(workload.name)
        assert alive, "a workload's name is new"
        inherited = {name: value for name, value in os.environ.items() if value not in self._withheld}
        inherited.pop("BENCH_CHECKPOINT", None)
        orders = {
            "argv": [*SHELL, workload.stage.command],
            "env": {"PYTHONUNBUFFERED": "1", **inherited, **env, "BENCH_PYTHON": sys.executable},
            "cwd": str(self._working_directory),
            "timeout_s": workload.stage.timeout,
        }
        try:
            with log.open("ab") as output:
                process = self._shepherds[workload.name] = subprocess.Popen(
                    [sys.executable, "-I", shepherd.__file__, str(folder)],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=(alive.file.fileno(), slot.file.fileno()),
                    start_new_session=True,
                )
            assert process.stdin
            with process.stdin as pipe:  # not a file or an argument, since the variables may hold secrets
                pipe.write(json.dumps(orders).encode())
        finally:
            alive.release()
            slot.release()

    @contextmanager
    def follow(self, workload: Workload, log: Path, lease: Lease) -> Iterator[Follower]:
        yield _LocalFollower(self._folder / "workloads" / workload.name, workload)

    def has_ended(self, workload_name: str) -> bool:
        folder = self._folder / "workloads" / workload_name
        return not folder.exists() or not _is_alive(folder)

    def workload_names(self) -> set[str]:
        return {folder.name for folder in (self._folder / "workloads").glob("*")}

    def abandoned_leases(self) -> dict[str, Callable[[], object]]:
        return {}  # a lock ends with its process

    def remove(self, workload_name: str) -> None:
        if slot := self._slots.pop(workload_name, None):
            slot.release()
        folder = self._folder / "workloads" / workload_name
        if folder.exists():
            _stop(folder)
            shutil.rmtree(folder)
        if process := self._shepherds.pop(workload_name, None):
            process.wait()


class _LocalFollower:
    """Reads a workload's state from the report that its shepherd writes."""

    def __init__(self, folder: Path, workload: Workload) -> None:
        self._folder = folder
        self._workload = workload

    def state(self) -> State:
        running = _is_alive(self._folder)  # asked first: the shepherd writes its last report before it exits
        try:
            report = json.loads((self._folder / shepherd.REPORT).read_text())
        except FileNotFoundError:
            report = {}
        state = State(started_at=report.get("started_at"))
        code = report.get("exit_code")
        if running:
            return state
        if code is None:
            _end_strays(self._workload.name)
            return replace(
                state, ending=Ending(failure="lost", message="The workload vanished without an exit status.")
            )
        if report["timed_out"]:
            ending = self._workload.out_of_time()
        elif code < 0:
            ending = Ending(128 - code, message=f"The command was killed by signal {-code}.")
        else:
            ending = Ending(code)
        return replace(
            state, ended_at=report["ended_at"], run_s=report["ended_at"] - report["started_at"], ending=ending
        )

    def stop(self, ending: Ending) -> State:
        if (state := self.state()).ending:
            return state
        _stop(self._folder)
        return replace(self.state(), ending=ending)


def _is_alive(folder: Path) -> bool:
    if lease := FileLease.take(folder / "alive"):
        lease.release()
    return lease is None


def _stop(folder: Path) -> None:
    (folder / shepherd.STOP).touch()
    while _is_alive(folder):
        time.sleep(0.05)


def _end_strays(workload_name: str) -> None:
    """Kill what a dead shepherd left running. Those processes are known only by their `BENCH_RUN_NAME`."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("BENCH_RUN_NAME") == workload_name:
                process.kill()
