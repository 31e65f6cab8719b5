"""Tell whether the warehouse still holds all that was stored in it, without comparing it with every attempt.

A file in the artifact store names the latest run of `attempts` and of `results`. Each write first looks for those runs,
and only then names its own. So a warehouse that was deleted, or put back from an old copy, lacks one of them.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from resources.services import Services
from resources.storage import keys
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, EXCLUDED_RESULTS, RESULTS

_FORMAT_VERSION = 1

LACKING = "The warehouse lacks runs that the artifact store has. `bench recompute` stores them again."

# `unchecked`: it has never been compared with the attempts. `lacking`: it has lost rows, or may have.
State = Literal["whole", "unchecked", "lacking"]


@dataclass
class Witness:
    """What is known of one warehouse, and the runs that it must hold for that to be so still."""

    state: State = "unchecked"
    runs: dict[str, tuple[str, str]] = field(default_factory=dict)  # a run id and its night, by the table's name
    format: int = _FORMAT_VERSION

    @classmethod
    def consult(cls, services: Services) -> "Witness":
        """Read the witness of the project's warehouse, and look there for its runs. It changes nothing."""
        try:
            stored = json.loads(services.artifacts.store.read(_key(services)) or "")
            witness = cls(stored["state"], {table: (run[0], run[1]) for table, run in stored["runs"].items()})
        except (ValueError, LookupError, TypeError, AttributeError):
            return cls()
        if not all(_holds(services, table, *run) for table, run in witness.runs.items()):
            return cls("lacking")
        return witness

    def name_latest(self, runs: Mapping[str, RunKey]) -> None:
        """Name the runs that have just been stored, by the table's name."""
        self.runs |= {table: (run.run_id, run.night) for table, run in runs.items() if run.night}

    def save(self, services: Services) -> None:
        """Store it."""
        services.artifacts.store.write(_key(services), [json.dumps(asdict(self)).encode()])


def _holds(services: Services, table: str, run_id: str, night: str) -> bool:
    rows = services.warehouse.rows
    if table == ATTEMPTS.name:
        found = rows(ATTEMPTS, nights=(night, night), columns=["status"], run_id=run_id)
        return any(row["status"] != "running" for row in found)
    tables = (RESULTS, EXCLUDED_RESULTS)
    return any(rows(each, nights=(night, night), columns=["run_id"], run_id=run_id) for each in tables)


def _key(services: Services) -> str:
    project = services.project
    name = services.warehouse.name
    folder = f"{project.root}/"
    if services.artifacts.store.uri("").startswith(folder):  # a witness that moves with its project stays valid
        name = name.removeprefix(folder)
    return keys.witness(project.settings.environment, name)
