"""A run's step rows act as the list that they stand for."""

import json

import pytest

from bench_engine.records.ingest import ingest
from bench_engine.records.ledger import Ledger
from resources.warehouse.schema import STEPS
from tests.projects import CELL, NIGHT, benchmark


def test_they_are_counted_indexed_and_sliced_across_trainings(sandbox):
    sandbox.suite(benchmark(trainings=2))
    training = [{"config": {"seq_len": 4096}}, *({"step": n, "step_time_s": 2.0, "loss": 9.0 - n} for n in range(5))]
    log = sandbox.write("log", "".join(f"{json.dumps(line)}\n" for line in training * 2))
    ledger = Ledger(sandbox.services)
    steps = ledger.store(ingest(ledger, ledger.project.cells[CELL], [log], NIGHT, None)[0]).steps
    stored = [{name: row[name] for name in steps[0]} for row in ledger.warehouse.rows(STEPS)]
    assert len(steps) == 10
    assert list(steps) == stored
    assert steps[3:7] == stored[3:7]
    assert steps[-1] == stored[-1]
    with pytest.raises(IndexError):
        steps[10]
