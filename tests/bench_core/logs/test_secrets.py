"""No secret, and no part of one, is in what is read from a log."""

import json
from dataclasses import asdict
from urllib.parse import quote

import pytest

from bench_core.secrecy import LogSecrets, hider
from resources.warehouse.schema import CONFIG
from tests.event_files import event_file
from tests.log_samples import json_steps, maxtext_config, maxtext_steps, read, row, rows
from tests.projects import invoke
from tests.stories import lose_the_warehouse

SECRET = 'zq9Xw7Kp/2v"L<m\\é-4Rt8Yb'
START = SECRET[:6]
END = SECRET[-6:]


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRET)


def config_line(**record):
    return json.dumps({"config": {}} | record) + "\n"


def test_in_versions_and_the_optimizer():
    found = row(config_line(config={"optimizer": f"adam {SECRET}"}, versions={"lib": f"1+{SECRET}"}) + json_steps())
    assert found.optimizer == "adam [hidden]"
    assert found.versions == {"lib": "1+[hidden]"}


def test_an_unknown_one_is_hidden_by_its_name():
    versions = {"hf_token": "unheard-of-1", "env": {"WANDB_API_KEY": "unheard-of-2"}, "tokenizers": "0.20.1+cpu"}
    found = row(config_line(versions=versions) + json_steps() + "CUDA out of memory in --hf_token=unheard-of-3 x\n")
    assert found.versions == {
        "hf_token": "[hidden]",
        "env": "{'WANDB_API_KEY': '[hidden]'}",
        "tokenizers": "0.20.1+cpu",
    }
    assert found.failure_line == "CUDA out of memory in --hf_token=[hidden] x"


@pytest.mark.parametrize(
    "line",
    [
        "CUDA out of memory {padding}{secret}",
        "{secret}{padding} CUDA out of memory",
        "Traceback (most recent call last):\nValueError: {padding}{secret}",
        '{{"step_time_s": {padding}{secret}}}',
    ],
)
def test_wherever_a_line_is_cut(line):
    for width in range(150, 420, 3):
        shown = repr(asdict(row(json_steps() + line.format(padding="." * width, secret=SECRET) + "\n")))
        assert START not in shown
        assert END not in shown


def test_in_a_trainings_name():
    text = "".join(maxtext_config(run_name=f"{name}-{SECRET}") + maxtext_steps() for name in "ab")
    assert [found.training for found in rows(text)] == ["a-[hidden]", "b-[hidden]"]


def test_in_tags_and_in_event_files():
    events = event_file({"step_time_s": [2.0], f"at/{SECRET}": [1.0]}, {"optimizer": SECRET})
    (from_events,) = read(events, keeps_scalars=True).trainings
    (from_text,) = read(json.dumps({"step": 0, "step_time_s": 2, f"at/{SECRET}": 1}), keeps_scalars=True).trainings
    assert from_events.setup.optimizer == "[hidden]"
    assert set(from_events.scalars) == {"step_time_s", "at/[hidden]"}
    assert set(from_text.scalars) == {"step_time_s", "at/[hidden]"}


@pytest.mark.parametrize(
    "written",
    [
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1].replace("/", "\\/").replace("<", "\\u003C"),
        json.dumps(json.dumps(SECRET)[1:-1])[1:-1],
        repr(SECRET)[1:-1],
        quote(SECRET, safe=""),
    ],
)
def test_however_it_is_escaped(written):
    assert hider([])(f"sent {written} there") == "sent [hidden] there"


def test_one_that_the_end_of_a_text_cuts_off():
    assert hider([])(f"sent {SECRET[:12]}") == "sent [hidden]"


def test_each_line_of_one_that_has_several():
    assert hider(["first line of a key\nsecond line of a key"])("a second line of a key\n") == "a [hidden]\n"


def test_in_the_error_of_mfu():
    result = invoke("mfu", "-", input=f'{{"step_time_s": {SECRET}}}\n')
    assert result.exit_code == 2
    assert '{"step_time_s": [hidden]}' in result.stderr


def test_mfu_hides_those_of_the_project(sandbox):
    sandbox.configure(registries={"registry.example": {"username": "me", "password": "only-in-the-file"}})
    result = sandbox.invoke("mfu", "-", "--json", input="CUDA out of memory only-in-the-file\n")
    assert json.loads(result.stdout)[0]["failure_line"] == "CUDA out of memory [hidden]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("git+https://oauth2:unheard-of@example.com/x", "git+https://oauth2:[hidden]@example.com/x"),
        ("https://ghp_0123456789abcdefghij@example.com/x", "https://[hidden]@example.com/x"),
        ("train --hf-token unheard-of-4 --lr 1", "train --hf-token [hidden] --lr 1"),
        ("train --api_key 'unheard-of-5'", "train --api_key '[hidden]'"),
        ('["--hf-token","unheard-of-6"]', '["--hf-token","[hidden]"]'),
        ("['--hf-token', 'unheard-of-7', '--lr']", "['--hf-token', '[hidden]', '--lr']"),
        ("Authorization: Bearer unheard-of-8 sent", "Authorization: Bearer [hidden] sent"),
        ("{'authorization': 'Basic bWU6eW91Cg=='}", "{'authorization': 'Basic [hidden]'}"),
        ("curl -H 'X-Api-Key: unheard-of-9' x", "curl -H 'X-Api-Key: [hidden]' x"),
        ("['--use-token', '--learning-rate']", None),
        ("Authorization: failed", None),
        ("git+ssh://git@example.com/x@0123abc", None),
        ("docker://ubuntu:24.04@sha256:0123", None),
        ("http://example.com:8080/a@b", None),
        ("train --use-token --learning-rate 1", None),
        ("an invalid token encountered", None),
    ],
)
def test_an_unknown_one_in_an_address_or_after_a_flag(text, shown):
    assert row(config_line(versions={"lib": text}) + json_steps()).versions == {"lib": shown or text}


def test_rows_that_are_made_again_without_the_secret_still_hide_it(sandbox, story, monkeypatch):
    story.store(0, optimizer=f"adam {SECRET}", note=SECRET)
    monkeypatch.delenv("HUB_TOKEN")
    assert sandbox.json("recompute")["changes"] == []
    lose_the_warehouse(sandbox)
    sandbox.json("incidents")
    assert [found["optimizer"] for found in sandbox.json("results")] == ["adam [hidden]"]
    assert [found["value"] for found in sandbox.services.warehouse.rows(CONFIG, name="note")] == ["[hidden]"]
    (record,) = sandbox.root.glob(".bench/artifacts/attempts/**/attempt.json")
    assert START not in record.read_text()


def test_a_stored_fingerprint_keeps_its_meaning():
    secrets = LogSecrets([], ["s 10 ae62841dc6b465f5"])
    assert secrets.hide("a same-value, some-value, same-value") == "a [hidden], some-value, [hidden]"
