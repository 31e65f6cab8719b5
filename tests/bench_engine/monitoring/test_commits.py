"""The commits that came with an incident."""

import shutil

import pytest

from tests.projects import benchmark
from tests.sources import SOURCE, Code, store_an_incident, store_night


@pytest.fixture
def code(story):
    story.sandbox.suite(benchmark(source=SOURCE))
    made = Code(story.sandbox.root / "code")
    made.history(4, {})
    return made


def test_an_incident_lists_its_first_parent_commits_with_links(story, code):
    code.git("checkout", "-q", "-b", "side", code.commits[2])
    code.commit("", "On a side branch", name="other")
    code.git("checkout", "-q", "main")
    code.git("merge", "-q", "--no-ff", "-m", "Merge the side branch", "side")
    merge, good = code.git("rev-parse", "HEAD"), code.commits[1]
    store_an_incident(story.sandbox, good[:7], f"0.2.dev20260301+g{merge[:9]}")
    (incident,) = story.sandbox.json("incidents")
    assert [each["subject"] for each in incident["commits"]] == [
        "Change 2",
        "Change 3",
        "Change 4",
        "Merge the side branch",
    ]
    assert incident["commits"][0]["link"] == f"https://github.com/o/trainer/commit/{code.commits[2]}"
    assert incident["commits_link"] == f"https://github.com/o/trainer/compare/{good}...{merge}"
    story.tell()
    assert f"4 commits came with it, after {good[:7]} and up to {merge[:7]}." in story.texts[0]
    assert f"<{incident['commits_link']}|The code>" in story.texts[0]
    assert f"[The code]({incident['commits_link']})" in story.github.issues[0]["body"]
    shutil.rmtree(code.folder)
    shutil.rmtree(story.sandbox.root / ".bench/sources")
    assert story.sandbox.json("incidents") == [incident]


@pytest.mark.parametrize(("entry", "named"), [("build_id", True), ("code.version", True), ("git_commit", False)])
def test_a_commit_in_the_config_that_changes_every_night_stays_in_changed(sandbox, entry, named):
    commits = Code(sandbox.root / "code").history(15, {})
    sandbox.suite(benchmark(source=SOURCE | {"version": entry}) if named else benchmark())
    for night in range(15):
        others = {f"a{n}": night >= 12 for n in range(50)} | {"seed": night}
        store_night(sandbox, 15 - night, 2.2 if night >= 12 else 2, None, **{entry: commits[night]}, **others)
    (incident,) = sandbox.json("incidents")
    assert incident["changed"][0] == {"kind": "config", "name": entry, "before": commits[11], "after": commits[12]}
    assert "seed" not in [each["name"] for each in incident["changed"]]
    assert (incident["commits"] and [each["commit"] for each in incident["commits"]]) == (
        [commits[12]] if named else None
    )


def test_tags_name_commits_and_a_failure_has_them_too(story, code):
    code.git("tag", "-a", "-m", "release", "v1.0", code.commits[1])
    code.git("tag", "1.1", code.commits[3])
    store_an_incident(story.sandbox, "1.0", "1.1", steps=2)
    (incident,) = story.sandbox.json("incidents")
    assert (incident["kind"], [each["commit"] for each in incident["commits"]]) == ("failure", code.commits[2:4])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (None, "has no 'trainer' in its log"),
        ("main", "'main', which is no commit or tag"),
        ("0123abc", "'0123abc', which is no commit or tag"),
        ("--output=x; $(touch y)", "which is no commit or tag"),
        (0, "is older than the good one"),
    ],
)
def test_commits_that_cannot_be_known_are_null_with_the_reason_and_the_page_still_goes(story, code, bad, words):
    store_an_incident(story.sandbox, code.commits[1], code.commits[bad] if bad == 0 else bad)
    (incident,) = story.sandbox.json("incidents")
    assert (incident["commits"], incident["commits_link"], story.tell()) == (None, None, ["opened"])
    assert words in incident["commits_summary"]


def test_a_repository_that_cannot_be_fetched_is_named_without_its_password(story):
    story.sandbox.suite(benchmark(source=SOURCE | {"repo": f"http://me:hunter2@{story.slack.host}/o/r"}))
    story.slack.fault = lambda method: 404 if method == "GET" else None
    store_an_incident(story.sandbox, "aaaaaaa", "bbbbbbb")
    assert story.tell() == ["opened"]
    assert ("cannot be fetched" in story.texts[0], "hunter2" in story.texts[0]) == (True, False)


def test_a_repository_at_an_address_is_fetched_without_its_files(story, code):
    code.git("config", "uploadpack.allowFilter", "true")
    story.sandbox.suite(benchmark(source=SOURCE | {"repo": code.folder.as_uri()}))
    store_an_incident(story.sandbox, code.commits[1], code.commits[3][:8])
    assert len(story.sandbox.json("incidents")[0]["commits"]) == 2
    (copy,) = story.sandbox.root.glob(".bench/sources/*/git")
    objects = code.git(f"--git-dir={copy}", "cat-file", "--batch-all-objects", "--batch-check=%(objecttype)")
    assert (set(objects.split()), "file:" in (copy / "config").read_text()) == ({"commit"}, False)


def test_the_same_commit_on_both_sides_is_said_so(story, code):
    store_an_incident(story.sandbox, code.commits[1], code.commits[1])
    (incident,) = story.sandbox.json("incidents")
    assert (incident["commits"], "did not change" in incident["commits_summary"]) == ([], True)
    assert "nothing to bisect" in story.sandbox.invoke("bisect", incident["id"]).stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"repo": "r"}, "nothing would use this"),
        ({"repo": "r", "env": "A", "image": "i:{commit}"}, "not both"),
        ({"repo": "r", "image": "i:latest"}, "every commit would run the same image"),
        ({"version": "v"}, "repo"),
    ],
)
def test_a_source_that_cannot_work_is_refused(sandbox, source, words):
    sandbox.suite(benchmark(source=source))
    result = sandbox.invoke("validate")
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_source_is_no_part_of_the_recipe(sandbox):
    hashes = set()
    for keys in ({}, {"source": SOURCE}):
        sandbox.suite(benchmark(**keys))
        hashes |= {cell.recipe_hash for cell in sandbox.services.project.cells.values()}
    assert len(hashes) == 1
