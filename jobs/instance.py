"""The Dagster instance that `bench run` writes to and `bench ui` shows."""

import os
import re
from contextlib import suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock

from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.project import Project
from bench_core.whole_file import write_whole

_HEADING = "# Written once by bench. Edit it freely.\n"
_WITHOUT_A_QUEUE = f"{_HEADING}telemetry:\n  enabled: false\nnux:\n  enabled: false\n"  # as earlier releases wrote it
_MISREAD = re.compile(r"[?%*\[]")  # Dagster puts its folder into database URLs and globs as it is

SETTINGS = Path(__file__).with_name("dagster.yaml")


def dagster_home(project: Project) -> Path:
    """Give the instance's folder: `DAGSTER_HOME` if it is set, else `.bench/dagster`.

    If Dagster would misread the folder's path, this gives a link to it.
    """
    home = Path(os.environ.get("DAGSTER_HOME") or project.state / "dagster").expanduser().resolve()
    home.mkdir(parents=True, exist_ok=True)
    return _link_to(home) if _MISREAD.search(str(home)) else home


def _link_to(home: Path) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    link = cache / "bench-assets" / f"dagster-{short_hash(str(home))}"
    if link.is_absolute() and not _MISREAD.search(str(link)):
        with suppress(OSError):  # it is there already, or cannot be made
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(home)
        if link.resolve() == home:
            return link
    raise BadInput(
        f"Dagster cannot use {home}, whose path holds one of ? % * [, and no link to it can be made in {link.parent}. "
        "Set DAGSTER_HOME to a folder with a plainer path."
    )


def open_instance(project: Project) -> dg.DagsterInstance:
    """Open the instance, and first write our settings if it has none of its own."""
    home = dagster_home(project)
    with FileLock(home / "bench.lock"):  # Dagster makes its tables on first use, and two processes doing so collide
        if not (settings := home / "dagster.yaml").exists() or settings.read_text() == _WITHOUT_A_QUEUE:
            write_whole(settings, [_HEADING.encode(), SETTINGS.read_bytes()])
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_runs_count()
        instance.all_asset_keys()
        instance.all_instigator_state()
    return instance
