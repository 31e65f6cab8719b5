"""Only a recovery resolves an incident, and none is announced twice."""

import json
import math
import shutil

import pytest

from bench_engine.monitoring.endings import closing_of
from bench_engine.monitoring.history import History
from bench_engine.monitoring.notices import deliver
from bench_engine.monitoring.sent import SentNotices
from tests.projects import CELL, FIXTURES, benchmark
from tests.stories import lose_the_warehouse

OTHER = "llama2-7b/h100-8/other"


def test_an_impossible_mfu_is_an_incident_until_the_catalogue_is_corrected(sandbox, story):
    story.store(0, seconds=0.01)
    assert story.tell() == ["opened"]
    (incident,) = sandbox.json("incidents")
    assert incident["failure"] == "impossible_mfu"
    assert "is impossible" in incident["message"]
    assert sandbox.json("runs")[0]["failure"] == "impossible_mfu"
    sandbox.write("catalogue.yaml", "chips: {h100: {peak_tflops: {bf16: 989000}}}")
    assert [change["change"] for change in sandbox.json("recompute")["changes"]] == ["added"]
    assert story.tell() == ["Resolved"]


def test_an_impossible_mfu_does_not_resolve_a_failure(sandbox, story):
    story.fail(0)
    assert story.tell() == ["opened"]
    story.store(1, seconds=0.01)
    assert story.tell() == []
    assert [(each["status"], each["nights"]) for each in sandbox.json("incidents")] == [("open", 2)]


def test_a_lost_warehouse_is_restored_before_anyone_is_told_anything(sandbox, story):
    story.slow_down()
    lose_the_warehouse(sandbox)
    (problem,) = deliver(History(sandbox.services))
    assert "bench recompute" in problem
    assert story.tell() == []
    assert story.statuses() == ["open"]


def test_one_run_with_another_batch_leaves_a_slowdown_open(story):
    story.slow_down()
    story.store(15, 4.4, global_batch=64)
    assert story.tell() == []
    assert story.statuses() == ["open"]
    story.store(16, 2.2)
    assert story.tell() == []


def test_a_baseline_that_is_gone_for_good_is_retired_and_does_not_page_if_it_returns(sandbox, story):
    story.slow_down()
    for night in (15, 16, 17):
        story.store(night, 4.4, global_batch=64)
    assert story.tell() == ["Retired"]
    assert "global_batch 64 in place of 32" in story.texts[0]
    assert story.statuses() == ["retired"]
    story.store(18, 2.2)
    assert story.tell() == []
    assert [issue["state"] for issue in story.github.issues] == ["open"]


@pytest.mark.parametrize("kind", ["slowdown", "failure"])
@pytest.mark.parametrize(
    ("edit", "new_key"),
    [({"sweep": {"A": [1]}}, f"{CELL}/a=1"), ({"images": ["other"]}, OTHER)],
    ids=["sweep", "image"],
)
def test_a_changed_key_retires_an_incident_and_a_rename_brings_it_back(sandbox, story, kind, edit, new_key):
    if kind == "slowdown":
        story.slow_down()
    else:
        story.fail(14)
        story.tell()
    sandbox.suite(benchmark(**edit))
    assert story.tell() == ["Retired"]
    assert "is no longer in any suite" in sandbox.invoke("incidents", "--all").stdout
    assert f"bench rename {CELL} {new_key}" in sandbox.invoke("incidents").stdout
    sandbox.json("rename", CELL, new_key)
    assert story.tell() == []
    assert [(each["status"], each["cells"]) for each in sandbox.json("incidents")] == [("open", [new_key])]
    for night in range(15, 19):
        story.store(night, cell=new_key)
    assert story.tell() == ["Resolved"]
    assert [issue["state"] for issue in story.github.issues] == ["closed"]


def test_excluding_an_incidents_runs_is_no_recovery(sandbox, story):
    slow = story.slow_down()
    sandbox.json("exclude", *slow, "--reason", "a bad host")
    assert story.tell() == ["Retired"]
    assert "a bad host" in story.texts[0]
    (sandbox.root / "excluded.yaml").unlink()
    assert story.tell() == []
    assert story.statuses() == ["open"]


def test_excluding_the_good_runs_is_no_recovery(sandbox, story):
    story.slow_down()
    sandbox.json("exclude", *(row["run_id"] for row in sandbox.json("results")[:10]), "--reason", "wrong data")
    assert story.tell() == []
    for night in range(15, 22):
        story.store(night, 2.2)
    assert story.tell() == ["Retired"]


def test_a_new_owner_is_no_recovery(sandbox, story):
    notifiers = {"chat": story.notifiers["chat"] | {"owners": ["ours"]}}
    sandbox.configure(environment="prod", notifiers=notifiers)
    sandbox.suite(benchmark(), owner="ours")
    story.fail(0)
    assert story.tell() == ["opened"]
    sandbox.suite(benchmark(), owner="theirs")
    assert story.tell() == []
    story.store(1)
    assert story.tell() == ["Resolved"]


def test_a_second_failure_on_the_night_of_a_recovery_is_a_new_incident(story):
    told = []
    for act in (story.fail, story.store, story.fail):
        act(0)
        told += story.tell()
    assert told == ["opened", "Resolved", "opened"]


def test_an_accepted_slowdown_stays_accepted_under_a_new_key(sandbox, story):
    story.slow_down()
    sandbox.json("accept", sandbox.json("incidents")[0]["id"], "--reason", "safer")
    sandbox.suite(benchmark(images=["other"]))
    sandbox.json("rename", CELL, OTHER)
    assert story.statuses() == ["accepted"]


@pytest.mark.parametrize("torn", ["", '{"id": "f-', "[]", json.dumps({"id": 1})])
def test_a_damaged_notice_is_reported_and_pages_nobody_again(sandbox, story, torn):
    story.fail(0)
    story.tell()
    (record,) = (sandbox.root / ".bench/artifacts/notices/chat").iterdir()
    record.write_text(torn)
    (problem,) = deliver(History(sandbox.services))
    assert f"{record} is damaged" in problem
    assert len(story.slack.requests) == 1


def test_an_invalid_file_of_exclusions_changes_nothing_and_silences_nothing(sandbox, story):
    sandbox.json("exclude", story.fail(0), "--reason", "a bad host")
    sandbox.write("excluded.yaml", "excluded: [{run: x}]")
    history = History.up_to_date(sandbox.services, print, forgiving=True)
    assert history.incidents == []
    assert "excluded.yaml:1" in history.problems[0]
    story.fail(1)
    assert deliver(History.up_to_date(sandbox.services, print, forgiving=True)) == []
    assert len(story.slack.requests) == 1
    assert sandbox.invoke("results").exit_code == 2


def tell_despite_a_slip(sandbox, story, name):
    """Gives the texts that are sent while a file of decisions has a slip at its end."""
    valid = (sandbox.root / name).read_text()
    sandbox.write(name, f"{valid}oops: [\n")
    before = len(story.slack.requests)
    history = History.up_to_date(sandbox.services, print, forgiving=True)
    assert (deliver(history), [name in each for each in history.problems]) == ([], [True])
    sandbox.write(name, valid)
    return [body["text"] for _, _, body in story.slack.requests[before:]]


def test_a_slip_in_the_acceptances_pages_only_what_is_new(sandbox, story):
    story.slow_down()
    sandbox.json("accept", sandbox.json("incidents")[0]["id"], "--reason", "a safer kernel")
    assert story.tell() == ["Accepted"]
    story.fail(15)
    assert ["fails in" in text for text in tell_despite_a_slip(sandbox, story, "accepted.yaml")] == [True]
    assert story.tell() == []


def test_a_slip_in_the_quarantine_pages_no_cell_in_it(sandbox, story):
    sandbox.write("quarantine.yaml", "quarantine:\n- {cells: '*', reason: flaky, owner: perf-team}\n")
    story.fail(0)
    assert story.tell() == []
    assert tell_despite_a_slip(sandbox, story, "quarantine.yaml") == []


def test_a_cell_that_passes_but_is_slower_is_not_advised_out_of_quarantine(sandbox, story):
    story.slow_down()
    sandbox.write("quarantine.yaml", "quarantine: [{cells: '*', reason: slow, owner: perf-team}]")
    assert History(sandbox.services).advice == []
    for night in range(15, 19):
        story.store(night)
    assert [each.action for each in History(sandbox.services).advice] == ["leave"]


def test_a_resolved_failure_names_the_run_that_passed(story):
    story.fail(0)
    story.tell()
    passed = story.store(1)
    assert story.tell() == ["Resolved"]
    assert f"Its run {passed} passed on 2026-03-02.\n\nAs it was last told:" in story.texts[0]


def test_the_end_of_an_old_step_does_not_resolve_a_drift_that_the_fit_has_lost(story):
    told = []
    for night in range(75):
        story.store(night, 2 * math.exp(0.001 * min(night, 60) + 0.3 * (10 <= night < 25)))
        if night == 60:
            told += story.tell()
    history = History(story.sandbox.services)
    (sent,) = SentNotices(history.services.artifacts.store, "chat").open
    (step,) = (each for each in history.incidents if each.status == "resolved")
    assert (told, closing_of(history, sent, [step]).status) == (["opened"], "retired")


def test_an_acceptance_covers_a_step_that_is_later_found_within_its_span(sandbox, story):
    story.slow_down()
    levels = [{"cell": CELL, "step_time_s": 2.2}]
    entry = {
        "incident": "s-0",
        "onset": "2026-03-02",
        "last_night": "2026-03-15",
        "reason": "a drift",
        "levels": levels,
    }
    sandbox.write("accepted.yaml", json.dumps({"accepted": [entry]}))
    assert [each.status for each in History(sandbox.services).incidents] == ["accepted"]


def test_copies_of_decisions_in_format_1_are_read(sandbox):
    shutil.copytree(FIXTURES / "last-decisions-1", sandbox.root / ".bench/artifacts/last-decisions")
    sandbox.suite(benchmark())
    for name in ("accepted.yaml", "quarantine.yaml"):
        sandbox.write(name, "[")
    history = History(sandbox.services, forgiving=True)
    (accepted,) = history.accepted.accepted
    assert (accepted.onset, accepted.levels[0].step_time_s) == ("2026-03-11", 2.2)
    assert history.quarantine.holding(CELL, "s", history.today).reason == "flaky"


def test_a_slowdown_that_turns_out_to_be_switching_is_retired_once(sandbox, story):
    story.slow_down()
    # Single fast nights show no recovery, until they are recognised as one of two levels.
    told = []
    for night, seconds in enumerate([2.0, 2.2, 2.2] * 8 + [2.0] * 4 + [2.2] * 4, start=15):
        story.store(night, seconds)
        if words := story.tell():
            told += zip(words, story.texts, strict=True)
    ((word, text),) = told
    assert word == "Retired"
    assert f"{CELL} switches between two levels" in text
    assert story.statuses() == ["suspect"]
    assert [issue["state"] for issue in story.github.issues] == ["closed"]


def test_switching_that_ends_on_fast_nights_does_not_resolve_a_slowdown(story):
    story.slow_down()
    for night, seconds in enumerate(([2.0] * 3 + [2.2] * 3) * 4 + [2.0] * 3, start=15):
        story.store(night, seconds)
    assert story.tell() == ["Retired"]
    assert "switches between two levels" in story.texts[0]
    assert story.tell() == []


def test_a_slowdown_on_top_of_switching_pages_and_resolves(story):
    def store(nights, factor):
        for night in nights:
            story.store(night, factor * (2.1 if night % 6 in (2, 3) else 2.0))

    store(range(30), 1)
    assert story.tell() == []
    store(range(30, 42), 1.1)
    assert story.tell() == ["opened"]
    store(range(42, 54), 1)
    assert story.tell() == ["Resolved"]


@pytest.mark.parametrize("images", [["host"], ["host", "third"]], ids=["undecided", "image"])
def test_a_slowdown_keeps_its_id_across_a_rename(sandbox, story, images):
    sandbox.suite(benchmark(images=images))
    for night in range(15 if "third" in images else 0):
        story.store(night, cell="llama2-7b/h100-8/third")
    story.slow_down()
    (before,) = sandbox.json("incidents")
    sandbox.suite(benchmark(images=["other", *images[1:]]))
    sandbox.json("rename", CELL, OTHER)
    (after,) = sandbox.json("incidents")
    assert after["cells"] == [OTHER]
    assert after["id"] == before["id"]


@pytest.mark.parametrize("is_seen_at_once", [True, False])
def test_a_resolved_that_is_taken_back_does_not_stay_the_last_word(sandbox, story, is_seen_at_once):
    story.fail(0)
    story.tell()
    wrong = story.store(1)
    assert story.tell() == ["Resolved"]
    sandbox.json("exclude", wrong, "--reason", "another cell's log")
    if is_seen_at_once:
        assert story.tell() == []
    told = []
    for night in (2, 3):
        story.fail(night)
        told += story.tell()
    assert told == ["Reopened"]
    assert [issue["state"] for issue in story.github.issues] == ["open"]


@pytest.mark.parametrize("good_nights", [3, 4, 5])
def test_a_slowdown_that_comes_back_after_a_few_good_nights_is_told(story, good_nights):
    story.slow_down()
    told = []
    for night, seconds in enumerate([2.0] * good_nights + [2.2] * 4, start=15):
        story.store(night, seconds)
        told += story.tell()
    assert told == ["Resolved", "opened"]
    assert story.statuses() == ["resolved", "open"]


@pytest.mark.parametrize("runs", [1, 2, 3, 6])
@pytest.mark.parametrize(("afterwards", "told"), [(2.2, []), (2.0, ["Resolved"])], ids=["slow again", "still good"])
def test_one_good_night_is_no_recovery_however_many_runs_it_has(story, runs, afterwards, told):
    story.slow_down()
    for _ in range(runs):
        story.store(15)
    assert (story.tell(), story.statuses()) == ([], ["open"])
    later = []
    for night in range(16, 20):
        story.store(night, afterwards)
        later += story.tell()
    assert (later, story.statuses()) == (told, ["resolved" if told else "open"])
