"""The peak memory is the most that any line states, wherever that line is."""

import pytest

from bench_core.logs.merging import with_metrics
from tests.bench_core.logs import test_bars_in_bulk, test_deepspeed
from tests.bench_core.logs.both_ways import read_both_ways
from tests.bench_core.logs.test_huggingface import START_UP, frame
from tests.log_samples import json_steps, megatron_steps, read, row

GIB = 2**30
RESERVED = "[Rank 0] (after 1 iterations) memory (MB) | allocated: 9.0 | max reserved: 30720.0\n"


def record(step):
    values = {"loss": 3 - step / 100, "grad_norm": 1.0, "memory(GiB)": 30.0 if step == 7 else 10.0, "epoch": 0.01}
    return f"{values}\n"


@pytest.mark.parametrize(
    "files",
    [
        [frame(0) + "".join(f"{frame(n)}\r{record(n)}{frame(n)}" for n in range(1, 21))],
        ["".join(map(frame, range(21))), "".join(map(record, range(1, 21)))],
        [START_UP + "".join(map(frame, range(21))) + "\n" + "".join(map(record, range(1, 21)))],
    ],
    ids=["under the bar", "in another file", "buffered"],
)
def test_the_trainers_records_state_it_beside_a_bar(files):
    assert row(*files).peak_memory_bytes == 30 * GIB


def test_one_hosts_record_states_it_among_repeats_in_bulk():
    text = test_bars_in_bulk.log_of(test_bars_in_bulk.once("'epoch'", "'memory(GiB)': 30.5, 'epoch'"))
    text = text.replace("05, 'epoch'", "05, 'memory(GiB)': 10.5, 'epoch'")
    assert read_both_ways(text).trainings[0].memory_bytes == 30.5 * GIB


@pytest.mark.parametrize("printed", [RESERVED, megatron_steps() + RESERVED, RESERVED + megatron_steps()])
def test_what_was_printed_stands_beside_a_metrics_file(printed):
    assert with_metrics(read(printed), read(json_steps())).trainings[0].memory_bytes == 30 * GIB


def test_a_library_states_it_beside_a_trainer():
    assert row(megatron_steps() + test_deepspeed.TIMER).peak_memory_bytes == 8.5 * GIB
    assert row(test_deepspeed.TIMER + megatron_steps()).peak_memory_bytes == 8.5 * GIB
