"""The files of a git ref, cached by commit. A commit that is in the cache needs no network."""

import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench_core.errors import BadInput, suggest
from bench_core.hashing import short_hash

_GIT_S = 600
_UNUSED_S = 14 * 86400


@dataclass(frozen=True)
class Checkout:
    """A folder that holds a recipe's files, and the commit that they are from."""

    folder: Path
    commit: str | None = None  # None for the project's own folder


def check_out(repo: str, ref: str | None, base: Path, cache: Path) -> Checkout:
    """Give a folder that holds a ref's files, fetching them if need be. A `repo` that is a path starts at `base`."""
    from filelock import FileLock  # slow to import, and every command imports this module

    is_address = re.match(r"\w+://|[\w.@-]+:", repo)
    origin = repo if is_address else str(base / Path(repo).expanduser())
    home = cache / short_hash(_public(origin))
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        _git(home, "init", "--quiet", "--bare")
        commit = _fetch(home, origin, ref or "HEAD")
        return Checkout(_tree(home, commit), commit)


def _fetch(home: Path, origin: str, ref: str) -> str:
    """Give the commit that a ref names, and have it in the cache."""
    commit = _commit(home, ref)
    if not commit or not commit.startswith(ref.lower()):  # a branch or a tag may have moved
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if ref == "HEAD":
            refs.append("+HEAD:refs/default")
        if (fetched := _git(home, "fetch", "--quiet", "--prune", "--", origin, *refs)).returncode:
            raise BadInput(_public(f"{origin} cannot be fetched: {' '.join(fetched.stderr.split())}"))
        commit = _commit(home, ref)
    if not commit and re.fullmatch("[0-9a-f]{40}", ref):  # on no branch, as a pull request's is
        _git(home, "fetch", "--quiet", "--", origin, ref)
        commit = _commit(home, ref)
    if not commit:
        names = _git(home, "for-each-ref", "--format=%(refname:lstrip=2)").stdout.split()
        raise BadInput(f"{_public(origin)} has no commit, tag or branch {ref!r}. {suggest(ref, names)}")
    return commit


def _commit(home: Path, ref: str) -> str | None:
    name = "refs/default" if ref == "HEAD" else ref
    return (
        _git(home, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}").stdout.strip() or None
    )


def _tree(home: Path, commit: str) -> Path:
    folder = home / "trees" / commit
    draft = home / "draft"
    if not folder.exists():
        for old in (draft, *(each for each in home.glob("trees/*") if each.stat().st_mtime < time.time() - _UNUSED_S)):
            shutil.rmtree(old, ignore_errors=True)
        draft.mkdir()
        (home / "git/index").unlink(missing_ok=True)
        if (done := _git(home, f"--work-tree={draft}", "read-tree", "--reset", "-u", commit)).returncode:
            raise BadInput(f"The commit {commit} cannot be checked out into {draft}: {done.stderr.strip()}")
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
    os.utime(folder)
    return folder


def _git(home: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["git", f"--git-dir={home / 'git'}", "-c", "core.autocrlf=false", *arguments]
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    try:
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_GIT_S
        )
    except FileNotFoundError:
        raise BadInput("A recipe from a repository needs git, which is not on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise BadInput(f"git {arguments[0]} did not end within {_GIT_S} s.") from None


def _public(text: str) -> str:
    """Remove the password or token of any address in a text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)
