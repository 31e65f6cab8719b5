"""The schema of `excluded.yaml`: runs that do not count. `bench exclude` adds to it."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from bench_core.config.decision_files import append_decisions
from bench_core.config.validation import Section
from bench_core.config.values import Day, Text


class Exclusion(Section):
    """The decision that one run does not count, and its reason."""

    run_id: Text
    cell: Text | None = Field(None, description="For the reader. The run id alone decides.")
    night: Day | None = Field(None, description="For the reader.")
    reason: Text = Field(min_length=1)
    by: Text | None = None
    date: Day | None = None


class ExcludedFile(Section):
    """The runs that are left out of results, baselines, incidents, views and the report."""

    excluded: list[Exclusion] = []


def append_exclusions(root: Path, entries: Sequence[Exclusion]) -> Path:
    """Add entries to `excluded.yaml`, and return the file's path."""
    return append_decisions(root, "excluded", ExcludedFile, entries, "Remove an entry to count its run again.")
