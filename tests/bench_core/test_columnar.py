"""Rows that are held by columns behave as a list of dicts does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from bench_core.columnar import Coded, Rows

NAMES = ("text", "number", "place")
VALUES = st.tuples(st.sampled_from([None, "", "b", "é"]), st.sampled_from([None, 0, 2, 10]))


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=12), st.slices(12))
def test_a_selection_is_that_of_the_list(values, part):
    whole = [dict(zip(NAMES, (*each, place), strict=True)) for place, each in enumerate(values)]
    plain = whole[part]
    rows = Rows.of(whole, NAMES)[part]
    assert list(rows) == plain
    assert list(reversed(rows)) == plain[::-1]
    assert list(rows.having("text")) == [row for row in plain if row["text"]]
    in_order = sorted(plain, key=lambda row: [(row[name] is not None, row[name]) for name in NAMES[:2]])
    assert list(rows.sorted_by("text", "number")) == in_order
    groups = {}
    for row in plain:
        groups.setdefault((row["text"], row["number"]), []).append(row)
    assert [list(group) for group in rows.grouped("text", "number")] == list(groups.values())


def test_a_changed_value_is_grouped_with_its_equals_and_changes_no_other_row():
    rows = Rows({"status": Coded.of(["succeeded", "failed"], [0, 0, 1, 0, 0])})[1:]
    changed = rows.with_values("status", {0: "failed"})
    assert changed.column("status") == ["failed", "failed", "succeeded", "succeeded"]
    assert {status: len(own) for status, own in changed.by("status").items()} == {"failed": 2, "succeeded": 2}
    assert rows.column("status") == ["succeeded", "failed", "succeeded", "succeeded"]
