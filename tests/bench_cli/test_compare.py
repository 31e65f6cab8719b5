"""`bench compare` says no more than the runs show, and the report says the same."""

import pytest

from tests.projects import CELL, benchmark, steps
from tests.troubled_fleet import overview

OTHER = "llama2-7b/h100-8/other"


def test_a_cells_only_two_runs_do_not_show_its_noise(sandbox, story):
    runs = story.store(0, 4), story.store(1, 8)
    (found,) = sandbox.json("compare", *runs)
    assert found["change_pct"] == pytest.approx(100, abs=2)
    assert found["interval_pct"] == pytest.approx([100, 100], abs=2)
    assert found["significant"] is None
    text = sandbox.invoke("compare", *runs).stdout
    assert "within the noise" not in text
    assert "Whether that is noise is unknown" in text


def test_a_changed_image_shows_where_there_is_no_digest(sandbox):
    sandbox.suite(benchmark(steps(5)))
    for tag in ("1", "2"):
        sandbox.configure(images={"host": f"example/image:{tag}"})
        assert sandbox.materialize() is None
    (found,) = sandbox.json("compare", *(row["run_id"] for row in sandbox.json("results")))
    assert {"kind": "image", "name": "reference", "before": "example/image:1", "after": "example/image:2"} in (
        found["changed"]
    )


def test_it_takes_the_selectors_of_results_and_pairs_their_cells(sandbox, story):
    sandbox.suite(benchmark(images=["host", "other"], sweep={"A": [1, 2]}))
    for key, seconds in {"host/a=1": 2, "host/a=2": 4, "other/a=1": 3, "other/a=2": 5}.items():
        story.store(0, seconds, f"llama2-7b/h100-8/{key}")
    assert [round(each["change_pct"], -1) for each in sandbox.json("compare", "*host*1", "*other*1")] == [50]
    changes = [each["change_pct"] for each in sandbox.json("compare", "*host*", "*other*")]
    assert changes == pytest.approx([50, 25], abs=2)
    assert "matches 2 cells" in sandbox.invoke("compare", "*host*", "*other*1").stderr
    sandbox.suite(benchmark())
    assert len(sandbox.json("compare", "*/host/a=1", "*/other/a=1")) == 1


@pytest.mark.parametrize(("nights", "slower", "significant"), [(20, 1.006, True), (20, 1, False), (3, 1.5, None)])
def test_the_report_gives_the_commands_figure_and_verdict(sandbox, story, nights, slower, significant):
    sandbox.suite(benchmark(images=["host", "other"]))
    for night in range(nights):
        story.store(night)
        story.store(night, 2 * slower, OTHER)
    (found,) = sandbox.json("compare", CELL, OTHER)
    (pair,) = overview(sandbox)["pairs"]
    assert 100 * pair["change"] == pytest.approx(found["change_pct"], rel=1e-4)
    assert pair["significant"] is found["significant"] is significant
