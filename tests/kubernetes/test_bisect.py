"""Bisection with a real registry, real pods and the real Helm."""

import json

import pytest

from bench_core.config.project_file import RegistrySettings
from bench_core.image import Reference
from resources.registry.oci import labels
from tests.kubernetes import test_helm
from tests.kubernetes.cluster import KEY, cluster_folder, on_cpu
from tests.kubernetes.registry import ACCOUNT
from tests.kubernetes.test_images import preload
from tests.projects import steps
from tests.sources import Code, days_ago

pytestmark = pytest.mark.kubernetes

LABEL = "org.opencontainers.image.revision"
# Every tag is the cluster's one image, so a file for each digest says how that image behaves.
AS_ITS_IMAGE = f'T=2.0; . "./images/${{BENCH_IMAGE##*:}}"; {steps(5, time_s="$T")}'


def push_a_week(namespace, registry, fault, labels_of=lambda number: None):
    """Eight nights' images. The fifth, which a search tries first, is missing, and the seventh is the first bad one."""
    name = f"{registry.host}/team/trainer"
    project = {"registries": {registry.host: ACCOUNT}}
    namespace.configure(image=f"{name}:{{date}}", pull="IfNotPresent", project=project, max_concurrent=2)
    nights = [days_ago(7 - number) for number in range(8)]
    for number, night in enumerate(nights):
        if number != 4:
            digest = registry.push("team/trainer", night, night, labels=labels_of(number))
            preload(f"{name}@{digest}")
            namespace.sandbox.write(f"images/{digest.partition(':')[2]}", fault if number >= 6 else "")
    return nights


def test_a_week_of_images_with_one_missing_gives_the_first_slow_night(namespace, sandbox, registry):
    nights = push_a_week(namespace, registry, "T=2.1")
    sandbox.suite(on_cpu(AS_ITS_IMAGE))
    ran = sandbox.run("bisect", KEY, "--good", nights[0], "--bad", nights[7], "--json")
    assert ran.returncode == 0, ran.stderr
    assert (json.loads(ran.stdout)["culprit"], f"has no team/trainer:{nights[4]}" in ran.stderr) == (nights[6], True)
    assert ({row["status"] for row in sandbox.json("runs")}, namespace.leftovers()) == ({"succeeded"}, [])


def test_a_failures_incident_gives_the_first_bad_night_and_its_commits_come_from_labels(namespace, sandbox, registry):
    commits = Code(sandbox.root / "code").history(7, {})
    nights = push_a_week(namespace, registry, "exit 3", lambda number: {LABEL: commits[number]})
    sandbox.suite(on_cpu(AS_ITS_IMAGE, source={"repo": "code", "version": LABEL}))
    assert (sandbox.materialize(KEY, nights[0]), bool(sandbox.materialize(KEY, nights[7]))) == (None, True)
    (incident,) = sandbox.json("incidents")
    assert ([each["commit"] for each in incident["commits"]], incident["changed"][0]["name"]) == (commits[1:], LABEL)
    answer = sandbox.json("bisect", incident["id"])
    assert (answer["kind"], answer["culprit"], namespace.leftovers()) == ("failure", nights[6], [])


def test_labels_are_read_through_an_index(registry):
    registry.push("team/a", "1", "x", as_index=True, labels={LABEL: "9c7ba4b"})
    assert labels(Reference.parse(f"{registry.host}/team/a:1"), RegistrySettings(**ACCOUNT)) == {LABEL: "9c7ba4b"}


def test_a_recipes_commits_are_bisected_around_one_that_does_not_render(sandbox, namespace, monkeypatch):
    monkeypatch.setenv("BENCH_HELM", str(cluster_folder() / test_helm.HELMS[4]))
    test_helm.declare(sandbox, repo=".")
    launcher, chart = (sandbox.root / "recipe" / name for name in ("launcher.sh", "chart/templates/broken.yaml"))
    commits = []
    for number in range(5):
        chart.write_text("{{ oops" if number == 2 else "")
        if number == 4:
            launcher.write_text(f"exit 3\n{launcher.read_text()}")
        commits.append(test_helm.commit(sandbox, f"Change {number}"))
    ran = sandbox.run("bisect", test_helm.KEY, "--good", commits[0], "--bad", "main", "--json")
    assert ran.returncode == 0, ran.stderr
    answer = json.loads(ran.stdout)
    assert (answer["over"], answer["culprit"], answer["subject"]) == ("recipe", commits[4], "Change 4")
    assert {*commits[3:]} <= {row["recipe_commit"] for row in sandbox.json("runs")} <= {*commits} - {commits[2]}
    assert ("broken.yaml" in ran.stderr, namespace.leftovers()) == (True, [])
