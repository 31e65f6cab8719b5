import pytest

from bench_core.attempts.verdict import Ending, judge_preparation, judge_training
from bench_core.mfu.facts import Declared
from tests.log_samples import TIMES, TRACEBACK, json_steps, maxtext_config, maxtext_steps, megatron_steps, read

OK, LATE = Ending(0), Ending(failure="time_limit", message="Too long.")


@pytest.mark.parametrize(
    ("ending", "text", "declared", "failure"),
    [
        (OK, json_steps(), {"steps": 8}, None),
        (OK, json_steps(start=1), {"steps": 8}, None),
        (OK, json_steps(TIMES[:7], start=1), {"steps": 8}, "incomplete"),
        (OK, megatron_steps(TIMES[:7]), {}, "incomplete"),
        (OK, maxtext_steps(TIMES[:2], start=6), {"steps": 8}, None),
        (OK, maxtext_config() + maxtext_steps(TIMES[:6]), {"steps": 5}, "incomplete"),
        (OK, json_steps(), {"steps": 8, "trainings": 2}, "incomplete"),
        (OK, json_steps(TIMES[:7]) + '{"step": 7, "step_time_s": 2, "loss": null}\n', {"steps": 8}, "incomplete"),
        (OK, megatron_steps(total=9) + "[after training is done]\n", {"steps": 9}, None),
        (OK, "hello\n", {}, "incomplete"),
        (OK, json_steps() + TRACEBACK, {}, "crashed"),
        (OK, json_steps() + TRACEBACK, {"steps": 8}, None),
        (Ending(1), json_steps(), {"steps": 8}, "crashed"),
        (Ending(1), "CUDA out of memory\n", {}, "oom"),
        (LATE, json_steps(), {"steps": 8}, None),
        (LATE, json_steps(), {}, "time_limit"),
        (LATE, maxtext_config() + maxtext_steps() + maxtext_config(run_name="b"), {}, "time_limit"),
    ],
)
def test_a_training(ending, text, declared, failure):
    assert judge_training(ending, read(text), Declared(**declared)).failure == failure


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        ("done\n", None),
        (TRACEBACK + "Finished\n", "crashed"),
        (TRACEBACK + "converting a layer\n" * 20, None),
        ("CUDA out of memory\n" + "x\n" * 20, "oom"),
    ],
)
def test_a_preparation_that_exits_with_0(text, failure):
    assert judge_preparation(OK, read(text), text.splitlines()[-10:]).failure == failure
