"""Turn the records of a `run_summary` into imported runs, with nulls where the old system wrote placeholders."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench_core.airflow_import.columns import RUN_SUMMARY
from bench_core.airflow_import.exports import MAX_ROWS, Record
from bench_core.airflow_import.spellings import Spelling
from bench_core.errors import BadInput

IMAGE = "imported"

_REQUIRED = ("run_id", "model_id", "hardware_id", "result_success")
_TIMES = ("start_time", "end_time", "update_timestamp")
_FIGURES = ("metrics_step_time", "metrics_mfu", "metrics_e2e_time", "metrics_tflops_per_second")
_MOST_FAULTS = 10

ImportedRun = dict[str, Any]


def imported_runs(
    records: Sequence[Record], decimal: str | None = None, day_first: bool | None = None, night: str | None = None
) -> list[ImportedRun]:
    """Turn records into runs, or raise `BadInput` with the first faults. `night` is for rows that have no time."""
    if len(records) > MAX_ROWS:
        raise BadInput(f"There are more than {MAX_ROWS:,} rows. Import them in parts.")
    spelling = Spelling.of((RUN_SUMMARY.get(name, "text"), v) for each in records for name, v in each.values.items())
    spelling = replace(
        spelling, decimal=decimal or spelling.decimal, day_first=spelling.day_first if day_first is None else day_first
    )
    runs: dict[str, tuple[str, ImportedRun]] = {}
    faults = []
    for record in records:
        try:
            run = _run(record, spelling, night)
            place, first = runs.setdefault(run["run_id"], (record.place, run))
            if first != run:
                raise ValueError(f"{place} has the same run_id and other values. Keep one")
        except ValueError as error:
            faults.append(f"{record.place}: {error}.")
            if len(faults) == _MOST_FAULTS:
                break
    if faults:
        raise BadInput("\n".join([*faults, "Nothing was imported."]))
    return [run for _, run in runs.values()]


def result_of(run: ImportedRun) -> dict[str, Any]:
    """Make the result of an imported run that succeeded, with the fields that it can fill."""
    warnings = ["Imported from run_summary, with no log. Its step time is a mean, and its MFU is as recorded there."]
    mfu = run["metrics_mfu"]
    if mfu and mfu >= 1:
        warnings.append(f"Its recorded MFU, {mfu:g}, is not a fraction below 1, so it is left out.")
    recorded = tuple(
        run[name] for name in ("model_id", "hardware_id", "workload_sequence_length", "workload_optimizer")
    )
    if recorded == ("mixtral-8x7b", "a3ultra", 2048, "adam"):
        warnings.append(
            "The DAG recorded sequence 2048 and adam as constants. Its published recipe runs 4096 and adamw."
        )
    return {
        **{name: run[name] for name in ("run_id", "cell", "night")},
        **dict(zip(("model", "hardware", "image"), run["cell"].split("/"), strict=False)),
        "training": "main",
        "position": 1,
        "imported": True,
        "created_at": next(filter(None, (run[name] for name in _TIMES)), None),
        "cluster": run["cluster_name"],
        "image_ref": run["configs_container_version"],
        "mfu": mfu if mfu and mfu < 1 else None,
        "step_time_mean_s": run["metrics_step_time"],
        "steps": run["metrics_num_steps"],
        "chips": run["hardware_num_chips"],
        "global_batch": run["workload_gbs"],
        "seq_len": run["workload_sequence_length"],
        "precision": run["workload_precision"],
        "optimizer": run["workload_optimizer"],
        "tokens_per_s": run["metrics_tokens_per_second"],
        "reported_tflops_per_chip": run["metrics_tflops_per_second"],
        "peak_measured": False,
        "versions": {},
        "mismatches": [],
        "warnings": warnings,
    }


def _run(record: Record, spelling: Spelling, night: str | None) -> ImportedRun:
    run: ImportedRun = {}
    for name, kind in RUN_SUMMARY.items():
        try:
            run[name] = spelling.read(kind, record.values.get(name))
        except ValueError as error:
            raise ValueError(f"{name}: {str(record.values[name])[:60]!r} {error}") from None
    if missing := [name for name in _REQUIRED if run[name] is None]:
        raise ValueError(f"it has no {', '.join(missing)}. Every run needs {', '.join(_REQUIRED)}")
    if not (moment := next(filter(None, (run[name] for name in _TIMES)), night)):
        raise ValueError(f"it has none of {', '.join(_TIMES)}. Give --night for such rows")
    _drop_placeholders(run)
    hardware = "-".join(str(part) for part in (run["hardware_id"], run["hardware_num_chips"]) if part)
    parts = filter(None, (run["model_id"], hardware, IMAGE, run["software_id"]))
    others = {name: spelling.read("text", value) for name, value in record.values.items() if name not in RUN_SUMMARY}
    return run | {
        "cell": "/".join(re.sub(r"[/\s]+", "-", part) for part in parts),
        "night": moment[:10],
        "other_columns": {name: value for name, value in others.items() if value is not None},
    }


def _drop_placeholders(run: ImportedRun) -> None:
    for name in _FIGURES:
        if (run[name] or 0) <= 0:
            run[name] = None
    if (run["metrics_tokens_per_second"] or 0) <= 1:
        run["metrics_tokens_per_second"] = None
    if run["hardware_topology"] == "2X2" and run["hardware_num_chips"] != 4:
        run["hardware_topology"] = None
