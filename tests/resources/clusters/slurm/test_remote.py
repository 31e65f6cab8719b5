"""What runs on the login node, as far as it needs no Slurm."""

import ast
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest

from bench_core.config.project_file import SlurmSettings
from resources.clusters.slurm import remote
from resources.clusters.slurm.login_node import LoginNode
from resources.clusters.slurm.output import Output
from resources.clusters.slurm.remote import files, leases


@pytest.mark.parametrize("path", sorted(Path(remote.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_a_module_stands_alone_on_an_old_python(path):
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))):
        if isinstance(node, ast.FunctionDef):
            annotations = [node.returns, *(each.annotation for each in node.args.args)]
            assert all(isinstance(each, ast.Name | ast.Constant) for each in annotations), node.name
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith(("bench", "resources"))


def test_one_of_many_takes_a_lease_and_a_renewal_beats_a_late_taker(tmp_path):
    path = str(tmp_path / "work")
    replaced = None
    for turn in range(30):
        holders = [f"h{turn}-{number}" for number in range(8)]
        with ThreadPool(8) as pool:
            won = pool.starmap(leases.take, [(path, holder, replaced) for holder in holders])
        assert won.count(True) == 1
        replaced = leases.look(str(tmp_path))["work"][0]
    winner = holders[won.index(True)]
    assert (leases.renew(path, winner), leases.take(path, "late", replaced)) == (True, False)
    assert (leases.take(path, winner, None), leases.renew(path, "late")) == (True, False)
    leases.release(path, winner)
    assert list(tmp_path.iterdir()) == []


def test_a_log_goes_on_from_wherever_it_was_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_OUTPUT_BYTES", 64)
    written = {"0": b"a: b\r\n10%\r20%\r\n\n\xff" + b"line\n" * 30, "10": b"x\nlast", "job": b"srun: error\n"}
    for label, data in written.items():
        (tmp_path / f"{label}.log").write_bytes(data)
    node = LoginNode("dgx", SlurmSettings(kind="slurm"), tmp_path, set())
    whole = b"".join(Output(node, str(tmp_path)).rest(True, 0))
    assert whole.startswith(b"0: a: b\r\n0: 10%\n0: 20%\r\n0: \n0: \xffline\n")
    assert (b"10: last\n" in whole, whole.count(b"0: line\n")) == (True, 29)
    log = tmp_path / "log"
    for cut in range(len(whole) + 1):
        log.write_bytes(whole[:cut])
        output = Output(node, str(tmp_path))
        output.resume(log)
        resumed = log.read_bytes() + b"".join(output.rest(True, 0))
        assert sorted(resumed.split(b"\n")) == sorted(whole.split(b"\n"))


def test_a_flood_of_one_task_does_not_hold_up_anothers_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_OUTPUT_BYTES", 64)
    for label, data in {"0": b"flood\n" * 100, "1": b"flood\n" * 100, "2": b"step\n"}.items():
        (tmp_path / f"{label}.log").write_bytes(data)
    assert files.new_lines(str(tmp_path), {}, False)["2"] == b"step\n"
