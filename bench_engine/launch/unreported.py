"""Remember an attempt that succeeded while the warehouse was down, so that the next launch does not run it again."""

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_engine.launch.request import LaunchRequest
from resources.services import Services
from resources.storage import keys


def mark_unreported(services: Services, attempt: Attempt) -> None:
    """Note that the attempt's launch failed only for want of the warehouse, or of room on the disk."""
    if attempt.is_baseline:  # an experiment finds its own attempts again, and its control has a baseline's inputs
        services.artifacts.store.write(_key_of(attempt), [attempt.run_id.encode()])


def clear_unreported(services: Services, attempt: Attempt) -> None:
    """Drop that note, once a launch has delivered the attempt's rows."""
    key = _key_of(attempt)
    if _noted_run_id(services, key, attempt.cell) == attempt.run_id:
        services.artifacts.store.delete(key)


def find_unreported(services: Services, request: LaunchRequest) -> Attempt | None:
    """Give this environment's noted attempt that has the request's cell, night, recipe and image, if there is one."""
    cell = request.cell
    image_ref = services.project.image_ref(request.cell, request.night)
    for environment in (services.attempts.environment, None):
        key = keys.unreported(cell.key, request.night, cell.recipe_hash, image_ref, environment)
        run_id = _noted_run_id(services, key, cell.key)
        attempt = services.attempts.get(cell.key, run_id) if run_id else None
        if attempt and attempt.belongs_to(services.attempts.environment):
            return attempt
    return None


def _noted_run_id(services: Services, key: str, cell: str) -> str | None:
    """Read a note. One that is torn stands for the newest success with the inputs that its key was made from."""
    if (note := services.artifacts.store.read(key)) is None:
        return None
    if RUN_ID.fullmatch(run_id := note.decode(errors="replace")):
        return run_id
    attempts = services.attempts.newest_first(cell)
    return next((each.run_id for each in attempts if each.gives_rows and _key_of(each) == key), None)


def _key_of(attempt: Attempt) -> str:
    return keys.unreported(attempt.cell, attempt.night, attempt.recipe_hash, attempt.image_ref, attempt.environment)
