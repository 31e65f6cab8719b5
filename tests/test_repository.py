import re
import shlex
import tomllib
from dataclasses import fields
from urllib.parse import urlsplit

import yaml

from bench_cli.main import main
from bench_cli.project import STARTER
from bench_core.airflow_import.columns import RUN_SUMMARY
from bench_core.incidents import Incident
from bench_core.mfu.measurement import Measurement
from resources.warehouse.schema import IMPORTED, RESULTS, TABLES
from tests.projects import REPOSITORY, benchmark, invoke


def test_the_lock_file_names_no_private_mirror():
    packages = tomllib.loads((REPOSITORY / "uv.lock").read_text())["package"]
    hosts = {urlsplit(url).hostname for url in re.findall(r"https?://[^'\"]+", str(packages))}
    assert hosts
    assert all(re.fullmatch(r"(files\.)?(pypi|pythonhosted)\.org", host) for host in hosts)


def test_the_checkout_is_a_valid_project_with_the_starters_smoke_suite():
    result = invoke("--project", REPOSITORY, "validate")
    assert (result.exit_code, result.stderr) == (0, "")
    assert (REPOSITORY / "suites/smoke.yaml").read_text() == (STARTER / "suites/smoke.yaml").read_text()


def test_the_checkout_has_the_dagster_settings_that_bench_writes():
    assert (REPOSITORY / "dagster.yaml").read_text().endswith((REPOSITORY / "jobs/dagster.yaml").read_text())


def test_a_result_holds_every_field_of_a_measurement():
    assert {field.name for field in fields(Measurement)} <= {column.name for column in RESULTS.columns}


def test_the_docs_describe_every_field_command_and_flag():
    described = (REPOSITORY / "docs/fields.md").read_text()
    columns = [c for table in TABLES for c in table.columns if table is not IMPORTED or c.name not in RUN_SUMMARY]
    assert [c.name for c in columns if f"| `{c.name}` | {c.description} |" not in described] == []
    assert [
        field.name for field in fields(Incident) if f"| `{field.name}` |" not in described.partition("## Incidents")[2]
    ] == []
    commands = (REPOSITORY / "docs/commands.md").read_text()
    names = [f"bench {name}" for name in main.commands]
    flags = [
        flag for command in main.commands.values() for each in command.params for flag in each.opts if flag[:2] == "--"
    ]
    assert [word for word in names + flags if word not in commands] == []


def test_links_between_the_docs_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").rglob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_each_guide_is_followed_by_a_test_and_runs_the_readmes_commands():
    guides = list((REPOSITORY / "docs/guides").glob("*.md"))
    tests = (REPOSITORY / "tests/test_installed.py").read_text()
    assert [page.name for page in guides if f'"{page.stem}"' not in tests] == []
    followed = "".join(page.read_text() for page in guides)
    lines = [line.partition("#")[0].strip() for block in examples("README.md", "sh") for line in block.splitlines()]
    assert [line for line in lines if line.startswith("bench") and f"$ {line}" not in followed] == []


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def test_the_examples_in_the_docs_are_valid(sandbox):
    settings, suite, _ = examples("docs/suites.md", "yaml")
    sandbox.write("bench.yaml", settings)
    catalogue, hybrid = examples("docs/models.md", "yaml")
    sandbox.write("catalogue.yaml", hybrid)
    assert len(sandbox.json("flops", "our-hybrid", "--seq-len", 8)["architecture"]["layer_kinds"]) == 2
    sandbox.write("catalogue.yaml", catalogue)
    sandbox.write("suites/a.yaml", suite)
    sandbox.write("suites/b.yaml", *examples("README.md", "yaml"))
    assert sandbox.json("validate") == {"suites": 2, "cells": 6, "notes": []}
    (row,) = sandbox.json("mfu", sandbox.write("log", *examples("docs/logs.md", "json")), "--hardware", "h100")
    assert (row["step_time_s"], row["mfu"] > 0) == (2.0, True)

    settings, stage = examples("docs/kubernetes.md", "yaml")
    sandbox.write("bench.yaml", settings)
    (sandbox.root / "suites/b.yaml").unlink()
    sandbox.suite({"model": "llama2-7b", "hardware": "v6e-8", "images": "stable"} | yaml.safe_load(stage), name="a")
    assert [manifest["kind"] for manifest in sandbox.json("plan", "a")] == ["JobSet"]

    settings, history = examples("docs/warehouse.md", "yaml")
    sandbox.configure(**yaml.safe_load(settings))
    sandbox.suite(benchmark(**yaml.safe_load(history)), name="a")
    assert sandbox.json("validate")["cells"] == 1

    sandbox.configure()
    sandbox.suite(benchmark(False) | yaml.safe_load(*examples("docs/helm.md", "yaml")), name="a")
    assert sandbox.json("validate")["cells"] == 1

    schedule, notifiers, quarantine = examples("docs/nightly.md", "yaml")
    sandbox.configure(images={"nightly": "example/image"}, **yaml.safe_load(notifiers))
    sandbox.suite(benchmark(images="nightly"), name="a", **yaml.safe_load(schedule))
    sandbox.write("quarantine.yaml", quarantine)
    assert len(sandbox.json("quarantine")["entries"]) == 1


def test_the_examples_for_xpks_users_plan(sandbox):
    settings, *suites = examples("docs/xpk.md", "yaml")
    sandbox.write("bench.yaml", settings)

    def planned():
        (jobset,) = sandbox.json("plan", "s")
        return jobset

    shapes = []
    for suite in suites:
        sandbox.write("suites/s.yaml", suite)
        jobs = planned()["spec"]["replicatedJobs"]
        shapes.append([(each["replicas"], each["template"]["spec"]["completions"]) for each in jobs])
    assert shapes == [[(2, 4)], [(1, 16)], [(1, 1), (2, 4)]]

    cell = {"model": "llama2-7b", "hardware": "v6e-8", "images": "maxtext"}
    sandbox.suite(cell | yaml.safe_load(*examples("docs/pathways.md", "yaml")))
    assert planned()["spec"]["coordinator"] == {"replicatedJob": "pathways-head"}
    sandbox.suite(cell | yaml.safe_load(examples("docs/suites.md", "yaml")[-1]))
    assert planned()["metadata"]["annotations"]["provreq.kueue.x-k8s.io/maxRunDurationSeconds"] == "5400"


def test_the_files_that_the_docs_name_exist():
    packages = "bench_core|resources|bench_engine|bench_assets|jobs|bench_cli|tests"
    text = "".join((REPOSITORY / f"docs/{page}.md").read_text() for page in ("development", "testing", "one-attempt"))
    named = re.findall(rf"`((?:{packages})/[a-z_/.]*)`", text)
    assert len(named) > 20
    assert [path for path in named if not (REPOSITORY / path).exists()] == []


def test_every_command_in_the_docs_is_one_that_bench_takes():
    pages = ["README.md", *(f"docs/{page.name}" for page in (REPOSITORY / "docs").glob("*.md"))]
    lines = [line for page in pages for block in examples(page, "sh") for line in re.split("\n|&&", block)]
    calls = [words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == ["bench"]]
    assert len(calls) >= 10
    assert all(main.commands[name].make_context(name, arguments).params is not None for name, *arguments in calls)
