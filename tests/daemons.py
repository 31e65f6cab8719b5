"""Dagster's real daemon and webserver for a sandbox."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from bench_engine.scheduling.cursor import SensorCursor
from jobs.instance import dagster_home
from tests.projects import is_running, wait_for


def ask(url, query, **variables):
    with suppress(requests.ConnectionError):
        return requests.post(f"{url}/graphql", json={"query": query, "variables": variables}, timeout=60).json()["data"]
    return None


class Daemon:
    def __init__(self, sandbox, since=None, definitions=None):
        """With `since`, the sensor of the suite `s` has been running from then, so no test waits for a cron time."""
        assert sandbox.instance
        self._target = ["-f", str(definitions)] if definitions else ["-m", "jobs.definitions"]
        self._home = dagster_home(sandbox.services.project)
        self._environment = os.environ | {"DAGSTER_HOME": str(self._home), "BENCH_PROJECT": str(sandbox.root)}
        cursor = ["cursor", "suite_s", "--set", SensorCursor(since.isoformat()).dump()] if since else None
        for arguments in (cursor, ["start", "suite_s"]) if cursor else ():  # setting a cursor leaves it stopped
            command = [sys.executable, "-m", "dagster", "sensor", *arguments, *self._target]
            subprocess.run(command, cwd=self._home, env=self._environment, check=True)
        self.start()

    def start(self):
        command = [Path(sys.executable).with_name("dagster-daemon"), "run", *self._target]
        with (self._home / "daemon.log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._home, env=self._environment, stdout=log, stderr=log)

    def kill(self):
        """With its code server and its run workers, as when their machine's service is killed. Workloads live on."""
        family = [psutil.Process(self._process.pid), *psutil.Process(self._process.pid).children(recursive=True)]
        ours = []
        for process in family:
            with suppress(psutil.Error):
                ours += [process] * (os.getsid(process.pid) == os.getsid(0))
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        wait_for(lambda: not any(is_running(process.pid) for process in ours))
