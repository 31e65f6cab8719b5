"""Keep secrets out of what is stored and shown."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial

HIDDEN = "[hidden]"

_SHORTEST = 8  # a shorter value would hide ordinary words
_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:(?<!os_)(?<!pad_)(?<!per_)(?<!unk_)token|api_?key|secret|passw(?:or)?d|webhook(?:_url)?)"
    r"(?:_?(?:access_)?key)?$",
    re.IGNORECASE,
)


def without_secrets(config: Mapping[str, str]) -> dict[str, str]:
    """Hide the values of a config that are named like secrets. Trainers print theirs whole, with access tokens."""
    return {name: HIDDEN if value and _SECRET_NAME.search(name) else value for name, value in config.items()}


def hider(secrets: Iterable[str]) -> Callable[[str], str]:
    """Make a function that hides these secrets in a text, and the values of variables that are named like secrets."""
    ambient = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    values = sorted({each.strip() for each in (*secrets, *ambient) if len(each.strip()) >= _SHORTEST}, key=len)
    if not values:
        return str
    longest_first = re.compile("|".join(map(re.escape, reversed(values))))
    return partial(longest_first.sub, HIDDEN)
