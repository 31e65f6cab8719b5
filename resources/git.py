"""A git repository, read through a bare copy. A commit that is in the copy needs no network."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from bench_core.commits import Commit, Site, hashes_in, one_line
from bench_core.errors import BadInput, suggest
from bench_core.hashing import short_hash

MOST_COMMITS = 20_000

_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+refs/remotes/*:refs/remotes/*")
_HEAD = re.compile(r"^HEAD(?=$|[~^])")


class Repository:
    """One repository, by its address or its folder. It is fetched once at most, unless `HEAD` is asked for."""

    def __init__(self, repo: str, base: Path, cache: Path, *, with_files: bool, timeout_s: float = 600) -> None:
        """A `repo` that is a path starts at `base`. Copies with files and without need different folders as `cache`."""
        self._is_address = bool(re.match(r"\w+://|[\w.@-]+:", repo))
        self._origin = repo if self._is_address else str(base / Path(repo).expanduser())
        self._with_files = with_files
        self._timeout_s = timeout_s
        self._is_fetched = False
        self._problem: str | None = None  # of the fetch, which is not tried again
        self.name = _public(self._origin)
        self.home = cache / short_hash(self.name)

    def resolve(self, ref: str) -> str:
        """Give the commit that a hash, a tag or a branch stands for now, or raise `BadInput`."""
        with self.alone():
            commit = self._commit(ref)
            if not commit or not commit.startswith(ref.lower()):  # a branch or a tag may have moved
                self._fetch(with_head=bool(_HEAD.match(ref)))
                commit = self._commit(ref) or self._on_no_branch(ref)
            if not commit:
                names = self.git("for-each-ref", "--format=%(refname:lstrip=2)").stdout.split()
                raise BadInput(f"{self.name} has no commit, tag or branch {ref!r}. {suggest(ref, names)}")
            return commit

    def commit_named_by(self, version: str) -> str | None:
        """Give the commit whose hash is in a version's text, or whose tag that is. A branch may since have moved."""
        with self.alone():
            if not (commit := self._named_by(version)):
                self._fetch()
                commit = self._named_by(version) or self._on_no_branch(version)
            return commit

    def first_parents(self, good: str, bad: str) -> list[Commit]:
        """List `good`, and then the first-parent commits after it up to `bad`. Both are whole hashes.

        Where a merge brought `good` in, those before that merge lack it, and are left out.
        """
        good, bad = self.resolve(good), self.resolve(bad)
        if self.git("merge-base", "--is-ancestor", good, bad).returncode:
            if not self.git("merge-base", "--is-ancestor", bad, good).returncode:
                raise BadInput(f"The bad commit, {bad[:7]}, is older than the good one, {good[:7]}.")
            raise BadInput(f"The good commit, {good[:7]}, is no ancestor of the bad one, {bad[:7]}, in {self.name}.")
        after = self._log("--first-parent", f"--max-count={MOST_COMMITS + 1}", f"{good}..{bad}")
        if len(after) > MOST_COMMITS:
            raise BadInput(f"Over {MOST_COMMITS:,} commits lie between {good[:7]} and {bad[:7]}. Choose nearer ends.")
        descendants = set(self.git("rev-list", "--ancestry-path", f"{good}..{bad}").stdout.split())
        return [*self._log("--max-count=1", good), *(each for each in reversed(after) if each.commit in descendants)]

    @cached_property
    def site(self) -> Site | None:
        """Its web pages. Those of a folder are its `origin`'s."""
        if self._is_address:
            return Site.of(self._origin)
        return Site.of(self._run("-C", self._origin, "config", "--get", "remote.origin.url").stdout.strip())

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep every other process from changing the copy, and make it if it is not there."""
        from filelock import FileLock  # slow to import

        self.home.mkdir(parents=True, exist_ok=True)
        with FileLock(self.home / "lock"):
            self.git("init", "--quiet", "--bare")
            yield

    def git(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run git on the copy."""
        return self._run(f"--git-dir={self.home / 'git'}", "-c", "core.autocrlf=false", *arguments)

    def _fetch(self, with_head: bool = False) -> None:
        if not self._problem and (with_head or not self._is_fetched):
            try:
                if (done := self._fetch_refs(*_REFS, *["+HEAD:refs/default"] * with_head)).returncode:
                    self._problem = _public(f"{self._origin} cannot be fetched: {' '.join(done.stderr.split())}")
            except BadInput as error:
                self._problem = str(error)
            self._is_fetched = True
        if self._problem:
            raise BadInput(self._problem)

    def _fetch_refs(self, *refs: str) -> subprocess.CompletedProcess[str]:
        fetch = ("fetch", "--quiet", "--prune", "--update-shallow")
        if self._with_files or not self._is_address:
            return self.git(*fetch, "--", self._origin, *refs)
        # A filtered fetch writes its remote's name into the copy's config, and an address may hold a token.
        return self.git("-c", f"remote.origin.url={self._origin}", *fetch, "--filter=tree:0", "--", "origin", *refs)

    def _on_no_branch(self, ref: str) -> str | None:
        """Fetch a commit by its whole hash, as a pull request's must be."""
        if not re.fullmatch("[0-9a-f]{40}", ref):
            return None
        self._fetch_refs(ref)
        return self._commit(ref)

    def _named_by(self, version: str) -> str | None:
        for start in hashes_in(version):
            if (commit := self._commit(start)) and commit.startswith(start):
                return commit
        if not re.fullmatch(r"[\w.+/-]+", version):
            return None
        return self._commit(f"refs/tags/{version}") or self._commit(f"refs/tags/v{version}")

    def _commit(self, ref: str) -> str | None:
        if not ref.isprintable():
            return None
        name = _HEAD.sub("refs/default", ref)
        printed = self.git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}").stdout.strip()
        return printed if re.fullmatch("[0-9a-f]+", printed) else None

    def _log(self, *arguments: str) -> list[Commit]:
        done = self.git("log", "-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H %s", *arguments, "--")
        if done.returncode:
            raise BadInput(f"The commits of {self.name} cannot be listed: {' '.join(done.stderr.split())}")
        entries = (each.partition(" ") for each in done.stdout.split("\0") if each)
        return [
            Commit(commit, one_line(subject), self.site.commit(commit) if self.site else None)
            for commit, _, subject in entries
        ]

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
        try:
            return subprocess.run(
                ["git", *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self._timeout_s,
            )
        except FileNotFoundError:
            raise BadInput(f"Reading {self.name} needs git, which is not on the PATH.") from None
        except subprocess.TimeoutExpired:
            raise BadInput(f"git did not finish with {self.name} within {self._timeout_s:g} s.") from None


def _public(text: str) -> str:
    """Remove the password or token of any address in a text."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)
