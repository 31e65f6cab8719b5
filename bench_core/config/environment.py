"""`${env:NAME}` and `${env:NAME:-default}` in a value."""

import os
import re
from collections.abc import Mapping

from bench_core.errors import BadInput

PLACEHOLDER = "change-me"

_REFERENCE = r"\$\{env:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>(?:[^{}]|\{\w+\})*))?\}"
_REFERENCE_OR_FIELD = re.compile(_REFERENCE + r"|(?<!\$)\{(?P<field>\w+)\}", re.ASCII)


class Unset(BadInput):
    """The value names a variable that is not set, and gives no default."""


def check_references(text: str) -> str:
    """Return the text, or raise `ValueError` if a `${env:` in it is malformed."""
    if "${env:" in re.sub(_REFERENCE, "", text):
        raise ValueError("write ${env:NAME} or ${env:NAME:-default}")
    return text


def placeholder_in(text: str) -> str | None:
    """The message for a value that is still a placeholder, or None.

    It is one while its variable is unset and its default only stands in for a real value.
    """
    references = re.finditer(_REFERENCE, text)
    names = [r["name"] for r in references if PLACEHOLDER in (r["default"] or "") and not os.environ.get(r["name"])]
    return f"this is a placeholder. Set {' and '.join(names)}, or edit the value." if names else None


def expand(text: str, fields: Mapping[str, str] | None = None) -> str:
    """Fill in variables and `{field}`s. What they hold is never expanded again."""

    def fill(found: re.Match[str]) -> str:
        if found["field"]:
            return (fields or {}).get(found["field"], found[0])
        value = os.environ.get(found["name"])
        if found["default"] is not None:
            return value or expand(found["default"], fields)
        if value is None:
            raise Unset(f"the variable {found['name']} is not set. Set it, or write ${{env:{found['name']}:-default}}.")
        return value

    return _REFERENCE_OR_FIELD.sub(fill, text)
