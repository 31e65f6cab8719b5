from datetime import UTC, datetime

import pytest

from bench_core.errors import BadInput
from tests.projects import CELL, benchmark, invoke


def keys(sandbox, *selectors):
    return [cell["cell"] for cell in sandbox.json("ls", *selectors)]


def test_keys_name_their_sweep_point(sandbox):
    sandbox.suite(
        benchmark(hardware=["v6e-8", "2xv6e-8"], variant="moe", sweep={"M_QUANT": ["", "a...\n"], "BATCH": [2]})
    )
    assert keys(sandbox) == [
        f"llama2-7b/{hardware}/host/moe/batch=2/quant={value}"
        for hardware in ("v6e-8", "2xv6e-8")
        for value in ("", "a..%2E%0A")
    ]


def test_selectors(sandbox):
    sandbox.suite(benchmark(), benchmark(sweep={"X": ["[a]", "a", "*"]}), name="one")
    sandbox.suite(benchmark(model="mixtral-8x7b"), name="two")
    assert keys(sandbox, "two") == keys(sandbox, "mix*host") == ["mixtral-8x7b/h100-8/host"]
    assert keys(sandbox, CELL, "two") == [CELL, "mixtral-8x7b/h100-8/host"]
    assert keys(sandbox, f"{CELL}/x=[a]") == [f"{CELL}/x=[a]"]
    assert "Did you mean 'two'?" in sandbox.invoke("ls", "tow").stderr
    assert "Did you mean 'llama2-7b/*'?" in sandbox.invoke("ls", "llama2-7b").stderr


def test_the_limits_admit_20000_cells_and_refuse_past_50000(sandbox):
    sweep = {"A": list(range(50)), "B": list(range(20))}
    sandbox.suite(benchmark(hardware=[f"h100-{n}" for n in range(1, 21)], sweep=sweep))
    assert sandbox.json("validate")["cells"] == 20_000
    sandbox.suite(benchmark(hardware=[f"h100-{n}" for n in range(1, 52)], sweep=sweep))
    assert "past 50,000 cells" in sandbox.invoke("validate").stderr


def test_an_unset_variable_is_an_error_only_when_needed(sandbox, monkeypatch):
    sandbox.configure(images={"host": "local", "far": "${env:REGISTRY}/x:{date}"}, environment="${env:STAGE:-dev}")
    sandbox.suite(benchmark(images=["host", "far"]))
    project = sandbox.services.project
    assert project.image_ref(project.cells[CELL], "2026-01-05") == "local"
    with pytest.raises(BadInput, match=r"images.far: the variable REGISTRY is not set"):
        project.image_ref(project.cells["llama2-7b/h100-8/far"], "2026-01-05")
    monkeypatch.setenv("REGISTRY", "r")
    project = sandbox.services.project
    assert project.image_ref(project.cells["llama2-7b/h100-8/far"], "2026-01-05") == "r/x:2026-01-05"


def test_the_hash_follows_the_recipe_and_nothing_else(sandbox):
    def hashed(*benchmarks, **keys):
        sandbox.suite(*benchmarks, **keys)
        return sandbox.services.project.cells[f"{CELL}/a=1"].recipe_hash

    first = hashed(benchmark("true", sweep={"A": [1]}))
    assert first == "a3b61d7ee34c21d8"  # stored rows carry it, so it must not change between releases
    assert first == hashed(
        benchmark({"command": "true", "timeout": "60m"}, sweep={"A": [2, 1]}), owner="x", schedule="@daily"
    )
    assert first != hashed(benchmark("false", sweep={"A": [1]}))


def test_a_night_is_a_date_in_the_suites_timezone(sandbox):
    sandbox.suite(benchmark(), timezone="America/Los_Angeles")
    assert sandbox.services.project.cells[CELL].night_at(datetime(2026, 1, 5, 3, tzinfo=UTC)) == "2026-01-04"


def test_the_project_is_the_flag_then_the_variable_then_the_nearest(sandbox, tmp_path, monkeypatch):
    sandbox.suite(benchmark())
    monkeypatch.chdir(tmp_path)
    assert "bench init" in invoke("ls").stderr
    monkeypatch.chdir(sandbox.root / "suites")
    assert CELL in invoke("ls").stdout
    monkeypatch.setenv("BENCH_PROJECT", str(tmp_path))
    assert "BENCH_PROJECT names" in invoke("ls").stderr
    assert CELL in sandbox.invoke("ls").stdout


def test_validate_notes_what_will_give_no_mfu(sandbox):
    sandbox.suite(benchmark(model="lama2-7b", hardware="h1000-8"))
    model, hardware = sandbox.json("validate")["notes"]
    assert ("Did you mean 'llama2-7b'?" in model, "Did you mean 'h100'?" in hardware) == (True, True)
