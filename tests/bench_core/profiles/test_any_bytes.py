"""Seeded property tests: any bytes give a profile that adds up and can be stored, or a message that names the file."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench_core.errors import BadInput
from bench_core.profiles.difference import difference
from bench_core.profiles.kept import KeptProfiles
from bench_core.profiles.sentences import extent_of, shares_of
from tests.traces import event, hlo, kineto, kineto_of, microseconds, profile_of, tpu_steps, xplane

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error")]

OP = {"hlo_op": "dot", "hlo_module": "jit_f", "program_id": 1, "run_id": 2, "_p": 3, "correlation_id": 4}
HOST = {"python": [("train", 0, 9, {"step_num": 1}), ("next_batch", 0, 1), ("launch", 1, 1, {"correlation_id": 4})]}
CPU_OP = {name: value for name, value in OP.items() if name != "correlation_id"}
OWN_CLOCK = {"device_offset_ps": 10**7, "device_duration_ps": 10**6}
SEEDS = [
    kineto(steps=2),
    gzip.compress(kineto(steps=2), mtime=0),
    tpu_steps([(hlo("fusion.1", "loop fusion", "a/b"), 5), (hlo("all-reduce", "all-reduce"), 2)], steps=2),
    xplane(
        {"/device:TPU:0": {"Steps": [("0", 0, 9)], "XLA Ops": [("a", 1, 5, OWN_CLOCK), ("b", 2, 1)]}, "/host:CPU": HOST}
    ),
    xplane({"/device:GPU:0": {"Stream #1": [("kernel", 2, 5, OP)]}, "/host:CPU": HOST}),
    xplane({"/host:CPU": HOST | {"pool": [("dot", 2, 5, CPU_OP), ("end: dot", 80, 0, {"_c": 3})]}}),
]
PIECES = st.binary(max_size=12) | st.sampled_from(
    [
        b"\xff" * 9 + b"\x01",
        b"\xff" * 8 + b"\x7f",
        b"\x00",
        b"NaN",
        b"-1e308",
        b"1e999",
        b"9" * 5000,
        b"[" * 5000,
        b"null",
    ]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from(["", "\ud800", "ProfilerStep#1", "kernel"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rank", "device"]), inner),
    max_leaves=3,
)


def survives(data):
    try:
        profile = profile_of(data)
    except BadInput as error:
        assert str(error).startswith("host0.xplane.pb ")  # noqa: PT017
        return
    kept = KeptProfiles({"main": profile})
    assert KeptProfiles.from_json(kept.to_json(), "stored") == kept
    assert min(*vars(profile.span).values(), *vars(profile.step).values()) >= 0
    assert difference([profile], [profile]).cause is None
    f"{extent_of(profile)} {shares_of(profile.step)} {profile.ops[0].name} {profile.each_device[0].name}".encode()


@given(st.binary(max_size=200), st.sampled_from([b"", b"\n\x20\x12", b'{"traceEvents":[', b"\x1f\x8b"]))
def test_any_bytes(data, start):
    survives(start + data)


@settings(max_examples=1500)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.floats(0, 1), PIECES, st.booleans()), min_size=1, max_size=3))
def test_any_damage_to_a_trace(data, edits):
    for where, piece, overwrites in edits:
        at = int(where * len(data))
        data = data[:at] + piece + data[at + len(piece) * overwrites :]
    survives(data)


@pytest.mark.parametrize("seed", SEEDS[2:], ids=["tpu", "own clock", "gpu", "cpu"])
def test_each_byte_of_an_xplane_set_to_an_extreme(seed):
    for at in range(len(seed)):
        for byte in (0, 0x7F, 0xFF):
            survives(seed[:at] + bytes([byte]) + seed[at + 1 :])


@settings(max_examples=600)
@given(
    st.integers(0, 15), st.sampled_from(["name", "cat", "ts", "dur", "tid", "args", "correlation", "device"]), VALUES
)
def test_any_value_in_an_event(place, key, value):
    events = json.loads(kineto(steps=2))["traceEvents"]
    (events[place]["args"] if key in ("correlation", "device") else events[place])[key] = value
    survives(kineto_of(events, distributedInfo=value))


TIMES = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 10**7)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(TIMES, TIMES, TIMES), min_size=1, max_size=6),
    st.sampled_from(["XLA Ops", "Steps", "XLA Modules"]),
)
def test_any_times_in_an_xplane(times, line):
    events = [("a", start / 2e6, length / 2e6, OWN_CLOCK | {"device_offset_ps": own}) for start, length, own in times]
    survives(xplane({"/device:TPU:0": {"XLA Ops": [("b", 1, 2)]} | {line: events}, "/host:CPU": HOST}))


@given(
    st.lists(st.tuples(st.sampled_from(["gemm", "nccl", "Memcpy"]), st.integers(0, 40), st.integers(1, 15)), min_size=1)
)
def test_the_split_is_what_counting_each_microsecond_gives(kernels):
    profile = profile_of(kineto_of(event("kernel", *each, device=0) for each in kernels))
    span = range(min(start for _, start, _ in kernels), max(start + length for _, start, length in kernels))
    running = [{name for name, start, length in kernels if start <= moment < start + length} for moment in span]
    owners = [next((name for name in ("gemm", "nccl", "Memcpy") if name in names), None) for names in running]
    assert microseconds(profile.span) == [owners.count(name) for name in ("gemm", "nccl", "Memcpy", None)]


@pytest.mark.parametrize("seed", SEEDS[:4], ids=["json", "gzip", "one plane", "two planes"])
def test_a_cut_trace_is_refused_as_that(seed):
    for size in (40, len(seed) // 3, len(seed) - 9, len(seed) - 1):
        with pytest.raises(BadInput, match="is cut short"):
            profile_of(seed[:size])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\nstep 1 took 2 s\n", "is no profile"),
        (b"\x89PNG\r\n", "is no profile"),
        (bytes(100_000), "is no profile"),
        (b'{"step": 1}\n{"step": 2}', "no kernel or operator"),
        (b'{"traceEvents": [{"ph": "X", "name": "dot", "ts": 1, "dur": 2}]}', r"give the \.xplane\.pb"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b'{"traceEvents": [{"a": oops}' + b" " * 20, "invalid at character 24"),
        (b'{"traceEvents": ' + b"[" * 200_000, "nested too deeply"),
        (xplane({"/host:CPU": HOST}), "no op on any device"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_empty_or_foreign_file_is_named_with_the_cause(data, words):
    with pytest.raises(BadInput, match=f"host0.xplane.pb .*{words}"):
        profile_of(data)


@pytest.mark.parametrize(
    "data", [kineto(), gzip.compress(kineto()), gzip.compress(SEEDS[2])], ids=["plain", "json", "xplane"]
)
def test_a_file_past_the_limit_is_refused(monkeypatch, data):
    monkeypatch.setattr("bench_core.profiles.json_stream._CHUNK_CHARS", 100)
    monkeypatch.setattr(
        "bench_core.profiles.timeline.MAX_BYTES", len(gzip.decompress(data) if data[0] == 31 else data) - 150
    )
    with pytest.raises(BadInput, match="is larger than"):
        profile_of(data)
