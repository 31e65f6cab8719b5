"""The files of a git ref, cached by commit. A commit that is in the cache needs no network."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from bench_core.config.environment import expand
from bench_core.errors import BadInput
from bench_core.project import Project
from resources.git import Repository

_UNUSED_S = 14 * 86400


@dataclass(frozen=True)
class Checkout:
    """A folder that holds a recipe's files, and the commit that they are from."""

    folder: Path
    commit: str | None = None  # None for the project's own folder


def recipe_repository(project: Project, repo: str) -> Repository:
    """Open the repository that a Helm recipe names."""
    return Repository(expand(repo), project.root, project.state / "recipes", with_files=True)


def check_out(repository: Repository, ref: str | None) -> Checkout:
    """Give a folder that holds a ref's files, fetching them if need be."""
    commit = repository.resolve(ref or "HEAD")
    with repository.alone():
        return Checkout(_tree(repository, commit), commit)


def _tree(repository: Repository, commit: str) -> Path:
    home = repository.home
    folder = home / "trees" / commit
    draft = home / "draft"
    if not folder.exists():
        for old in (draft, *(each for each in home.glob("trees/*") if each.stat().st_mtime < time.time() - _UNUSED_S)):
            shutil.rmtree(old, ignore_errors=True)
        draft.mkdir()
        (home / "git/index").unlink(missing_ok=True)
        if (done := repository.git(f"--work-tree={draft}", "read-tree", "--reset", "-u", commit)).returncode:
            raise BadInput(f"The commit {commit} cannot be checked out into {draft}: {done.stderr.strip()}")
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
    os.utime(folder)
    return folder
