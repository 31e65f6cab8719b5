"""The schema of `accepted.yaml`: slowdowns that someone has decided to live with. `bench accept` adds to it."""

import os
from pathlib import Path

import yaml
from pydantic import Field

from bench_core.config.document import read_document, read_text
from bench_core.config.locate import project_file
from bench_core.config.validation import Section, validated
from bench_core.config.values import Day, Text
from bench_core.errors import BadInput

_HEADING = (
    "# yaml-language-server: $schema=schemas/accepted.json\n# Remove an entry to open its incident again.\naccepted:\n"
)


class Level(Section):
    """The step time that is accepted for one training of one cell."""

    cell: Text
    training: Text = "main"
    step_time_s: float = Field(gt=0, allow_inf_nan=False, description="A later, slower level is a new incident.")


class Acceptance(Section):
    """The decision to live with one slowdown, and its reason."""

    incident: Text
    onset: Day
    last_night: Day | None = Field(None, description="A slowdown that begins after this night is a new incident.")
    reason: Text
    by: Text | None = None
    date: Day | None = None
    levels: list[Level]


class AcceptedFile(Section):
    """The slowdowns that someone has decided to live with."""

    accepted: list[Acceptance] = []

    @classmethod
    def read(cls, root: Path) -> "AcceptedFile":
        """Read a project's `accepted.yaml`. A project without one has accepted nothing."""
        return validated(read_document(path), cls) if (path := project_file(root, "accepted")) else cls()


def append_acceptance(root: Path, entry: Acceptance) -> Path:
    """Add an entry to `accepted.yaml`, and return the file's path.

    It is added as text, so that the file keeps its comments and its history shows one added block.
    """
    before = AcceptedFile.read(root).accepted
    path = project_file(root, "accepted") or root / "accepted.yaml"
    text = read_text(path).rstrip() + "\n" if before else _HEADING
    indent = next((line[: line.index("-")] for line in text.splitlines() if line.lstrip().startswith("- ")), "  ")
    block = yaml.safe_dump([entry.model_dump(exclude_defaults=True)], sort_keys=False, allow_unicode=True, width=110)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        draft.write_text(text + "".join(indent + line for line in block.splitlines(keepends=True)), encoding="utf-8")
        if validated(read_document(draft), AcceptedFile).accepted != [*before, entry]:
            raise BadInput
        draft.replace(path)
    except BadInput:
        raise BadInput(
            f"{path} does not end with its list, one item after another. Add this by hand:\n{block}"
        ) from None
    finally:
        draft.unlink(missing_ok=True)
    return path
