"""Each form of statement, through ZetaSQL. What the other tests send goes through it when their emulator stops."""

import pytest

from resources.warehouse import RunKey
from resources.warehouse.bigquery import statements
from resources.warehouse.schema import TABLES
from tests.gcp.statements import refusals, sent
from tests.projects import NIGHT

pytestmark = pytest.mark.gcp

WRONG = [
    "SELECT 1::int",
    "SELECT no_such FROM `test-project.d.steps`",
    "SELECT step = cell FROM `test-project.d.steps`",
]


def test_zetasql_accepts_every_statement_of_ours_and_refuses_wrong_ones(sandbox, bigquery, monkeypatch):
    sandbox.configure(warehouse=bigquery.settings)
    warehouse, earlier = sandbox.services.warehouse, len(bigquery.server.requests)
    monkeypatch.setattr(statements, "MAX_REQUEST_BYTES", 1)  # which also gives the form for the rest of a long run
    for table in TABLES:
        warehouse.replace(table, {RunKey("a", NIGHT): [{"run_id": "a", "night": NIGHT}] * 2})
        warehouse.rows(table, run_id="a")
        warehouse.rows(table, nights=(NIGHT, NIGHT), columns=["cell"])
    tables, ours = sent(bigquery.server.requests[earlier:])
    assert len(ours) >= 4 * len(TABLES) + 4
    assert list(refusals(tables, ours + [{"sql": sql, "parameters": {}} for sql in WRONG])) == WRONG
