"""Each way in which a job, Slurm, ssh or the orchestrator can fail ends in the right class and an empty queue."""

import signal
import time

import pytest

from tests.projects import benchmark, kill, steps, wait_for, wait_to_hear

pytestmark = pytest.mark.slurm

SUCCEEDED = ("succeeded", None)
BEGIN = f'{steps(2)}; [ "$NODE_RANK" != 0 ] || echo "$SLURM_JOB_ID" >> begun'
# Only the first job waits, so that a retry runs through.
UNTIL_GO = (
    f'{BEGIN}; : >> begun; until [ -e go ] || [ "$(wc -l < begun)" -gt 1 ]; do sleep 0.2; done; {steps(3, start=2)}'
)
# The other task reports Slurm's SIGTERM, as torchrun does.
ONE_FAILS = (
    'if [ "$NODE_RANK" = {} ]; then sleep 1; {}; fi; '
    "trap 'echo Received Signals.SIGTERM death signal, shutting down workers' TERM; sleep 600"
)


def finish(site, launch, outcomes):
    said = launch.communicate()[1]
    assert site.outcomes() == outcomes, said
    assert (len(site.sandbox.json("results")), site.leftovers()) == (outcomes.count(SUCCEEDED), []), said
    return said


def assert_each_line_came_once(sandbox, count):
    log = sandbox.invoke("logs", "s").stdout.splitlines()
    printed = [line for line in log if not line.startswith("job: srun: ")]  # it may say that it had to wait
    step = '{}: {{"step": {}, "step_time_s": 2.0, "loss": 2.5}}'
    assert sorted(printed) == sorted(step.format(task, n) for task in (0, 1) for n in range(count))


def preempt(slurm, job):
    rival = slurm.occupy("high")
    wait_for(lambda: job not in slurm.jobs(states="RUNNING,COMPLETING"))
    slurm.run("scancel", rival)


def requeue(slurm, job):
    slurm.run("scontrol", "update", f"job={job}", "requeue=1")
    slurm.run("scontrol", "requeue", job)


def preempt_and_requeue(slurm, job):
    slurm.run("scontrol", "update", f"job={job}", "requeue=1")
    preempt(slurm, job)


def fail_a_node(slurm, job):
    node = slurm.run("scontrol", "show", "hostnames", slurm.jobs("%N")[0]).split()[-1]
    slurm.run("scontrol", "update", f"node={node}", "state=down", "reason=test")


def suspend(slurm, job):
    slurm.run("scontrol", "suspend", job)


def test_time_in_the_queue_costs_no_chip_hours(site, sandbox):
    sandbox.suite(benchmark({"command": f"sleep 3; {steps(5)}", "timeout": "14s"}))
    rival = site.slurm.occupy()
    launch = sandbox.start("run", "s")
    wait_to_hear(launch, "is waiting: Resources")
    (standing,) = sandbox.json("status")
    assert (standing["state"], "Resources" in standing["note"]) == ("queued", True)
    time.sleep(15)
    site.slurm.run("scancel", rival)
    finish(site, launch, [SUCCEEDED])
    (run,) = site.runs()
    assert (run["queue_s"] >= 15, 3 <= run["run_s"] < 14) == (True, True), run
    assert run["chip_hours"] == pytest.approx(8 * run["run_s"] / 3600)


@pytest.mark.parametrize(
    ("partition", "fault", "failure"),
    [
        ("low", preempt, "preempted"),
        ("spot", preempt, "preempted"),
        ("graceful", preempt, "preempted"),
        ("low", requeue, "preempted"),
        ("low", preempt_and_requeue, "preempted"),
        ("low", suspend, "preempted"),
        ("low", fail_a_node, "lost"),
    ],
)
def test_the_clusters_faults_are_tried_again(site, sandbox, partition, fault, failure):
    site.configure(partition=partition)
    sandbox.suite(benchmark(f"trap 'exit 0' TERM; {UNTIL_GO}"))
    launch, job = site.launch_until_begun()
    time.sleep(3)
    fault(site.slurm, job)
    finish(site, launch, [("failed", failure), SUCCEEDED])
    first = site.runs()[0]
    assert (2 <= first["run_s"] < 60, len(first["nodes"]), len(sandbox.lines("begun"))) == (True, 2, 2)


def test_retries_run_out(direct, sandbox):
    direct.configure(retries=0)
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = direct.launch_until_begun()
    preempt(direct.slurm, job)
    finish(direct, launch, [("failed", "preempted")])


@pytest.mark.parametrize(
    ("stage", "failure", "words"),
    [
        ({"command": '[ "$NODE_RANK" = 0 ] || exit 7; sleep 600'}, "crashed", "exited with status 7"),
        ({"command": '[ "$NODE_RANK" = 0 ] || python3 -c "[][0]"; sleep 600'}, "crashed", "IndexError"),
        ({"command": ONE_FAILS.format(1, "python3 -c '[][0]'")}, "crashed", "IndexError"),
        ({"command": ONE_FAILS.format(0, "echo 'shard 7 is missing'; exit 3")}, "crashed", "last line: shard 7 is"),
        ({"command": "exit 124"}, "crashed", "exited with status 124"),
        ({"command": "echo 'torch.OutOfMemoryError: CUDA out of memory'; exit 1"}, "oom", "CUDA out of memory"),
        ({"command": f"{steps(2)}; sleep 600", "timeout": "4s"}, "time_limit", "`timeout` of 4s"),
        ({"command": f"{steps(4)}; sleep 600", "stall_timeout": "3s"}, "stalled", "No step came"),
        ({"command": f"{steps(3, loss='NaN')}; sleep 600"}, "nan_loss", "NaN"),
    ],
)
def test_a_workloads_own_fault_is_not_tried_again(direct, sandbox, stage, failure, words):
    sandbox.suite(benchmark(stage))
    finish(direct, sandbox.start("run", "s"), [("failed", failure)])
    (run,) = direct.runs()
    assert (words in run["message"], run["run_s"] < 60) == (True, True), run["message"]


def test_slurms_own_time_limit(remote, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = remote.launch_until_begun()
    remote.slurm.run("scontrol", "update", f"job={job}", "EndTime=now+2")
    assert "at a time limit below its `timeout`" in finish(remote, launch, [("failed", "time_limit")])


def test_a_job_that_somebody_cancels_is_not_started_again(direct, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = direct.launch_until_begun()
    direct.slurm.run("scancel", job)
    assert "told to cancel" in finish(direct, launch, [("failed", "lost")])


def test_ctrl_c_cancels_the_job(site, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, _ = site.launch_until_begun()
    launch.send_signal(signal.SIGINT)
    finish(site, launch, [("cancelled", None)])


@pytest.mark.parametrize("daemon", ["sshd", "slurmctld"])
def test_an_outage_is_no_stall_and_loses_no_line(remote, sandbox, daemon):
    command = f"{BEGIN}; {steps(38, start=2).replace('; done', '; sleep 0.4; done')}"
    sandbox.suite(benchmark({"command": command, "stall_timeout": "4s"}, steps=40))
    launch, _ = remote.launch_until_begun()
    wait_to_hear(launch, "step ")
    remote.slurm.kill(daemon)
    time.sleep(12)
    remote.slurm.start_sshd() if daemon == "sshd" else remote.slurm.start_controller()
    finish(remote, launch, [SUCCEEDED])
    assert_each_line_came_once(sandbox, 40)


@pytest.mark.parametrize(
    "loss",
    [
        "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1",
        "kill -9 $PPID",
    ],
)
def test_a_submission_whose_answer_was_lost_is_found(remote, sandbox, loss):
    sandbox.suite(benchmark(f"{BEGIN}; {steps(3, start=2)}"))
    count = sandbox.root / "submissions"
    remote.slurm.wrap("sbatch", f'[ "$1" = --parsable ] || exec /usr/bin/sbatch "$@"; real "$@" >> {count}; {loss}')
    finish(remote, sandbox.start("run", "s"), [SUCCEEDED])
    assert sandbox.lines("submissions") == sandbox.lines("begun") != []


def test_a_job_that_was_submitted_twice_runs_once(direct, sandbox):
    sandbox.suite(benchmark(f"{BEGIN}; sleep 4; {steps(3, start=2)}"))
    direct.slurm.wrap("sbatch", 'real "$@" && real "$@"')
    finish(direct, sandbox.start("run", "s"), [SUCCEEDED])
    assert len(sandbox.lines("begun")) == 1


def test_a_launch_that_is_killed_while_it_submits(direct, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    direct.slurm.wrap("sbatch", 'real "$@"; [ "$1" != --parsable ] || sleep 5')
    launch, _ = direct.launch_until_begun()
    kill(launch)
    sandbox.write("go", "")
    assert "adopting" in finish(direct, sandbox.start("run", "s"), [SUCCEEDED])


def test_a_killed_launch_is_adopted(site, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, _ = site.launch_until_begun()
    wait_to_hear(launch, "step 1")
    kill(launch)
    second = sandbox.start("run", "s")
    wait_to_hear(second, "adopting")
    sandbox.write("go", "")
    finish(site, second, [SUCCEEDED])
    assert_each_line_came_once(sandbox, 5)
    assert len(sandbox.lines("begun")) == 1


@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        (None, [SUCCEEDED]),
        (preempt, [("failed", "preempted"), SUCCEEDED]),
        (fail_a_node, [("failed", "lost"), SUCCEEDED]),
    ],
)
def test_a_job_that_slurm_has_forgotten(site, sandbox, fault, outcomes):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = site.launch_until_begun()
    kill(launch)
    time.sleep(3)
    fault(site.slurm, job) if fault else sandbox.write("go", "")
    wait_for(lambda: not site.slurm.jobs())
    site.slurm.reset()
    site.slurm.forget()
    finish(site, sandbox.start("run", "s"), outcomes)
    assert 2 <= site.runs()[0]["run_s"] < 30


def test_an_orphan_that_slurm_starts_again_runs_nothing(direct, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = direct.launch_until_begun()
    kill(launch)
    requeue(direct.slurm, job)
    wait_for(lambda: direct.slurm.jobs("%T") == ["PENDING"])
    direct.slurm.run("scontrol", "update", f"job={job}", "StartTime=now")
    wait_for(lambda: not direct.slurm.jobs())
    assert sandbox.lines("begun") == [job]
    finish(direct, sandbox.start("run", "s"), [("failed", "preempted"), SUCCEEDED])


@pytest.mark.parametrize(
    ("hardware", "settings", "words"),
    [
        ("h100-20", {}, "The job asks for --nodes=5 --gres=gpu:4, and there are 4 nodes in low with gpu:h100:4."),
        ("h100-8", {"gpus_per_node": 8}, "give the cluster `gpus_per_node`"),
        ("h100-8", {"partition": "nope"}, "invalid partition specified: nope"),
        ("h100-8", {"constraint": "nope"}, "Invalid feature specification"),
        ("h100-8", {"sbatch_options": ["--nope"]}, "unrecognized option '--nope'"),
    ],
)
def test_what_slurm_refuses_stops_the_launch_before_its_first_stage(direct, sandbox, hardware, settings, words):
    direct.configure(**settings)
    sandbox.suite(benchmark(convert={"command": "touch converted", "hardware": "cpu"}, hardware=hardware))
    assert words in sandbox.materialize(f"llama2-7b/{hardware}/host")
    assert ((sandbox.root / "converted").exists(), direct.slurm.jobs()) == (False, [])


@pytest.mark.parametrize(("timeout", "hardware", "reason"), [("1h", "h100-4", "Time"), ("1m", "h100-8", "Node")])
def test_a_job_that_slurm_would_hold_for_ever_fails_fast(direct, sandbox, timeout, hardware, reason):
    direct.configure(partition="short")
    sandbox.suite(benchmark({"command": "true", "timeout": timeout}, hardware=hardware))
    assert f"Partition{reason}Limit" in finish(direct, sandbox.start("run", "s"), [("failed", "unschedulable")])
    assert direct.runs()[0]["chip_hours"] == 0


def test_a_drained_node_is_waited_for_until_the_queue_timeout(direct, sandbox):
    direct.configure(queue_timeout="6s")
    direct.slurm.run("scontrol", "update", "node=n4", "state=drain", "reason=test")
    sandbox.suite(benchmark(hardware="h100-16"))
    assert "past `queue_timeout`, 6s" in finish(direct, sandbox.start("run", "s"), [("failed", "queue_timeout")])
    assert (direct.runs()[0]["chip_hours"], direct.runs()[0]["queue_s"] >= 6) == (0, True)


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_failed_prolog_is_a_nodes_fault(site, sandbox, node):
    site.slurm.hook(prolog=f'[ "$SLURMD_NODENAME" != {node} ]')
    site.configure(sbatch_options=["--exclude=n4"])
    sandbox.suite(benchmark())
    assert "prolog" in finish(site, sandbox.start("run", "s"), [("failed", "lost"), SUCCEEDED])


def test_a_slow_epilog_is_no_stall(direct, sandbox):
    direct.slurm.hook(epilog="sleep 14")
    sandbox.suite(benchmark({"command": f"{steps(4)}; exit 3", "stall_timeout": "6s"}))
    finish(direct, sandbox.start("run", "s"), [("failed", "crashed")])
    assert direct.runs()[0]["run_s"] < 10


@pytest.mark.parametrize("is_lifted", [True, False])
def test_a_limit_on_submitted_jobs_is_waited_for(direct, sandbox, is_lifted):
    """A script gives Slurm's words, since the test's accounting enforces no limits."""
    direct.configure(queue_timeout="5m" if is_lifted else "4s")
    refuse = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    direct.slurm.wrap("sbatch", f'[ -e {sandbox.root}/go ] || {{ {refuse}; }}; real "$@"')
    sandbox.suite(benchmark())
    launch = sandbox.start("run", "s")
    wait_to_hear(launch, "takes no further job of ours for now: QOSMaxSubmitJobPerUserLimit")
    if is_lifted:
        sandbox.write("go", "")
    finish(direct, launch, [SUCCEEDED if is_lifted else ("failed", "queue_timeout")])


def test_a_job_whose_folders_are_deleted_is_ended(remote, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, _ = remote.launch_until_begun()
    wait_to_hear(launch, "step 1")
    remote.slurm.run("mv", remote.artifacts, f"{remote.artifacts}.gone")
    assert "Its folder is gone" in finish(remote, launch, [("failed", "lost")])
    assert remote.runs()[0]["run_s"] >= 6


def test_a_nan_stays_a_nan_through_an_outage_at_its_cancellation(remote, sandbox):
    remote.configure(lease_timeout="2m")
    remote.slurm.wrap("scancel", f'touch {sandbox.root}/cancelling; sleep 3; real "$@"')
    sandbox.suite(benchmark(f"{steps(3, loss='NaN')}; sleep 600"))
    launch = sandbox.start("run", "s")
    wait_for((sandbox.root / "cancelling").exists)
    remote.slurm.kill("sshd")
    wait_to_hear(launch, "It is to be ended.")
    remote.slurm.start_sshd()
    finish(remote, launch, [("failed", "nan_loss")])


def test_ctrl_c_in_an_outage_says_that_the_job_may_run_on(remote, sandbox):
    sandbox.suite(benchmark(UNTIL_GO))
    launch, job = remote.launch_until_begun()
    remote.slurm.kill("sshd")
    launch.send_signal(signal.SIGINT)
    said = launch.communicate()[1]
    run_id = remote.runs()[0]["run_id"]
    assert (f"may still run. Try `bench cancel {run_id}`" in said, remote.slurm.jobs()) == (True, [job]), said
    remote.slurm.start_sshd()
    finish(remote, sandbox.start("cancel", run_id), [("cancelled", None)])
