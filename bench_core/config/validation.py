"""Check a document against a model, and report each fault with its file, line, key and fix."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from bench_core.config.document import Document
from bench_core.errors import BadInput, suggest

MAX_REPORTED = 20

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "dict": "keys and values",
    "model": "keys and values",
}


class Section(BaseModel):
    """Rejects unknown keys. Keys that start with `x-` are ignored, so they can hold anchors."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, json_schema_extra={"patternProperties": {"^x-": {}}}
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = cls.model_fields
        for key in data:
            if key not in known and not key.startswith("x-"):
                raise fault(f"unknown key. {suggest(key, known)}", key)
        # An empty key means what leaving it out means.
        return {key: value for key, value in data.items() if key in known and value is not None}


S = TypeVar("S", bound=Section)


def fault(message: str, *below: str | int) -> PydanticCustomError:
    """For a validator to raise. `below` leads from the value being checked to the key at fault."""
    return PydanticCustomError("fault", "{message}", {"below": below, "message": message})


def validated(document: Document, model: type[S]) -> S:
    try:
        return model.model_validate({} if document.data is None else document.data)
    except ValidationError as error:
        lines = dict.fromkeys(_describe(document, details) for details in error.errors()[:MAX_REPORTED])
        raise BadInput("\n".join(lines)) from None


def _describe(document: Document, details: ErrorDetails) -> str:
    kind, given, context, location = details["type"], details["input"], details.get("ctx", {}), details["loc"]
    if kind == "fault":
        location, message = (*location, *context["below"]), context["message"]
    elif kind == "missing":
        message = f"the key {location[-1]!r} is missing or empty. Add it."
    elif kind == "union_tag_not_found":
        message = "the key 'kind' is missing. Add it."
    elif kind in ("literal_error", "union_tag_invalid"):
        choices = re.findall(r"'([^']+)'", context.get("expected") or context["expected_tags"])
        location, given = ((*location, "kind"), context["tag"]) if "tag" in context else (location, given)
        message = f"{_brief(given)} is not known. {suggest(str(given)[:100], choices)}"
    elif kind.endswith(("_type", "_parsing")) and (expected := _EXPECTED.get(kind.partition("_")[0])):
        message = f"expected {expected}, not {_brief(given)}."
        if expected == "text":
            message += ' Put it in quotes; "" is the empty text.'
    else:
        message = details["msg"].removeprefix("Value error, ").replace("Input should", "this should") + "."
    return f"{document.place(location)}: {message}"


def _brief(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "keys and values"
    return "an empty value" if value is None else repr(str(value)[:60])
