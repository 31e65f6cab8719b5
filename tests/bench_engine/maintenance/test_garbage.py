"""`bench gc` reads few records, and still deletes no checkpoint that any record needs."""

import pytest

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from benchmarks.stored_year import write_checkpoint, write_project
from resources.storage import keys
from tests.projects import NIGHT


@pytest.fixture
def services(sandbox):
    return write_project(sandbox.root, 10)


def cells_of(services, model):
    return [cell for cell in services.project.cells.values() if cell.model == model]


def train(services, cell, conversion, environment="dev", is_open=False, key=None):
    """Stores only the record of a training, with no pointer and no row."""
    attempt = Attempt.of(cell, "train", NIGHT)
    attempt.cell = key or cell.key
    attempt.environment = environment
    attempt.checkpoint_uri = conversion.checkpoint_uri
    if not is_open:
        attempt.close(Verdict(), attempt.created_at)
    services.attempts.save(attempt)
    return attempt


@pytest.mark.parametrize("need", [{"is_open": True}, {"environment": "prod"}])
@pytest.mark.parametrize("key", [None, "llama2-7b/h100-8/since-renamed"])
def test_only_a_record_shows_that_an_expired_checkpoint_is_needed(sandbox, services, need, key):
    converter, trainer = cells_of(services, "llama2-7b")
    needed, unneeded = (write_checkpoint(services, converter, days_ago) for days_ago in (40, 30))
    train(services, trainer, unneeded)
    train(services, trainer, needed, key=key, **need)
    assert [each["name"] for each in sandbox.json("gc")] == [unneeded.checkpoint_uri]


def test_a_conversion_is_found_without_its_marker(sandbox, services):
    conversion = write_checkpoint(services, cells_of(services, "llama3.1-8b")[1], 3)
    services.attempts.store.delete(keys.checkpoint_marker(conversion.checkpoint_address))
    assert [each["name"] for each in sandbox.json("gc")] == [conversion.checkpoint_uri]


def test_with_nothing_to_delete_it_reads_no_training(sandbox, services, keys_read):
    converter, trainer = cells_of(services, "llama2-7b")
    conversion = write_checkpoint(services, converter, 1)
    train(services, trainer, conversion)
    keys_read.clear()
    assert sandbox.json("gc") == []
    assert [key for key in keys_read if key.startswith(keys.ATTEMPTS)] == [
        keys.in_attempt(conversion, keys.RECORD_NAME)
    ]
