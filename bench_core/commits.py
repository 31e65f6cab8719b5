"""Commits of the code under test: finding one in a version's text, and linking to it."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from bench_core.logs.model import Log
from bench_core.printable import UNPRINTABLE

_HASH = re.compile(r"(?<![0-9a-z])(?:git|g)?([0-9a-f]{7,64})(?![0-9a-z])")
_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://)?(?:[^/@\s]+@)?(?P<host>[\w.-]+)"
    r"(?(scheme)(?P<port>:\d+)?/|:/?)(?P<path>[^/].*?)(?:\.git)?/*"
)
_SUBJECT_CHARS = 200
_VERSION_CHARS = 300


@dataclass(frozen=True)
class Commit:
    """One commit. Its subject is anyone's text."""

    commit: str
    subject: str
    link: str | None


@dataclass(frozen=True)
class Site:
    """The web pages of a repository."""

    address: str

    @classmethod
    def of(cls, origin: str) -> "Site | None":
        """Give the site of a repository's address, without any password. A folder has none."""
        if not (parts := _ADDRESS.fullmatch(origin)):
            return None
        is_web = parts["scheme"] in ("http", "https")
        start = f"{parts['scheme']}://{parts['host']}{parts['port'] or ''}" if is_web else f"https://{parts['host']}"
        return cls(f"{start}/{quote(parts['path'], safe='/%')}")

    def commit(self, commit: str) -> str:
        """Link to one commit."""
        if ".googlesource.com/" in self.address:
            return f"{self.address}/+/{commit}"
        return f"{self.address}/{'commits' if '//bitbucket.org/' in self.address else 'commit'}/{commit}"

    def between(self, good: str, bad: str) -> str:
        """Link to the commits after one, up to another."""
        if ".googlesource.com/" in self.address:
            return f"{self.address}/+log/{good}..{bad}"
        if "//bitbucket.org/" in self.address:
            return f"{self.address}/branches/compare/{bad}%0D{good}"
        return f"{self.address}/compare/{good}...{bad}"


def hashes_in(version: str) -> list[str]:
    """List what may be a commit's hash in a version such as `2.5.0a0+git9c7ba4b`, the likeliest first."""
    return _HASH.findall(version[:_VERSION_CHARS].lower())[::-1]


def version_in(log: Log, entry: str) -> str | None:
    """Give an entry of a log's versions, or else of its config."""
    stated = (log.versions, *(training.stated_config for training in log.trainings))
    return next((each[entry][:_VERSION_CHARS] for each in stated if each.get(entry)), None)


def one_line(text: str) -> str:
    """Make text from a repository fit to show in a line."""
    line = " ".join(UNPRINTABLE.sub(" ", text).expandtabs(1).splitlines()).strip()
    return line if len(line) <= _SUBJECT_CHARS else f"{line[:_SUBJECT_CHARS]}…"
