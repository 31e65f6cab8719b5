"""The month's bill, from a small history that is priced as a full one, and the rules that price it."""

from dataclasses import replace
from datetime import date

import pytest

from benchmarks.billing import GOAL_TIB, estimate, month_tib
from benchmarks.meter import MIB, Sizes, table_of
from resources.warehouse import RunKey
from resources.warehouse.bigquery import statements
from resources.warehouse.schema import CONFIG

pytestmark = pytest.mark.long

NAME = "`p.d.config`"
SIZES = Sizes(
    {"config": {"run_id": 20 * MIB, "night": 8 * MIB, "name": MIB, "value": 100 * MIB}}, date(2026, 3, 10), 10
)
ROWS = {RunKey("a", "2026-03-10"): [{"run_id": "a", "night": "2026-03-10"}] * 100}


@pytest.mark.timeout(900)
def test_a_month_of_recurring_statements_stays_within_the_goal_and_none_reads_config(tmp_path):
    charges = estimate(tmp_path, benchmarks_with_history=3)
    assert month_tib(charges) < GOAL_TIB
    assert [each.work for each in charges if each.times > 1000 and each.bytes_billed > 350 * MIB] == []
    sent = {(each.sql.split()[0], table_of(each).name) for charge in charges for each in charge.statements}
    assert ("SELECT", "config") not in sent
    assert sent >= {("MERGE", "config"), ("SELECT", "steps"), ("SELECT", "results"), ("SELECT", "attempts")}


def select(nights, **among):
    return statements.select(NAME, CONFIG, CONFIG.chosen(["name"]), among, nights)


def test_a_query_bills_the_columns_that_it_names_in_the_nights_that_it_cannot_prune():
    two_nights = select(("2026-03-02", "2026-03-03"), run_id=["a"])
    assert SIZES.billed(two_nights, True) == 2 * 29 * MIB
    assert SIZES.billed(select(None), True) == 10 * 29 * MIB
    assert SIZES.billed(replace(two_nights, sql=two_nights.sql.replace(" AND run_id", " OR run_id")), True) == 290 * MIB
    assert SIZES.billed(select(("2000-01-01", "2000-01-01")), True) == 10 * MIB


def test_a_merge_that_may_delete_also_bills_its_whole_partition():
    (replacing,) = statements.merges(NAME, CONFIG, ROWS)
    assert SIZES.billed(replacing, True) == (28 + 129) * MIB
    assert SIZES.billed(statements.first_write(NAME, CONFIG, ROWS), True) == 28 * MIB
    assert SIZES.billed(statements.first_write(NAME, CONFIG, ROWS), False) == 14 * MIB
