"""The schema of `renamed.yaml`: cells whose history has moved to another key. `bench rename` adds to it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from bench_core.config.decision_files import append_decisions
from bench_core.config.validation import Section, fault
from bench_core.config.values import Text


def _moment(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError):
        raise fault(f"{text[:60]!r} is not a time. Write it as YYYY-MM-DDTHH:MM:SSZ.") from None


def _key(text: str) -> str:
    if "*" in text or text.count("/") < 2:
        raise fault(f"{text[:60]!r} is not a cell's key, such as llama2-7b/h100-8/nightly. `bench rename` expands a *.")
    return text


_Key = Annotated[Text, AfterValidator(_key)]


class Rename(Section):
    """The decision to show the history of some keys under others."""

    keys: dict[_Key, _Key] = Field(description="Each old key, with its new one.")
    before: Annotated[Text, AfterValidator(_moment)] | None = Field(
        None, description="Runs recorded after this time keep their key, so that it can be used again."
    )
    reason: Text | None = None
    by: Text | None = None


class RenamedFile(Section):
    """The renames of cells. They apply in their order."""

    renamed: list[Rename] = []


def append_rename(root: Path, entry: Rename) -> Path:
    """Add an entry to `renamed.yaml`, and return the file's path."""
    return append_decisions(
        root, "renamed", RenamedFile, [entry], "Remove an entry to give its keys their history back."
    )
