"""Find the project's folder. Kept apart from the schemas, which are slow to import."""

import os
from pathlib import Path

from bench_core.errors import BadInput

PROJECT_VARIABLE = "BENCH_PROJECT"


def settings_file(folder: Path) -> Path | None:
    return next((path for name in ("bench.yaml", "bench.yml") if (path := folder / name).is_file()), None)


def find_project(given: Path | None = None) -> Path | None:
    """The folder given, else `BENCH_PROJECT`, else the nearest folder with a `bench.yaml`."""
    if named := given or os.environ.get(PROJECT_VARIABLE):
        folder = Path(named).expanduser().resolve()
        if folder == settings_file(folder.parent):
            return folder.parent
        if not settings_file(folder):
            origin = "--project" if given else PROJECT_VARIABLE
            raise BadInput(f"{origin} names {folder}, which has no bench.yaml. Make a project with: bench init DIR")
        return folder
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if settings_file(folder)), None)


def require_project(given: Path | None = None) -> Path:
    if folder := find_project(given):
        return folder
    raise BadInput("There is no bench.yaml here or above. Give --project DIR, or make a project with: bench init DIR")
