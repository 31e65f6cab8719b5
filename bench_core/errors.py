"""The error that the user can mend, and the hint that goes with a misspelt name."""

import difflib
from collections.abc import Iterable


class BadInput(Exception):
    """A file, flag or name is wrong. The message names the place and the fix; `bench` exits with 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Write one sentence that offers the nearest known name, or else lists the choices."""
    names = sorted(known)
    if close := difflib.get_close_matches(word.lower() if word.lower() in names else word, names, n=1, cutoff=0.6):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "None is defined."
    return f"Use one of: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."
