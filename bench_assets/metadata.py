"""What each asset shows in Dagster. Text from a log or a suite goes only into plain values and code."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg
import yaml

from bench_assets.chart import split_chart, step_chart
from bench_core.attempts.attempt import Attempt
from bench_core.cell import Cell
from bench_core.mfu.explain import arithmetic
from bench_core.profiles.kept import KeptProfiles
from bench_core.profiles.model import PARTS
from bench_core.profiles.sentences import (
    category_name,
    extent_of,
    label_of,
    shares_of,
    short_name,
    short_source,
    waiting_for,
)
from bench_engine.records.derive import Derived
from resources.storage.attempts import Attempts

if TYPE_CHECKING:
    from bench_engine.monitoring.report import Report

_TAIL_LINES = 30
_TABLE_ROWS = 200
_STEP_COLUMNS = {"training": "string", "step": "int", "step_time_s": "float", "loss": "float", "in_window": "bool"}
_LARGEST_OPS = 10
_OP_CHARS = 48  # so that the figures stay on the screen
_OP_COLUMNS = {
    "op": "string",
    "step_ms": "float",
    "share_pct": "float",
    "kind": "string",
    "calls": "int",
    "source": "string",
}
_FIGURES = ("mfu", "step_time_s", "tokens_per_s", "tflops_per_chip")
_FINDINGS = {"flops_check": "string", "flops_check_reason": "string", "peak_memory_bytes": "int"}

Metadata = dict[str, Any]


def of_recipe(cell: Cell) -> Metadata:
    """Give the metadata of `recipe`."""
    helm, chart = cell.stages[cell.measured_stage].helm, cell.charts.get(cell.measured_stage)
    return _known(
        repository=helm and helm.repo,
        commit=chart and chart.commit,
        files=chart and _code("\n".join(chart.files)),
        **cell.chart_facts,
        warnings=" ".join(cell.disagreements) or None,
        suite=cell.suite_name,
        owner=cell.suite.owner,
        defined_at=cell.place(),
        recipe_hash=cell.recipe_hash,
        recipe=_code(yaml.safe_dump(cell.recipe, sort_keys=False, allow_unicode=True), "yaml"),
    )


def of_attempt(attempt: Attempt, attempts: Attempts) -> Metadata:
    """Give the metadata of a stage's asset."""
    return _known(
        run_id=attempt.run_id,
        night=attempt.night,
        cluster=attempt.cluster or "none: the run was ingested",
        image=attempt.image_digest or attempt.image_ref,
        failure=attempt.failure,
        warnings=" ".join(attempt.warnings) or None,
        queue_s=attempt.queue_s and round(attempt.queue_s, 1),
        run_s=attempt.run_s and round(attempt.run_s, 1),
        chip_hours=attempt.chip_hours or None,
        checkpoint_uri=attempt.checkpoint_uri and dg.MetadataValue.path(attempt.checkpoint_uri),
        log_uri=dg.MetadataValue.path(uri) if (uri := attempts.log_uri(attempt)) else None,
        log_tail=uri and _code("\n".join(attempts.tail(attempt, _TAIL_LINES))),
    )


def of_steps(derived: Derived) -> Metadata:
    """Give the metadata of `step_metrics`. The IO manager finds the rows by its `run_id` and `night`."""
    steps = derived.steps
    shown = steps if len(steps) <= _TABLE_ROWS else [*steps[: _TABLE_ROWS // 2], *steps[-_TABLE_ROWS // 2 :]]
    return _known(
        run_id=derived.attempt.run_id,
        night=derived.attempt.night,
        steps=len(steps),
        chart=_picture("Step times", step_chart(steps)),
        table=_table(shown, _STEP_COLUMNS),
    )


def of_rows(derived: Derived) -> Metadata:
    """Give the metadata of `mfu_row`. The first training's figures have the plain names, which Dagster plots."""
    rows = derived.measurements
    several = len(rows) > 1
    working = []
    for row in rows:
        lines = [("training", row.training)] if several else []
        working.append("  \n".join(map(_labelled, [*lines, *arithmetic(vars(row))])))
    columns = {"training": "string"} | dict.fromkeys(_FIGURES, "float") | _FINDINGS
    return _known(
        **{name: getattr(rows[0], name) for name in (*_FIGURES, *_FINDINGS)},
        trainings=_table([vars(row) for row in rows], columns) if several else None,
        cost_per_billion_tokens=next((row["cost_per_billion_tokens"] for row in derived.results), None),
        arithmetic=dg.MetadataValue.md("\n\n".join(working)),
        warnings=" ".join(dict.fromkeys(warning for row in rows for warning in row.warnings)) or None,
        run_id=derived.attempt.run_id,
        night=derived.attempt.night,
        recipe_hash=derived.attempt.recipe_hash,
    )


def of_profiles(attempt: Attempt, kept: KeptProfiles) -> Metadata:
    """Give the metadata of `training_profile`. Its figures are those of the first training that has a profile."""
    lineage = {"run_id": attempt.run_id, "night": attempt.night}
    warnings = [*kept.problems, *(warning for each in kept.profiles.values() for warning in each.warnings)]
    if not (profile := next(iter(kept.profiles.values()), None)):
        return lineage | {"warnings": " ".join(warnings)}
    step_s = profile.step.total_s
    ops = sorted((*profile.ops, *profile.idle_in), key=lambda op: -op.step_s)[:_LARGEST_OPS]
    rows = [
        {"op": short_name(label_of(op), _OP_CHARS), "kind": category_name(op.category, op.part), "calls": op.count}
        | {"step_ms": round(1000 * op.step_s, 3), "share_pct": round(100 * op.step_s / step_s, 1)}
        | {"source": op.source and short_source(op.source)}
        for op in ops
    ]
    trainings = "\n".join(f"{name}: {shares_of(each.step)}" for name, each in kept.profiles.items())
    return _known(
        covers=extent_of(profile),
        **{f"{part}_share": round(profile.step.of(part) / step_s, 4) for part in PARTS},
        straggler=profile.straggler and waiting_for(profile.straggler),
        chart=_picture("Where the time went", split_chart(profile)),
        ops=_table(rows, _OP_COLUMNS),
        trainings=_code(trainings) if len(kept.profiles) > 1 else None,
        step_time_s=profile.step_time_s,
        profile_uri=dg.MetadataValue.path(profile.files[0]),
        files=len(profile.files),
        warnings=" ".join(dict.fromkeys(warnings)) or None,
        **lineage,
    )


def of_the_report(report: "Report", link: str | None, uri: str, size: int) -> Metadata:
    """Give the metadata of `report`: where it is, and what its first screen says."""
    live = [card.incident for card in report.cards if card.is_live]
    rows = [{"since": each.onset, "status": each.status, "incident": each.summary} for each in live[:_TABLE_ROWS]]
    outcomes = ", ".join(f"{count} {status}" for status, count in report.tonight.items() if count)
    return _known(
        open=link and dg.MetadataValue.url(link),
        last_night=report.last_night and f"{report.last_night}: {outcomes or 'no cell has an outcome'}",
        open_incidents=sum(each.status == "open" for each in live),
        suspect_incidents=sum(each.status == "suspect" for each in live),
        needs_attention=_table(rows, dict.fromkeys(rows[0], "string")) if rows else None,
        path=dg.MetadataValue.path(uri),
        megabytes=round(size / 1e6, 1),
    )


def _picture(title: str, svg: bytes) -> dg.MetadataValue[Any]:
    return dg.MetadataValue.md(f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg).decode()})")


def _labelled(line: tuple[str, str]) -> str:
    """Write a line as inline code, which wraps at any width. Dagster cuts off a code block's long lines."""
    label, text = line
    return f"**{label}** {_fence(text)} {' '.join(text.split())} {_fence(text)}"


def _known(**values: Any) -> Metadata:
    return {name: value for name, value in values.items() if value is not None}


def _code(text: str, language: str = "") -> dg.MetadataValue[Any]:
    return dg.MetadataValue.md(f"{_fence(text)}{language}\n{text}\n{_fence(text)}")


def _fence(text: str) -> str:
    return "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))


def _table(rows: Sequence[Mapping[str, Any]], columns: dict[str, str]) -> dg.MetadataValue[Any]:
    records = [dg.TableRecord({name: row[name] for name in columns}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(*column) for column in columns.items()]))
