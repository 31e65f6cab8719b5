"""The definitions, as another team merges them with its own."""

import json
import re
import subprocess
import sys

import dagster as dg
import pytest
from dagster_k8s.job import get_user_defined_k8s_config

from bench_core.errors import BadInput
from jobs.build import project_definitions
from tests.projects import CELL, NIGHT, REPOSITORY, Sandbox, benchmark


def test_each_client_is_a_configurable_resource_and_services_keeps_working(sandbox):
    sandbox.suite(benchmark())
    assert sandbox.materialize() is None
    definitions = project_definitions(sandbox.root)
    for name in ("clusters", "warehouse", "artifacts", "registry", "launch"):
        assert isinstance(definitions.resources[f"bench_{name}"], dg.ConfigurableResource)

    @dg.asset(required_resource_keys={"services", "bench_warehouse", "bench_clusters"})
    def theirs(context):
        resources = context.resources
        assert resources.services.warehouse.name == resources.bench_warehouse.get_client().own.name
        assert resources.bench_clusters.get_client().connect("here").has_ended("nothing")
        return list(resources.services.project.cells)

    assert dg.materialize([theirs], resources=definitions.resources).output_for_node("theirs") == [CELL]
    assert all(spec.kinds for spec in definitions.resolve_all_asset_specs())


def test_two_projects_with_prefixes_share_a_deployment_and_no_name(sandbox, tmp_path):
    other = Sandbox(tmp_path / "other")
    for each in (sandbox, other):
        each.suite(benchmark(), schedule="@daily")
    east, west = project_definitions(sandbox.root, "east"), project_definitions(other.root, prefix="west")
    names = [spec.key.path[0] for spec in east.resolve_all_asset_specs()]
    names += [*east.resources, *(each.name for each in (*east.jobs, *east.sensors))]
    assert [name for name in names if not name.startswith("east")] == []
    merged = dg.Definitions.merge(east, west, project_definitions(sandbox.root))
    dg.Definitions.validate_loadable(merged)
    config = {"resources": {"west_bench_launch": {"config": {"night": NIGHT}}}}
    merged.resolve_job_def("west_benchmark").execute_in_process(config, sandbox.instance, CELL)
    assert [row["night"] for row in other.json("results")] == [NIGHT]
    assert sandbox.json("results") == []
    assert merged.resolve_job_def("west_write_report").execute_in_process(instance=sandbox.instance).success


@pytest.mark.parametrize("prefix", ["", "my-team", "a/b"])
def test_a_prefix_that_dagster_cannot_take_is_refused(sandbox, prefix):
    with pytest.raises(BadInput, match="The prefix"):
        project_definitions(sandbox.root, prefix)


def test_every_job_gives_a_hosted_run_its_requests_and_keeps_the_autoscaler_away(sandbox):
    sandbox.configure(run_pod={"memory": "3Gi"})
    sandbox.suite(benchmark())
    definitions = project_definitions(sandbox.root)
    for job in definitions.jobs:
        config = get_user_defined_k8s_config(definitions.resolve_job_def(job.name).run_tags)
        requests = config.container_config["resources"]["requests"]
        assert requests == {"cpu": "250m", "memory": "3Gi", "ephemeral-storage": "2Gi"}
        annotations = config.pod_template_spec_metadata["annotations"]
        assert annotations == {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


@pytest.mark.parametrize("command", ["results", "ls"])
def test_a_command_that_only_reads_imports_neither_dagster_nor_pandas(sandbox, command):
    sandbox.suite(benchmark())
    program = (
        f"import sys, json; from bench_cli.main import main; main(['{command}'], standalone_mode=False); "
        "print(json.dumps(sorted({'dagster', 'pandas', 'kubernetes'} & set(sys.modules))))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=sandbox.root, text=True)
    assert json.loads(printed.splitlines()[-1]) == []


def test_one_module_holds_dagsters_private_names_and_one_our_tags():
    packages = ("bench_core", "resources", "bench_engine", "bench_assets", "jobs", "bench_cli")
    assert holding(packages, r'dagster\._|"dagster(-k8s)?/|event_log_storage') == ["bench_assets/dagster_internals.py"]
    assert holding(packages, r'"(bench|\.dagster)/\w') == ["bench_assets/tags.py"]


def holding(packages, pattern):
    paths = (path for each in packages for path in (REPOSITORY / each).rglob("*.py"))
    return [str(path.relative_to(REPOSITORY)) for path in paths if re.search(pattern, path.read_text())]
