"""Tell whether a full disk caused an error, and name that disk."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench_core.project import Project

_NEARLY_NOTHING_BYTES = 2 << 20  # what a write that failed gives back
_VAGUE_SQLITE_CODES = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def full_disk_message(error: BaseException, *folders: Path) -> str | None:
    """Say which disk is full, if that is behind an error. Gives None if it is not.

    `folders` are where it was writing. They are looked at since neither SQLite nor a failed `write` names its file.
    """
    for cause in _chain(error):
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        is_certain = code == sqlite3.SQLITE_FULL
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            if isinstance(cause.filename, str):
                return _message(Path(cause.filename))
            is_certain = True
        if is_certain or code in _VAGUE_SQLITE_CODES:
            if full := next(filter(is_full, folders), None):
                return _message(full)
            if is_certain:
                places = " or ".join(map(str, folders)) or "our files"
                return f"The disk or the quota that holds {places} is full. Free some space, and try again."
    return None


def written_folders(project: "Project") -> list[Path]:
    """List the folders of this machine that a project writes to."""
    folders = [project.state]
    if not project.settings.artifacts.startswith("gs://"):
        folders.append(project.path(project.settings.artifacts))
    folders.append(Path(os.environ.get("DAGSTER_HOME") or project.state / "dagster").expanduser())
    return folders


def is_full(path: Path) -> bool:
    """Say whether the disk that holds a path has next to no room for more bytes, or none for more files."""
    disk = os.statvfs(_mount_point(path))  # a file system that keeps no count gives a total of 0
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _NEARLY_NOTHING_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail == 0)


def _message(path: Path) -> str:
    return f"The disk {_mount_point(path)} is full, so {path} cannot be written. Free some space, and try again."


def _mount_point(path: Path) -> Path:
    resolved = path.resolve()
    return next(folder for folder in (resolved, *resolved.parents) if os.path.ismount(folder))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
