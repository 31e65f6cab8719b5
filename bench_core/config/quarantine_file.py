"""The schema of `quarantine.yaml`: cells that still run, but whose failures and slowdowns trouble nobody."""

from datetime import date
from pathlib import Path

from pydantic import Field

from bench_core.config.decision_files import read_decisions
from bench_core.config.validation import Section
from bench_core.config.values import Day, Text
from bench_core.project import selects


class Quarantine(Section):
    """Cells whose failures and slowdowns trouble nobody for now, with who decided it and why."""

    cells: Text = Field(description="A suite, a key or a glob over keys, in any case.")
    owner: Text
    reason: Text
    expires: Day | None = Field(None, description="The last day on which it holds, in UTC.")

    def covers(self, key: str, suite: str | None) -> bool:
        """Whether this entry names the cell with this key and suite."""
        return selects(self.cells.lower(), key.lower(), suite and suite.lower())

    def holds_on(self, today: date) -> bool:
        """Whether this entry is still in force on a day."""
        return self.expires is None or today.isoformat() <= self.expires


class QuarantineFile(Section):
    """The cells in quarantine. They still run."""

    quarantine: list[Quarantine] = []

    @classmethod
    def read(cls, root: Path) -> "QuarantineFile":
        """Read a project's `quarantine.yaml`, if it has one. Nothing is cached, so an edit needs no restart."""
        return read_decisions(root, "quarantine", cls)

    def holding(self, key: str, suite: str | None, today: date) -> Quarantine | None:
        """The entry that holds a cell in quarantine today, if any."""
        return next((each for each in self.quarantine if each.holds_on(today) and each.covers(key, suite)), None)
