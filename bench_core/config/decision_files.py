"""Add to a file of decisions, such as `accepted.yaml`: a YAML file `NAME.yaml` that holds one list under `NAME`."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from bench_core.config.document import read_document, read_text
from bench_core.config.locate import project_file, state_folder
from bench_core.config.validation import S, Section, validated
from bench_core.errors import BadInput

DECISION_FILES = ("quarantine", "accepted", "excluded", "renamed")


def read_decisions(root: Path, name: str, model: type[S]) -> S:
    """Read a project's file of decisions. A project without the file has made none."""
    return validated(read_document(path), model) if (path := project_file(root, name)) else model()


def append_decisions(root: Path, name: str, model: type[Section], entries: Sequence[Section], to_undo: str) -> Path:
    """Add entries to a file of decisions, and return its path. `to_undo` is the comment at the head of a new file.

    They are added as text, so that the file keeps its comments and its history shows one added block.
    """
    from filelock import FileLock  # slow to import, and most commands only read these files

    with FileLock(state_folder(root) / "decisions.lock"):
        before = getattr(read_decisions(root, name, model), name)
        path = project_file(root, name) or root / f"{name}.yaml"
        lines = read_text(path).rstrip().splitlines() if path.exists() else []
        if not before:
            comments = [line for line in lines if line.lstrip().startswith("#")]
            lines = [
                *(comments or [f"# yaml-language-server: $schema=schemas/{name}.json", f"# {to_undo}"]),
                f"{name}:",
            ]
        indent = next((line[: line.index("-")] for line in lines if line.lstrip().startswith("- ")), "  ")
        dumped = [entry.model_dump(exclude_defaults=True) for entry in entries]
        block = yaml.safe_dump(dumped, sort_keys=False, allow_unicode=True, width=110)
        text = "\n".join(lines) + "\n" + "".join(indent + line for line in block.splitlines(keepends=True))
        draft = path.with_name(f".{os.getpid()}.{path.name}")
        try:
            draft.write_text(text, encoding="utf-8")
            if getattr(validated(read_document(draft), model), name) != [*before, *entries]:
                raise BadInput
            draft.replace(path)
        except BadInput:
            raise BadInput(
                f"{path} does not end with its list, one item after another. Add this by hand:\n{block}"
            ) from None
        finally:
            draft.unlink(missing_ok=True)
    return path
