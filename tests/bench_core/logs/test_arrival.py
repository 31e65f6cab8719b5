"""However a log arrives, it reads like the clean one."""

import csv
import gzip
import io
import json
from dataclasses import replace

import pytest
import yaml

from bench_core.errors import BadInput
from bench_core.logs import files, stream
from bench_core.logs.reader import LogReader
from tests import log_samples as samples
from tests.log_samples import LLAMA, maxtext_config, maxtext_steps, read, row

CLEAN = maxtext_config() + maxtext_steps()
LINES = CLEAN.splitlines()


def prefixed(prefix, text=CLEAN):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def entries(lines=LINES):
    labels = {"labels": {"pod_name": "w-0"}}
    stamped = [(f"2026-01-05T10:00:{n:02}Z", line) for n, line in enumerate(lines)]
    return [
        {"insertId": "x", "resource": labels, "textPayload": line, "timestamp": at} for at, line in reversed(stamped)
    ]


def as_csv():
    out = io.StringIO()
    csv.writer(out).writerows(
        [("insertId", "textPayload", "timestamp"), *(("x", e["textPayload"], e["timestamp"]) for e in entries())]
    )
    return out.getvalue()


FORMS = {
    "kubectl": prefixed("[pod/w-0-abcde/main] 2026-01-05T10:00:00.123456789Z "),
    "slurm": prefixed(" 12: "),
    "glog": prefixed("I0105 10:00:00.123456 1403 metric_logger.py:318] "),
    "colours": CLEAN.replace("completed", "\x1b[1;32mcompleted\x1b[0m").replace("seconds", "\x1b[36mseconds"),
    "progress bars": CLEAN.replace("completed", " 50%|█████     | 4/8 [00:01<00:01]\rcompleted"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "stray bytes": CLEAN.encode().replace(b"completed", b"\xff\x00\xfe completed"),
    "rotated": b"\0" * 200_000 + CLEAN.encode(),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:300].encode()) + gzip.compress(CLEAN[300:].encode()),
    "gzip cut short": gzip.compress(CLEAN.encode())[:-8],
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "a huge line": "x" * 5_000_000 + "\n" + CLEAN,
    "hosts interleaved": "".join(f"{host}: {line}\n" for line in LINES for host in range(4)),
    "hosts in turn": CLEAN * 3,
    "pods in turn": prefixed("[pod/a/main] ") + prefixed("[pod/b/main] "),
    "cloud logging json": json.dumps(entries(), indent=2),
    "cloud logging json lines": "".join(json.dumps(entry) + "\n" for entry in entries()),
    "cloud logging yaml": yaml.safe_dump_all(entries(), explicit_start=True),
    "cloud logging api": json.dumps({"entries": entries()}, indent=2),
    "ray": CLEAN.replace("\n", " [repeated 3x across cluster]\n"),
    "cloud logging csv": as_csv(),
    "docker": "".join(
        json.dumps({"log": f"{line}\n", "stream": "stdout", "time": "2026-01-05T10:00:00Z"}) + "\n" for line in LINES
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_reads_like_the_clean_log(form):
    assert replace(row(FORMS[form], **LLAMA), startup_s=None) == row(CLEAN, **LLAMA)


def test_cloud_logging_stores_a_json_line_parsed():
    export = [{"insertId": "x", "jsonPayload": json.loads(line)} for line in samples.json_steps().splitlines()]
    assert row(json.dumps(export, indent=1)).step_time_s == 2.0


@pytest.mark.parametrize("last_loss", [3.25, float("nan"), "NaN"])
def test_every_kind_of_export_gives_the_same_parsed_lines(last_loss):
    steps = [json.loads(line) for line in samples.json_steps().splitlines()]
    steps[-1]["loss"] = last_loss
    records = [{"config": {"global_batch": 32, "seq_len": 4096}}, *steps]
    export = [{"insertId": "x", "jsonPayload": record} for record in records]
    columns = ("config.global_batch", "config.seq_len", "step", "step_time_s", "loss")
    table = "insertId," + ",".join(f"jsonPayload.{column}" for column in columns) + "\nx,32,4096,,,\n"
    table += "".join(f"x,,,{step['step']},{step['step_time_s']},{step['loss']}\n" for step in steps)
    for text in (json.dumps(export), yaml.safe_dump_all(export, explicit_start=True), table):
        found = row(text)
        assert found.steps == 8
        assert found.tokens_per_s == 65536
        assert found.failure == (None if last_loss == 3.25 else "nan_loss")


@pytest.mark.parametrize(
    "text",
    [
        maxtext_steps(),
        samples.json_steps(),
        samples.megatron_steps(),
        samples.nemo2_steps(),
        samples.dllogger(),
        samples.torchtitan_steps(),
    ],
)
def test_a_last_line_cut_anywhere_gives_no_half_number(text):
    whole = read(text).trainings[0].steps
    for end in range(text.rindex("\n", 0, -1), len(text)):
        steps = read(text[:end]).trainings[0].steps
        assert len(steps) >= len(whole) - 1
        for number, step in steps.items():
            assert all(value in (None, true) for value, true in zip(step, whole[number], strict=True)), text[:end][-80:]


@pytest.mark.parametrize("size", [1, 7, 100])
def test_pieces_of_any_size_read_like_the_whole(size):
    text = (CLEAN + "Exception ignored in: <function close>\n" + samples.TRACEBACK).replace("\n", "\r\n").encode()
    reader = LogReader()
    for start in range(0, len(text), size):
        reader.feed("log", text[start : start + size])
    (training,) = reader.log().trainings
    assert (training.steps, training.warnings) == (read(CLEAN).trainings[0].steps, [])


def test_a_folder_is_one_run_and_its_other_files_are_passed_over(tmp_path):
    (tmp_path / "metrics").mkdir()
    (tmp_path / "metrics/0.txt").write_text(samples.json_steps([9.0, 2.0, 2.0]))
    (tmp_path / "metrics/1.txt.gz").write_bytes(gzip.compress(samples.json_steps([2.0, 2.0], start=3).encode()))
    (tmp_path / "weights.bin").write_bytes(bytes(range(256)) * 100 + samples.TRACEBACK.encode())
    (tmp_path / "notes.txt").write_text("nothing here\n")
    (training,) = files.read_logs([tmp_path]).trainings
    assert (sorted(training.steps), training.failure) == ([0, 1, 2, 3, 4], None)


@pytest.mark.parametrize(
    ("module", "limit", "content"),
    [
        (stream, "MAX_STEPS", CLEAN),
        (files, "MAX_BYTES", CLEAN),
        (stream, "MAX_TRAININGS", "".join(maxtext_config(run_name=c) + maxtext_steps() for c in "abcd")),
    ],
)
def test_limits_are_stated(monkeypatch, module, limit, content):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(BadInput, match="Give a part of it"):
        read(content)


def test_an_export_in_parts_and_a_log_upside_down():
    assert row(json.dumps(entries()[:15]), json.dumps(entries()[15:])).flops_per_sample == row(CLEAN).flops_per_sample
    assert "newest line comes first" in " ".join(row("\n".join(reversed(LINES)) + "\n").warnings)
