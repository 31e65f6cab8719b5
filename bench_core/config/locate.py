"""Find the project's folder. Kept apart from the schemas, which are slow to import."""

import os
from pathlib import Path

from bench_core.errors import BadInput

PROJECT_VARIABLE = "BENCH_PROJECT"


def project_file(folder: Path, name: str = "bench") -> Path | None:
    """Find `NAME.yaml` or `NAME.yml` in a folder."""
    return next((path for suffix in ("yaml", "yml") if (path := folder / f"{name}.{suffix}").is_file()), None)


def find_project(given: Path | None = None) -> Path | None:
    """Find the project's folder: the one given, else `BENCH_PROJECT`, else the nearest with a `bench.yaml`."""
    if named := given or os.environ.get(PROJECT_VARIABLE):
        folder = Path(named).expanduser().resolve()
        if folder == project_file(folder.parent):
            return folder.parent
        if not project_file(folder):
            origin = "--project" if given else PROJECT_VARIABLE
            raise BadInput(f"{origin} names {folder}, which has no bench.yaml. Make a project with: bench init DIR")
        return folder
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if project_file(folder)), None)


def require_project(given: Path | None = None) -> Path:
    """Find the project's folder as `find_project` does, or raise `BadInput`."""
    if folder := find_project(given):
        return folder
    raise BadInput("There is no bench.yaml here or above. Give --project DIR, or make a project with: bench init DIR")


def state_folder(root: Path) -> Path:
    """Give the folder in which a project keeps what it does not commit."""
    return root / ".bench"
