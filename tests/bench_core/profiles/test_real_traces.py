"""Other people's real traces, against the answers of xprof, TraceLens and PyTorch's own tool."""

import json

import pytest

from bench_core.profiles.difference import difference
from bench_core.profiles.reader import read_profile

TRACES = [
    "a100-ddp-rank0.json.gz",
    "amd-gfx950-jax-attention.xplane.pb",
    "h100-qwen-forward.json.gz",
    "recsys-rank0.json.gz",
    "recsys-rank1.json.gz",
    "tpu-v6e-4.xplane.pb",
    "v100-resnet50-0-workers.json.gz",
    "v100-resnet50-4-workers.json.gz",
]
PARTS_OF = {
    "compute": ["compute"],
    "compute_and_copies": ["compute", "copies"],
    "exposed_communication": ["communication"],
    "exposed_memcpy": ["copies"],
    "memcpy_and_memset": ["copies"],
    "idle": ["idle"],
}


def read(reference, *names):
    return read_profile([reference / "profiles" / name for name in names])


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_agrees_with_the_reference_tools(reference, name):
    manifest = json.loads((reference / "profiles/manifest.json").read_text())
    answers = next(each["answers"] for each in manifest["traces"] if each["file"] == name)
    profile = read(reference, name)
    theirs = answers.get("split_us") or answers["mean_step_split_us"]
    whole = theirs.get("span") or answers["step_us"]["mean"]
    for key in PARTS_OF.keys() & theirs.keys():
        ours = sum(map(profile.span.of, PARTS_OF[key])) / profile.span_s
        assert ours == pytest.approx(theirs[key] / whole, abs=0.001 if "span" in theirs else 0.05), key
    largest = answers["top5"]["ops"] if "ops" in answers["top5"] else answers["top5"]
    assert [(op.name, op.count) for op in profile.ops[:5]] == [(op["name"], op["count"]) for op in largest]
    assert [1e6 * op.total_s for op in profile.ops[:5]] == pytest.approx([op["total_us"] for op in largest], rel=1e-3)
    step_us = answers["step_us"]
    assert profile.step_time_s == (step_us and pytest.approx(step_us["median"] / 1e6, rel=1e-3))
    categories = {each.name: 1e6 * each.total_s for each in profile.categories}
    for category, total_us in answers.get("self_time_by_category_us", {}).items():
        assert categories[category] == pytest.approx(total_us, rel=0.01)


def test_the_resnet_pair_differs_by_idle_time_in_the_data_loader_and_not_by_the_kernel_that_grew(reference):
    good, slow = read(reference, TRACES[7]), read(reference, TRACES[6])
    found = difference([good], [slow])
    assert (found.cause, [each.category for each in found.changes]) == ("idle", ["data loader"])
    assert found.summary.startswith("Idle time in the data loader grew by 58.9 ms a step")
    assert slow.idle_in[0].step_s == pytest.approx(0.0592618, rel=1e-3)  # as PyTorch's tool has it
    assert difference([slow], [good]).cause is None


def test_a_step_of_the_h100_leaves_out_what_was_launched_before_it(reference):
    assert read(reference, TRACES[2]).step.compute_s == pytest.approx(0.0319031, rel=1e-3)  # as TraceLens's report


def test_of_two_ranks_one_is_waited_for_and_neither_is_slower(reference):
    assert read(reference, *TRACES[3:5]).straggler.device == "rank 1"
    assert difference([read(reference, TRACES[3])], [read(reference, TRACES[4])]).cause is None
