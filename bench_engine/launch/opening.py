"""Get an attempt ready for its workload, once it has its slot."""

from contextlib import suppress
from dataclasses import asdict

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.errors import BadInput
from bench_core.mfu.cpu_peak import project_cpu_peak
from bench_engine.launch.own_files import metrics_pattern, note_earlier_files, profile_pattern
from bench_engine.launch.ownership import own_origin
from bench_engine.launch.workloads import copied_checkpoint, output_uri
from resources.errors import StoreError
from resources.services import Services
from resources.storage import keys


def describe_start(services: Services, attempt: Attempt, dagster_run_id: str | None) -> None:
    """Fill in what the record says of its start: when, from where, and on which peak or checkpoint folder."""
    project = services.project
    if attempt.stage == "train" and services.clusters.measures_cpu(project.cells[attempt.cell]):
        attempt.cpu_peak = asdict(project_cpu_peak(project.state))  # in the slot, so no workload competes
    if attempt.checkpoint_address:
        checkpoints = services.artifacts.checkpoints(attempt.cluster or "")
        attempt.checkpoint_uri = checkpoints.uri(attempt.checkpoint_address, attempt.run_id)
    attempt.hosts = services.clusters.kind(attempt.cluster or "").hosts(project.catalogue.hardware(attempt.hardware))
    attempt.created_at = timestamp()
    attempt.origin = own_origin(services)
    attempt.dagster_run_id = dagster_run_id


def prepare_files(services: Services, attempt: Attempt) -> None:
    """Make the folders that the workload writes to, fetch its checkpoint, and note the files that are not its own."""
    cluster = attempt.cluster or ""
    store = services.artifacts.store_of(cluster)
    store.make_folder(keys.output(attempt))
    if attempt.checkpoint_address:
        services.artifacts.checkpoints(cluster).prepare(attempt.checkpoint_address, attempt.run_id)
    if attempt.stage != "train":
        return
    if key := copied_checkpoint(services, attempt, cluster):
        store.pull(key)
    if pattern := metrics_pattern(attempt, output_uri(services, attempt, cluster)):
        note_earlier_files(services, attempt, "metrics", pattern)
    with suppress(BadInput, StoreError):  # its collecting will warn of that, since a profile never costs a run
        if attempt.recipe["train"].get("profile") and (pattern := profile_pattern(services, attempt)):
            note_earlier_files(services, attempt, "profile", pattern)
