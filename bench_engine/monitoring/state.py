"""Tell, without a query, whether incidents could have changed."""

from datetime import UTC, datetime

from bench_core import corrections
from bench_core.hashing import short_hash
from bench_core.project import modification_times
from bench_engine.records.ledger import Ledger


def monitored_state(ledger: Ledger) -> str:
    """Give a hash that changes with the rows, the project's files, and the date, on which a quarantine may expire."""
    files = sorted(modification_times(ledger.project.root, "quarantine", "accepted", *corrections.FILES).values())
    return short_hash([ledger.version(), files, str(datetime.now(UTC).date())])
