"""Keep the acceptances and the quarantine by which owners were last told, to go by while their files are invalid.

Read as empty, a file with a slip in it would page everything that it holds back.
"""

from contextlib import suppress

from bench_core.config.validation import S, Section
from resources.services import Services
from resources.storage import keys


def keep_decisions(services: Services, name: str, decisions: Section) -> None:
    """Store a copy of one file of decisions, unless that copy is there."""
    store = services.artifacts.store
    data = decisions.model_dump_json(exclude_defaults=True).encode()
    if (store.read(keys.last_decisions(name)) or b"{}") != data:
        store.write(keys.last_decisions(name), [data])


def last_decisions(services: Services, name: str, model: type[S]) -> S:
    """Read that copy. With none, nothing is decided."""
    with suppress(ValueError):
        return model.model_validate_json(services.artifacts.store.read(keys.last_decisions(name)) or b"{}")
    return model()
