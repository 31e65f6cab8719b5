"""Keep secrets out of what is stored and shown. Hide them first and cut afterwards, since half a secret is no match."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from urllib.parse import quote

from bench_core.config.environment import Unset, expand

HIDDEN = "[hidden]"

Hide = Callable[[str], str]

_SHORTEST = 8  # a shorter value would hide ordinary words
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?<!os_)(?<!pad_)(?<!per_)(?<!unk_)token|api[_-]?key|secret|passw(?:or)?d|webhook(?:_url)?)"
    r"(?:_?(?:access_)?key)?$",
    re.IGNORECASE,
)
# NAME=value, "NAME": "value", --NAME value or "--NAME", "value". The value is only looked at, since it may hold a
# further name.
_NAMED_VALUE = re.compile(
    r"(?<![\w-])(--)?+([\w-]{1,100}+)"
    r"""(?:=['"]?|['"]: ?['"]|(?(1)(?: ['"]?|['"], ?['"])(?!-)|(?!)))"""
    rf"""(?=[^\s'"]{{{_SHORTEST}}})"""
)
_IN_A_HEADER = re.compile(
    rf"""(authorization['"]?: ?['"]?(?:bearer|basic|token) |api-key: ?)[^\s'"]{{{_SHORTEST},}}""", re.IGNORECASE
)
# In an address: a password, or a user's name so long that it is a token. In an image's address, @ leads to its digest.
_IN_AN_ADDRESS = re.compile(r"(://[^\s/:@]{0,200}+:|://(?=[^\s/:@]{20}))[^\s/@]{1,500}+(?=@(?!sha256:))")
_MOST_FINGERPRINTS = 20
_VALUE = re.compile(r"""[^\s'"]+""")
_ESCAPE_LETTERS = {"\n": "n", "\r": "r", "\t": "t"}


def without_secrets(config: Mapping[str, str]) -> dict[str, str]:
    """Hide the values of a config that are named like secrets. Trainers print theirs whole, with access tokens."""
    return {
        name: HIDDEN if value and _SECRET_NAME.search(name) else hide_named(value) for name, value in config.items()
    }


def secrets_of_a_stage(env: Mapping[str, str]) -> set[str]:
    """Give the values that a stage's `env` passes under the names of secrets, if this process can fill them in."""
    secrets = set()
    for name, value in env.items():
        if _SECRET_NAME.search(name):
            with suppress(Unset):
                secrets.add(expand(value))
    return secrets


def hide_named(text: str) -> str:
    """Hide what a text itself calls a secret, as in `HF_TOKEN=…`. A workload has secrets that we were never given."""
    text = _IN_AN_ADDRESS.sub(rf"\1{HIDDEN}", text)
    text = _IN_A_HEADER.sub(rf"\1{HIDDEN}", text)
    parts = []
    done = 0
    for named in _NAMED_VALUE.finditer(text):
        if named.start() >= done and _SECRET_NAME.search(named[2]) and (value := _VALUE.match(text, named.end())):
            parts += [text[done : value.start()], HIDDEN]
            done = value.end()
    return "".join([*parts, text[done:]])


def hider(secrets: Iterable[str] = ()) -> Hide:
    """Make a function that hides these secrets in a text, and the values of variables that are named like secrets."""
    forms = _forms(secrets)
    return _Secrets(forms).hide if forms else str


class LogSecrets:
    """Hides the secrets in one run's log, so that a process which was never given them can hide them again.

    It notes a fingerprint of each that it meets: its first letter, its length and its hash.
    """

    def __init__(self, secrets: Iterable[str], fingerprints: Iterable[str]) -> None:
        forms = _forms(secrets)
        self._met: set[str] = set()
        self._known = _Secrets(forms, self._met.add).hide if forms else str
        self._earlier = list(fingerprints)

    @property
    def fingerprints(self) -> list[str]:
        """Those of the given secrets that it has met."""
        longest_first = sorted(self._met, key=lambda secret: (-len(secret), secret))  # one may hold another
        return [_fingerprint(secret) for secret in longest_first[:_MOST_FINGERPRINTS]]

    def hide(self, text: str) -> str:
        """Replace the given secrets, and those that have one of the given fingerprints."""
        text = self._known(text)
        for wanted in self._earlier:
            letter, length = wanted[0], int(wanted[2:].partition(" ")[0])
            at = text.find(letter)
            while 0 <= at <= len(text) - length:
                if _fingerprint(text[at : at + length]) == wanted:
                    text = text[:at] + HIDDEN + text[at + length :]
                at = text.find(letter, at + 1)
        return text


def _fingerprint(secret: str) -> str:
    return f"{secret[0]} {len(secret)} {hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:16]}"


def _forms(secrets: Iterable[str]) -> list[str]:
    ambient = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    forms = set()
    for secret in map(str.strip, (*secrets, *ambient)):
        if len(secret) >= _SHORTEST:
            forms |= {secret, quote(secret, safe="", errors="replace")}
            forms |= set(map(str.strip, secret.splitlines()))  # a log is read a line at a time
    return [form for form in forms if len(form) >= _SHORTEST]


class _Secrets:
    """Finds known secrets in a text: as they are, as JSON or Python escapes them, or cut off by the text's end."""

    def __init__(self, values: Iterable[str], note: Callable[[str], None] | None = None) -> None:
        self._note = note
        self._values = sorted(values, key=len, reverse=True)  # one may hold another
        self._starts = {value[:_SHORTEST] for value in self._values}

    def hide(self, text: str) -> str:
        """Replace each secret. Most of a log's lines hold none, and cost only a few substring searches."""
        if "\\" in text:
            text = self._escaped.sub(lambda match: self._hidden(match[0]), text)
        for start in self._starts:
            if start in text:
                return self._hide_cut_one(self._plain.sub(lambda match: self._hidden(match[0]), text))
        return text

    def _hidden(self, secret: str) -> str:
        if self._note:
            self._note(secret)
        return HIDDEN

    @cached_property
    def _plain(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._values)))

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        return re.compile("|".join("".join(map(_in_any_escape, value)) for value in self._values))

    def _hide_cut_one(self, text: str) -> str:
        """Hide the start of a secret that ends the text, as in a message that a cluster has shortened."""
        for value in self._values:
            at = text.find(value[:_SHORTEST], max(0, len(text) - len(value)))
            if at >= 0 and value.startswith(text[at:]):
                return text[:at] + self._hidden(text[at:])
        return text


def _in_any_escape(letter: str) -> str:
    """A pattern for one letter, also as it is written in a quoted string, or in one inside another."""
    if letter.isascii() and letter.isalnum():
        return letter
    units = letter.encode("utf-16-be", errors="surrogatepass").hex(" ", 2).split()
    as_unicode = "".join(rf"\\{{1,2}}u(?i:{unit})" for unit in units)
    return rf"(?:{as_unicode}|\\{{1,3}}{re.escape(_ESCAPE_LETTERS.get(letter, letter))}|{re.escape(letter)})"
