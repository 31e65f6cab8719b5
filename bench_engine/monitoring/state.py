"""Tell, without a query, whether incidents could have changed, and how often to look."""

from datetime import UTC, datetime

from bench_core.config.decision_files import DECISION_FILES
from bench_core.hashing import short_hash
from bench_core.project import Project, modification_times
from bench_engine.records.ledger import Ledger
from resources.warehouse.connections import Warehouses

_S_FOR_EACH_CELL = 0.6
_LONGEST_INTERVAL_S = 600


def monitored_state(ledger: Ledger) -> str:
    """Give a hash that changes with the rows, the project's files, and the date, on which a quarantine may expire."""
    files = sorted(modification_times(ledger.project.root, *DECISION_FILES).values())
    return short_hash([ledger.version(), files, str(datetime.now(UTC).date())])


def reading_interval_s(project: Project) -> int:
    """Give the least time between two jobs that read every cell's history.

    More cells mean both more changes and more bytes for each reading, so where those are billed it grows with them.
    """
    if not Warehouses(project).bills_queries:
        return 0
    return min(int(len(project.cells) * _S_FOR_EACH_CELL), _LONGEST_INTERVAL_S)
