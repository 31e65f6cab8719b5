"""Decide whether an attempt is this project's to supervise and end.

A record in our store does not show that. The store may be a copy, or be shared with another checkout or environment.
"""

import os
import socket
from pathlib import Path

from bench_core.attempts.attempt import Attempt, Origin
from bench_core.config.locate import project_file
from resources.services import Services
from resources.storage import keys


def own_origin(services: Services) -> Origin:
    """Describe this project's folder and store, as an attempt records them."""
    return Origin(
        machine=socket.gethostname(), project=str(services.project.root), artifacts=services.artifacts.store.uri("")
    )


def is_ours(services: Services, attempt: Attempt) -> bool:
    """Say whether this project may adopt an attempt, and end or remove its workload."""
    if not attempt.cluster or attempt.cluster not in services.project.settings.clusters:
        return False
    cluster = services.cluster(attempt.cluster)
    if (runs_here := cluster.runs_from_this_folder(attempt.run_name)) is not None:
        return runs_here
    origin = attempt.origin
    here = own_origin(services)
    is_our_environment = attempt.belongs_to(services.attempts.environment)
    if origin is None:
        return is_our_environment
    if is_copied(services, attempt):
        return False
    if (origin["machine"], origin["project"]) == (here["machine"], here["project"]):
        return True  # even if `environment` has been edited since
    if cluster.is_shared:
        return is_our_environment
    # Only the folder that started it knows how it ended. That is ours if it has been moved here.
    if origin["artifacts"] == here["artifacts"] and _is_another_project(services, Path(origin["project"])):
        return False
    if attempt.run_name in cluster.workload_names():
        return True
    moved_with_its_store = origin["machine"] == here["machine"] and origin["artifacts"] != here["artifacts"]
    return is_our_environment and (moved_with_its_store or attempt.status != "running")


def is_copied(services: Services, attempt: Attempt) -> bool:
    """Say whether our record of an attempt is a copy, whose original is still in the folder where it was made."""
    if not attempt.origin or "://" in attempt.origin["artifacts"]:
        return False
    folder = keys.in_attempt(attempt)
    original = Path(attempt.origin["artifacts"], folder)
    ours = services.artifacts.store.uri(folder)
    return os.access(original / keys.RECORD_NAME, os.F_OK) and not is_same_folder(original, ours)


def is_same_folder(one: Path | str, other: Path | str) -> bool:
    """Say whether two paths or addresses name one folder, through any links and mounts."""
    try:
        return str(one) == str(other) or Path(one).samefile(other)
    except OSError:
        return False


def _is_another_project(services: Services, folder: Path) -> bool:
    try:
        return bool(project_file(folder)) and not is_same_folder(folder, services.project.root)
    except PermissionError:  # it is another user's
        return True
