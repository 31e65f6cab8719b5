"""JSON Schemas of the project's files, for editors."""

import json
from pathlib import Path

from bench_core.config.accepted_file import AcceptedFile
from bench_core.config.catalogue_file import CatalogueFile
from bench_core.config.excluded_file import ExcludedFile
from bench_core.config.project_file import Settings
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.config.renamed_file import RenamedFile
from bench_core.config.suite_file import Suite
from bench_core.config.validation import Section
from bench_core.whole_file import write_whole


def schemas() -> dict[str, str]:
    """The text of each schema, by its file's name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    models: dict[str, type[Section]] = {"bench.json": Settings, "suite.json": Suite, "catalogue.json": CatalogueFile}
    models |= {"quarantine.json": QuarantineFile, "accepted.json": AcceptedFile}
    models |= {"excluded.json": ExcludedFile, "renamed.json": RenamedFile}
    return {name: json.dumps(dialect | model.model_json_schema(), indent=1) + "\n" for name, model in models.items()}


def write_schemas(project_root: Path) -> Path:
    """Write the schemas into a project's `schemas` folder, and return that folder."""
    folder = project_root / "schemas"
    folder.mkdir(exist_ok=True)
    for name, text in schemas().items():
        write_whole(folder / name, [text.encode()])
    return folder
