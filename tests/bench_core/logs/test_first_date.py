import gzip
import json
from datetime import date

import pytest

from bench_core.logs.files import first_date
from tests.event_files import event_file
from tests.log_samples import dllogger, json_steps, maxtext_config, megatron_steps, torchtitan_steps

DAY = date(2026, 1, 5)
NO_STAMPS = maxtext_config(started="2020-02-02 10:00:00", image="maxtext:2020-02-02") + "end: 2020-02-02T10:00:00Z\n"
EXPORT = [{"textPayload": "x", "timestamp": f"2026-01-0{day}T10:00:00Z"} for day in (7, 6, 5)]


def dated(tmp_path, content):
    path = tmp_path / "log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return first_date(path)


@pytest.mark.parametrize(
    "content",
    [
        NO_STAMPS + megatron_steps(),
        torchtitan_steps().encode("utf-16"),
        gzip.compress(torchtitan_steps().encode()),
        "[pod/a/main] 2026-01-05T23:59:59.1Z starting\n[pod/a/main] 2026-01-06T00:00:00.1Z started\n",
        " 3: [NeMo I 2026-01-05 10:00:00 nemo_logging:393] starting\n",
        "\x1b[32m2026-01-05 10:00:00\x1b[0m | INFO | starting\n",
        "I20260105 10:00:00.123456 1403 train.cc:3] starting\n",
        "XPK Start: Mon Jan  5 10:00:00 UTC 2026\n",
        json.dumps(EXPORT, indent=2),
        '{"step": 0, "step_time_s": 2.0, "timestamp": "2026-01-05T10:00:00Z"}\n',
        '{"step": 0, "step_time_s": 2.0, "timestamp": 1767607200000}\n',
    ],
    ids=range(11),
)
def test_the_first_timestamp_gives_the_date(tmp_path, content):
    assert dated(tmp_path, content) == DAY


@pytest.mark.parametrize("content", [dllogger(), event_file({"loss": [1.0]})], ids=["dllogger", "events"])
def test_seconds_since_1970_give_the_date_in_utc(tmp_path, content):
    assert dated(tmp_path, content) == date(2023, 11, 14)


@pytest.mark.parametrize(
    "content",
    [
        "",
        NO_STAMPS,
        "I0105 10:00:00.123456 1403 pyconfig.py:3] Config param started: 2020-02-02 10:00:00\n",
        '{"config": {"timestamp": "2020-02-02 10:00:00"}}\n' + json_steps(),
        '{"step": 0, "timestamp": 12.5}\n',
        "2026-13-45 10:00:00 starting\n",
        bytes(range(256)) * 9,
    ],
    ids=range(7),
)
def test_no_other_date_stands_in(tmp_path, content):
    assert dated(tmp_path, content) is None
