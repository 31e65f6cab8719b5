"""A failure's message quotes its cause, and no line is dropped in silence."""

import json

import pytest

from bench_core.attempts.verdict import Ending, judge_preparation, judge_training
from bench_core.logs.reader import LogReader
from bench_core.mfu.facts import Declared
from tests.bench_core.logs.test_arrival import entries
from tests.bench_core.logs.test_repeated_reports import lines
from tests.log_samples import json_steps, maxtext_config, maxtext_steps, read, row

FRAMES = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    raise ValueError(name)\n'
CRASH = FRAMES + "ValueError: bad shard\n"


def prefixed(prefix, text):
    return "".join(f"{prefix.format(n=n)}{line}\n" for n, line in enumerate(text.splitlines(), start=8))


def message(text, exit_code=3):
    return judge_training(Ending(exit_code), read(text), Declared()).message


@pytest.mark.parametrize("prefix", ["", "[rank3]: ", "[pod/w-0/main] 2026-01-05T10:00:00.{n}Z "])
@pytest.mark.parametrize("exception", ["ValueError: bad shard", "data.BadShard: 7", "StopIteration", "AssertionError"])
def test_a_traceback_is_quoted_by_its_exception(prefix, exception):
    crash = prefixed(prefix, f"{FRAMES}{exception}\n")
    found = row(json_steps() + crash + "Cleaning: done\n" * 30)
    assert found.failure == "crashed"
    assert found.failure_line == crash.splitlines()[-1]


def test_the_exception_is_found_past_other_pods_lines_and_across_pieces():
    others = "[pod/b/main] KeyError: not ours\n"
    text = "".join(line + others for line in prefixed("[pod/a/main] ", CRASH).splitlines(keepends=True)).encode()
    reader = LogReader()
    for start in range(0, len(text), 7):
        reader.feed("log", text[start : start + 7])
    assert reader.log().failure.line == "[pod/a/main] ValueError: bad shard"


def test_of_several_exceptions_the_first_and_last_are_quoted_but_not_the_launchers():
    chain = f"{FRAMES}KeyError: 7\n\nDuring handling of the above exception, another exception occurred:\n\n{CRASH}"
    launcher = FRAMES + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
    assert row(chain + launcher).failure_line == "KeyError: 7; then ValueError: bad shard"


def test_an_exception_is_preferred_to_an_exit_status():
    assert row("EXIT_CODE=1\n", CRASH).failure_line == "ValueError: bad shard"
    assert row("ValueError: bad shard\nEXIT_CODE=1\n").failure_line == "ValueError: bad shard; then EXIT_CODE=1"


@pytest.mark.parametrize("before", ["", json_steps(), maxtext_config() + maxtext_steps()], ids=["none", "some", "all"])
def test_a_failed_command_quotes_its_exception_after_any_number_of_steps(before):
    assert message(before + CRASH) == "The command exited with status 3. The log shows: ValueError: bad shard"


def test_a_failed_command_with_no_known_failure_quotes_what_it_printed_last():
    text = json_steps() + "opening the data\n\nno such bucket\ngiving up"
    assert message(text).endswith("status 3. It printed last: opening the data | no such bucket | giving up")
    assert message("") == "The command exited with status 3. It printed nothing."


def test_an_exception_with_no_traceback_is_quoted_from_near_the_end():
    text = "ValueError: bad shard\n" + "cleaning up\n" * 5
    assert message(text).endswith("Near its end it printed: ValueError: bad shard")
    assert message(text, exit_code=0).endswith("Near its end it printed: ValueError: bad shard")


@pytest.mark.parametrize(("exit_code", "text"), [(0, CRASH), (3, CRASH), (3, "ValueError: bad shard\n")])
def test_a_preparation_quotes_its_cause(exit_code, text):
    verdict = judge_preparation(Ending(exit_code), read(text), text.splitlines())
    assert verdict.failure == "crashed"
    assert verdict.message.endswith("ValueError: bad shard")


@pytest.mark.parametrize("name", ["json", "maxtext metrics", "dllogger"])
@pytest.mark.parametrize(
    "damage", [lambda line: line.rstrip()[:-1] + ",}\n", lambda line: line[:18] + "\n"], ids=["a comma", "torn"]
)
def test_lines_of_invalid_json_are_counted_and_quoted(name, damage):
    log = lines(name)
    log[5] = damage(log[5])
    log[7] = damage(log[7])
    found = row("".join(log))
    assert found.steps == 10
    assert f"2 lines were left out. The first is not valid JSON: {log[5].strip()}" in found.warnings


def test_an_invalid_last_step_is_quoted_in_the_failure_even_with_no_line_end():
    last = '{"step": 8, "step_time_s": 2.0, "loss": 3.5,}'
    verdict = judge_training(Ending(0), read(json_steps() + last), Declared(steps=9))
    assert verdict.failure == "incomplete"
    assert verdict.message.endswith(f"A line was left out that is not valid JSON: {last}")


@pytest.mark.parametrize("line", ['{"step": "eight", "step_time_s": 2.0}', '{"config": {"seq_len": 8,}}'])
def test_other_records_that_are_left_out_are_quoted(line):
    assert line in " ".join(row(f"{line}\n{json_steps()}").warnings)


def test_a_nan_in_a_line_of_invalid_json_stands():
    assert row(json_steps() + '{"step": 8, "step_time_s": 2.0, "loss": NaN,}\n').failure == "nan_loss"


def test_an_export_is_read_past_an_invalid_entry():
    export = [json.dumps(entry) for entry in entries(maxtext_steps().splitlines())]
    export[3] = export[3][:-9]
    found = row("\n".join(export))
    assert found.steps == 7
    assert "A line was left out that is not valid JSON" in " ".join(found.warnings)


@pytest.mark.parametrize("order", [1, -1])
def test_a_rank_that_failed_far_behind_the_others_is_quoted(order):
    files = [json_steps(), json_steps([2.0] * 3) + "CUDA out of memory\n"][::order]
    assert "One file or pod stopped before the others, and shows: CUDA out of memory" in row(*files).warnings
    assert judge_training(Ending(1), read(*files), Declared(steps=8)).failure == "oom"
    assert judge_training(Ending(0), read(*files), Declared(steps=8)).failure is None  # it may have been restarted


def test_an_earlier_trys_failure_does_not_explain_a_later_one():
    files = [json_steps([2.0] * 3) + "CUDA out of memory\n", json_steps() + CRASH]
    assert judge_training(Ending(1), read(*files), Declared(steps=8)).message.endswith("ValueError: bad shard")


@pytest.mark.parametrize("line", ["ERROR: the loader is exhausted", "[rank0] FATAL shard 7 is missing"])
def test_an_error_near_the_end_of_a_short_run_is_quoted(line):
    verdict = judge_training(Ending(0), read(f"{json_steps()}{line}\nbye\n"), Declared(steps=20))
    assert verdict.message.endswith(f"Near its end it printed: {line}")
