"""The Dagster instance that `bench run` writes to and `bench ui` shows."""

import fcntl
import os
from pathlib import Path

import dagster as dg

from bench_core.project import Project

_SETTINGS = """\
# Written once by bench. Edit it freely.
telemetry:
  enabled: false
nux:
  enabled: false
"""


def dagster_home(project: Project) -> Path:
    """`DAGSTER_HOME` if it is set, else `.bench/dagster`."""
    home = Path(os.environ.get("DAGSTER_HOME") or project.state / "dagster").expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    with (home / "bench.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Dagster makes its tables on first use, and two processes doing so collide
        if not (home / "dagster.yaml").exists():
            (home / "dagster.yaml").write_text(_SETTINGS)
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_runs_count()
        instance.all_asset_keys()
        instance.all_instigator_state()
    return instance
