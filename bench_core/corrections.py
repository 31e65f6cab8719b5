"""What `excluded.yaml` and `renamed.yaml` say about the runs of the past. Closed attempts never change."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench_core.config.decision_files import read_decisions
from bench_core.config.excluded_file import ExcludedFile, Exclusion
from bench_core.config.renamed_file import Rename, RenamedFile

FILES = ("excluded", "renamed")


@dataclass(frozen=True)
class Corrections:
    """A project's exclusions by run id, and its renames in their order."""

    exclusions: dict[str, Exclusion] = field(default_factory=dict)
    renames: Sequence[Rename] = ()

    @classmethod
    def read(cls, root: Path) -> "Corrections":
        """Read a project's two files, or raise `BadInput`. Nothing is cached, so an edit needs no restart."""
        excluded = read_decisions(root, "excluded", ExcludedFile).excluded
        return cls({each.run_id: each for each in excluded}, read_decisions(root, "renamed", RenamedFile).renamed)

    def reason_to_exclude(self, run_id: str) -> str | None:
        """Give the reason why a run is excluded, or None if it counts."""
        return self.exclusions[run_id].reason if run_id in self.exclusions else None

    def present_key(self, key: str, recorded_at: str) -> str:
        """Give the key that shows what was recorded under `key` at a time, or on a date."""
        for rename in self.renames:
            if rename.before is None or recorded_at < rename.before:
                key = rename.keys.get(key, key)
        return key

    def former_keys(self, key: str) -> list[str]:
        """List the other keys under which some of a key's history may have been recorded."""
        found = {key}
        for rename in reversed(self.renames):
            found |= {old for old, new in rename.keys.items() if new in found}
        return sorted(found - {key})
