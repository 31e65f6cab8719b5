"""What the report shows of one run, if it has room: of a result its arithmetic, and of any other attempt its cause."""

import math
from collections.abc import Sequence
from typing import Any

from bench_core.mfu.explain import arithmetic
from bench_core.mfu.missing import why_no_mfu
from bench_core.profiles.model import Straggler
from bench_core.profiles.sentences import PART_NAMES, duration, short_name, waiting_for
from bench_core.report.entry import as_words, rounded
from bench_core.rows import AnyRow, AttemptRow, ProfileRow, ResultRow, StepRow

MOST_STEPS = 120
# What choosing the best point and working out the scaling need, beyond the columns of a series.
FIGURES = ("chip", "tflops_per_chip", "tokens_per_s", "cost_per_billion_tokens", "mismatches", "warnings")

_MOST_OPS = 5
_LINE_CHARS = 400


def of_a_result(result: ResultRow, steps: Sequence[StepRow], profile: ProfileRow | None) -> dict[str, Any]:
    """Gather a result's arithmetic, lineage, steps and profile. A long run's steps are thinned out."""
    shown = steps[:: math.ceil(len(steps) / MOST_STEPS) or 1]
    return {
        "arithmetic": arithmetic(result),
        "whyNoMfu": why_no_mfu(result),
        "flopsCheck": result["flops_check"],
        "flopsCheckReason": result["flops_check_reason"],
        "peakMemory": result["peak_memory_bytes"],
        "lineage": _lineage(result),
        "warnings": result["warnings"],
        "dagsterRun": result["dagster_run_id"],
        "steps": {
            "numbers": [step["step"] for step in shown],
            "times": as_words([step["step_time_s"] for step in shown], "%.5g"),
            "areSteady": [int(step["in_window"]) for step in shown],
            "losses": as_words([step["loss"] for step in shown], "%.5g"),
        },
        "isThinned": len(shown) < max(len(steps), result["steps"] or 0),
        "profile": profile and _profile(profile),
    }


def of_an_attempt(
    row: AttemptRow, last_lines: Sequence[str] | None = None, problem: str | None = None
) -> dict[str, Any]:
    """Gather how an attempt went. `last_lines` is None if its log was not read, as after a `problem`."""
    facts = {
        "exit status": None if row["exit_code"] is None else str(row["exit_code"]),
        "queued for": row["queue_s"] and duration(row["queue_s"]),
        "ran for": row["run_s"] and duration(row["run_s"]),
        "chip-hours": row["chip_hours"] and f"{row['chip_hours']:.4g}",
        "cost": row["cost"] and f"{row['cost']:,.2f}",
        "nodes": ", ".join(row["nodes"] or ()),
        "retried": row["retried"] and "its launch went on to another attempt",
    }
    return {
        "message": row["message"],
        "facts": [[label, value] for label, value in facts.items() if value],
        "hasLog": bool(row["log_uri"]),
        "lastLines": last_lines and [line[:_LINE_CHARS] for line in last_lines],
        "logProblem": problem,
        "lineage": _lineage(row, has_run=row["status"] != "missed"),
        "dagsterRun": row["dagster_run_id"],
    }


def _lineage(row: AnyRow, has_run: bool = True) -> list[list[str]]:
    lineage = {
        "suite": row["suite"],
        "recorded as": row["recorded_cell"],
        "recipe": row["recipe_hash"],
        "commit": row["recipe_commit"],
        "image": row["image_ref"],
        "digest": row["image_digest"],
        "checkpoint": row["checkpoint_uri"],
        "cluster": has_run and (row["cluster"] or "unknown: the run was ingested"),
        "attempt": row["run_id"],
        "Dagster run": row["dagster_run_id"],
        "log": row["log_uri"],
    }
    return [[label, value] for label, value in lineage.items() if value]


def _profile(row: ProfileRow) -> dict[str, Any]:
    step_s = sum(row["step"].values())
    extent = f"A typical step of the {row['steps']} profiled" if row["steps"] else "The whole trace, with no steps"
    devices = f"as a mean over {row['devices']} devices" if row["devices"] > 1 else "on one device"
    straggler = waiting_for(Straggler(**row["straggler"])) if row["straggler"] else ""
    return {
        "note": f"{extent}, {devices}. {straggler}".strip(),
        "parts": [[name, rounded(row["step"][f"{part}_s"])] for part, name in PART_NAMES.items()],
        "ops": [
            [short_name(op["name"]), duration(op["step_s"]), rounded(op["step_s"] / step_s)]
            for op in row["ops"][:_MOST_OPS]
        ],
        "file": row["files"][0],
    }
