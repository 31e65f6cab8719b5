"""Seeded property tests: no bytes make a reader crash or hang, or give a figure that JSON cannot hold."""

import gzip
import json
import re
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench_core.logs import failures, versions
from bench_core.logs.registry import PARSERS
from bench_core.mfu.explain import arithmetic
from tests import log_samples as samples
from tests.bench_core.logs.test_arrival import FORMS
from tests.bench_core.logs.test_formats import METRICS, arguments
from tests.bench_core.logs.test_huggingface import CONSOLE, STATE, recorded
from tests.event_files import event_file

pytestmark = pytest.mark.long

MARKERS = sorted({*failures.RULES, *versions.RULES, *(marker for each in PARSERS for marker in each.rules)})
SEEDS = [
    text if isinstance(text, bytes) else text.encode()
    for text in (
        samples.maxtext_config() + samples.maxtext_steps() + samples.TRACEBACK,
        METRICS,
        '{"config": {"layers": 2, "width": 8, "heads": 2, "mlp_dim": 8, "vocab": 9, "seq_len": 4}}\n'
        + samples.json_steps(),
        arguments(num_experts=4, moe_layer_freq=2) + samples.megatron_steps(),
        samples.nemo1_steps(),
        samples.nemo2_steps(),
        samples.dllogger(span=3),
        samples.torchtitan_steps(),
        event_file({"iteration-time": samples.TIMES, "batch-size": [8.0]}, {"seq_length": "8"}),
        *(FORMS[name] for name in ("cloud logging json", "cloud logging csv", "utf-16", "gzip", "kubectl")),
        *(recorded(run, name) for run in ("nan", "tokens") for name in (CONSOLE, STATE)),
    )
]
NUMBERS = [
    b"nan",
    b"-inf",
    b"0",
    b"-1",
    b"1e999",
    b"1e-320",
    b"9" * 5000,
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'"\\ud800"',
    "٣".encode(),
]
PIECES = st.one_of(
    st.binary(max_size=20), st.sampled_from([*NUMBERS, b"\n", b"\r", b"[pod/", b"[" * 3000]), st.sampled_from(MARKERS)
)


def survives(data):
    for declared in ({}, samples.LLAMA):
        for row in samples.rows(data, **declared):
            assert json.dumps(asdict(row), allow_nan=False)
            assert arithmetic(vars(row))
            assert row.step_time_s is None or row.step_time_s > 0


@given(
    st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b'[{"textPayload":', SEEDS[8][:40]]), st.binary(max_size=2000)
)
def test_random_bytes(start, rest):
    survives(start + rest)
    survives(gzip.compress(start + rest))


@settings(max_examples=600)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), PIECES), max_size=6))
def test_damaged_logs(seed, edits):
    for where, length, piece in edits:
        at = int(where * len(seed))
        seed = seed[:at] + piece + seed[at + length :]
    survives(seed)


@pytest.mark.parametrize("number", NUMBERS, ids=range(len(NUMBERS)))
@pytest.mark.parametrize("seed", SEEDS[:8] + SEEDS[-4:], ids=range(12))
def test_any_number_may_be_absurd(seed, number):
    for found in list(re.finditer(rb"\d[\d.]*", seed))[:60]:
        survives(seed[: found.start()] + number + seed[found.end() :])


@pytest.mark.parametrize("filler", [b"1", b" ", b"a", b".", b"1,", b"[", b'{"a":', b"\x1b[", b"\n", b"0:"])
def test_long_runs_of_one_character_do_not_hang_a_pattern(filler):
    run = filler * (100_000 // len(filler))
    survives(run + b"".join(run[:30_000] + marker + run[:30_000] + b"\n" for marker in MARKERS))
    survives(b"".join(marker * 2000 + b"\n" for marker in MARKERS))
