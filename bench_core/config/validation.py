"""Check a document against a model, and report each fault with its file, line, key and fix."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from bench_core.config.document import Document, Location, shown
from bench_core.errors import BadInput, suggest

MAX_REPORTED = 200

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
    """A mapping in one of the project's files. It rejects unknown keys, but ignores those that start with `x-`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, json_schema_extra={"patternProperties": {"^x-": {}}}
    )

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Report every unknown key, together with the faults of the known ones.

        A subclass's rules across keys run only once this passes, so a misspelt key cannot set them off.
        """
        if not isinstance(data, dict):
            return validate(data)
        known = cls.model_fields
        # An empty key means what leaving it out means.
        values = {key: value for key, value in data.items() if key in known and value is not None}
        unknown = [key for key in data if key not in known and not key.startswith("x-")]
        if not unknown:
            return validate(values)
        faults = [InitErrorDetails(type=fault(_unknown(key, known)), loc=(key,), input=data[key]) for key in unknown]
        # What is below a misspelt key is checked as if the key were right.
        misspelt = {meant: key for key in unknown if (meant := _nearest(key, known)) and meant not in values}
        try:
            validate(values | {meant: data[key] for meant, key in misspelt.items()})
        except ValidationError as error:
            faults += _as_written(error.errors(), misspelt)
        raise ValidationError.from_exception_data(cls.__name__, faults)


S = TypeVar("S", bound=Section)


def fault(message: str, *below: str | int) -> PydanticCustomError:
    """Make the error that a validator raises. `below` leads from the value being checked to the key at fault."""
    return PydanticCustomError("fault", "{message}", {"below": below, "message": message})


def validated(document: Document, model: type[S]) -> S:
    """Build a model from a document, or raise `BadInput` with all its faults in the order of their lines."""
    try:
        return model.model_validate({} if document.data is None else document.data)
    except ValidationError as error:
        faults = [_describe(details) for details in error.errors()[:MAX_REPORTED]]
        faults.sort(key=lambda found: document.line(found[0]))
        lines = list(dict.fromkeys(f"{document.place(location)}: {message}" for location, message in faults))
        if error.error_count() > MAX_REPORTED:
            lines.append(f"{shown(document.path)} has {error.error_count() - MAX_REPORTED:,} more faults.")
        raise BadInput("\n".join(lines)) from None


def _unknown(key: str, known: Iterable[str]) -> str:
    return f"unknown key. {suggest(key[:100], known)}"


def _nearest(key: str, known: Iterable[str]) -> str | None:
    """The known key that the hint for this one offers."""
    hint = suggest(key[:100], known)
    return next((name for name in known if hint.endswith(f" {name!r}?")), None)


def _as_written(errors: list[ErrorDetails], misspelt: dict[str, str]) -> Iterator[InitErrorDetails]:
    """Make errors ready to raise again, under the keys that the file has. `misspelt` maps the right key to that."""
    for details in errors:
        location = details["loc"]
        if location and location[0] in misspelt:
            if len(location) == 1:
                continue  # the value may be right for some other key than the one guessed
            location = (misspelt[str(location[0])], *location[1:])
        error = PydanticCustomError(details["type"], details["msg"], details.get("ctx"))
        yield InitErrorDetails(type=error, loc=location, input=details["input"])


def _describe(details: ErrorDetails) -> tuple[Location, str]:
    """Put one of pydantic's errors in our words, with the location to show."""
    kind = details["type"]
    given = details["input"]
    context = details.get("ctx", {})
    location = details["loc"]
    if kind == "fault":
        location = (*location, *context["below"])
        message = context["message"]
    elif kind == "missing":
        message = f"the key {location[-1]!r} is missing or empty. Add it."
    elif kind == "union_tag_not_found":
        message = "the key 'kind' is missing. Add it."
        if isinstance(given, dict) and (key := next((key for key in given if _nearest(key, ["kind"])), None)):
            location = (*location, key)
            message = _unknown(key, ["kind"])
    elif kind in ("literal_error", "union_tag_invalid"):
        choices = re.findall(r"'([^']+)'", context.get("expected") or context["expected_tags"])
        if "tag" in context:
            location = (*location, "kind")
            given = context["tag"]
        message = f"{_brief(given)} is not known. {suggest(str(given)[:100], choices)}"
    elif kind.endswith(("_type", "_parsing")) and (expected := _EXPECTED.get(kind.partition("_")[0])):
        message = f"expected {expected}, not {_brief(given)}."
        if expected == "text":
            message += ' Put it in quotes; "" is the empty text.'
    else:
        message = details["msg"].removeprefix("Value error, ").replace("Input should", "this should") + "."
    return location, message


def _brief(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "keys and values"
    return "an empty value" if value is None else repr(str(value)[:60])
