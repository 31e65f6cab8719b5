"""Remember an attempt that succeeded while the warehouse was down, so that the next launch does not run it again."""

from bench_core.attempts.attempt import Attempt
from bench_engine.launch.request import LaunchRequest
from resources.services import Services
from resources.storage import keys


def mark_unreported(services: Services, attempt: Attempt) -> None:
    """Note that the attempt's launch failed only for want of the warehouse."""
    services.artifacts.store.write(_key_of(attempt), [attempt.run_id.encode()])


def clear_unreported(services: Services, attempt: Attempt) -> None:
    """Drop that note, once a launch has delivered the attempt's rows."""
    store = services.artifacts.store
    if store.read(_key_of(attempt)) == attempt.run_id.encode():
        store.delete(_key_of(attempt))


def find_unreported(services: Services, request: LaunchRequest) -> Attempt | None:
    """Give the noted attempt that has the request's cell, night, recipe and image, if there is one."""
    cell = request.cell
    image_ref = services.project.image_ref(request.cell, request.night)
    run_id = services.artifacts.store.read(keys.unreported(cell.key, request.night, cell.recipe_hash, image_ref))
    return services.attempts.get(cell.key, run_id.decode()) if run_id else None


def _key_of(attempt: Attempt) -> str:
    return keys.unreported(attempt.cell, attempt.night, attempt.recipe_hash, attempt.image_ref)
