"""What the report shows of each entry: a summary for the tables, and a history that is unpacked when it is opened."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from bench_core.incidents.cell_states import Evidence
from bench_core.incidents.expectations import unmet_expectations
from bench_core.incidents.series import BASELINE, Series
from bench_core.regression.analysis import FOUND
from bench_core.report.entry import Entry, rounded
from bench_core.rows import AttemptRow


def summary(entry: Entry, evidence: Evidence, details: Mapping[str, Any]) -> dict[str, Any]:
    """Summarise an entry: its states, and the figures of its latest timed run if it has one."""
    shown = {
        "cell": entry.cell.key,
        "training": entry.training,
        "suite": entry.cell.suite_name,
        "states": [[each.name, each.reason, each.run_id] for each in entry.states],
        "isSound": entry.is_sound,
        "latest": evidence.latest_attempt and evidence.latest_attempt["run_id"],
    }
    if not entry.series:
        return shown
    last = entry.series.runs[-1]
    return shown | {
        "night": last["night"],
        "run": last["run_id"],
        "runs": len(entry.series.runs),
        "mfu": rounded(last["mfu"]),
        "step": rounded(last["step_time_s"]),
        "cost": entry.result and rounded(entry.result["cost_per_billion_tokens"]),
        "whyNoMfu": details.get(last["run_id"], {}).get("whyNoMfu"),
        "visible": rounded(entry.series.analysis.smallest_visible),
    }


def untimed_attempts(entry: Entry, evidence: Evidence, attempts: Sequence[AttemptRow]) -> list[AttemptRow]:
    """Pick the attempts of an entry's cell that gave it no step time. One that only prepared another is left out."""
    timed = {run["run_id"] for series in evidence.baselines for run in series.runs}
    stage = entry.cell.measured_stage
    return [
        row
        for row in attempts
        if row["run_id"] not in timed
        and (row["status"] != "succeeded" or row["stage"] == stage or row is evidence.latest_attempt)
    ]


def history(
    entry: Entry,
    evidence: Evidence,
    attempts: Sequence[AttemptRow],
    untimed: Sequence[AttemptRow],
    details: Mapping[str, Any],
) -> dict[str, Any]:
    """Gather what the page shows when an entry is opened. `details` are those of some of its runs, by id."""
    failed = {row["run_id"]: row["failure"] for row in evidence.outcomes if row["status"] == "failed"}
    faults = {
        run["run_id"]: [failed[run["run_id"]], " ".join(unmet_expectations(entry.cell, run))]
        for series in evidence.baselines
        for run in series.runs
        if run["run_id"] in failed
    }
    nights = Counter(row["night"] for row in attempts)
    baselines = sorted(evidence.baselines, key=lambda each: each is entry.series)
    unlike = [name for name in BASELINE if len({each.runs[0][name] for each in baselines}) > 1]
    columns = ("run_id", "night", "stage", "status", "failure", "excluded")
    return {
        "baselines": [_baseline(each, unlike) for each in baselines],
        "reruns": [row["run_id"] for row in attempts if nights[row["night"]] > 1],  # in their order
        "untimed": [[row.get(name) for name in columns] for row in untimed],
        "faults": faults,  # of runs that have a step time all the same
        "details": details,
    }


def _baseline(series: Series, labelled_by: Sequence[str]) -> dict[str, Any]:
    """Give one series' points and changes. A year of a thousand cells must stay small, so nights are given as gaps."""
    runs = series.runs
    days = [date.fromisoformat(run["night"]).toordinal() for run in runs]
    changes = [each for each in series.analysis.changes if each.evidence >= FOUND]
    return {
        "label": ", ".join(f"{name} {runs[0].get(name) or 'unknown'}" for name in labelled_by),
        "firstNight": runs[0]["night"],
        "gaps": [later - earlier for earlier, later in pairwise([days[0], *days])],
        "runs": [run["run_id"] for run in runs],
        "times": [float(f"{run['step_time_s']:.4g}") for run in runs],
        "mfus": [run["mfu"] and round(run["mfu"], 3) for run in runs],
        "changes": [[c.at, rounded(c.before), rounded(c.after), c.is_drift] for c in changes],
    }
