"""Read `bench.yaml`: fill in its variables, and check what its schema cannot."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench_core.config.document import Document, Mapping, read_document
from bench_core.config.environment import Unset, check_references, expand, placeholder_in
from bench_core.config.project_file import DATASET, GOOGLE_PROJECT, Settings
from bench_core.config.validation import validated
from bench_core.errors import BadInput

Key = tuple[str | int, ...]  # the way from the top of the file to one value


@dataclass(frozen=True, kw_only=True)
class SettingsFile:
    """`bench.yaml` as it was read. A value that lacks its variable is a fault only once it is needed."""

    settings: Settings
    document: Document
    unset: dict[Key, str]  # a message for each value that names an unset variable
    placeholders: dict[Key, str]  # a message for each value that only stands in for a real one
    image_templates: dict[str, str]  # the images as they are written, with their variables unexpanded


def read_settings(path: Path) -> SettingsFile:
    """Read and check a `bench.yaml`, or raise `BadInput` with the place of each fault."""
    document = read_document(path)
    images = document.data.get("images") if isinstance(document.data, Mapping) else None
    templates = {name: str(ref) for name, ref in images.items()} if isinstance(images, Mapping) else {}
    unset, placeholders = _expand_in_place(document)
    try:
        settings = validated(document, Settings)
    except BadInput as error:
        causes = [message for at, message in unset.items() if f"{document.place(at)}:" in str(error)]
        raise (BadInput("\n".join(causes)) if causes else error) from None
    _check_storage_names(settings, document, unset)
    return SettingsFile(
        settings=settings, document=document, unset=unset, placeholders=placeholders, image_templates=templates
    )


def _check_storage_names(settings: Settings, document: Document, unset: dict[Key, str]) -> None:
    """Check the names of stores and datasets.

    A dataset's name is pasted into SQL, and a scheme other than `gs://` would be taken for a folder.
    """
    storage = r"gs://[a-z0-9][\w.-]+(?:/.*)?|(?!gs:|\w+://).*", "a folder, or gs://bucket/prefix"
    names: dict[Key, tuple[str | None, str, str]] = {("artifacts",): (settings.artifacts, *storage)}
    for name, cluster in settings.clusters.items():
        names["clusters", name, "artifacts"] = (cluster.own_artifacts, *storage)
    if (warehouse := settings.warehouse).kind == "bigquery":
        names["warehouse", "project"] = (warehouse.project, GOOGLE_PROJECT, "a project's id, such as my-project")
        names["warehouse", "dataset"] = (warehouse.dataset, DATASET, "the dataset's name alone: letters, digits and _")
        names["warehouse", "endpoint"] = (warehouse.endpoint, r"https?://\S+", "such as http://127.0.0.1:9050")
    for at, (text, pattern, expected) in names.items():
        if text and at not in unset and not re.fullmatch(pattern, text, re.ASCII):
            raise document.error(at, f"{text[:80]!r} cannot be used. Write {expected}.")


def _expand_in_place(document: Document) -> tuple[dict[Key, str], dict[Key, str]]:
    """Fill in the document's variables, and give the messages for unset ones and for placeholders.

    A value that names an unset variable stays as it is written.
    """
    unset: dict[Key, str] = {}
    placeholders: dict[Key, str] = {}
    for at, node, text in _texts(document.data, ()):
        if message := placeholder_in(text):
            placeholders[at] = f"{document.place(at)}: {message}"
        try:
            node[at[-1]] = expand(check_references(text))
        except Unset as error:
            unset[at] = f"{document.place(at)}: {error}"
        except ValueError as error:
            raise document.error(at, f"{error}.") from None
    return unset, placeholders


def _texts(node: Any, at: Key) -> list[tuple[Key, Any, str]]:
    """List each value that has a variable in it, with its place and the node that holds it.

    They are all listed before any changes, since aliases share nodes.
    """
    found = []
    for key in getattr(node, "lines", ()):
        if not isinstance(node[key], str):
            found += _texts(node[key], (*at, key))
        elif "${env:" in node[key]:
            found.append(((*at, key), node, node[key]))
    return found
