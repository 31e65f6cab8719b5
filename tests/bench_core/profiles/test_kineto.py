"""PyTorch's traces, made up so that each right answer is plain."""

import gzip
import json

import pytest

from bench_core.errors import BadInput
from tests.traces import event, kineto, kineto_of, microseconds, profile_of, with_length


def kernel(name, start, length, correlation=None, **arguments):
    return event("kernel", name, start, length, tid=7, correlation=correlation, **{"device": 0} | arguments)


def launch(start, correlation):
    return event("cuda_runtime", "cudaLaunchKernel", start, 1, correlation=correlation)


def mark(number, start, length, category="user_annotation"):
    return event(category, f"ProfilerStep#{number}", start, length)


def test_each_moment_is_in_one_part_and_compute_hides_the_rest():
    profile = profile_of(
        kineto_of(
            [
                kernel("gemm", 0, 100),
                kernel("other_stream", 50, 70),
                kernel("ncclKernel_AllReduce_RING", 90, 110),
                event("gpu_memcpy", "Memcpy HtoD", 180, 50, device=0),
                event("gpu_memset", "Memset", 300, 10, device=0),
            ]
        )
    )
    assert microseconds(profile.span) == [130, 80, 30, 70]
    assert [(op.name[:4], round(op.total_s * 1e6), round(op.step_s * 1e6)) for op in profile.ops] == [
        ("nccl", 110, 80),
        ("gemm", 100, 50),
        ("othe", 70, 70),
        ("Memc", 50, 30),
        ("Mems", 10, 10),
    ]


def test_a_trace_with_no_marks_has_no_step_time():
    profile = profile_of(kineto_of([kernel("gemm", 0, 100)]))
    assert (profile.steps, profile.step_time_s, "marks no steps" in profile.warnings[0]) == (0, None, True)


def test_a_step_ends_when_the_device_has_done_what_the_host_launched_in_it():
    events = [
        each for n in range(4) for each in (mark(n, 10 * n, 10), launch(10 * n + 1, n), kernel("gemm", 500 * n, 500, n))
    ]
    profile = profile_of(kineto_of(events))
    assert (profile.steps, profile.step_time_s) == (4, pytest.approx(500e-6))
    assert microseconds(profile.step) == [500, 0, 0, 0]


def test_kernels_launched_before_the_profiler_count_in_the_totals_and_in_no_step():
    events = [mark(1, 0, 400), kernel("gemm", 0, 100, 1), launch(5, 2), kernel("gemm", 100, 250, 2)]
    profile = profile_of(kineto_of(events))
    assert (microseconds(profile.span), microseconds(profile.step)) == ([350, 0, 0, 0], [250, 0, 0, 50])


def test_the_devices_copy_of_a_mark_and_a_last_mark_with_no_work_are_no_steps():
    events = [
        mark(1, 0, 100),
        mark(1, 20, 50, "gpu_user_annotation"),
        launch(1, 1),
        kernel("k", 20, 50, 1),
        mark(2, 100, 3),
    ]
    profile = profile_of(kineto_of(events))
    assert (profile.steps, profile.step_time_s) == (1, pytest.approx(100e-6))


def test_a_stalled_step_is_listed_and_is_not_typical():
    lengths = [100, 101, 900, 99, 100]
    starts = [sum(lengths[:n]) for n in range(5)]
    events = [each for n in range(5) for each in (mark(n, starts[n], lengths[n]), kernel("k", starts[n], 90))]
    (device,) = profile_of(kineto_of(events)).each_device
    assert [step.is_typical for step in device.each_step] == [True, True, False, True, True]
    assert microseconds(device.step) == [90, 0, 0, 10]


def test_idle_time_goes_to_the_loader_of_the_trainings_own_thread():
    events = json.loads(kineto(loading=300))["traceEvents"]
    events.append(event("user_annotation", "DataLoader prefetch", 0, 10_000, tid=2))
    events.append(event("user_annotation", "decode", 10, 100))
    (waited,) = profile_of(kineto_of(events)).idle_in
    assert (waited.category, waited.name[:9], waited.step_s) == ("data loader", "enumerate", pytest.approx(300e-6))


def test_the_categories_of_2021_read_alike():
    old = kineto().decode()
    for new, was in {"kernel": "Kernel", "cuda_runtime": "Runtime", "user_annotation": "Operator"}.items():
        old = old.replace(f'"cat": "{new}"', f'"cat": "{was}"')
    assert profile_of(old.encode()) == profile_of(kineto())


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: json.dumps(json.loads(data), sort_keys=True, separators=(",", ":")).encode(),
        lambda data: json.dumps(dict(reversed(json.loads(data).items()))).encode(),
        lambda data: data.replace(b'"args": {}', b'"args": {"a": "\xff\t", "b": 18446744073709551615, "c": NaN}'),
    ],
)
def test_a_trace_reads_alike_however_it_is_saved(save):
    assert profile_of(save(kineto())) == profile_of(kineto())


def test_values_that_cross_the_readers_chunks_are_whole(monkeypatch):
    whole = profile_of(kineto())
    for size in (1, 7, 64):
        monkeypatch.setattr("bench_core.profiles.json_stream._CHUNK_CHARS", size)
        assert profile_of(kineto().replace(b'"schemaVersion": 1', b'"schemaVersion": 1.25e+10')) == whole


def test_the_rank_that_waits_least_is_the_one_that_the_others_wait_for():
    late = with_length("matmul", 750, with_length("nccl", 50))
    profile = profile_of(kineto(rank=0), kineto(late, rank=1), kineto(rank=2))
    assert (profile.devices, profile.straggler.device, profile.straggler.part) == (3, "rank 1", "compute")
    assert profile.straggler.wait_s == pytest.approx(150e-6)
    assert profile_of(kineto(rank=0), kineto(rank=1)).straggler is None


def test_two_captures_of_one_rank_are_one_device():
    profile = profile_of(kineto(), kineto(with_length("nccl", 400), first_step=20))
    assert (profile.devices, profile.steps, profile.straggler, microseconds(profile.step)) == (
        1,
        8,
        None,
        [700, 300, 0, 100],
    )


def test_a_gpu_that_the_process_only_touched_does_not_dilute_the_means():
    profile = profile_of(kineto_of([kernel("gemm", 0, 1000, device=3), kernel("fill", 0, 1, device=0)]))
    assert (profile.devices, microseconds(profile.span)) == (1, [1000, 0, 0, 0])


def test_a_kernel_with_an_impossible_time_is_left_out_with_a_warning():
    broken = [kernel("k", 0, 10) | {"ts": 0}, kernel("k", 5, -3), kernel("k", 5, "soon")]
    profile = profile_of(kineto_of([*broken, *(kernel("k", 20 * n, 10) for n in range(5))]))
    assert (microseconds(profile.span), len(profile.warnings)) == ([50, 0, 0, 40], 3)


def test_a_trace_of_several_days_loses_no_kernel():
    profile = profile_of(kineto_of(kernel("k", 3600e6 * hour, 10) for hour in range(100)))
    assert (profile.ops[0].count, len(profile.warnings)) == (100, 1)


def test_a_kernel_has_the_operator_that_launched_it_and_the_collective_that_its_launch_names():
    events = [
        kernel("nvjet_tst", 0, 10, **{"External id": 5}),
        event("cpu_op", "aten::mm", 0, 5, **{"External id": 5}),
        kernel("ncclDevKernel_Generic", 10, 5, **{"Collective name": "_reduce_scatter_base"}),
    ]
    assert [(op.category, op.source) for op in profile_of(kineto_of(events)).ops] == [
        ("matmul", "aten::mm"),
        ("reduce-scatter", None),
    ]


OPERATORS = [mark(1, 0, 200), event("cpu_op", "aten::linear", 0, 100), event("cpu_op", "aten::addmm", 10, 80)]


def test_with_no_accelerator_the_operators_are_the_work_and_nested_ones_count_once():
    profile = profile_of(kineto_of(OPERATORS))
    assert (profile.platform, microseconds(profile.step)) == ("cpu", [100, 0, 0, 100])
    assert {op.name: round(op.total_s * 1e6) for op in profile.ops} == {"aten::addmm": 80, "aten::linear": 20}


def test_a_gpus_trace_with_no_kernel_is_not_taken_for_a_cpus():
    with pytest.raises(BadInput, match=r"ProfilerActivity\.CUDA"):
        profile_of(kineto_of(OPERATORS, deviceProperties=[{"id": 0}]))
