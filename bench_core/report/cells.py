"""What the report shows of each series: a summary for the tables, and a history that is unpacked when it is opened."""

from collections.abc import Container, Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from bench_core.incidents.comparison import estimate, recent_runs
from bench_core.incidents.series import BASELINE, Series
from bench_core.mfu.explain import arithmetic
from bench_core.mfu.missing import why_no_mfu
from bench_core.profiles.model import Straggler
from bench_core.profiles.sentences import PART_NAMES, duration, short_name, waiting_for
from bench_core.regression.analysis import FOUND
from bench_core.rows import AttemptRow, ProfileRow, ResultRow, StepRow

_MOST_STEPS = 120
_MOST_OPS = 5


def summary(series: Series, status: str | None, details: Mapping[str, Any]) -> dict[str, Any]:
    """Summarise a series for the report's tables: its latest run, and what is usual for it.

    The usual MFU is the latest, scaled to the usual step time, since earlier rows may have counted the FLOPs otherwise.
    """
    last = series.runs[-1]
    usual_s = estimate(series, recent_runs(series)).step_time_s
    return {
        "cell": series.cell,
        "training": series.training,
        "night": last["night"],
        "run": last["run_id"],
        "runs": len(series.runs),
        "mfu": rounded(last["mfu"]),
        "step": rounded(last["step_time_s"]),
        "usualMfu": rounded(last["mfu"] * last["step_time_s"] / usual_s) if last["mfu"] else None,
        "usualStep": rounded(usual_s),
        "whyNoMfu": details.get(last["run_id"], {}).get("whyNoMfu"),
        "work": {name: last[name] for name in BASELINE if last[name]},
        "visible": rounded(series.analysis.smallest_visible),
        "status": status,
    }


def history(baselines: Sequence[Series], lost: Sequence[AttemptRow], details: Mapping[str, Any]) -> dict[str, Any]:
    """Gather what the page shows when a cell is opened.

    `baselines` are all the series of one cell and training. `lost` are its failed and missed attempts.
    """
    return {
        "baselines": [_baseline(each, details) for each in sorted(baselines, key=lambda each: each.is_current)],
        "lost": [[row["night"], row["failure"] or row["status"]] for row in lost],
        "details": details,
    }


def detail(result: ResultRow, steps: Sequence[StepRow], profile: ProfileRow | None) -> dict[str, Any]:
    """Gather one run's arithmetic, lineage, step times and profile. A long run's steps are thinned out."""
    timed = [step for step in steps if step["step_time_s"]]
    timed = timed[:: 1 + len(timed) // _MOST_STEPS]
    lineage = {
        "suite": result["suite"],
        "recipe": result["recipe_hash"],
        "commit": result["recipe_commit"],
        "image": result["image_ref"],
        "digest": result["image_digest"],
        "checkpoint": result["checkpoint_uri"],
        "cluster": result["cluster"],
        "attempt": result["run_id"],
        "log": result["log_uri"],
    }
    return {
        "arithmetic": arithmetic(result),
        "whyNoMfu": why_no_mfu(result),
        "flopsCheck": result["flops_check"],
        "flopsCheckReason": result["flops_check_reason"],
        "peakMemory": result["peak_memory_bytes"],
        "lineage": [[label, value] for label, value in lineage.items() if value],
        "warnings": result["warnings"],
        "dagsterRun": result["dagster_run_id"],
        "steps": [[step["step"], rounded(step["step_time_s"]), int(step["in_window"])] for step in timed],
        "profile": profile and _profile(profile),
    }


def difference(found: Mapping[str, Any] | None) -> list[list[Any]] | None:
    """Give the bars of an incident's chart: each part of a step, with its seconds before and after."""
    parts = found["parts"] if found and found["is_for_a_step"] else []
    return [[PART_NAMES[each["part"]], rounded(each["before_s"]), rounded(each["after_s"])] for each in parts] or None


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


def rounded(value: float | None) -> float | None:
    """Round to five significant digits, to keep the page small."""
    return None if value is None else float(f"{value:.5g}")


def _baseline(series: Series, detailed: Container[str]) -> dict[str, Any]:
    """Give one series' points and changes, for its chart.

    A year of a thousand cells must stay small, so nights are given as gaps, and most runs go without their ids.
    """
    runs = series.runs
    days = [date.fromisoformat(run["night"]).toordinal() for run in runs]
    changes = [each for each in series.analysis.changes if each.evidence >= FOUND]
    return {
        "label": ", ".join(f"{name} {runs[0][name]}" for name in BASELINE if runs[0][name]),
        "firstNight": runs[0]["night"],
        "gaps": [later - earlier for earlier, later in pairwise([days[0], *days])],
        "runs": [run["run_id"] if run["run_id"] in detailed else 0 for run in runs],
        "times": [float(f"{run['step_time_s']:.4g}") for run in runs],
        "mfus": [run["mfu"] and round(run["mfu"], 3) for run in runs],
        "changes": [[c.at, rounded(c.before), rounded(c.after), c.is_drift] for c in changes],
    }
