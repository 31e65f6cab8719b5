"""XLA's traces, made up in the shape of real ones."""

import gzip

import pytest

from tests.traces import hlo, microseconds, profile_of, tpu_steps, xplane

DOT = hlo("fusion.1", "convolution fusion", "jit(train_step)/mlp/dot_general")
GATHER = hlo("all-gather-done.2", "all-gather-done")
LOOP = hlo("while.3", "while")


def totals(profile):
    return {op.name: round(op.total_s * 1e6, 3) for op in profile.ops}


def marks(*starts, length=1, first=5):
    return [("train", start, length, {"step_num": first + n}) for n, start in enumerate(starts)]


def test_nested_ops_count_once_and_lines_that_repeat_them_not_at_all():
    inner = hlo("while.4", "while")
    ops = [(LOOP, 0, 100), (inner, 5, 60), (DOT, 10, 20), (DOT, 30, 30), (GATHER, 70, 25), (DOT, 120, 30)]
    lines = {"XLA Ops": ops, "Async XLA Ops": [(GATHER, 0, 95)], "Framework Ops": [("mlp", 0, 150)]}
    profile = profile_of(xplane({"/device:TPU:0": lines, "/device:TPU:0 SparseCore 0": {"XLA Ops": [(DOT, 0, 999)]}}))
    assert totals(profile) == {"fusion.1": 80, "all-gather-done.2": 25, "while.3": 15, "while.4": 10}
    assert (profile.devices, microseconds(profile.span)) == (1, [105, 25, 0, 20])
    assert (profile.ops[0].source, profile.ops[0].shape) == ("jit(train_step)/mlp/dot_general", "bf16[8,128]")


@pytest.mark.parametrize(
    ("name", "category", "expected"),
    [
        ("fusion.9", "all-reduce-scatter fusion", ("communication", "reduce-scatter")),
        ("psum.7", "all-reduce", ("communication", "all-reduce")),
        ("all-to-all-done.1", "async-done", ("communication", "all-to-all")),
        ("collective-permute-done", "collective-permute-done", ("communication", "collective-permute")),
        ("recv-done.3", "recv-done", ("communication", "send-recv")),
        ("dynamic-slice-done.4", "async-done", ("copies", "dynamic-slice-done")),
        ("copy-done.1", "copy-done", ("copies", "copy-done")),
        ("broadcast.2", "broadcast", ("compute", "broadcast")),
        ("copy_bitcast_fusion", "loop fusion", ("compute", "loop fusion")),
        ("multiply_reduce_fusion", "input fusion", ("compute", "input fusion")),
    ],
)
def test_an_ops_kind_decides_its_part(name, category, expected):
    (op,) = profile_of(tpu_steps([(hlo(name, category), 10)])).ops
    assert (op.part, op.category) == expected


def test_with_no_marks_the_main_programs_runs_are_the_steps_with_the_gaps_between_them():
    runs = [("jit_train_step(7)", 150 * n, 100) for n in range(5)] + [("jit_add(8)", 110, 1)]
    profile = profile_of(
        xplane({"/device:TPU:0": {"XLA Modules": runs, "XLA Ops": [(DOT, *run[1:]) for run in runs[:5]]}})
    )
    assert (profile.steps, profile.steps_from) == (5, "the runs of jit_train_step")
    assert (profile.step_time_s, microseconds(profile.step)) == (pytest.approx(150e-6), [100, 0, 0, 50])


def test_the_hosts_marks_group_the_runs_of_a_step_and_number_it():
    runs = [("jit_microbatch(7)", 100 * n, 100) for n in range(6)]
    device = {"XLA Modules": runs, "XLA Ops": [(DOT, *run[1:]) for run in runs]}
    host = {"python": [*marks(0, 2, 4), ("eval", 900, 5, {"step_num": 0})]}
    profile = profile_of(xplane({"/device:TPU:0": device, "/host:CPU": host}))
    assert (profile.steps, profile.step_time_s, profile.marked_steps) == (3, pytest.approx(200e-6), [5, 6, 7])


def window(runs, first, last, line="XLA Modules"):
    """A trace that holds only what lies between two moments. A run is a program, a start and its ops of 10 each."""
    ops = [
        (DOT, start + 10 * n, 10) for _, start, count in runs for n in range(count) if first <= start + 10 * n < last
    ]
    cut = [(name, max(start, first), min(start + 10 * count, last)) for name, start, count in runs]
    lines = {line: [(name, start, end - start) for name, start, end in cut if start < end], "XLA Ops": ops}
    return profile_of(xplane({"/device:TPU:0": lines}))


@pytest.mark.parametrize("line", ["XLA Modules", "Steps"])
@pytest.mark.parametrize(("first", "last", "steps"), [(70, 330, 1), (0, 250, 2), (90, 600, 3), (0, 200, 1)])
def test_cut_steps_are_no_steps_and_a_first_one_that_lacks_its_gap_is_not_typical(line, first, last, steps):
    profile = window([("jit_f(1)", 150 * n, 10) for n in range(5)], first, last, line)
    is_lone = (first, last) == (0, 200)
    assert (profile.steps, microseconds(profile.step)) == (steps, [100, 0, 0, 0 if is_lone else 50])
    assert (profile.step_time_s, profile.shows_gaps) == (pytest.approx(profile.step.total_s), not is_lone)


def test_micro_batches_with_no_marks_make_one_step_with_their_optimizer():
    runs = [("jit_apply(2)" if n % 4 == 3 else "jit_grad(1)", 100 * n, 2 if n % 4 == 3 else 10) for n in range(17)]
    profile = window(runs, 100, 2000)
    assert (profile.steps, profile.steps_from) == (3, "cycles of 3 runs of jit_grad and one of jit_apply")
    assert microseconds(profile.step) == [320, 0, 0, 80]


def test_idle_time_goes_to_the_outermost_annotation_within_a_step():
    runs = [("jit_f(1)", 100 * n + 60, 40) for n in range(3)]
    inner = (("save_metrics", 0, 50), ("$time sleep", 1, 48), ("PjitFunction(f)", 5, 10))
    python = [
        ("epoch", -1, 400),
        *marks(0, 100, 200, length=100),
        *((name, 100 * n + at, length) for n in range(3) for name, at, length in inner),
    ]
    device = {"XLA Modules": runs, "XLA Ops": [(DOT, *run[1:]) for run in runs]}
    profile = profile_of(xplane({"/device:TPU:0": device, "/host:CPU": {"python": python}}))
    assert [(op.name, round(op.step_s * 1e6)) for op in profile.idle_in] == [("save_metrics", 50)]


def test_the_line_of_steps_comes_first():
    runs = [("jit_microbatch(7)", 100 * n, 100) for n in range(6)]
    lines = {"Steps": [("0", 0, 300), ("1", 300, 300)], "XLA Modules": runs, "XLA Ops": [(DOT, *r[1:]) for r in runs]}
    profile = profile_of(xplane({"/device:TPU:0": lines}))
    assert (profile.steps, microseconds(profile.step)) == (2, [300, 0, 0, 0])


def test_a_tpus_own_clock_times_its_ops_and_its_steps():
    on_host = [(0, 100), (100, 170), (270, 30), (300, 100)]
    own = [{"device_offset_ps": (5000 + 100 * n) * 10**6, "device_duration_ps": 100 * 10**6} for n in range(4)]
    ops = [(hlo(f"fusion.{n % 2}", "loop fusion"), *on_host[n], own[n]) for n in range(4)]
    profile = profile_of(
        xplane({"/device:TPU:0": {"XLA Modules": [("jit_f(1)", *t) for t in on_host], "XLA Ops": ops}})
    )
    assert totals(profile) == {"fusion.0": 200, "fusion.1": 200}
    assert [microseconds(step.split) for step in profile.each_device[0].each_step] == [[100, 0, 0, 0]] * 4


def test_a_gpus_streams_overlap_its_kernels_go_by_their_ops_and_its_steps_by_their_launches():
    def of(op, correlation):
        return {"hlo_op": op, "hlo_module": "jit_step", "program_id": 3, "correlation_id": correlation, "share": 0.5}

    compute = [each for n in range(3) for each in (("gemm_kernel", 200 * n, 100, of("custom-call.1", n)),)]
    buffered = [("loop_add_fusion", 200 * n + 100, 20, of("command_buffer_2", n)) for n in range(3)]
    network = [("ncclDevKernel_AllGather", 200 * n + 50, 150, of("all-gather-start.5", n)) for n in range(3)]
    device = {"Stream #1(Compute)": compute + buffered, "Stream #2": network, "XLA Ops": [("custom-call.1", 0, 600)]}
    launches = [("cuLaunchKernel", 10 * n + 1, 1, {"correlation_id": n}) for n in range(3)]
    planes = {
        "/device:GPU:0": device,
        "/device:GPU:1": {},
        "/host:CPU": {"python": marks(0, 10, 20, length=5) + launches},
    }
    profile = profile_of(xplane(planes))
    assert totals(profile) == {"all-gather-start.5": 450, "custom-call.1": 300, "loop_add_fusion": 60}
    assert (profile.devices, profile.steps, microseconds(profile.step)) == (1, 3, [120, 80, 0, 0])


def test_a_cpus_op_lasts_until_its_other_threads_have_ended_it():
    def of(op, run, flow):
        return {"hlo_op": op, "hlo_module": "jit_step", "run_id": -run - 1, "device_ordinal": 0, "_p": flow}

    ops = [("dot", 1000 * n + 100, 10, of("dot", n, n)) for n in range(3)]
    ends = [("end: dot", 1000 * n + 1000, 0.1, {"_c": n}) for n in range(3)]
    python = marks(0, 1000, 2000, length=1000) + [("$input.py:3 load_next_batch", 1000 * n, 90) for n in range(3)]
    prefetching = [("$input.py:9 data_loader_worker", 0, 3000)]
    profile = profile_of(xplane({"/host:CPU": {"a": ops, "b": ends, "python": python, "c": prefetching}}))
    assert (profile.platform, totals(profile), microseconds(profile.step)) == ("cpu", {"dot": 30}, [900, 0, 0, 100])
    assert [(op.name, round(op.step_s * 1e6)) for op in profile.idle_in] == [("input.py:3 load_next_batch", 90)]


def test_an_end_that_a_busy_cpu_notes_late_does_not_move_a_run_into_another_step():
    stats = [{"hlo_op": "dot", "hlo_module": "jit_step", "run_id": n + 1, "_p": n} for n in range(4)]
    ops = [("dot", 1000 * n + 10, 900, stats[n]) for n in range(4)]
    late = [("end: dot", 2500, 0.1, {"_c": 1})]
    profile = profile_of(
        xplane({"/host:CPU": {"a": ops, "b": late, "python": marks(0, 1000, 2000, 3000, length=1000)}})
    )
    assert [round(step.split.total_s * 1e6) for step in profile.each_device[0].each_step] == [1000, 1010, 990, 1000]


def test_neither_gzip_nor_the_size_of_the_readers_pieces_changes_the_answer(monkeypatch):
    ops = [(LOOP, 0, 5000), *((DOT if n % 3 else GATHER, 1 + 10 * n, 7, {"note": "x" * n}) for n in range(400))]
    data = xplane({"/device:TPU:0": {"XLA Ops": ops}})
    whole = profile_of(data)
    assert profile_of(gzip.compress(data)) == whole
    monkeypatch.setattr("bench_core.profiles.xspace._CHUNK_BYTES", 100)
    monkeypatch.setattr("bench_core.profiles.accounting._EVENTS_AT_ONCE", 7)
    assert (profile_of(data), microseconds(whole.span)) == (whole, [5000 - 134 * 7, 134 * 7, 0, 0])
