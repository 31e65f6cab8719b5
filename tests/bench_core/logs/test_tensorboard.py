"""Event files written by TensorBoard's own writer."""

import gzip

import pytest

from tests.event_files import event_file
from tests.log_samples import TIMES, maxtext_steps, row


@pytest.mark.parametrize("encoding", ["simple", "tensor", "packed"])
@pytest.mark.parametrize(
    ("time_tag", "loss_tag", "framework"),
    [
        ("perf/step_time_seconds", "learning/loss", "maxtext"),
        ("iteration-time", "lm loss", "megatron"),
        ("train_step_timing in s", "reduced_train_loss", "nemo"),
        ("time_metrics/end_to_end(s)", "loss_metrics/global_avg_loss", "torchtitan"),
    ],
)
def test_each_frameworks_tags(time_tag, loss_tag, framework, encoding):
    found = row(event_file({time_tag: TIMES, loss_tag: [4.5] * 8, "other": [1.0] * 20}, encoding=encoding))
    assert (found.framework, found.steps, found.step_time_s, found.last_loss) == (framework, 8, 2.0, 4.5)


def test_text_summaries_are_the_config():
    data = event_file(
        {"perf/step_time_seconds": TIMES}, {"max_target_length": "4096", "global_batch_size_to_train_on": "32"}
    )
    assert row(data).tokens_per_s == row(gzip.compress(data)).tokens_per_s == 65536


def test_a_record_cut_short_or_damaged_is_left_out():
    data = event_file({"perf/step_time_seconds": TIMES})
    assert row(data[:-3]).steps == 7
    damaged = bytearray(data)
    damaged[data.index(b"perf/step_time_seconds", len(data) // 2) + 24] ^= 0x40
    assert (row(bytes(damaged)).steps, row(bytes(damaged)).last_step) == (7, 7)


def test_it_is_one_training_with_the_output_of_its_run():
    assert row(event_file({"perf/step_time_seconds": [2.0004] * 8}), maxtext_steps()).step_time_s == pytest.approx(
        2.0004
    )
