"""Every key of the artifact store. Stored projects are read by these, so none of them may ever change.

A constant is a file, or a folder to list with `Store.names`. A key's parts are joined by `/`.
"""

import re
import secrets

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.config.suite_file import keeps_to_its_output
from bench_core.hashing import short_hash

PROJECT_ID = "project-id"  # the label of what the project puts on a cluster
REPORT = "report.html"
DEV_REPORT = "report-dev.html"  # in a store that prod also uses
ROWS_VERSION = "rows-version"  # rewritten whenever the warehouse's rows change
DUE_BISECTIONS = "due-bisections.json"  # of prod's open incidents

ATTEMPTS = "attempts"
OPEN = "open"
OUTBOX = "outbox"
OLD_OUTBOX = "old-outbox"  # entries that named no environment, once one environment has stored them
IMPORTS = "imports"
CANARIES = "canaries"
CHECKPOINTS = "checkpoints"

RECORD_NAME = "attempt.json"  # in an attempt's folder
MARKER_NAME = "marker.json"  # beside the conversions of one checkpoint address
USED_AT_NAME = "used_at"  # beside the marker


def cell_folder(cell: str) -> str:
    """Give the folder of a cell's attempts.

    Its name is readable, but safe whatever the cell's key holds, and distinct where the file system ignores case.
    """
    return f"{cell_folder_start(cell)}-{short_hash(cell)[:10]}"


def cell_folder_start(text: str) -> str:
    """Give what a cell's folder starts with if its key starts with this text."""
    return f"{ATTEMPTS}/{re.sub(r'[^A-Za-z0-9.=-]+', '_', text)[:80]}"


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


def files_before(attempt: Attempt, setting: str) -> str:
    """Give the key that lists the files which matched an attempt's `metrics` or `profile` before it started."""
    return in_attempt(attempt, f"{setting}-before.json")


def profiles(cell: str, run_id: str) -> str:
    """Give the key of the summary of an attempt's profiles."""
    return f"{cell_folder(cell)}/{run_id}/profile.json"


def cancel_request(attempt: Attempt) -> str:
    """Give the key that asks whoever supervises an attempt to end it. It holds the name of who asks."""
    return in_attempt(attempt, "cancel-request")


def subject(attempt: Attempt) -> str:
    """Name the work that an attempt does, which one lease guards.

    The probes of different candidates are different work, unless they could mistake each other's files for their own.
    """
    stage = attempt.recipe.get(attempt.stage, {})
    if (
        attempt.is_probe
        and not attempt.checkpoint_address
        and keeps_to_its_output(stage.get("metrics"), stage.get("profile"))
    ):
        return short_hash([attempt.cluster, attempt.stage, attempt.cell, attempt.arm])
    return short_hash([attempt.cluster, attempt.stage, attempt.checkpoint_address or attempt.cell])


def open_pointer(subject: str, run_id: str | None = None) -> str:
    """Give the key that names an open attempt for a subject. Those of earlier releases have no run id."""
    return listed_open_pointer(f"{subject}-{run_id}.json" if run_id else f"{subject}.json")


def listed_open_pointer(name: str) -> str:
    """Give the key of a pointer that a listing of `OPEN` has named."""
    return f"{OPEN}/{name}"


def parse_open_pointer(name: str) -> tuple[str, str | None]:
    """Give the subject, and any run id, in a name from a listing of `OPEN`."""
    subject, _, run_id = name.removesuffix(".json").partition("-")
    return subject, run_id if RUN_ID.fullmatch(run_id) else None


def model_checkpoints(model: str) -> str:
    """Give the folder of a model's checkpoint addresses."""
    return f"{CHECKPOINTS}/{model}"


def checkpoint_address(model: str, inputs_hash: str) -> str:
    """Give the address of the checkpoint that some inputs make."""
    return f"{model}/{inputs_hash}"


def conversions(address: str) -> str:
    """Give the folder of an address, which holds its conversions and its marker."""
    return f"{CHECKPOINTS}/{address}"


def checkpoint(address: str, run_id: str) -> str:
    """Give the folder that one conversion writes into."""
    return f"{conversions(address)}/{run_id}"


def checkpoint_spoiled(address: str, run_id: str) -> str:
    """Give the key that names an experiment's run which has written into a conversion's folder."""
    return f"{checkpoint(address, run_id)}/.bench-spoiled"


def parse_checkpoint(uri: str) -> tuple[str, str]:
    """Give the address and the run id of a conversion, from where its folder is."""
    *_, model, inputs_hash, run_id = uri.split("/")
    return checkpoint_address(model, inputs_hash), run_id


def checkpoint_marker(address: str) -> str:
    """Give the key that names the conversion to use for an address."""
    return f"{conversions(address)}/{MARKER_NAME}"


def checkpoint_used_at(address: str) -> str:
    """Give the key that says when an address was last used."""
    return f"{conversions(address)}/{USED_AT_NAME}"


def spending_folder(attempt: Attempt, environment: str | None = None) -> str:
    """Give the folder of what the attempt's suite has spent on the attempt's night, in an environment.

    With no environment, it is that of the attempts which name none.
    """
    folder = f"spending/{attempt.night}/{attempt.suite_hash}"
    return f"{folder}-{environment}" if environment else folder


def spending(attempt: Attempt, environment: str | None = None) -> str:
    """Give the key whose name holds an attempt's chip-hours, so that one listing totals the night."""
    return f"{spending_folder(attempt, environment)}/{attempt.run_id}_{attempt.chip_hours!r}"


def parse_spending(name: str) -> tuple[str, float | None]:
    """Give the run id in a name from a listing of `spending_folder`, and the chip-hours if it holds possible ones."""
    run_id, _, figure = name.partition("_")
    try:
        chip_hours = float(figure)
    except ValueError:
        return run_id, None
    return run_id, chip_hours if 0 <= chip_hours < float("inf") else None


def unreported(cell: str, night: str, recipe_hash: str, image_ref: str | None, environment: str | None = None) -> str:
    """Give the key that names an attempt which succeeded with these inputs while the warehouse was down."""
    key = f"unreported/{short_hash([cell, night, recipe_hash, image_ref])}"
    return f"{key}-{environment}" if environment else key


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


def experiment(experiment_id: str) -> str:
    """Give the key of an experiment's record."""
    return f"experiments/{experiment_id}.json"


def experiment_cancel_request(experiment_id: str) -> str:
    """Give the key that asks an experiment to start no further run."""
    return f"experiments/{experiment_id}.cancel-request"


def open_experiment(inputs_hash: str) -> str:
    """Give the key that names the experiment with some inputs, until it has ended or been interrupted."""
    return f"open-experiments/{inputs_hash}"


def bisection(bisection_id: str) -> str:
    """Give the key of a bisection's record."""
    return f"bisections/{bisection_id}.json"


def bisection_cancel_request(bisection_id: str) -> str:
    """Give the key that asks a bisection to start no further probe."""
    return f"bisections/{bisection_id}.cancel-request"


def bisected_runs(environment: str) -> str:
    """Give the folder whose names tie an environment's incidents to their bisections."""
    return f"bisected-runs/{environment}"


def bisected_run(environment: str, kind: str, run_id: str, bisection_id: str) -> str:
    """Give the key that ties a bisection to the incident of some kind which began with a run."""
    return f"{bisected_runs(environment)}/{kind}_{run_id}_{bisection_id}"


def parse_bisected_run(name: str) -> tuple[str, str, str]:
    """Give the kind, the run id and the bisection's id in a name from a listing of `bisected_runs`."""
    kind, _, rest = name.partition("_")
    run_id, _, bisection_id = rest.rpartition("_")
    return kind, run_id, bisection_id


def source_fact(question: object) -> str:
    """Give the key of something that was once learnt about the commits of past runs."""
    return f"sources/{short_hash(question)}.json"


def waiting_folder(cluster: str) -> str:
    """Give the folder that names the subjects of the baseline launches which wait for a slot on a cluster."""
    return f"waiting/{short_hash(cluster)}"


def waiting(cluster: str, subject: str) -> str:
    """Give the key of one such launch."""
    return f"{waiting_folder(cluster)}/{subject}"


def new_probe() -> str:
    """Give a key that holds nothing, for trying a store's permissions."""
    return f"probe-{secrets.token_hex(8)}"


def canary_folder(name: str) -> str:
    """Give the folder of one of `bench doctor --launch`'s canaries."""
    return f"{CANARIES}/{name}"


def canary_marker(name: str) -> str:
    """Give the key, in the project's own store, that names the cluster of a canary until it has been removed."""
    return f"{canary_folder(name)}/cluster"


def canary_file(name: str) -> str:
    """Give the key that a canary writes, in its cluster's store."""
    return f"{canary_folder(name)}/written"


def closed_notices(notifier: str) -> str:
    """Give the key of the notices that a notifier has been sent and that have since been closed."""
    return f"closed-notices/{notifier}.json"


def last_decisions(name: str) -> str:
    """Give the key of the copy of `accepted.yaml` or `quarantine.yaml` by which owners were last told."""
    return f"last-decisions/{name}.json"


def notifier_pause(notifier: str) -> str:
    """Give the key of the time until which a notifier has asked to be sent nothing."""
    return f"notifier-pauses/{notifier}"


def memo(warehouse: str, name: str) -> str:
    """Give the key of some answers that were worked out from a warehouse's rows."""
    return f"memos/{short_hash(warehouse)}/{short_hash(name)}.json.gz"


def last_rewrite(warehouse: str) -> str:
    """Give the key that is rewritten whenever a warehouse's memos go out of date."""
    return f"memos/{short_hash(warehouse)}/last-rewrite"


def followed_corrections(warehouse: str) -> str:
    """Give the key of the hash of the corrections that a warehouse's rows were last seen to follow."""
    return f"memos/{short_hash(warehouse)}/followed-corrections"


def witnesses(environment: str) -> str:
    """Give the folder of the witnesses of an environment's warehouses."""
    return f"witnesses/{environment}"


def witness(environment: str, warehouse: str) -> str:
    """Give the key that names the latest runs stored in a warehouse."""
    return f"{witnesses(environment)}/{short_hash(warehouse)}.json"


def ingest_claim(content_hash: str, environment: str, number: int) -> str:
    """Give the key whose first writer chooses the night of an ingested log."""
    return f"ingested/{content_hash}-{environment}-{number}"
