"""A question about one cell reads no other cell's records, and a recompute of it still misses none of its runs."""

import shutil

import pytest

from resources.storage import keys
from resources.warehouse import RunKey
from resources.warehouse.schema import ATTEMPTS, RESULTS
from tests.projects import CELL, benchmark
from tests.stories import day, lose_the_warehouse

OTHER = "llama2-7b/h100-8/other"
THIRD = "llama2-7b/h100-8/third"


@pytest.fixture
def run_id(sandbox, story):
    """A run of `CELL`, beside one of `OTHER`."""
    sandbox.suite(benchmark(images=["host", "other"]))
    story.store(0, cell=OTHER)
    return story.store(0)


@pytest.mark.parametrize("selector", [CELL, "*/host"])
@pytest.mark.parametrize("command", ["recompute", "explain", "runs"])
def test_no_other_cells_folder_is_read(sandbox, run_id, keys_read, command, selector):
    assert sandbox.json(command, selector)
    assert keys_read
    assert not [key for key in keys_read if key.startswith(keys.cell_folder(OTHER))]


def test_a_failure_is_explained_by_its_id_without_a_search(sandbox, story, keys_read):
    failed = story.fail(0)
    assert sandbox.json("explain", failed)[0]["run_id"] == failed
    assert keys.ATTEMPTS not in keys_read


@pytest.mark.parametrize("selector", [THIRD, "*/third", "s"])
def test_a_renamed_cell_is_recomputed_without_its_rows(sandbox, run_id, selector):
    sandbox.suite(benchmark(images=["third", "other"]))
    assert sandbox.invoke("rename", CELL, THIRD).exit_code == 0
    lose_the_warehouse(sandbox)
    assert run_id in [change["run_id"] for change in sandbox.json("recompute", selector)["changes"]]


@pytest.mark.parametrize("selector", [CELL, "*/host", "s"])
def test_a_cell_that_only_the_store_knows_is_recomputed(sandbox, run_id, selector):
    sandbox.suite(benchmark(images=["other"]))
    lose_the_warehouse(sandbox)
    assert run_id in [change["run_id"] for change in sandbox.json("recompute", selector)["changes"]]


def test_rows_that_a_crash_left_under_another_key_are_compared(sandbox, run_id):
    warehouse = sandbox.services.warehouse
    (row,) = warehouse.rows(RESULTS, run_id=run_id)
    warehouse.replace(RESULTS, {RunKey(run_id, day(0)): [row | {"cell": THIRD}]})
    warehouse.replace(ATTEMPTS, {RunKey(run_id, day(0)): []})
    (change,) = sandbox.json("recompute", CELL)["changes"]
    assert change["fields"] == {"cell": [THIRD, CELL]}


@pytest.mark.parametrize("selector", [CELL, "*/host"])
def test_a_folder_that_is_gone_is_reported(sandbox, run_id, selector):
    shutil.rmtree(sandbox.services.attempts.store.uri(keys.cell_folder(CELL)))
    assert f"{run_id}: {CELL} has rows" in sandbox.invoke("recompute", selector).stderr
