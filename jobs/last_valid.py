"""Copies of the project's files as `bench ui` last loaded them.

Each run reads the files afresh. Without the copies, a typo left in one suite would cost every suite its night.
"""

import logging
import os
import shutil
from pathlib import Path

from bench_core.errors import BadInput
from bench_core.project import Project, modification_times
from bench_core.whole_file import write_whole

VARIABLE = "BENCH_LAST_VALID"


def keep_copies(project: Project) -> Path:
    """Copy the files of a project that has just been loaded, and give the copies' folder."""
    folder = project.state / "last-valid"
    draft = folder.with_name("last-valid.part")  # so that a full disk leaves the earlier copies whole
    shutil.rmtree(draft, ignore_errors=True)
    for path in modification_times(project.root):
        (copy := draft / path.relative_to(project.root)).parent.mkdir(parents=True, exist_ok=True)
        write_whole(copy, [path.read_bytes()])
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    return folder


def load_project(root: Path) -> Project:
    """Load a project, from the copies if its files are invalid and `bench ui` has kept some."""
    try:
        return Project.load(root)
    except BadInput as error:
        if not (copies := os.environ.get(VARIABLE)):
            raise
        logging.getLogger(__name__).warning("Using the last files that were valid. %s", error)
        return Project.load(root, Path(copies))
