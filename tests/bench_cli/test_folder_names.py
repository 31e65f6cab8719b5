"""Projects in folders whose names mean something in a URL, a glob or a shell."""

import pytest

from tests.projects import CELL, NIGHT, Sandbox, benchmark, steps

pytestmark = pytest.mark.long


@pytest.fixture
def named(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    box = Sandbox(tmp_path / "projects" / request.param)
    box.suite(benchmark({"command": f'({steps(5)}) > "$BENCH_OUTPUT/m.json"', "metrics": "{output}/m.json"}))
    yield box
    box.close()


@pytest.mark.parametrize("named", ["my%20bench", "what?", "a [1]*", "#é 'x' \"y\" $z {w}"], indirect=True)
def test_every_command_works_and_writes_nowhere_else(named):
    done = named.run("run", "s", "--night", NIGHT)
    assert done.returncode == 0, done.stderr
    log = named.write("log", "".join(f'{{"step": {n}, "step_time_s": 3, "loss": 1}}\n' for n in range(5)))
    assert named.json("ingest", CELL, log)[0]["step_time_s"] == 3
    assert named.invoke("export", named.root / "a.sqlite").exit_code == 0
    assert named.invoke("export", "--from", named.root / "a.sqlite", named.root / "b.sqlite").exit_code == 0
    assert named.invoke("report", "--out", named.root / "r.html").exit_code == 0
    assert len(named.instance.event_log_storage.get_all_run_ids()) == 2
    assert (named.root / ".bench/dagster/history/runs.db").exists()
    assert list(named.root.parent.iterdir()) == [named.root]


@pytest.mark.parametrize("named", ["what?"], indirect=True)
def test_with_nowhere_to_put_a_link_the_error_names_the_fix(named, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(named.root / "bench.yaml"))
    done = named.run("run", "s")
    assert done.returncode == 2
    assert "Set DAGSTER_HOME" in done.stderr
