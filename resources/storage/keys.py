"""Every key of the artifact store. Stored projects are read by these, so none of them may ever change.

A constant is a file, or a folder to list with `Store.names`. A key's parts are joined by `/`.
"""

import re
import secrets

from bench_core.attempts.attempt import Attempt
from bench_core.hashing import short_hash

PROJECT_ID = "project-id"  # the label of what the project puts on a cluster
REPORT = "report.html"
DEV_REPORT = "report-dev.html"  # in a store that prod also uses
ROWS_VERSION = "rows-version"  # rewritten whenever the warehouse's rows change

ATTEMPTS = "attempts"
OPEN = "open"
OUTBOX = "outbox"
OLD_OUTBOX = "old-outbox"  # entries that named no environment, once one environment has stored them
IMPORTS = "imports"

RECORD_NAME = "attempt.json"  # in an attempt's folder
MARKER_NAME = "marker.json"  # beside the conversions of one checkpoint address
USED_AT_NAME = "used_at"  # beside the marker


def cell_folder(cell: str) -> str:
    """Give the folder of a cell's attempts.

    Its name is readable, but safe whatever the cell's key holds, and distinct where the file system ignores case.
    """
    return f"{ATTEMPTS}/{re.sub(r'[^A-Za-z0-9.=-]+', '_', cell)[:80]}-{short_hash(cell)[:10]}"


def listed_cell_folder(name: str) -> str:
    """Give the cell's folder that a listing of `ATTEMPTS` has named."""
    return f"{ATTEMPTS}/{name}"


def record(folder: str, run_id: str) -> str:
    """Give the key of an attempt's record, from its cell's folder."""
    return f"{folder}/{run_id}/{RECORD_NAME}"


def in_attempt(attempt: Attempt, name: str = "") -> str:
    """Give the key of a file in an attempt's folder, or with no name, of the folder."""
    return f"{cell_folder(attempt.cell)}/{attempt.run_id}/{name}".removesuffix("/")


def output(attempt: Attempt) -> str:
    """Give the folder that is an attempt's `BENCH_OUTPUT`."""
    return in_attempt(attempt, "output")


def metrics_name(position: int, file_name: str) -> str:
    """Name the copy of a metrics file, inside its attempt's folder."""
    return f"metrics/{position}-{file_name[:200]}"


def open_pointer(subject: str) -> str:
    """Give the key that names the open attempt for a subject, which is the work that one lease guards."""
    return f"{OPEN}/{subject}.json"


def subject_of(pointer_name: str) -> str:
    """Give the subject of a pointer that a listing of `OPEN` has named."""
    return pointer_name.removesuffix(".json")


def model_checkpoints(model: str) -> str:
    """Give the folder of a model's checkpoint addresses."""
    return f"checkpoints/{model}"


def checkpoint_address(model: str, inputs_hash: str) -> str:
    """Give the address of the checkpoint that some inputs make."""
    return f"{model}/{inputs_hash}"


def conversions(address: str) -> str:
    """Give the folder of an address, which holds its conversions and its marker."""
    return f"checkpoints/{address}"


def checkpoint(address: str, run_id: str) -> str:
    """Give the folder that one conversion writes into."""
    return f"{conversions(address)}/{run_id}"


def checkpoint_marker(address: str) -> str:
    """Give the key that names the conversion to use for an address."""
    return f"{conversions(address)}/{MARKER_NAME}"


def checkpoint_used_at(address: str) -> str:
    """Give the key that says when an address was last used."""
    return f"{conversions(address)}/{USED_AT_NAME}"


def spending_folder(attempt: Attempt) -> str:
    """Give the folder of what the attempt's suite has spent on the attempt's night."""
    return f"spending/{attempt.night}/{attempt.suite_hash}"


def spending(attempt: Attempt) -> str:
    """Give the key whose name holds an attempt's chip-hours, so that one listing totals the night."""
    return f"{spending_folder(attempt)}/{attempt.run_id}_{attempt.chip_hours!r}"


def parse_spending(name: str) -> tuple[str, float]:
    """Give the run id and the chip-hours in a name from a listing of `spending_folder`."""
    run_id, chip_hours = name.split("_")
    return run_id, float(chip_hours)


def unreported(cell: str, night: str, recipe_hash: str, image_ref: str | None) -> str:
    """Give the key that names an attempt which succeeded with these inputs while the warehouse was down."""
    return f"unreported/{short_hash([cell, night, recipe_hash, image_ref])}"


def outbox_entry(name: str, folder: str = OUTBOX) -> str:
    """Give the key of a batch of attempts whose rows the warehouse lacks."""
    return f"{folder}/{name}"


def outbox_name(run_id: str, environment: str) -> str:
    """Name an entry of the outbox, from its first run id. An entry that names no environment has only the run id."""
    return f"{run_id}.{environment}"


def new_import(imported_at: str) -> str:
    """Give the key for the runs that are imported at a `timestamp()`. These keys sort by time."""
    return listed_import(f"{imported_at[:26].replace(':', '')}.jsonl")


def listed_import(name: str) -> str:
    """Give the key of an import that a listing of `IMPORTS` has named."""
    return f"{IMPORTS}/{name}"


def notices_folder(notifier: str) -> str:
    """Give the folder of what has been sent to a notifier."""
    return f"notices/{notifier}"


def notice(notifier: str, incident_id: str) -> str:
    """Give the key of what a notifier has been sent about an incident."""
    return listed_notice(notifier, f"{incident_id}.json")


def listed_notice(notifier: str, name: str) -> str:
    """Give the key of a notice that a listing of `notices_folder` has named."""
    return f"{notices_folder(notifier)}/{name}"


def new_probe() -> str:
    """Give a key that holds nothing, for trying a store's permissions."""
    return f"probe-{secrets.token_hex(8)}"


def closed_notices(notifier: str) -> str:
    """Give the key of the notices that a notifier has been sent and that have since been closed."""
    return f"closed-notices/{notifier}.json"


def witnesses(environment: str) -> str:
    """Give the folder of the witnesses of an environment's warehouses."""
    return f"witnesses/{environment}"


def witness(environment: str, warehouse: str) -> str:
    """Give the key that names the latest runs stored in a warehouse."""
    return f"{witnesses(environment)}/{short_hash(warehouse)}.json"


def ingest_claim(content_hash: str, environment: str, number: int) -> str:
    """Give the key whose first writer chooses the night of an ingested log."""
    return f"ingested/{content_hash}-{environment}-{number}"
