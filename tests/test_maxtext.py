"""The `maxtext-cpu` suite, on real MaxText."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.projects import REPOSITORY, strict_json

pytestmark = [pytest.mark.maxtext, pytest.mark.timeout(1800)]


def test_the_suite_gives_rows_whose_flops_are_maxtexts_own(sandbox, monkeypatch):
    python = subprocess.check_output(["bash", REPOSITORY / "suites/maxtext-cpu/maxtext.sh", "install"], text=True)
    monkeypatch.setenv("MAXTEXT_ENV", str(Path(python.strip()).parent.parent))
    shutil.copytree(REPOSITORY / "suites", sandbox.root / "suites")
    for name in ("bench.yaml", "catalogue.yaml"):
        shutil.copy(REPOSITORY / name, sandbox.root)
    done = sandbox.run("run", "maxtext-cpu", "--json")
    assert done.returncode == 0, done.stderr
    rows = {row["cell"]: row for row in strict_json(done.stdout)}

    compiled = rows.pop("tiny-llama/v5e-16/host/aot")
    assert (compiled["mfu"], compiled["chips"], compiled["compile"]["temp_bytes"] > 0) == (None, 16, True)
    assert [row["global_batch"] for row in rows.values()] == [2, 8, 4, 2]
    for cell, row in rows.items():
        theirs = json.loads((Path(row["log_uri"]).parent / "output/metrics.jsonl").read_text().splitlines()[-1])
        counted = theirs["perf/per_device_tflops"] * 1e12 / theirs["perf/per_device_tokens"] * row["seq_len"]
        print(f"{cell}: {row['flops_per_sample']:.0f} FLOPs a sample, and MaxText counts {counted:.0f}")
        assert row["flops_per_sample"] == pytest.approx(counted, rel=1e-3)
        assert (0 < row["mfu"] < 1, row["steps"], row["mismatches"], row["reported_convention"]) == (
            True,
            12,
            [],
            "causal",
        )
    mixtral = rows["tiny-mixtral/cpu/host"]
    restored = [line for line in Path(mixtral["log_uri"]).read_text().splitlines() if "restor" in line.lower()]
    assert (mixtral["architecture"]["experts"], any(mixtral["checkpoint_uri"] in line for line in restored)) == (
        8,
        True,
    )
    assert rows["tiny-llama/cpu/host/gated"]["compile"]["compiled"]
