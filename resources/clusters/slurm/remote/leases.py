"""Keep leases in folders, with renames alone, since a shared file system may have no locks.

A lease is a folder that holds one file, its token: `HOLDER.NANOSECONDS`. A folder can be renamed only over one that is
absent or empty, so one taker wins. A renewal renames the token, so it and a taker's deletion cannot both succeed.
"""

import errno
import os
import shutil
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path


def look(folder: str) -> "dict[str, tuple[str, float]]":
    """Give the token of each lease in a folder, and the seconds since that was renewed."""
    found = {}
    for lease in _listed(Path(folder)):
        for token in _listed(lease):
            found[lease.name] = (token.name, time.time() - int(token.suffix[1:]) / 1e9)
    return found


def take(path: str, holder: str, replaced: "str | None") -> bool:
    """Take a lease that is free, or whose token is still `replaced`. Says whether the holder now has it."""
    if replaced:
        drop(path, replaced)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".", dir=str(Path(path).parent)))
    try:
        (draft / _token(holder)).touch()
        draft.rename(path)
    except OSError as error:
        shutil.rmtree(str(draft))
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    return bool(_tokens(path, holder))


def generation(folder: str) -> str:
    """Give a name that a folder of leases keeps until it is deleted. Leases that went with it were taken by nobody."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    link = Path(folder, ".generation")
    with suppress(FileExistsError):
        link.symlink_to(uuid.uuid4().hex)
    return os.readlink(str(link))  # noqa: PTH115


def renew(path: str, holder: str) -> "bool | None":
    """Renew a lease, and say whether the holder still has it. Gives None if its token has just changed."""
    for token in _tokens(path, holder):
        try:
            token.rename(token.with_name(_token(holder)))
        except FileNotFoundError:
            return None
        return True
    return False


def release(path: str, holder: str) -> None:
    """Delete a lease, if the holder has it."""
    while _tokens(path, holder):
        for token in _tokens(path, holder):
            drop(path, token.name)


def drop(path: str, token: str) -> None:
    """Delete a lease, if it still has this token."""
    with suppress(FileNotFoundError):
        Path(path, token).unlink()
    with suppress(OSError):  # another has it
        Path(path).rmdir()


def _token(holder: str) -> str:
    return f"{holder}.{int(time.time() * 1e9)}"


def _tokens(path: str, holder: str) -> "list[Path]":
    return [token for token in _listed(Path(path)) if token.stem == holder]


def _listed(folder: Path) -> "list[Path]":
    try:
        return [each for each in folder.iterdir() if not each.name.startswith(".")]
    except FileNotFoundError:
        return []
