"""The Dagster instance that `bench run` writes to and `bench ui` shows."""

import os
from pathlib import Path

import dagster as dg
from filelock import FileLock

from bench_core.project import Project

_HEADING = "# Written once by bench. Edit it freely.\n"
_WITHOUT_A_QUEUE = f"{_HEADING}telemetry:\n  enabled: false\nnux:\n  enabled: false\n"  # as earlier releases wrote it

SETTINGS = Path(__file__).with_name("dagster.yaml")


def dagster_home(project: Project) -> Path:
    """Give the instance's folder: `DAGSTER_HOME` if it is set, else `.bench/dagster`."""
    home = Path(os.environ.get("DAGSTER_HOME") or project.state / "dagster").expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    """Open the instance, and first write our settings if it has none of its own."""
    home = dagster_home(project)
    with FileLock(home / "bench.lock"):  # Dagster makes its tables on first use, and two processes doing so collide
        if not (settings := home / "dagster.yaml").exists() or settings.read_text() == _WITHOUT_A_QUEUE:
            settings.write_text(_HEADING + SETTINGS.read_text())
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_runs_count()
        instance.all_asset_keys()
        instance.all_instigator_state()
    return instance
