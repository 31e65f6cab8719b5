import json
import random
from dataclasses import replace
from itertools import accumulate

import pytest

from bench_core.profiles.difference import difference
from tests.traces import STEP, event, hlo, kineto, kineto_of, profile_of, tpu_steps, with_length

GOOD = profile_of(kineto())


def layer(number, source, length, shape="bf16[8,128]"):
    return hlo(f"fusion.{number}", "convolution fusion", source, shape), length


def tpu(*ops):
    return profile_of(tpu_steps(ops))


def test_it_names_the_part_then_the_category_then_the_op_with_their_shares():
    slow = profile_of(kineto(with_length("matmul", 630, with_length("nccl", 370))))
    found = difference([GOOD], [slow])
    assert (found.verdict, found.cause) == ("slower", "communication")
    assert found.summary.startswith("Exposed all-gather grew by 170 µs a step, 85% of the slowdown.")
    assert [(each.name, round(each.share, 2)) for each in found.category_changes] == [
        ("all-gather", 0.85),
        ("matmul", 0.15),
    ]
    assert [each.name[:6] for each in found.changes] == ["ncclDe", "matmul"]


def test_an_op_that_grew_while_its_part_did_not_is_no_cause():
    traded = with_length("matmul", 500, with_length("norm", 200))
    found = difference([GOOD], [profile_of(kineto(traded, loading=400))])
    assert (found.cause, [each.category for each in found.changes]) == ("idle", ["data loader"])


def test_communication_that_compute_hides_is_no_slowdown():
    def hidden(length):
        steps = [(event("user_annotation", f"ProfilerStep#{n}", 1000 * n, 1000), 1000 * n) for n in range(3)]
        work = [
            event("kernel", name, at, own, device=0)
            for _, at in steps
            for name, own in (("gemm", 1000), ("nccl", length))
        ]
        return profile_of(kineto_of([mark for mark, _ in steps] + work))

    found = difference([hidden(200)], [hidden(900)])
    assert (found.verdict, found.cause, found.changes) == ("same", None, [])


def test_a_gain_has_no_cause_and_says_what_shrank():
    found = difference([GOOD], [profile_of(kineto(with_length("matmul", 400)))])
    assert (found.verdict, found.cause, found.changes[0].name) == ("faster", None, "matmul")
    assert found.summary.startswith("Compute shrank by 200 µs a step, 100% of the gain.")


def test_renumbered_ops_are_matched_by_their_source_and_like_ones_count_as_one():
    before = tpu(layer(1, "mlp/dot", 100), layer(2, "attention/dot", 300), layer(3, "mlp/dot", 100))
    after = tpu(layer(2, "mlp/dot", 150), layer(3, "attention/dot", 300), layer(4, "mlp/dot", 160))
    found = difference([before], [after])
    (change,) = found.changes
    assert (change.source, change.ops, round(change.change_s * 1e6), found.came, found.went) == (
        "mlp/dot",
        2,
        110,
        [],
        [],
    )


def test_one_of_several_like_ops_is_named_if_it_alone_grew():
    before, after = (tpu(layer(1, None, 300), layer(2, None, length), layer(3, None, 100)) for length in (100, 200))
    assert [(each.name, each.ops) for each in difference([before], [after]).changes] == [("fusion.2", 1)]


def test_ops_that_only_swap_their_numbers_are_no_change():
    before = tpu(layer(1, None, 300), layer(2, None, 100), (hlo("sort.1", "sort"), 100))
    after = tpu(layer(1, None, 100), layer(2, None, 300), (hlo("sort.1", "sort"), 150))
    assert [each.name for each in difference([before], [after]).changes] == ["sort.1"]


def test_a_renamed_op_is_followed_and_others_come_and_go():
    sine, sines = (hlo(name, "loop fusion", "activation/sin") for name in ("wrapped_sine", "sine_sine_fusion"))
    before = tpu((sine, 100), (hlo("sort.1", "sort", "router/top_k", "s32[4]"), 20))
    after = tpu((sines, 400), (hlo("gather.9", "gather", "embed/take", "f32[9]"), 30))
    found = difference([before], [after])
    assert "300 µs in sine_sine_fusion (from activation/sin; was wrapped_sine)" in found.summary
    assert [[each.name for each in side] for side in (found.came, found.went)] == [["gather.9"], ["sort.1"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("triton_poi_fused_add_12", "triton_poi_fused_add_31"),
        ("void at::fill_it<4, float>(int)", "void at::fill_it<8, float, true>(int, long)"),
        ("ncclKernel_AllReduce_RING_LL_Sum_float", "ncclDevKernel_AllReduce_Sum_f32_TREE"),
        ("sm80_xmma_gemm_bf16", "nvjet_tst_128x256"),
    ],
)
def test_a_kernel_is_followed_through_a_librarys_renaming(old, new):
    before, after = (profile_of(kineto([("sort", 500), each])) for each in ((old, 100), (new, 200)))
    found = difference([before], [after])
    assert ([(each.name, each.was) for each in found.changes], found.came) == ([(new, old)], [])


def test_the_spread_of_good_runs_leaves_out_an_op_that_is_always_erratic():
    good = [profile_of(kineto(with_length("norm", length))) for length in (90, 130, 70, 120, 100, 80)]
    slow = profile_of(kineto(with_length("norm", 135, with_length("matmul", 800))))
    assert [each.name for each in difference(good, [slow]).changes] == ["matmul"]
    assert [each.name for each in difference(good[4:5], [slow]).changes] == ["matmul", "layer_norm_kernel"]
    assert difference(good, [profile_of(kineto(with_length("norm", 140)))]).cause is None


def test_unchanged_runs_of_a_noisy_gpu_have_no_cause():
    draw = random.Random(0)

    def run():
        pace = draw.gauss(1, 0.004)
        return profile_of(kineto([(name, length * pace * draw.gauss(1, 0.005)) for name, length in STEP]))

    assert [difference([run()], [run()]).cause for _ in range(40)] == [None] * 40


@pytest.mark.parametrize("length", [600, 620, 400])
def test_it_says_so_when_the_profiles_show_much_less_than_the_logs(length):
    found = difference([GOOD], [profile_of(kineto(with_length("matmul", length)))], logged_change=0.1)
    assert (found.verdict, found.cause, found.changes) == ("unexplained", None, [])
    assert found.summary.startswith("The profiles do not explain the slowdown of 10.0%")


def test_a_share_is_of_the_logged_slowdown_where_that_is_larger():
    found = difference([GOOD], [profile_of(kineto(with_length("matmul", 660)))], logged_change=0.1)
    assert "60 µs a step, 60% of the slowdown" in found.summary


def test_communication_that_grew_because_one_rank_is_late_names_that_rank():
    waiting, late = with_length("nccl", 500), with_length("matmul", 900)
    before = profile_of(*(kineto(rank=rank) for rank in range(4)))
    after = profile_of(*(kineto(late if rank == 2 else waiting, rank=rank) for rank in range(4)))
    assert "The others wait for rank 2, by 300 µs a step. It has more compute" in difference([before], [after]).summary


def paced(platform, *paces):
    profile = profile_of(kineto([(f"op_{name}", 200 * pace) for name, pace in zip("abcde", paces, strict=True)]))
    return replace(profile, platform=platform)


def test_ops_that_all_slowed_alike_point_to_the_machine_and_on_a_cpu_are_no_cause():
    busy = (1.9, 1.5, 1.8, 2.6, 1.2)
    found = {each: difference([paced(each, *[1] * 5)], [paced(each, *busy)]) for each in ("gpu", "cpu")}
    assert [(each.cause, "1.8 times as long" in each.summary) for each in found.values()] == [
        ("compute", True),
        (None, True),
    ]
    assert difference([paced("cpu", *[1] * 5)], [paced("cpu", *busy)], logged_change=0.5).cause == "compute"
    one = difference([paced("cpu", *[1] * 5)], [paced("cpu", 1.1, 1.2, 5, 1, 1.1)])
    assert (one.cause, one.pace, one.changes[0].name) == ("compute", None, "op_c")


def test_on_a_cpu_the_same_calls_of_one_large_op_must_slow_much_to_be_a_cause():
    before = paced("cpu", 20, 0.01, 0.01, 0.01, 0.01)
    assert [difference([before], [paced("cpu", each, *[0.01] * 4)]).cause for each in (28, 40)] == [None, "compute"]


def test_an_uncertain_logged_change_still_bounds_the_share():
    slow = profile_of(kineto(with_length("nccl", 300)))
    much_larger, none = (difference([GOOD], [slow], change, is_certain=False) for change in (0.4, 0.001))
    assert (much_larger.verdict, much_larger.cause) == ("unexplained", None)
    assert none.warnings == ["Those steps changed by +10.0%, and the logged ones by only +0.1%."]


def test_a_part_that_the_good_runs_hold_steady_shows_though_another_is_erratic():
    good = [profile_of(kineto(with_length("nccl", length))) for length in (200, 205, 400)]
    assert difference(good, [profile_of(kineto(with_length("matmul", 700)))]).cause == "compute"


def test_a_kernel_that_only_took_over_its_likes_work_is_not_named():
    before = profile_of(kineto([("gemm_a", 300), ("gemm_b", 300), ("elementwise", 100)]))
    after = profile_of(kineto([("gemm_a", 500), ("gemm_b", 50), ("elementwise", 250)]))
    assert [each.name for each in difference([before], [after]).changes] == ["elementwise"]


def test_missing_ranks_and_other_chips_are_warned_of():
    def trace(kernels, chip):
        header = {"distributedInfo": {"rank": 0, "world_size": 4}, "deviceProperties": [{"name": chip}]}
        return profile_of(json.dumps(json.loads(kineto(kernels)) | header).encode())

    assert difference([trace(STEP, "A100")], [trace(with_length("nccl", 300), "H100")]).warnings == [
        "They ran on other chips: A100 before, and H100 after.",
        "Only 1 of 4 ranks show, so that may be a wait for another.",
    ]


def overlapped(*kernels):
    """Each step runs its kernels side by side. A kernel is a name, a start and a length."""
    length = max(start + own for _, start, own in kernels)
    marks = [event("user_annotation", f"ProfilerStep#{n}", n * length, length) for n in range(3)]
    work = [event("kernel", name, n * length + at, own, device=0) for n in range(3) for name, at, own in kernels]
    return profile_of(kineto_of(marks + work))


@pytest.mark.parametrize("side", [600, 800])
def test_a_kernel_on_another_stream_is_not_named_for_having_started_first(side):
    found = difference(
        [overlapped(("gemm", 0, 1000), ("side", 1, 600))], [overlapped(("gemm", 1, 1100), ("side", 0, side))]
    )
    assert [each.name for each in found.changes] == ["gemm"]


def test_nor_for_having_ended_last_if_its_own_time_is_the_same():
    before = overlapped(("gemm_a", 0, 1000), ("gemm_b", 0, 999), ("sort", 1000, 100))
    after = overlapped(("gemm_a", 0, 1000), ("gemm_b", 2, 999), ("sort", 1001, 300))
    assert [each.name for each in difference([before], [after]).changes] == ["sort"]


def every(period, first, steps, adam=400):
    """The optimizer runs once in each `period` steps."""
    now, events = 0, []
    for n in range(first, first + steps):
        kernels = [("gemm", 0, 1000)] + [("adam", 1000, adam)] * (n % period == 0)
        length = sum(own for _, _, own in kernels)
        events.append(event("user_annotation", f"ProfilerStep#{n}", now, length))
        events += [event("kernel", name, now + at, own, device=0) for name, at, own in kernels]
        now += length
    return profile_of(kineto_of(events))


def test_an_optimizer_that_runs_every_few_steps_counts_by_whole_rounds():
    assert [difference([every(2, 1, steps)], [every(2, 2, steps)]).verdict for steps in (3, 5, 6)] == [
        "unknown",
        "same",
        "same",
    ]
    found = difference([every(4, 1, 8)], [every(4, 2, 9, adam=800)])
    assert (found.changes[0].name, round(found.changes[0].change_s * 1e6), found.warnings) == ("adam", 100, [])


def stalling(*waits):
    starts = list(accumulate((wait + 100 for wait in waits), initial=0))
    marks = [event("user_annotation", f"ProfilerStep#{n}", starts[n], 100 + wait) for n, wait in enumerate(waits)]
    return profile_of(kineto_of(marks + [event("kernel", "k", end - 100, 100, device=0) for end in starts[1:]]))


def test_stalls_that_the_typical_step_leaves_out_are_told_of():
    found = difference([stalling(*[0] * 9)], [stalling(*[0, 0, 200] * 3)])
    assert (found.verdict, "They add 75%, most of it idle time" in found.warnings[0]) == ("same", True)
    assert difference([stalling(*[0] * 4)], [stalling(0, 200, 0, 200)]).verdict == "unknown"


def unmarked(calls, length=100):
    return profile_of(kineto_of(event("kernel", "gemm", length * n, length, device=0) for n in range(calls)))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (GOOD, tpu(layer(1, None, 5000)), "GPU and TPU"),
        (GOOD, unmarked(50), "Only some"),
        (unmarked(3), unmarked(6), "other work"),
    ],
)
def test_profiles_that_cannot_be_compared_have_no_cause(before, after, reason):
    found = difference([before], [after])
    assert (found.verdict, found.cause, reason in found.summary) == ("unknown", None, True)


def test_traces_with_no_steps_are_compared_whole_if_they_made_the_same_calls():
    assert "300 µs in the whole trace" in difference([unmarked(3)], [unmarked(3, 200)]).summary
