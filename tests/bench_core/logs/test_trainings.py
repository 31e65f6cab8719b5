from itertools import chain, zip_longest

import pytest

from bench_core.catalogue import Catalogue
from bench_core.logs import files, reader
from bench_core.mfu.facts import Declared
from bench_core.mfu.measurement import measure
from tests.log_samples import (
    TIMES,
    TRACEBACK,
    json_steps,
    maxtext_config,
    maxtext_steps,
    megatron_steps,
    read,
    row,
    rows,
)
from tests.projects import FIXTURES

SLOW = [time * 2 for time in TIMES]
FIRST = maxtext_config(run_name="matmul") + maxtext_steps()
SECOND = maxtext_config(run_name="dropping", global_batch_size_to_train_on=64) + maxtext_steps(SLOW, weights=262144)
DECODE = maxtext_config(run_name="decode", max_target_length=16) + "Input `I love to` -> ` read`\n"


def summary(*files):
    return [(each.training, each.global_batch, each.step_time_s, each.failure) for each in rows(*files)]


def on(pod, text):
    return "".join(f"[pod/{pod}/main] {line}\n" for line in text.splitlines())


BOTH = [("matmul", 32, 2.0, None), ("dropping", 64, 4.0, None)]
SCRIPT = DECODE + FIRST + DECODE + SECOND + DECODE


@pytest.mark.parametrize(
    "files",
    [
        [SCRIPT],
        [SCRIPT, SCRIPT],
        [SCRIPT + SCRIPT],
        [on("a", SCRIPT) + on("b", SCRIPT)],
        [SCRIPT, SECOND],
        ["".join(line * 3 for line in SCRIPT.splitlines(keepends=True))],
    ],
)
def test_each_training_of_a_script_is_one_row_however_many_hosts_print_it(files):
    assert summary(*files) == BOTH


def test_a_host_may_trail_into_the_next_config_block():
    late = maxtext_steps(TIMES[-1:], start=7)
    assert summary(FIRST + SECOND.replace("Config param steps", late + "Config param steps")) == BOTH


def test_a_recorded_script_that_decodes_and_then_trains_three_ways():
    found = rows((FIXTURES / "maxtext_decode_and_three_trainings.log.gz").read_bytes())
    assert [(each.training, each.global_batch, each.steps, each.failure) for each in found] == [
        ("matmul", 2, 6, None),
        ("dropping", 4, 6, None),
        ("evaluated", 2, 6, None),
    ]
    assert {(each.seq_len, each.architecture["experts"]) for each in found} == {(128, 8)}


def test_a_restart_is_the_same_training():
    crashed = maxtext_config(run_name="r-2026-01-05-10-00") + maxtext_steps(TIMES[:5]) + TRACEBACK
    from_scratch = maxtext_config(run_name="r-2026-01-05-10-07") + maxtext_steps()
    resumed = maxtext_config(run_name="r-2026-01-05-10-07", load_full_state_path="ckpt/1") + maxtext_steps(
        TIMES[2:], start=2
    )
    for again in (from_scratch, resumed):
        assert summary(crashed + again) == summary(on("a", crashed) + on("b", again)) == [("main", 32, 2.0, None)]


def test_a_restart_does_not_mend_a_nan():
    diverged = maxtext_steps(TIMES[:5]) + maxtext_steps([2.0], start=5, loss="nan")
    assert row(diverged + maxtext_steps(TIMES[3:], start=3)).failure == "nan_loss"


def test_step_lines_alone_are_split_where_the_batch_changes():
    assert [each.step_time_s for each in rows((maxtext_steps() + maxtext_steps(SLOW, weights=262144)) * 2)] == [
        2.0,
        4.0,
    ]


def test_only_a_declared_number_splits_identical_trainings():
    text = json_steps() + json_steps(SLOW)
    assert len(read(text).trainings) == 1
    assert [t.steps[2].time_s for t in read(text, expected_steps=8, expected_trainings=2).trainings] == [2.0, 4.0]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["ours-42_a", "b_ours-42"], ["a", "b"]),
        (["a_2026-01-05-10-00", "20260105_b", "c-1767607200"], ["a", "b", "c"]),
        (["ours-42", "ours-42", "x"], ["1", "2", "x"]),
        (["2", ""], ["1", "2"]),
    ],
)
def test_names_are_the_same_every_night(names, expected):
    text = "".join(maxtext_config(run_name=name, way=index) + maxtext_steps() for index, name in enumerate(names))
    assert [
        each.training for each in measure(read(text), Declared(), Catalogue.load(), generated=["ours-42"])
    ] == expected


def test_logs_of_different_runs_are_not_merged_in_silence():
    assert "different runs" in " ".join(row(maxtext_steps(), maxtext_steps(SLOW, loss="2.000")).warnings)


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize(("crashes_at", "failure"), [(899, "oom"), (150, None)])
def test_passing_over_repeats_changes_nothing(monkeypatch, in_turn, crashes_at, failure):
    times = [2 + (n * 7 % 13) / 100 for n in range(900)]
    pods = [on(pod, maxtext_steps(times)).splitlines(keepends=True) for pod in "abce"]
    pods.append(on("d", maxtext_steps(times[: crashes_at + 1])).splitlines(keepends=True))
    lines = chain(*pods) if in_turn else chain(*zip_longest(*pods, fillvalue=""))
    text = "".join(lines) + "idle\n" * 20_000 + on("d", "CUDA out of memory")
    with monkeypatch.context() as in_full:
        in_full.setattr(reader, "_BULK_BYTES", len(text))
        plain = row(text)
    monkeypatch.setattr(files, "CHUNK_BYTES", 40_000)
    lines_read, read_line = [], reader.LogReader._read_line
    monkeypatch.setattr(reader.LogReader, "_read_line", lambda *given: lines_read.append(read_line(*given)))
    assert (row(text), plain.failure, plain.steps) == (plain, failure, 900)
    assert len(lines_read) < text.count("completed step") - 100


def test_configs_that_differ_between_files_are_named():
    files = (maxtext_config(remat_policy=policy) + maxtext_steps() for policy in ("full", "minimal"))
    assert "differ in remat_policy" in " ".join(row(*files).warnings)


def test_a_resume_on_more_chips_is_another_training():
    text = "".join(
        f"{maxtext_config()}Num_devices: {n}, shape\n{maxtext_steps([2.0] * 4, start=at)}"
        for n, at in ((8, 0), (16, 4))
    )
    assert [each.chips for each in rows(text)] == [8, 16]


def test_megatron_lines_alone_are_split_where_the_batch_changes():
    larger = megatron_steps(SLOW).replace("size:    32", "size:    64")
    assert summary(megatron_steps() + larger) == [("1", 32, 2.0, None), ("2", 64, 4.0, None)]
