"""The tasks of `srun --label`, in one log."""

import gzip
import re
from dataclasses import replace

import pytest

from bench_core.logs.reader import LogReader
from tests.log_samples import TIMES, TRACEBACK, maxtext_config, maxtext_steps
from tests.projects import FIXTURES

CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***\n"


def read(text, **options):
    reader = LogReader(**options)
    reader.feed("log", text.encode())
    reader.close("log")
    return reader.log().trainings


def labelled(text, task):
    return [f"{task:>2}: {line}\n" for line in text.splitlines()]


def two_hosts(text, lag):
    lines = [(at + task * lag, line) for task in (0, 1) for at, line in enumerate(labelled(text, task * 10))]
    return "".join(line for _, line in sorted(lines))


def facts(text):
    return [
        (repr(t.steps), t.config, replace(t.setup, counts=None), t.failure and t.failure.failure, len(t.warnings))
        for t in read(text)
    ]


@pytest.mark.parametrize("share", [0, 0.01, 0.125, 0.3, 0.5, 0.9, 1])
def test_a_host_that_trails_joins_the_same_trainings(share):
    text = gzip.decompress((FIXTURES / "maxtext_decode_and_three_trainings.log.gz").read_bytes()).decode()
    assert facts(two_hosts(text, int(share * text.count("\n")))) == facts(text) != []


@pytest.mark.parametrize("path", sorted((FIXTURES / "cases").glob("*.log")), ids=lambda path: path.name)
def test_labels_and_a_second_host_change_nothing_in_any_format(path):
    text = re.sub(r"(?m)^( *\d+: |\[pod/.*?\] )", "", path.read_text(errors="replace"))
    text = "".join(f"{line}\n" for line in text.splitlines())
    for lag in (0, text.count("\n") // 2, text.count("\n")):
        assert facts(two_hosts(text, lag)) == facts("".join(labelled(text, 0))) == facts(text)


def test_a_trailing_hosts_steps_do_not_undo_a_crash():
    text = maxtext_config() + maxtext_steps(TIMES[:5])
    (training,) = read("".join([*labelled(text + TRACEBACK, 0), *labelled(text, 1)]))
    assert training.failure.failure == "crashed"


@pytest.mark.parametrize("failing", [0, 1])
def test_slurms_end_of_the_other_tasks_is_no_preemption(failing):
    text = two_hosts(maxtext_config() + maxtext_steps(TIMES[:5]), 0)
    (training,) = read("".join([text, *labelled(TRACEBACK, failing * 10), *labelled(CANCELLED, 10 - failing * 10)]))
    assert training.failure.failure == "crashed"


def test_a_step_at_a_lines_start_is_no_task():
    reader = LogReader(step_pattern=r"^(?P<step>\d+): took (?P<step_time_s>\S+)")
    reader.feed("log", b"".join(b"%d: took 2.0\n" % step for step in range(50)))
    assert ([len(each.steps) for each in reader.log().trainings], len(reader.streams)) == ([50], 1)
