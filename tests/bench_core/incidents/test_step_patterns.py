import random

import pytest

from bench_core.incidents.step_patterns import what_steps_show


def run(time_of=lambda step: 2.0, seed=0, steps=60, noise=0.003, **result):
    draw = random.Random(seed)
    profiled = result.get("profiled_steps", ())
    rows = [
        {"step": n, "step_time_s": time_of(n) * draw.gauss(1, noise), "in_window": n > 1 and n not in profiled}
        for n in range(steps)
    ]
    return {"window_first": 2, "profiled_steps": None, "startup_s": 90.0, "warmup_s": 40.0} | result, rows


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (run(lambda n: 2.2, 1), ["Its steps are uniformly slower, by 20"]),
        (run(lambda n: 5.0 if n % 10 == 9 else 2.0, 1), ["It has periodic stalls, every 10 steps, each about 2.99 s"]),
        (run(lambda n: 5.0 if n % 10 > 7 else 2.0, 1), ["It has periodic stalls, every 10 steps"]),
        (run(lambda n: 5.0 if n % 10 == 9 else 2.0, 1, profiled_steps=[28, 29]), ["It has periodic stalls, every 10"]),
        (run(lambda n: 5.0 if n in (7, 11, 30, 52) else 2.0, 1), ["4 of its 58 steps stall"]),
        (
            run(lambda n: 6.0 if n % 20 == 5 else 2.2, 1),
            ["Its steps are uniformly", "It has periodic stalls, every 20"],
        ),
        (run(lambda n: 2.0 if n % 3 == 0 else 2.3, 1), ["Its steps are uneven"]),
        (
            run(seed=1, startup_s=300.0),
            ["Its start-up is longer: 300 s to the end of its first step, in place of 90 s."],
        ),
        (run(seed=1, startup_s=None, warmup_s=200.0), ["Its start-up is longer: 200 s in its warm-up steps"]),
        (run(lambda n: 9.0 if n in (20, 21, 40) else 2.0, 1, profiled_steps=[20, 21, 40]), []),
        (run(lambda n: 2.0 if n < 17 else 3.0, 1), ["Its pace changes as it runs, from 2 s a step at first to 3 s"]),
        (run(lambda n: 2.0 + n / 80, 1), ["Its pace changes as it runs"]),
        (run(lambda n: 62.0 if n == 9 else 2.0, 1), ["Its step 9 stalls for 60"]),
        (run(lambda n: 1.8, 1, startup_s=20.0), []),
        (run(lambda n: 2.2, 1, steps=5), []),
    ],
)
def test_it_tells_how_a_run_is_slower(after, expected):
    shown = what_steps_show(*run(), *after)
    assert [line[: len(start)] for line, start in zip(shown, expected, strict=True)] == expected


def test_stalls_that_were_there_before_are_no_news():
    assert what_steps_show(*run(lambda n: 5 if n % 10 == 9 else 2), *run(lambda n: 5 if n % 10 == 9 else 2, 1)) == []


@pytest.mark.parametrize("noise", [0.002, 0.02, 0.1])
def test_unchanged_runs_show_nothing(noise):
    assert [
        line for n in range(50) for line in what_steps_show(*run(seed=n, noise=noise), *run(seed=99 + n, noise=noise))
    ] == []
