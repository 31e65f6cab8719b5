"""Failure incidents, their delivery, and quarantine."""

import json
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from jobs.build import build_definitions
from tests.projects import CELL, benchmark, steps
from tests.servers import GitHub, Server

pytestmark = pytest.mark.long

HOSTILE = "RuntimeError: <!channel> @everyone <@U1> ``` [x](http://x) &"
TRAIN = f"""
    env > seen
    [ -e broken ] || {{ {steps(5)}; exit; }}
    echo "Traceback (most recent call last):"; echo '{HOSTILE}' $HF_TOKEN; exit 1
"""
SECRETS = {"HOOK": "T000/B000/secret-path", "GH": "ghp_secret_token", "HF_TOKEN": "hf_secret_value"}


@pytest.fixture
def servers(sandbox, monkeypatch):
    with Server() as slack, GitHub() as github:
        for name, value in (SECRETS | {"HOOK": f"http://{slack.host}/{SECRETS['HOOK']}"}).items():
            monkeypatch.setenv(name, value)
        sandbox.notifiers = {
            "chat": {"kind": "slack", "url": "${env:HOOK}"},
            "issues": {"kind": "github", "repo": "o/r", "token": "${env:GH}", "api": f"http://{github.host}"},
            "others": {"kind": "slack", "url": "${env:HOOK}", "owners": ["another-team"]},
        }
        sandbox.configure(environment="prod", notifiers=sandbox.notifiers)
        sandbox.suite(benchmark(TRAIN), owner="moe-team")
        sandbox.cursor = None
        yield slack, github


def night(sandbox, day, fails=True):
    sandbox.write("broken", "")
    if not fails:
        (sandbox.root / "broken").unlink()
    assert bool(sandbox.materialize(night=f"2026-03-0{day}")) == fails


def watch(sandbox):
    """One tick of the real sensor, and the job if it asks for it. Returns whether that succeeded."""
    defs = build_definitions(sandbox.services)
    context = dg.build_sensor_context(sandbox.instance, sandbox.cursor, definitions=defs)
    tick = defs.resolve_sensor_def("watch").evaluate_tick(context)
    sandbox.cursor = tick.cursor
    if tick.run_requests:
        return (
            defs.resolve_job_def("incidents")
            .execute_in_process(instance=sandbox.instance, raise_on_error=False)
            .success
        )
    return None


def quarantine(sandbox, **keys):
    entry = {"cells": "LLAMA2-*", "owner": "moe-team", "reason": "known"} | keys
    sandbox.write("quarantine.yaml", json.dumps({"quarantine": [entry]}))


def stored_text(sandbox):
    files = (path for path in (sandbox.root / ".bench").rglob("*") if path.is_file() and path.name != "log.txt")
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def test_five_failing_nights_and_a_pass_send_one_opening_and_one_closing(sandbox, servers):
    slack, github = servers
    for day in range(2, 7):
        night(sandbox, day)
        assert (watch(sandbox), watch(sandbox)) == (True, None)
    (incident,) = sandbox.json("incidents")
    assert [incident[name] for name in ("kind", "status", "cells", "onset", "nights", "failure")] == (
        ["failure", "open", [CELL], "2026-03-02", 5, "crashed"]
    )
    assert ("Nights: 5" in github.issues[0]["body"], "Add llama2-7b" in sandbox.invoke("incidents").stdout) == (1, 1)
    night(sandbox, 1)  # a backfill, which moves the incident's first night
    watch(sandbox)
    night(sandbox, 7, fails=False)
    assert (watch(sandbox), sandbox.json("incidents")[0]["status"]) == (True, "resolved")

    opening, closing = (body["text"] for _, _, body in slack.requests)
    assert (closing.startswith("`Resolved: "), [issue["state"] for issue in github.issues]) == (True, ["closed"])
    for text in (opening, github.issues[0]["body"]):
        assert all(words in text for words in ("RuntimeError", "moe-team", "http://127.0.0.1:3000/runs/", "[hidden]"))
        assert ("@everyone" in text, text.count("```")) == (False, 2)
    assert ("crashed" in opening, "<!" in opening, "<@" in opening) == (True, False, False)
    assert [name for name, secret in SECRETS.items() if secret in stored_text(sandbox) + opening] == []
    assert [name for name, secret in SECRETS.items() if secret in str(sandbox.lines("seen"))] == ["HF_TOKEN"]


def test_a_quarantined_cell_runs_and_records_but_troubles_nobody_until_it_expires(sandbox, servers):
    slack, github = servers
    quarantine(sandbox)
    sandbox.write("broken", "")
    ran = sandbox.run("run", "s")
    assert (ran.returncode, "in quarantine" in ran.stderr, watch(sandbox)) == (0, True, True)
    assert (slack.requests, github.requests, sandbox.json("incidents")[0]["quarantined"]) == ([], [], True)
    quarantine(sandbox, expires="2026-01-01")
    assert (watch(sandbox), len(slack.requests), sandbox.json("quarantine")["advice"][0]["action"]) == (
        True,
        1,
        "renew",
    )


def test_three_passes_suggest_leaving_quarantine(sandbox):
    sandbox.suite(benchmark())
    quarantine(sandbox)
    advice = []
    for day in (1, 2, 3):
        night(sandbox, day, fails=False)
        advice.append([each["action"] for each in sandbox.json("quarantine")["advice"]])
    assert advice == [[], [], ["leave"]]


def test_delivery_is_retried_and_neither_doubled_nor_a_leak(sandbox, servers, monkeypatch):
    slack, github = servers
    monkeypatch.setattr("jobs.incidents._AGAIN_S", 0)
    night(sandbox, 1)
    slack.fault, github.fault = lambda method: 503, lambda method: "lose the reply" if method == "POST" else None
    assert (watch(sandbox), slack.requests, len(github.issues)) == (False, [], 1)
    slack.fault = lambda method: None
    assert (watch(sandbox), watch(sandbox), len(slack.requests), len(github.issues)) == (True, None, 1, 1)
    assert ("answered 503" in stored_text(sandbox), SECRETS["HOOK"] in stored_text(sandbox)) == (True, False)


def test_dev_sends_nothing_and_a_broken_quarantine_file_silences_nothing(sandbox, servers):
    sandbox.configure(notifiers=sandbox.notifiers)
    night(sandbox, 1)
    assert (watch(sandbox), servers[0].requests) == (True, [])
    sandbox.configure(environment="prod", notifiers=sandbox.notifiers)
    quarantine(sandbox, expires="soon")
    assert (watch(sandbox), len(servers[0].requests)) == (False, 1)
    result = sandbox.invoke("validate")
    assert (result.exit_code, "quarantine.yaml:1: quarantine[0].expires" in result.stderr) == (2, True)


def test_a_pass_for_a_night_to_come_hides_no_later_failure(sandbox, servers):
    today = datetime.now(UTC).date()
    assert sandbox.materialize(night=str(today + timedelta(30))) is None
    sandbox.write("broken", "")
    assert sandbox.materialize(night=str(today))
    assert (watch(sandbox), len(servers[0].requests)) == (True, 1)


def test_filling_the_first_of_the_failing_nights_tells_nobody(sandbox, servers):
    for day, fails in ((1, True), (2, True), (1, False)):
        night(sandbox, day, fails)
        watch(sandbox)
    assert ([each["status"] for each in sandbox.json("incidents")], len(servers[0].requests)) == (
        ["resolved", "open"],
        1,
    )
