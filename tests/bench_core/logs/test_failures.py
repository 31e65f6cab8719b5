import pytest

from tests.log_samples import (
    TIMES,
    TRACEBACK,
    json_steps,
    maxtext_config,
    maxtext_steps,
    megatron_steps,
    nemo1_steps,
    row,
    rows,
)
from tests.projects import FIXTURES

PART = maxtext_config() + maxtext_steps(TIMES[:5])
WHOLE = maxtext_config() + maxtext_steps()
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TIMEOUT = "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600001 milliseconds"
SIGTERM = "W0105 10:00:00.000 api.py:704] Received 15 death signal, shutting down workers"


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        (OOM, "oom"),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 4G.", "oom"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "oom"),
        ("Aborting training due to NaN loss.", "nan_loss"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***", "time_limit"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO PREEMPTION ***", "preempted"),
        ("Training stopped: Job is preempted.", "preempted"),
        (SIGTERM, "preempted"),
        (TIMEOUT, "collective_timeout"),
        ("XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: 7", "collective_timeout"),
        ("Fatal Python error: Segmentation fault", "crashed"),
        ("EXIT_CODE=1", "crashed"),
        ("srun: error: n1: task 0: Killed", "crashed"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO NODE FAILURE ***", "crashed"),
        ("RuntimeError: CUDA driver error: out of memory", "oom"),
        ("Cuda failure 2 'out of memory'", "oom"),
    ],
)
def test_each_class_comes_with_its_line(line, failure):
    for before, steps in ((PART, 5), ("", 0)):
        found = row(f"{before}{line}\n")
        assert (found.failure, found.failure_line, found.steps) == (failure, line, steps)


@pytest.mark.parametrize(
    "text",
    [
        "Config param abort_on_nan_loss: True\nnumber of nan iterations: 0\nloading nanoo_fp8 kernels\n",
        "Cancelled call to retrieve preemption notice. This is expected upon program shutdown.\n",
        "Exception ignored in: <function Loader.__del__>\n" + TRACEBACK,
        f"Exception in thread up:\n{TRACEBACK}\nDuring handling of the above exception, another exception occurred:\n\n"
        + TRACEBACK,
        "W0115 10:15:00.000 api.py:704] Received 2 death signal, shutting down workers\n",
        "--- Logging error ---\n" + TRACEBACK,
        "WARNING:absl:Could not upload metrics, retrying\n" + TRACEBACK,
        "RESOURCE_EXHAUSTED: Quota exceeded for the monitoring API\n",
        "    except torch.OutOfMemoryError:\n",
        "+ EXIT_CODE=1\nEXIT_CODE=0\n",
        '"OOMKilled": false\n',
        TRACEBACK + maxtext_steps([2.0], start=5),
    ],
)
def test_healthy_logs_hold_alarming_words(text):
    assert row(PART + text).failure is None


@pytest.mark.parametrize(
    ("lines", "failure"),
    [
        ([TIMEOUT, TRACEBACK, OOM], "oom"),
        ([TRACEBACK, SIGTERM], "crashed"),
        ([SIGTERM, TRACEBACK], "preempted"),
        ([TIMEOUT, SIGTERM], "collective_timeout"),
        ([TRACEBACK, "*** JOB 7 CANCELLED DUE TO PREEMPTION ***"], "preempted"),
    ],
)
def test_the_cause_is_told_from_its_effects(lines, failure):
    assert row(PART + "\n".join(lines) + "\n").failure == failure


def test_a_failure_on_any_host_counts():
    assert row(PART, PART + OOM + "\n").failure == row(PART, OOM + "\n").failure == "oom"


def test_trouble_after_the_last_step_warns_unless_the_job_failed_by_it():
    late = row(WHOLE + TRACEBACK)
    assert (late.failure, "After its last step" in " ".join(late.warnings)) == (None, True)
    assert row(WHOLE + TRACEBACK + "EXIT_CODE=1\n").failure == "crashed"
    assert row(WHOLE + maxtext_config(run_name="second") + TRACEBACK).failure == "crashed"


def test_a_failure_stays_with_its_training():
    assert [each.failure for each in rows(PART + OOM + "\n" + maxtext_config(run_name="b") + maxtext_steps())] == [
        "oom",
        None,
    ]


@pytest.mark.parametrize("loss", ["nan", "inf", "-inf"])
def test_a_loss_that_is_not_finite(loss):
    found = row(PART + maxtext_steps([2.0], start=5, loss=loss))
    assert (found.failure, found.last_loss) == ("nan_loss", None)
    assert f"loss: {loss}" in found.failure_line


def test_megatron_counts_its_nans_and_may_recover():
    lines = megatron_steps().splitlines(keepends=True)
    lines[3] = lines[3].replace("lm loss: 8.125000E+00 | ", "").replace("nan iterations:   0", "nan iterations:   1")
    assert (row("".join(lines[:4])).failure, row("".join(lines)).failure) == ("nan_loss", None)


def test_a_recorded_maxtext_divergence():
    found = row((FIXTURES / "maxtext_nan.log.gz").read_bytes())
    assert (found.failure, found.last_loss) == ("nan_loss", None)


def test_each_way_of_printing_a_nan():
    assert row(nemo1_steps().replace("loss=7.250, global_step=7", "loss=nan.0, global_step=7")).failure == "nan_loss"
    for spelling in ("nan", "-nan", "-inf", "NaN", '"NaN"'):
        assert row(json_steps().replace("3.5}", spelling + "}", 1)).failure == "nan_loss"


def test_a_log_that_only_stops_says_so():
    assert "short of the 8 steps" in " ".join(row(PART).warnings)


def test_an_earlier_trys_standard_error_does_not_fail_a_finished_run():
    assert row(OOM + "\n", PART, WHOLE).failure is None
