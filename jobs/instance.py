"""The Dagster instance that `bench run` writes to and `bench ui` shows."""

import fcntl
import os
from pathlib import Path

import dagster as dg

from bench_core.project import Project

_HEADING = "# Written once by bench. Edit it freely.\n"
_WITHOUT_A_QUEUE = f"{_HEADING}telemetry:\n  enabled: false\nnux:\n  enabled: false\n"  # as earlier releases wrote it

SETTINGS = Path(__file__).with_name("dagster.yaml")


def dagster_home(project: Project) -> Path:
    """`DAGSTER_HOME` if it is set, else `.bench/dagster`."""
    home = Path(os.environ.get("DAGSTER_HOME") or project.state / "dagster").expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    with (home / "bench.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Dagster makes its tables on first use, and two processes doing so collide
        if not (settings := home / "dagster.yaml").exists() or settings.read_text() == _WITHOUT_A_QUEUE:
            settings.write_text(_HEADING + SETTINGS.read_text())
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_runs_count()
        instance.all_asset_keys()
        instance.all_instigator_state()
    return instance
