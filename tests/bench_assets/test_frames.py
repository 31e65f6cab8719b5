"""The DataFrames, read directly and through the IO manager."""

from datetime import date

import dagster as dg
import pandas as pd
import pytest

from bench_assets import frames
from bench_assets.partitions import cell_partitions
from bench_core.errors import BadInput
from jobs.build import project_definitions
from tests.projects import CELL, NIGHT, benchmark, steps


def test_results_have_a_column_for_the_variant_and_each_variable_even_of_a_cell_that_is_gone(sandbox):
    sweep = {"M_BATCH": [4, 16], "JAX": ["24.10"], "steps": ["a/b=c"]}
    sandbox.suite(benchmark(), benchmark(variant="v", sweep=sweep))
    for key in sandbox.services.project.cells:
        assert sandbox.materialize(key) is None
    before = frames.results(project=sandbox.root)
    assert list(before["mfu"]) == [row["mfu"] for row in sandbox.json("results")]
    assert list(before["variant"]) == [None, "v", "v"]
    assert list(before["M_BATCH"].fillna(0)) == [0, 4, 16]
    assert list(before["JAX"]) == [None, "24.10", "24.10"]
    assert list(before["sweep_steps"]) == [None, "a/b=c", "a/b=c"]
    assert list(before["steps"]) == [5, 5, 5]
    assert list(frames.results(project=sandbox.root, nights="2026-01-01")) == list(before)
    sandbox.suite(benchmark())
    pd.testing.assert_frame_equal(frames.results("s", project=str(sandbox.root)), before)


def test_selectors_and_nights_choose_the_rows_and_no_rows_keep_their_types(sandbox, monkeypatch):
    sandbox.suite(benchmark(), benchmark("exit 1", variant="bad"))
    monkeypatch.chdir(sandbox.root)
    empty = [read() for read in (frames.results, frames.runs, frames.steps)]
    assert sandbox.materialize() is sandbox.materialize(night="2026-03-02") is None
    assert sandbox.materialize(f"{CELL}/bad")
    for before, read in zip(empty, (frames.results, frames.runs, frames.steps), strict=True):
        assert before.empty
        assert before.dtypes.equals(read().dtypes)
    assert list(frames.runs(nights=NIGHT)["status"]) == ["succeeded", "failed"]
    assert list(frames.runs("*/bad")["failure"]) == ["crashed"]
    for nights in (
        "2026-03-02..2026-03-09",
        date(2026, 3, 2),
        frames.results()["night"].to_numpy()[-1],
        ("2026-03-02", pd.Timestamp("2026-03-03")),
    ):
        chosen = frames.steps("s", nights=nights)
        assert list(chosen["step"]) == [0, 1, 2, 3, 4]
        assert set(chosen["night"]) == {pd.Timestamp("2026-03-02")}
    for wrong in (
        {"selector": "nothing"},
        {"nights": "March"},
        {"nights": 7},
        {"nights": pd.NaT},
        {"selector": None},
        {"selector": ["*", "nothing"]},
        {"nights": ("2026-03-02", NIGHT)},
    ):
        with pytest.raises(BadInput):
            frames.results(**wrong)


def consume(sandbox, key=None, asset="mfu_row", night=""):
    """Materialises, alone, an asset that takes one of ours. Without a key it is unpartitioned."""

    @dg.asset(partitions_def=cell_partitions(sandbox.root) if key else None, ins={"rows": dg.AssetIn(asset)})
    def own(rows: pd.DataFrame) -> None:
        taken.append(rows)

    taken = []
    definitions = dg.Definitions.merge(
        project_definitions(sandbox.root), dg.Definitions([own], jobs=[dg.define_asset_job("theirs", [own])])
    )
    config = {"resources": {"bench_launch": {"config": {"night": night}}}}
    definitions.resolve_job_def("theirs").execute_in_process(config, sandbox.instance, key)
    return taken[0]


def test_an_asset_gets_the_rows_of_its_cells_latest_materialisation(sandbox):
    sandbox.suite(benchmark(steps(5, time_s="$(cat pace)")), benchmark(variant="other"), benchmark(variant="never"))
    for night, pace in (("2026-03-02", "2.0"), (NIGHT, "3.0")):
        sandbox.write("pace", pace)
        assert sandbox.materialize(night=night) is None
    assert sandbox.materialize(f"{CELL}/other") is None
    assert list(consume(sandbox, CELL)["step_time_s"]) == [3.0]
    assert list(consume(sandbox, CELL, "step_metrics")["step_time_s"]) == [3.0] * 5
    assert list(consume(sandbox)["variant"]) == [None, "other"]
    assert list(consume(sandbox, CELL, night="2026-03-02")["step_time_s"]) == [2.0]
    with pytest.raises(dg.Failure, match="and the night 2026-03-09"):
        consume(sandbox, CELL, night="2026-03-09")
    with pytest.raises(dg.Failure, match="never been materialised"):
        consume(sandbox, f"{CELL}/never")
    with pytest.raises(dg.Failure, match="has no rows to load"):
        consume(sandbox, CELL, "training_log")


def test_rows_that_the_warehouse_has_lost_are_an_error_and_a_cell_with_no_steps_is_not(sandbox):
    sandbox.suite(benchmark(False, compile="true"))
    assert sandbox.materialize() is None
    assert consume(sandbox, CELL, "step_metrics").empty
    for path in (sandbox.root / ".bench").glob("warehouse.sqlite*"):
        path.unlink()
    with pytest.raises(dg.Failure, match="bench recompute"):
        consume(sandbox, CELL)
