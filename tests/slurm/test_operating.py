"""`doctor`, `status`, `logs`, `cancel` and `gc` on a real Slurm, and how much we ask of it."""

import time

import pytest

from tests.projects import CELL, benchmark, kill, steps, strict_json, wait_for

pytestmark = pytest.mark.slurm

WAITS = f'{steps(3)}; echo "$SLURM_JOB_ID" >> begun; sleep 600'


def findings(sandbox, *flags):
    found = strict_json(sandbox.invoke("doctor", *flags, "--json").stdout)
    return {each["check"]: (each["ok"], each["detail"]) for each in found if each["subject"] != "project"}


def test_doctor(site, sandbox):
    sandbox.suite(benchmark())
    found = findings(sandbox, "--launch")
    assert {ok for ok, _ in found.values()} == {True}, found
    assert (found["partition"][1], found["login node"][1][:5]) == ("4 nodes in low with gpu:h100:4", "slurm")
    assert (found["accounting"][1] == "sacct answers") == ("slurmdbd" in site.slurm.daemons)
    assert ("we read that back" in found[f"a job like {CELL}'s train"][1], site.leftovers()) == (True, [])


def test_doctor_finds_what_a_job_would_meet(remote, sandbox):
    sandbox.suite(benchmark())
    remote.configure(workdir="/absent")
    ok, detail = findings(sandbox, "--launch")[f"a job like {CELL}'s train"]
    assert (ok, "cd: /absent: No such file" in detail) == (False, True)
    remote.configure(partition="nope")
    assert findings(sandbox)["partition"] == (False, "The cluster dgx has no partition 'nope'.")


def test_an_unknown_host_key_is_refused_at_once(remote, sandbox):
    remote.configure(ssh="stranger")
    sandbox.suite(benchmark())
    done = sandbox.run("run", "s")
    assert (done.returncode, "Host key verification failed" in done.stderr, sandbox.json("runs")) == (2, True, [])


def test_status_logs_and_cancel_of_an_orphan(site, sandbox):
    sandbox.suite(benchmark(WAITS))
    launch, _ = site.launch_until_begun()
    (standing,) = sandbox.json("status")
    assert (standing["state"], standing["step"], standing["supervised"]) == ("running", 2, True)
    assert '0: {"step": 2' in sandbox.invoke("logs", CELL).stdout
    kill(launch)
    wait_for(lambda: sandbox.json("status")[0]["supervised"] is False)
    assert [each["stopped"] for each in sandbox.json("cancel", CELL, "--yes")] == [True]
    assert (site.outcomes(), site.leftovers(), site.runs()[0]["run_s"] > 3) == ([("cancelled", None)], [], True)


def test_gc_stores_an_orphans_row_and_leaves_other_jobs(site, sandbox):
    sandbox.suite(benchmark(f"echo 1 > begun; until [ -e go ]; do sleep 0.2; done; {steps(5)}"))
    launch, _ = site.launch_until_begun()
    kill(launch)
    assert sandbox.json("gc") == []
    sandbox.write("go", "")
    rival = site.slurm.occupy()
    assert [each["kind"] for each in wait_for(lambda: sandbox.json("gc"))] == ["attempt"]
    assert (len(sandbox.json("results")), site.leftovers()) == (1, [rival])


def test_all_our_jobs_share_one_question_and_keep_to_their_slots(direct, sandbox):
    direct.configure(max_concurrent=3, poll_interval="3s")
    direct.slurm.wrap("squeue", f'[ "$1" != --me ] || echo >> {sandbox.root}/questions; real "$@"')
    command = f"echo 1 >> begun; until [ -e go ]; do sleep 0.2; done; {steps(5)}"
    for name in "abcd":
        sandbox.suite(benchmark(command, hardware="h100-4", variant=name), name=name)
    launches = [sandbox.start("run", name) for name in "abcd"]
    wait_for(lambda: len(sandbox.lines("begun")) == 3)
    before, began = len(sandbox.lines("questions")), time.monotonic()
    time.sleep(12)
    assert 1 <= len(sandbox.lines("questions")) - before <= (time.monotonic() - began) / 3 + 1
    assert len(direct.slurm.jobs()) == 3
    sandbox.write("go", "")
    assert ([each.wait() for each in launches], direct.leftovers()) == ([0] * 4, [])


def test_gc_tells_of_a_job_whose_cluster_was_renamed(direct, sandbox):
    sandbox.suite(benchmark(WAITS))
    kill(direct.launch_until_begun()[0])
    sandbox.configure()
    result = sandbox.invoke("gc")
    assert (result.exit_code, "may still run on dgx, which bench.yaml no longer has" in result.stderr) == (1, True)
