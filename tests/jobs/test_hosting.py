import re

import dagster as dg
import pytest

from bench_core.errors import BadInput
from bench_engine.maintenance import hosting
from tests.projects import CELL, GRAPH, REPOSITORY, benchmark

ROOT = "1 0 0:1 / / rw - overlay overlay rw\n"


@pytest.mark.parametrize(
    ("mount", "is_refused"),
    [
        ("", True),
        ("2 1 8:1 /var/lib/kubelet/pods/x/volumes/kubernetes.io~empty-dir/v {} rw - ext4 /dev/sda rw", True),
        ("2 1 8:1 / {}-other rw - ext4 /dev/sdb rw", True),
        ("2 1 8:1 / {} rw shared:1 - ext4 /dev/sdb rw", False),
    ],
)
def test_rows_and_artifacts_may_not_stay_on_a_pods_own_disk(sandbox, monkeypatch, mount, is_refused):
    monkeypatch.setattr(hosting, "_MOUNTS", sandbox.write("mounts", ROOT + mount.format(sandbox.root)))
    if is_refused:
        with pytest.raises(BadInput, match=r"(?s)artifacts: gs://.*kind: bigquery"):
            hosting.require_lasting_storage(sandbox.services.project)
        sandbox.configure(artifacts="gs://bucket", warehouse={"kind": "bigquery", "project": "p", "dataset": "d"})
    hosting.require_lasting_storage(sandbox.services.project)


def test_the_hosted_code_location_refuses_to_load_with_them(sandbox, monkeypatch):
    from jobs.build import project_definitions

    monkeypatch.setattr(hosting, "_MOUNTS", sandbox.write("mounts", ROOT))
    monkeypatch.setenv(hosting.VARIABLE, "1")
    with pytest.raises(BadInput, match="lost with the pod"):
        project_definitions(sandbox.root)


def test_the_documented_function_adds_the_graph_to_another_deployment(sandbox):
    sandbox.suite(benchmark())
    (example,) = re.findall("```python\n(.*?)```", (REPOSITORY / "docs/deployment.md").read_text(), re.DOTALL)
    theirs = dg.Definitions(assets=[dg.AssetSpec("theirs")], executor=dg.multiprocess_executor)
    exec(example.replace("/path/to/project", str(sandbox.root)), names := {"your_defs": theirs})
    assert len(names["defs"].resolve_all_asset_specs()) == len(GRAPH) + 1
    assert (
        names["defs"]
        .resolve_job_def("benchmark")
        .execute_in_process(instance=sandbox.instance, partition_key=CELL)
        .success
    )
    assert len(sandbox.json("results")) == 1
