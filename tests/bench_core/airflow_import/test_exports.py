"""An export of run_summary, as people save it. The rows are made up, with the old DAGs' placeholders."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys

import pytest

from bench_core.airflow_import.exports import read_export
from bench_core.airflow_import.runs import imported_runs, result_of
from bench_core.errors import BadInput
from tests.projects import FIXTURES

CLEAN = (FIXTURES / "run_summary.csv").read_text()
STAMP = r"(\d{4})-(\d\d)-(\d\d) (\d\d:\d\d):00 UTC"


def read(tmp_path, content, **options):
    (path := tmp_path / "export").write_bytes(content if isinstance(content, bytes) else content.encode())
    return imported_runs(read_export(path), **options)


def saved(delimiter=",", cell=lambda text: text):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([map(cell, row) for row in csv.reader(io.StringIO(CLEAN))])
    return out.getvalue()


def german(text):
    text = {"1280": "1.280", "1290555.5": "1.290.555,5", "true": "WAHR", "false": "FALSCH"}.get(text) or re.sub(
        r"^(\d+)\.(\d+)$", r"\1,\2", text
    )
    return re.sub(STAMP, r"\3.\2.\1 \4", text)


ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
SAME = {
    "German Excel": ("\ufeffRuns of 2025;;\r\n\r\n" + saved(";", german) + ";;;\r\n").encode(),
    "Windows-1252": ("sep=;\n" + saved(";")).encode("cp1252"),
    "Unicode text": saved("\t").encode("utf-16"),
    "American dates": re.sub(STAMP, r"\2/\3/\1 \4", CLEAN),
    "British dates": re.sub(STAMP, r"\3/\2/\1 \4", CLEAN),
    "dates in words": CLEAN.replace("2025-03-14 14:30:00 UTC", '"Mar 14, 2025, 2:30:00 PM"'),
    "another zone": CLEAN.replace("2025-03-07 02:41:00 UTC", "2025-03-06T18:41:00-08:00"),
    "a zone after GMT": CLEAN.replace("2025-03-07 02:41:00 UTC", "2025-03-07 04:41 GMT+2"),
    "a day number": CLEAN.replace("2025-03-14 14:30:00 UTC", "45730.6041666667"),
    "epoch seconds": CLEAN.replace("2025-03-14 14:30:00 UTC", "1.7419626E9"),
    "percent and thousands": CLEAN.replace("0.499", "49.9%").replace("1280", '"1,280"'),
    "headings": CLEAN.replace("run_id", "Run ID ").replace("metrics_mfu", "METRICS_MFU"),
    "two exports joined": CLEAN + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON": json.dumps(ROWS, indent=1),
    "JSON lines": "\n".join(json.dumps(row | {"workload_gbs": int(row["workload_gbs"])}) for row in ROWS),
}


def test_placeholders_become_nulls_and_true_values_stay(tmp_path):
    runs = read(tmp_path, CLEAN)
    names = ("night", "metrics_mfu", "metrics_tokens_per_second", "metrics_e2e_time", "hardware_topology")
    assert [[run[name] for name in names] for run in runs] == [
        ["2025-03-07", 0.499, None, 103.11, None],
        ["2025-03-14", 0.4231, None, None, None],
        ["2025-04-02", None, 1290555.5, None, None],
    ]
    result = result_of(runs[0])
    assert (result["cell"], result["step_time_mean_s"]) == ("mixtral-8x7b/a3ultra-256/imported/jax_maxtext", 3.437)
    assert "4096" in result["warnings"][-1]
    assert result_of(runs[1] | {"metrics_mfu": 37.0})["mfu"] is None


@pytest.mark.parametrize("name", SAME)
def test_it_reads_the_same_however_it_was_saved(tmp_path, name):
    assert read(tmp_path, SAME[name]) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN[:-40], "export:4: this row has 13 values for 17 columns"),
        (CLEAN.replace("3.25", "3,25"), "export:3: this row has 18 values"),
        (CLEAN.replace("3.437", "3,437"), "export:2: this row has 18 values"),
        ("Title\n" + CLEAN.replace(", weekly", "\nweekly") + "\nTotal,3\n", "export:8: this row has 2 values"),
        (CLEAN.replace("Café", '"Café'), "export:4: a quote opens here and never closes"),
        (CLEAN.replace("3.25", "3.\x0025"), r"export:3: metrics_step_time: '3.\x0025' is not a number"),
        (CLEAN.replace("3.25", '"3,25"'), "export:3: metrics_step_time: '3,25' is not a number"),
        (CLEAN.replace("1280", "12.5"), "workload_gbs: '12.5' is not a whole number"),
        (CLEAN.replace("2025-03-14 14:30:00 UTC", "30:00.0"), "update_timestamp: '30:00.0' is not a"),
        (CLEAN.replace("2025-03-14 14:30:00 UTC", "14-Mar"), "not a whole date"),
        (CLEAN.replace("2025-03-14 14:30:00 UTC", ""), "Give --night"),
        (CLEAN.replace("2025-03-07", "07/03/2025"), "Give --dates"),
        (CLEAN.replace("2025-03-07", "25-03-07"), "could start or end with its year"),
        (CLEAN.replace("run-2", "run-1"), "has the same run_id"),
        (CLEAN.replace("model_id", "model"), "it has no model_id"),
        (CLEAN.replace("workload_gbs", "metrics_mfu"), "metrics_mfu is there twice"),
        (CLEAN.splitlines()[0], "holds no rows"),
        ("uuid,job_name\n1,2\n", "no export of run_summary"),
        (b"PK\3\4", "workbook"),
        (json.dumps(ROWS)[:-9], "not JSON"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, content, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        read(tmp_path, content)


def test_what_the_file_leaves_open_is_asked_for(tmp_path):
    text = "run_id;model_id;hardware_id;result_success;metrics_step_time;end_time\nr;m;h;1;3,437;01/02/2025\n"
    with pytest.raises(BadInput, match="--decimal"):
        read(tmp_path, text)
    (run,) = read(tmp_path, text, decimal=",", day_first=True)
    assert (run["metrics_step_time"], run["night"]) == (3.437, "2025-02-01")


def test_text_that_pandas_would_convert_stays_as_written(tmp_path):
    runs = read(tmp_path, CLEAN.replace("run-1", "007").replace("run-2", "NA").replace("run-3", "1e3"))
    assert [run["run_id"] for run in runs] == ["007", "NA", "1e3"]


def test_pandas_is_imported_only_to_read_an_export():
    script = "import sys, bench_core.airflow_import.runs; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
