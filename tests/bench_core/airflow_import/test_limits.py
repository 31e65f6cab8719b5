"""An export is refused at its limit: what lies beyond is never parsed."""

import json

import pytest

from bench_core.airflow_import import exports
from bench_core.errors import BadInput
from bench_core.logs import cloud_logging
from tests.log_samples import read

HEADER = "run_id,model_id\n"
OBJECT = '{"run_id": "r"}'


def records(tmp_path, text):
    path = tmp_path / "export"
    path.write_text(text)
    return exports.read_export(path)


@pytest.mark.parametrize(
    "text",
    [HEADER + "r,m\n" * 500_001 + '"never closed', "[" + f"{OBJECT}," * 500_001 + "?", f"{OBJECT}\n" * 500_001 + "?"],
    ids=["csv", "array", "lines"],
)
def test_too_many_rows_are_refused_before_the_fault_that_follows_them(tmp_path, text):
    with pytest.raises(BadInput, match="more than 500,000 rows"):
        records(tmp_path, text)


@pytest.mark.parametrize(
    "text", [HEADER + "r,m\n\n" * 3, f"[{OBJECT}, {OBJECT}] [] [{OBJECT}]", f"{OBJECT}\n" * 3], ids=range(3)
)
def test_as_many_rows_as_the_limit_are_read(tmp_path, monkeypatch, text):
    monkeypatch.setattr(exports, "MAX_ROWS", 3)
    assert len(records(tmp_path, text)) == 3


def test_empty_rows_do_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "MAX_ROWS", 1)
    (record,) = records(tmp_path, HEADER + ",\r\n\n" * 10 + "r,m,,\n" + ",\n" * 5_000_000)
    assert record.place.endswith("export:22")
    assert record.values == {"run_id": "r", "model_id": "m"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "r,m" + "," * 51_000_000, "more than 50,000,000 values"),
        (HEADER + "\n" * 5_000_000 + "r,m", "more than 50,000,000 values"),
        (HEADER.rstrip() + "," * 5_000_000, "export:1: An export may have 16,384 columns"),
        ('{"run_id": [' + "0," * 5_000_000 + "0]}", "export:1: this record is longer than 4 MiB"),
        ("run_id," + ",".join(f"c{n}" for n in range(16_384)), "may have 16,384 columns"),
        (json.dumps({f"c{n}": 0 for n in range(16_385)}), "may have 16,384 columns"),
    ],
    ids=range(6),
)
def test_a_row_that_is_too_large_is_refused(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        records(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        '{"textPayload": "a"}\n' * 4,
        '{"textPayload": "a"}' + "{}" * 3,
        '{"textPayload": "a\\nb\\nc\\nd"}',
        "textPayload,timestamp\n" + "a,\n" * 4,
    ],
    ids=range(4),
)
def test_a_cloud_logging_export_is_limited_in_lines(monkeypatch, text):
    monkeypatch.setattr(cloud_logging, "MAX_LINES", 3)
    with pytest.raises(BadInput, match="limited to 3 lines"):
        read(text)
