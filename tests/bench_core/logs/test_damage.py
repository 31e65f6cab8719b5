"""Damage never shortens a log in silence. A file that is only cut off at its end is not damaged."""

import gzip
import io

import pytest
import yaml

from bench_core.errors import BadInput
from bench_core.logs import files
from bench_core.logs.merging import with_metrics
from tests.bench_core.logs.test_arrival import CLEAN, FORMS, entries
from tests.bench_core.logs.test_huggingface import STATE, recorded
from tests.event_files import event_file
from tests.log_samples import TIMES, json_steps, maxtext_steps, read, row

PACKED = gzip.compress(CLEAN.encode())
EVENTS = event_file({"perf/step_time_seconds": TIMES})


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


@pytest.mark.parametrize("chunk_bytes", [100, files.CHUNK_BYTES])
def test_a_gzip_with_a_wrong_checksum_is_read_whole_and_told(monkeypatch, chunk_bytes):
    monkeypatch.setattr(files, "CHUNK_BYTES", chunk_bytes)
    text = CLEAN + maxtext_steps([2.0], start=8, loss="nan")
    found = row(flipped(gzip.compress(text.encode()), -6))
    assert found.steps == 9
    assert found.failure == "nan_loss"
    assert f"0 is damaged: its gzip fails after {len(text):,} bytes" in " ".join(found.warnings)


def test_damage_anywhere_in_a_gzip_is_told():
    for at in range(10, len(PACKED) - 40):
        assert "0 is damaged" in read(flipped(PACKED, at) + PACKED).left_out
    assert "0 is damaged" in read(PACKED + flipped(PACKED, 0)).left_out
    assert "2 files are damaged" in read(flipped(PACKED, -6), flipped(PACKED, -6)).left_out


@pytest.mark.parametrize("tail", [b"\r\n", b"exit 0\n"])
def test_a_few_bytes_after_a_whole_gzip_are_no_damage(tail):
    assert b"".join(files.unpacked(io.BytesIO(PACKED + tail), "log.gz")).decode() == CLEAN


@pytest.mark.parametrize("end", ["", ",,"])
def test_a_csvs_rows_may_lack_an_empty_last_value_or_have_more(end):
    rows = (f'2026-03-01T00:00:0{n}Z,"{line}"{end}\n' for n, line in enumerate(maxtext_steps([2.0] * 9).splitlines()))
    log = read("timestamp,textPayload,trace\n" + "".join(rows))
    assert (len(log.trainings[0].steps), log.left_out) == (9, None)


def test_a_word_that_starts_like_inf_is_no_loss():
    torn = maxtext_steps([2.0], start=8, loss="info: saving")
    assert row(CLEAN + torn).failure is None


def test_a_damaged_gzip_is_not_copied():
    with pytest.raises(BadInput, match=r"log\.gz is damaged"):
        list(files.unpacked(io.BytesIO(flipped(PACKED, -6)), "log.gz"))


@pytest.mark.parametrize("data", [PACKED, EVENTS], ids=["gzip", "events"])
def test_a_binary_file_that_is_cut_short_or_ends_in_zeros_is_not_damaged(data):
    for end in range(len(data) // 2, len(data)):
        assert read(data[:end]).left_out is None
    padded = read(data + bytes(512))
    assert padded.left_out is None
    assert len(padded.trainings[0].steps) == 8


@pytest.mark.parametrize("form", ["cloud logging json", "cloud logging yaml", "cloud logging csv"])
def test_nor_is_an_export_that_is_cut_short(form):
    for lost in range(1, 150):
        log = read(FORMS[form][:-lost])
        assert log.left_out is None
        assert len(log.trainings[0].steps) == 8


def test_damage_anywhere_in_an_event_file_is_told():
    for at in range(len(EVENTS) // 2, len(EVENTS)):
        log = read(flipped(EVENTS, at))
        assert len(log.trainings[0].steps) == 8 or "0 is damaged" in log.left_out


@pytest.mark.parametrize(("loss", "failure"), [("8.995", None), ("nan", "nan_loss")])
def test_a_damaged_entry_of_a_yaml_export_costs_no_other(loss, failure):
    text = yaml.safe_dump_all(entries(), explicit_start=True, width=1000).replace("8.995'", f"{loss}' x: [")
    found = row(text)
    assert found.steps == 7
    assert found.failure == failure
    assert "A line was left out that is not valid YAML" in " ".join(found.warnings)


def test_a_lost_quote_in_a_csv_export_is_told():
    log = read(FORMS["cloud logging csv"].replace('8.995"', "8.995"))
    assert "does not fit the CSV's columns" in log.left_out


def test_a_damaged_record_of_the_trainers_files_is_told():
    assert read(recorded("full", STATE)).left_out is None
    assert "not valid JSON" in read(recorded("full", STATE).replace(b'"step": 7', b'"step" 7')).left_out
    assert "not valid JSON" in read('{"current_steps": 7, "total_steps" 9, "loss": 3.5}\n').left_out


def test_damage_is_told_of_both_the_output_and_the_metrics():
    log = with_metrics(read(flipped(PACKED, -6)), read(json_steps().replace("3.5}", "3.5,}", 1)))
    assert "0 is damaged" in log.left_out
    assert "not valid JSON" in log.left_out


def test_a_parsed_line_that_is_cut_short_gives_no_half_number():
    payloads = ({"step": n, "step_time_s": 2.25} for n in range(3))
    export = [{"insertId": "x", "jsonPayload": each, "timestamp": "2026-01-05T10:00:00Z"} for each in payloads]
    table = "jsonPayload.step,jsonPayload.step_time_s,timestamp\n0,2.25,2026\n1,2.25,2026\n2,2.25,2026\n"
    for text in (yaml.safe_dump_all(export, explicit_start=True), table):
        steps = read(text[: text.rindex("2.25") + 3]).trainings[0].steps
        assert [step.time_s for step in steps.values()] == [2.25, 2.25]
