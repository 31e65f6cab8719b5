"""`bench bisect`, over a real repository. A script stands in for the trainer."""

import json
import signal
from collections import Counter
from dataclasses import replace

import psutil
import pytest

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from bench_engine.investigation.bisection.room import room_under_the_cap
from bench_engine.records.ledger import Ledger
from tests.projects import CELL, benchmark, steps, strict_json, wait_for, wait_to_hear
from tests.servers import Registry
from tests.sources import BROKEN, SLOW, SOURCE, TRAINER, Code, days_ago, store_an_incident, store_night, trainer

pytestmark = pytest.mark.long

HOLD = 'if [ "$(wc -l < probed)" = 4 ]; then touch held; until [ -e go ]; do sleep 0.1; done; fi'
LAUNCHER = "python3 -c 'class ChildFailedError(Exception): pass\nraise ChildFailedError'"
SRUN = "echo 'srun: error: a: task 0: Exited with exit code 1'; echo 'srun: Terminating StepId'; exit 1"
WORST = 8 / 60  # chip-hours of one run


@pytest.fixture
def code(sandbox):
    sandbox.suite(trainer())
    return Code(sandbox.root / "code")


def bisect(sandbox, *arguments):
    result = sandbox.invoke("bisect", *arguments, "--json")
    assert result.stdout, result.stderr
    answer = strict_json(result.stdout)
    assert result.exit_code == (0 if answer["status"] == "found" else 1)
    return answer


def between(sandbox, commits, *more):
    return bisect(sandbox, CELL, "--good", commits[0], "--bad", commits[-1], *more)


def incident_of(sandbox, commits, **since):
    store_an_incident(sandbox, commits[0], commits[-1], **since)
    (incident,) = sandbox.json("incidents")
    return incident["id"]


def probes(sandbox):
    return [row for row in sandbox.json("runs") if row["purpose"] == "probe"]


def test_an_incident_is_bisected_around_a_broken_build_and_its_history_is_left_alone(sandbox, code):
    commits = code.history(16, {11: SLOW}, only={8: BROKEN}, subjects={11: "Use a slower kernel"})
    incident_id = incident_of(sandbox, commits)
    before = sandbox.json("results"), sandbox.json("incidents")[0]
    answer = bisect(sandbox, incident_id)
    assert (answer["culprit"], answer["candidates"], answer["subject"]) == (
        commits[11],
        [commits[11]],
        "Use a slower kernel",
    )
    assert answer["link"] == f"https://github.com/o/trainer/commit/{commits[11]}"
    assert (answer["confidence"] >= 0.99, answer["change_pct"]) == (True, pytest.approx(10))
    assert sandbox.lines("probed")[:3] == [commits[16], commits[0], commits[8]]
    assert answer["runs"] == len(sandbox.lines("probed")) == len(sandbox.json("runs", answer["id"])) <= 9
    assert answer["chip_hours"] == pytest.approx(sum(row["chip_hours"] for row in probes(sandbox)))
    (after,) = sandbox.json("incidents")
    assert (sandbox.json("results"), after) == (
        before[0],
        before[1] | {"bisection": answer, "message": after["message"]},
    )
    assert ["does not decide" in each["message"] for each in (before[1], after)] == [True, False]
    assert len(sandbox.json("results", "--experiments")) == answer["runs"] - 1
    assert (
        bisect(sandbox, incident_id)
        == bisect(sandbox, answer["id"])
        == sandbox.json("explain", answer["id"])[0]
        == answer
    )
    assert len(sandbox.lines("probed")) == answer["runs"]
    assert f'{commits[11][:7]} "Use a slower kernel"' in sandbox.invoke("incidents").stdout


def test_the_image_host_needs_no_entry_in_the_settings(sandbox, code):
    commits = code.history(2, {1: SLOW})
    sandbox.configure(images={})
    assert between(sandbox, commits, "--image", "host")["culprit"] == commits[1]


def test_the_cost_is_shown_before_anything_runs(sandbox, code):
    commits = code.history(16, {11: SLOW})
    sandbox.configure(prices={"h100": 10})
    sandbox.suite(trainer(f"COMMIT=${{COMMIT:-{commits[0]}}}; {TRAINER}"))
    assert sandbox.materialize(night=days_ago(0)) is None
    result = sandbox.invoke("bisect", CELL, "--good", "main~16", "--bad", "HEAD", "--dry-run", "--json")
    plan = json.loads(result.stdout)
    assert (plan["searches"], plan["expected_runs"]) == ([{"over": "commit", "candidates": commits[1:]}], 10)
    assert plan["expected_chip_hours"] == pytest.approx(10 * sandbox.json("runs")[0]["chip_hours"])
    assert (plan["worst_chip_hours"], "which cost" in result.stderr, probes(sandbox)) == (
        pytest.approx(40 * WORST),
        True,
        [],
    )


@pytest.mark.parametrize(
    ("today", "words"), [(SLOW, "is slow today too, so the cause is not in the code"), ("T=2", "is not slow today")]
)
def test_ends_that_do_not_differ_today_stop_it(sandbox, code, today, words):
    commits = code.history(16, {})
    sandbox.write("today.sh", today)
    answer = bisect(sandbox, incident_of(sandbox, commits))
    assert (answer["status"], answer["culprit"], answer["candidates"], answer["runs"]) == (
        "not_reproduced",
        None,
        [],
        4,
    )
    assert words in answer["summary"]


def test_afresh_forgets_the_probes_of_a_bad_day(sandbox, code):
    commits = code.history(2, {2: SLOW})
    sandbox.write("today.sh", SLOW)
    incident_id = incident_of(sandbox, commits)
    assert bisect(sandbox, incident_id)["status"] == "not_reproduced"
    sandbox.write("today.sh", "")
    assert bisect(sandbox, incident_id)["status"] == "not_reproduced"
    assert bisect(sandbox, incident_id, "--afresh")["culprit"] == commits[2]


def test_a_broken_neighbour_leaves_a_range(sandbox, code):
    commits = code.history(8, {5: SLOW}, only={4: BROKEN})
    answer = between(sandbox, commits)
    assert (answer["status"], answer["culprit"], answer["candidates"]) == ("narrowed", None, commits[4:6])
    assert answer["link"].endswith(f"/compare/{commits[3]}...{commits[5]}")
    assert "ImportError" in answer["notes"][0]


@pytest.mark.parametrize(
    ("fault", "other"),
    [
        ("echo 'RuntimeError: CUDA out of memory.'; exit 1", BROKEN),
        ('echo "ValueError: shapes differ at rank $RANDOM"; exit 1', "echo 'ValueError: unknown option foo'; exit 1"),
        ("echo 'the kernel is gone'; exit 1", "echo 'make: build failed'; exit 1"),
        ("LOSS=NaN", BROKEN),
        ("python3 -c 'import grain_'", "python3 -c 'import foo_'"),
        ("python3 -c 'def moe(): assert 0\nmoe()'", "python3 -c 'def attention(): assert 0\nattention()'"),
        ("echo 'ld: undefined f'; echo 'make: Error 1'; exit 2", "echo 'cc: expected ;'; echo 'make: Error 1'; exit 2"),
        ('git -C code log -1 --oneline "$COMMIT"; exit 3', "exit 4"),
        (
            f"python3 -c 'def moe(): assert 0\nmoe()' || {LAUNCHER}",
            f"python3 -c 'def f(): assert 0\nf()' || {LAUNCHER}",
        ),
        ('echo "bad checksum in /$(echo $RANDOM | tr 0-9 a-j)"; exit 1', "echo 'make: build failed'; exit 1"),
        (f"echo 'the kernel is gone'; {SRUN}", f"echo 'make: build failed'; {SRUN}"),
    ],
)
def test_a_failure_is_bisected_and_another_failure_is_a_broken_build(sandbox, code, fault, other):
    commits = code.history(8, {7: fault}, only={4: other, 5: other})
    answer = between(sandbox, commits)
    assert (answer["kind"], answer["culprit"]) == ("failure", commits[7])
    assert sandbox.json("incidents") == []


def test_a_failures_incident_is_bisected_and_a_good_commit_that_fails_today_clears_the_code(sandbox, code):
    commits = code.history(4, {3: "exit 0"})
    incident_id = incident_of(sandbox, commits, steps=2)
    assert bisect(sandbox, incident_id)["culprit"] == commits[3]
    sandbox.write("today.sh", "exit 0")
    assert (
        "fails in the same way today, so the cause is not in the code"
        in bisect(sandbox, incident_id, "--afresh")["summary"]
    )


@pytest.mark.parametrize("has_incident", [True, False])
def test_a_change_of_loss_is_bisected(sandbox, code, has_incident):
    commits = code.history(8, {3: "LOSS=2.6"})
    answer = (
        bisect(sandbox, incident_of(sandbox, commits, seconds=2, loss=2.6))
        if has_incident
        else between(sandbox, commits)
    )
    assert (answer["kind"], answer["culprit"]) == ("numerics", commits[3])
    assert "from 2.5 to 2.6" in answer["notes"][0]


def test_it_chooses_the_cheapest_cell(sandbox, code):
    commits = code.history(2, {1: SLOW})
    sandbox.configure(images={"host": "local", "other": "local"})
    sandbox.suite(trainer(hardware=["h100-64", "h100-8", "h100-16"]), trainer(images="other"))
    for hardware in (64, 8, 16):
        store_an_incident(sandbox, commits[0], commits[2], cell=f"llama2-7b/h100-{hardware}/host")
    (incident,) = sandbox.json("incidents")
    assert (len(incident["cells"]), bisect(sandbox, incident["id"])["cell"]) == (3, CELL)


def test_a_budget_is_never_passed_and_a_larger_one_goes_on(sandbox, code):
    commits = code.history(16, {11: SLOW})
    sandbox.suite(trainer(f"sleep 0.5; {TRAINER}", timeout="10s"))
    incident_id = incident_of(sandbox, commits)
    assert bisect(sandbox, incident_id, "--chip-hours", 0.02)["runs"] == 0
    short = bisect(sandbox, incident_id, "--chip-hours", budget := 8 * 11.4 / 3600)
    assert (short["status"], short["chip_hours"] <= budget, 1 <= short["runs"] <= 3) == ("narrowed", True, True)
    assert (commits[11] in short["candidates"], "--chip-hours" in short["notes"][-1]) == (True, True)
    answer = bisect(sandbox, incident_id, "--chip-hours", 1)
    assert (answer["culprit"], answer["runs"], len(sandbox.lines("probed"))) == (commits[11], 8, 8)


@pytest.mark.parametrize(("schedule", "status"), [(None, "found"), ("0 0 * * *", "narrowed")])
def test_it_leaves_room_under_the_cap_for_a_nightly_that_is_still_to_run(sandbox, code, schedule, status):
    commits = code.history(2, {1: SLOW})
    sandbox.suite(trainer(), chip_hours_cap=1.5 * WORST, schedule=schedule)
    answer = between(sandbox, commits)
    assert (answer["status"], bool(probes(sandbox))) == (status, status == "found")
    assert ("cap leaves" in answer["notes"][-1]) == (status == "narrowed")


def test_a_run_of_unknown_length_takes_its_timeout_from_the_room_under_the_cap(sandbox, code):
    sandbox.suite(trainer(), chip_hours_cap=1)
    services = sandbox.services
    cell = services.project.cells[CELL]
    for cluster in (None, "here"):  # the first was ingested, and spent nothing of ours
        attempt = replace(Attempt.of(cell, "train", cell.night_at()), cluster=cluster, logs=[])
        attempt.close(Verdict("crashed", "The clock was set."), attempt.created_at)
        Ledger(services).record(attempt)
        Ledger(services).store(attempt)
    assert room_under_the_cap(services, cell) == pytest.approx(1 - WORST)


def test_a_killed_search_adopts_its_probe_and_pays_for_none_twice(sandbox, code):
    commits = code.history(16, {11: SLOW})
    sandbox.write("today.sh", HOLD)
    launch = sandbox.start("bisect", incident_id := incident_of(sandbox, commits))
    wait_for((sandbox.root / "held").exists)
    launch.kill()
    launch.wait()
    assert sandbox.json("incidents")[0]["bisection"]["status"] == "running"
    again = sandbox.start("bisect", incident_id, "--json")
    wait_to_hear(again, "adopting")
    sandbox.write("go", "")
    answer = json.loads(again.communicate()[0])
    assert (answer["culprit"], answer["runs"], len(sandbox.lines("probed"))) == (commits[11], 8, 8)
    assert list(sandbox.root.glob(".bench/artifacts/open/*")) == []


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_an_interrupt_or_a_cancel_ends_its_probe_and_it_can_go_on(sandbox, code, how):
    commits = code.history(16, {11: SLOW})
    sandbox.write("today.sh", HOLD)
    launch = sandbox.start("bisect", incident_of(sandbox, commits))
    wait_for((sandbox.root / "held").exists)
    bisection_id = sandbox.json("incidents")[0]["bisection"]["id"]
    if how == "cancel":
        sandbox.json("cancel", bisection_id)
    else:
        launch.send_signal(signal.SIGINT)
    assert launch.wait() == (1 if how == "cancel" else 130)
    assert (sandbox.json("status"), sandbox.json("explain", bisection_id)[0]["status"]) == ([], "narrowed")
    assert bisect(sandbox, bisection_id)["culprit"] == commits[11]


@pytest.mark.parametrize(("shares_files", "most"), [(False, 3), (True, 1)])
def test_probes_use_free_slots_side_by_side_unless_they_share_their_files(sandbox, code, shares_files, most):
    commits = code.history(8, {3: SLOW})
    sandbox.configure(max_concurrent=4)
    sandbox.write("today.sh", "echo 1 >> running; sleep 1; echo -1 >> running")
    cell = trainer()
    cell["train"] |= {"profile": "trace.json" if shares_files else "{output}/trace.json"}
    sandbox.suite(cell)
    assert bisect(sandbox, incident_of(sandbox, commits))["culprit"] == commits[3]
    changes = list(map(int, sandbox.lines("running")))
    assert max(sum(changes[:count]) for count in range(len(changes))) == most


def test_probes_wait_behind_a_baseline_that_waits_for_the_slot(sandbox, code):
    commits = code.history(16, {11: SLOW})
    sandbox.suite(trainer(), benchmark(f"echo nightly >> probed; {steps(5)}", variant="nightly"))
    sandbox.write("today.sh", HOLD)
    search = sandbox.start("bisect", incident_of(sandbox, commits))
    wait_for((sandbox.root / "held").exists)
    night = sandbox.start("run", f"{CELL}/nightly")
    wait_to_hear(night, "waiting for a free slot")
    night.send_signal(signal.SIGSTOP)
    for worker in (workers := psutil.Process(night.pid).children()):
        worker.suspend()
    sandbox.write("go", "")
    wait_to_hear(search, "waiting for a free slot")
    for worker in workers:
        worker.resume()
    night.send_signal(signal.SIGCONT)
    assert (night.wait(), search.wait(), sandbox.lines("probed")[4]) == (0, 0, "nightly")


def test_a_command_that_ignores_its_commit_does_not_clear_the_code(sandbox, code):
    commits = code.history(4, {3: SLOW})
    sandbox.suite(trainer(f"COMMIT={commits[4]}; {TRAINER}"))
    result = sandbox.invoke("bisect", incident_of(sandbox, commits))
    assert (result.exit_code, "must run the commit in $COMMIT" in result.stderr, len(sandbox.lines("probed"))) == (
        2,
        True,
        2,
    )
    assert sandbox.json("incidents")[0]["bisection"]["status"] == "narrowed"


def test_a_cluster_that_spoils_every_probe_blames_no_commit(sandbox, code):
    commits = code.history(4, {3: SLOW})
    sandbox.write("today.sh", "echo 'Preemption detected'; exit 1")
    answer = between(sandbox, commits)
    assert (answer["status"], answer["candidates"], answer["runs"]) == ("narrowed", commits[1:], 3)
    sandbox.write("today.sh", "")
    assert between(sandbox, commits)["culprit"] == commits[3]


def test_a_probe_converts_once_and_compiles_each_candidate_once(sandbox, code):
    commits = code.history(2, {2: SLOW})
    sandbox.suite(
        trainer(convert='echo once >> converted; echo w > "$BENCH_CHECKPOINT/w"', compile='echo "$COMMIT" >> compiled')
    )
    assert between(sandbox, commits)["culprit"] == commits[2]
    assert (sandbox.lines("converted"), Counter(sandbox.lines("compiled"))) == (["once"], Counter(commits))


@pytest.fixture
def week(sandbox, code):
    """Dated images, from 10 days ago to 3 days ago. Each holds three more commits, and 7 days ago has none."""
    with Registry() as registry:
        sandbox.configure(images={"host": f"{registry.host}/trainer:{{date}}"})
        commits = code.history(21, {14: SLOW})
        for number in range(8):
            registry.images[f"trainer:{days_ago(10 - number)}"] = commits[3 * number]
            sandbox.write(f"images/{days_ago(10 - number)}", commits[3 * number])
        del registry.images[f"trainer:{days_ago(7)}"]
        own = 'image=${BENCH_IMAGE%@*}; COMMIT=${COMMIT:-$(cat "images/${image##*:}")}'
        sandbox.suite(trainer(f"{own}; {TRAINER}"))
        yield registry


def test_dates_give_the_first_bad_image_and_a_missing_one_costs_no_run(sandbox, code, week):
    answer = bisect(sandbox, CELL, "--good", days_ago(10), "--bad", days_ago(3))
    assert (answer["culprit"], answer["first_bad_image"]) == (days_ago(5), f"{week.host}/trainer:{days_ago(5)}")
    assert {(row["status"], row["image_digest"][:7]) for row in probes(sandbox)} == {("succeeded", "sha256:")}


def test_a_missing_image_before_the_first_bad_one_leaves_a_range(sandbox, code, week):
    del week.images[f"trainer:{days_ago(6)}"]
    answer = bisect(sandbox, CELL, "--good", days_ago(10), "--bad", days_ago(3))
    assert (answer["status"], answer["candidates"]) == ("narrowed", [days_ago(7), days_ago(6), days_ago(5)])


def weekly_incident(sandbox, commits):
    for ago in range(21, 9, -1):
        store_night(sandbox, ago, 2, commits[0])
    for ago in (3, 2, 1):
        store_night(sandbox, ago, 2.2, commits[21])
    return sandbox.json("incidents")[0]["id"]


def test_an_incident_is_searched_by_its_images_and_then_by_the_commits_between_the_last_two(sandbox, code, week):
    answer = bisect(sandbox, weekly_incident(sandbox, code.commits))
    assert (answer["culprit"], answer["first_bad_image"]) == (code.commits[14], f"{week.host}/trainer:{days_ago(5)}")
    of_commits = [row for row in probes(sandbox) if row["arm"].startswith("commit")]
    assert {row["arm"][7:] for row in of_commits} <= set(code.commits[12:16])
    assert {row["image_ref"] for row in of_commits} == {answer["first_bad_image"]}


def test_an_image_that_is_slow_for_what_else_it_holds_is_the_culprit(sandbox, code, week):
    sandbox.write("today.sh", f"T=2; if [[ ! ${{image##*:}} < {days_ago(5)} ]]; then T=2.2; fi")
    answer = bisect(sandbox, weekly_incident(sandbox, code.commits))
    assert (answer["status"], answer["over"], answer["culprit"]) == ("found", "image", days_ago(5))
    assert "are alike in one image today" in answer["notes"][-1]


def test_a_good_image_that_is_slow_today_spends_nothing_on_its_commits(sandbox, code, week):
    sandbox.write("today.sh", SLOW)
    answer = bisect(sandbox, weekly_incident(sandbox, code.commits))
    assert (answer["status"], answer["runs"]) == ("not_reproduced", 4)


def test_each_commit_may_have_an_image_of_its_own(sandbox, code):
    commits = code.history(8, {6: SLOW})
    with Registry() as registry:
        registry.images = {f"trainer:{each[:7]}": each for each in commits if each != commits[4]}
        source = {"repo": "code", "version": "trainer", "image": f"{registry.host}/trainer:{{short_commit}}"}
        sandbox.suite(trainer(f"image=${{BENCH_IMAGE%@*}}; COMMIT=${{image##*:}}; {TRAINER}", source))
        assert between(sandbox, commits)["culprit"] == commits[6]
    assert commits[4][:7] not in sandbox.lines("probed")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["s-00000000"], "There is no incident"),
        (["b-0123456789"], "There is no bisection"),
        ([CELL], "give --good and --bad"),
        ([CELL, "--good", "main"], "Give both"),
        ([CELL, "--good", "main", "--bad", "main~2"], "is older than the good one"),
        ([CELL, "--good", "main", "--bad", "HEAD"], "nothing to bisect"),
        ([CELL, "--good", "mian", "--bad", "main"], "Did you mean 'main'"),
        ([CELL, "--good=--upload-pack=touch x", "--bad", "$(touch x)"], "has no commit, tag or branch"),
        ([CELL, "--good", "2026-03-01", "--bad", "main"], "two dates, two run ids or two commits"),
        ([CELL, "--good", "2026-03-08", "--bad", "2026-03-01"], "is before the good one"),
        ([CELL, "--good", "2026-03-01", "--bad", "2026-03-08"], "has no {date}"),
        ([CELL, "--good", "main~1", "--bad", "main", "--recipe"], "no Helm recipe"),
        ([CELL, "--good", "main~1", "--bad", "main", "--chip-hours", "nan"], "cannot be kept"),
        ([CELL, "--good", "main~1", "--bad", "main", "--chip-hours", "-1"], "cannot be kept"),
    ],
)
def test_a_question_with_no_answer_is_refused_before_any_run(sandbox, code, arguments, words):
    code.history(2, {})
    result = sandbox.invoke("bisect", *arguments)
    assert (result.exit_code, words in result.stderr, sandbox.lines("probed")) == (2, True, []), result.stderr
    assert list(sandbox.root.rglob("x")) == []


def test_run_ids_are_ends_too(sandbox, code):
    commits = code.history(4, {3: SLOW})
    good, bad = store_night(sandbox, 2, 2, commits[0]), store_night(sandbox, 1, 2.2, commits[4])
    answer = bisect(sandbox, CELL, "--good", good, "--bad", bad)
    assert answer["culprit"] == commits[3]
    assert bisect(sandbox, CELL, "--good", days_ago(2), "--bad", days_ago(1)) == answer


@pytest.mark.parametrize("fault", [SLOW, "exit 3", "LOSS=3"])
def test_a_commit_that_was_reverted_is_no_culprit(sandbox, code, fault):
    subjects = {3: "Try a kernel (#12)", 10: 'Revert "Try a kernel" (#15)'}
    commits = code.history(16, {3: fault, 10: "", 14: fault}, subjects=subjects)
    assert between(sandbox, commits)["culprit"] == commits[14]


def test_a_revert_that_did_not_help_leaves_the_first_culprit(sandbox, code):
    commits = code.history(8, {3: SLOW}, subjects={3: "Try a kernel", 6: 'Revert "Try a kernel"'})
    assert between(sandbox, commits)["culprit"] == commits[3]


def test_of_two_changes_of_the_loss_it_names_the_larger(sandbox, code):
    commits = code.history(8, {2: "LOSS=2.55", 6: "LOSS=3.5"})
    assert bisect(sandbox, incident_of(sandbox, commits, seconds=2, loss=3.5))["culprit"] == commits[6]


def test_a_cluster_that_slows_between_two_goes_blames_no_other_commit(sandbox, code):
    commits = code.history(16, {9: SLOW})
    sandbox.suite(trainer(f"sleep 1; {TRAINER}", timeout="10s"))
    incident_id = incident_of(sandbox, commits)
    assert bisect(sandbox, incident_id, "--chip-hours", 8 * 11.9 / 3600)["status"] == "narrowed"
    sandbox.write("today.sh", "if [ $T = 2.2 ]; then T=2.42; else T=2.2; fi")
    sandbox.suite(trainer(f"sleep 1; {TRAINER}", timeout="30s"))
    answer = bisect(sandbox, incident_id)
    assert (answer["culprit"], answer["runs"]) == (commits[9], len(sandbox.lines("probed")))
    assert "moved meanwhile" in answer["notes"][0]


def test_a_commit_that_changes_the_batch_is_shown_with_its_real_step_times(sandbox, code):
    commits = code.history(2, {2: "T=1.4 B=16"})
    command = TRAINER.replace("for i in", 'echo "{\\"config\\": {\\"global_batch\\": ${B:-32}}}"; for i in')
    sandbox.suite(trainer(command, global_batch=None))
    answer = between(sandbox, commits)
    assert "from 2 s to 1.4 s: +40.0% for a token, since a step has 0.5 times as many" in answer["notes"][0]
    assert {each["step_time_s"] for each in answer["probes"]} == {2, 1.4}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"source": SOURCE | {"version": "other"}}, "unless the command ignores $COMMIT"),
        ({"convert": 'echo w > "$BENCH_CHECKPOINT/w"'}, "unless it is in the conversion"),
    ],
)
def test_the_code_is_not_cleared_outright_where_the_commit_may_not_have_run(sandbox, code, keys, words):
    sandbox.suite(trainer(**keys))
    assert words in between(sandbox, code.history(2, {}))["summary"]


def test_a_bad_end_that_is_faster_does_not_clear_the_code(sandbox, code):
    summary = between(sandbox, code.history(2, {0: SLOW, 1: ""}))["summary"]
    assert ("swapped" in summary, "not in the code" in summary) == (True, False)


def test_another_question_borrows_the_probes_that_it_shares_once_its_own_ends_differ(sandbox, code):
    commits = code.history(16, {11: SLOW})
    first = bisect(sandbox, incident_of(sandbox, commits))
    code.commit(SLOW)
    second = between(sandbox, commits)
    assert (second["id"] != first["id"], second["culprit"], second["runs"]) == (True, commits[11], 4)
    sandbox.write("today.sh", SLOW)
    assert between(sandbox, commits[1:])["status"] == "not_reproduced"


def test_an_excluded_probe_does_not_count(sandbox, code):
    commits = code.history(2, {2: SLOW})
    first = between(sandbox, commits)
    (excluded, *_) = (each["run_id"] for each in first["probes"] if each["position"] == 1)
    sandbox.json("exclude", excluded, "--reason", "a bad host")
    assert excluded not in [each["run_id"] for each in between(sandbox, commits)["probes"]]


def test_a_missing_good_image_costs_no_run(sandbox, code, week):
    answer = bisect(sandbox, CELL, "--good", days_ago(7), "--bad", days_ago(3))
    assert (answer["status"], answer["runs"], "has no trainer" in answer["summary"]) == ("not_reproduced", 0, True)


@pytest.mark.parametrize(
    ("expect", "harmless", "fault", "since"),
    [
        ({"max_loss": 3}, "T=2.1", "T=2.1 LOSS=4", {"seconds": 2, "loss": 4}),
        ({"max_step_time_s": 2.1}, "T=2.09", "T=2.11", {"seconds": 2.11}),
    ],
)
def test_a_missed_expectation_is_searched_for_itself(sandbox, code, expect, harmless, fault, since):
    sandbox.suite(trainer(expect=expect))
    commits = code.history(8, {2: harmless, 7: fault})
    store_an_incident(sandbox, commits[0], commits[-1], **since)
    (incident,) = [each for each in sandbox.json("incidents") if each["failure"] == "below_expectation"]
    answer = bisect(sandbox, incident["id"])
    assert (answer["culprit"], "misses its `expect`" in answer["notes"][0]) == (commits[7], True)


def test_commits_from_before_a_merge_brought_the_good_one_are_no_candidates(sandbox, code):
    base = code.commit(SLOW)
    good = code.commit("T=2.0")
    code.git("checkout", "-q", "-b", "side", base)
    for number in range(4):
        code.commit(str(number), name="docs")
    code.git("merge", "-q", "--no-edit", "main")
    bad = code.commit(SLOW)
    assert bisect(sandbox, CELL, "--good", good, "--bad", bad)["culprit"] == bad


@pytest.mark.parametrize("flags", [[], ["--for", "loss"]])
def test_a_loss_that_varies_between_runs_is_not_called_usual_from_a_few(sandbox, code, flags):
    varies = "LOSS={}.$((60 + $(wc -l < probed) * 7 % 20))"
    commits = code.history(8, {0: varies.format(4), 6: varies.format(6)})
    assert between(sandbox, commits, *flags)["culprit"] == commits[6]


def test_a_loss_that_varies_too_much_is_unknown(sandbox, code):
    commits = code.history(2, {0: "LOSS=$((3 + $(wc -l < probed) * 7 % 5))"})
    assert "is unknown: their runs vary too much" in between(sandbox, commits, "--for", "loss")["summary"]


def test_the_commit_reaches_a_conversion_that_fails(sandbox, code):
    commits = code.history(8, {6: "exit 3"})
    sandbox.write("convert.sh", 'eval "$(git -C code show "${COMMIT:-main}:train.sh")"; echo w > "$BENCH_CHECKPOINT/w"')
    sandbox.suite(trainer(convert="bash convert.sh"))
    answer = between(sandbox, commits)
    assert (answer["culprit"], "fails in convert" in answer["notes"][0]) == (commits[6], True)


def test_a_cell_that_only_compiles_has_no_slowdown(sandbox, code):
    commits = code.history(2, {})
    sandbox.suite(benchmark(False, compile="true", source=SOURCE))
    result = sandbox.invoke("bisect", CELL, "--good", commits[0], "--bad", commits[2], "--for", "slowdown")
    assert (result.exit_code, "only compiles" in result.stderr, probes(sandbox)) == (2, True, [])
