"""Digests, against a real registry."""

import subprocess
from pathlib import Path

import pytest

from bench_core.config.project_file import RegistrySettings
from bench_core.image import Reference
from resources.registry.oci import look_up
from tests.kubernetes.cluster import IMAGE, KEY, cluster_folder, on_cpu
from tests.kubernetes.registry import ACCOUNT
from tests.projects import NIGHT, steps

pytestmark = pytest.mark.kubernetes

CONVERT = 'echo "$BENCH_IMAGE" >> conversions; echo w > "$BENCH_CHECKPOINT/w"'


def preload(reference):
    """The cluster has no network to pull over, so its own image is given this name."""
    command = ["bash", Path(__file__).with_name("k8s-up.sh"), "ctr", cluster_folder(), "images", "tag", "--force"]
    subprocess.run([*command, IMAGE, reference], check=True, capture_output=True)


def test_digests_with_token_authentication(registry):
    def ask(name, **account):
        return look_up(Reference.parse(f"{registry.host}/{name}"), RegistrySettings(**account))

    private, index = registry.push("team/a", "1", "x"), registry.push("public/b", "latest", "y", as_index=True)
    assert (ask("team/a:1", **ACCOUNT).digest, ask("public/b").digest) == (private, index)
    assert ask("team/a:2", **ACCOUNT).missing
    for refused in (ask("team/a:1"), ask("team/a:1", username="bench", password="wrong")):
        assert (refused.digest, refused.missing, "401" in refused.problem, "wrong" in refused.problem) == (
            None,
            False,
            True,
            False,
        )


def test_the_nights_digest_is_run_and_recorded_and_addresses_the_checkpoint(namespace, sandbox, registry):
    name = f"{registry.host}/team/maxtext"
    namespace.configure(image=f"{name}:{{date}}", pull="IfNotPresent", project={"registries": {registry.host: ACCOUNT}})
    sandbox.suite(on_cpu(convert=CONVERT))
    nights = {NIGHT: "one", "2026-03-02": "one", "2026-03-03": "two"}
    digests = [registry.push("team/maxtext", night, content) for night, content in nights.items()]
    for night, digest in zip(nights, digests, strict=True):
        preload(f"{name}@{digest}")  # not under its tag, so only the digest can run
        assert sandbox.materialize(KEY, night) is None
    assert [(row["image_ref"], row["image_digest"]) for row in sandbox.json("results")] == [
        (f"{name}:{night}", digest) for night, digest in zip(nights, digests, strict=True)
    ]
    assert [line.partition("@")[2] for line in sandbox.lines("conversions")] == [digests[0], digests[2]]
    assert "has no team/maxtext:2026-03-04" in sandbox.materialize(KEY, "2026-03-04")
    assert (sandbox.json("runs")[-1]["failure"], namespace.leftovers()) == ("image_pull", [])


@pytest.mark.parametrize("pull", ["IfNotPresent", "Never"])
def test_without_a_registrys_word_the_pods_digest_is_recorded_and_no_checkpoint_is_reused(
    namespace, sandbox, registry, pull
):
    """The registry would refuse an anonymous question about team/, and call the image in public/ missing."""
    preload(image := f"{registry.host}/{'public' if pull == 'Never' else 'team'}/maxtext:1")
    namespace.configure(image=image, pull=pull)
    sandbox.suite(on_cpu(f'cat "$BENCH_CHECKPOINT/w"; {steps(5)}', convert=CONVERT))
    assert sandbox.materialize(KEY) is sandbox.materialize(KEY) is None
    first, second = sandbox.json("results")
    assert (first["image_digest"].startswith("sha256:"), first["checkpoint_uri"] != second["checkpoint_uri"]) == (
        True,
        True,
    )
    assert ("could not be asked" in " ".join(first["warnings"])) == (pull != "Never")
