"""What the report shows of each entry: a summary for the tables, and a history that is unpacked when it is opened."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import Any

from bench_core.columnar import Rows
from bench_core.incidents.cell_states import Evidence
from bench_core.incidents.expectations import unmet_expectations
from bench_core.incidents.series import BASELINE, Series
from bench_core.regression.analysis import FOUND
from bench_core.report.entry import Entry, as_words, rounded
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


def untimed_attempts(entry: Entry, evidence: Evidence, attempts: Rows[AttemptRow]) -> list[AttemptRow]:
    """Pick the attempts of an entry's cell that gave it no step time. One that only prepared another is left out."""
    timed = set[str]().union(*(series.runs.column("run_id") for series in evidence.baselines))
    stage = entry.cell.measured_stage
    return [
        row
        for row in attempts.where(~attempts.test("run_id", timed.__contains__))
        if row["status"] != "succeeded" or row["stage"] == stage or row == evidence.latest_attempt
    ]


def history(
    entry: Entry,
    evidence: Evidence,
    attempts: Rows[AttemptRow],
    untimed: Sequence[AttemptRow],
    details: Mapping[str, Any],
) -> dict[str, Any]:
    """Gather what the page shows when an entry is opened. `details` are those of some of its runs, by id."""
    repeated = {night for night, count in Counter(attempts.column("night")).items() if count > 1}
    reruns = attempts.having("night", repeated.__contains__)
    baselines = sorted(evidence.baselines, key=lambda each: each is entry.series)
    unlike = [name for name in BASELINE if len({each.runs[0][name] for each in baselines}) > 1]
    columns = ("run_id", "night", "stage", "status", "failure", "excluded")
    return {
        "baselines": [_baseline(each, unlike) for each in baselines],
        "reruns": reruns.column("run_id"),  # in their order
        "untimed": [[row.get(name) for name in columns] for row in untimed],
        "faults": _faults(entry, evidence, untimed),
        "details": details,
    }


def _faults(entry: Entry, evidence: Evidence, untimed: Sequence[AttemptRow]) -> dict[str, list[str]]:
    """Give the failure of each run that has a step time all the same, and what it falls short of."""
    failed = dict(evidence.outcomes.having("status", lambda status: status == "failed").values("run_id", "failure"))
    if failed.keys() <= {row["run_id"] for row in untimed}:
        return {}
    return {
        run["run_id"]: [failed[run["run_id"]], " ".join(unmet_expectations(entry.cell, run))]
        for series in evidence.baselines
        for run in series.runs.having("run_id", failed.__contains__)
    }


def _baseline(series: Series, labelled_by: Sequence[str]) -> dict[str, Any]:
    """Give one series' points and changes, in forms that keep a year of a thousand cells small."""
    first = series.runs[0]
    days = list(map(date.toordinal, map(date.fromisoformat, series.nights)))
    changes = [each for each in series.analysis.changes if each.evidence >= FOUND]
    return {
        "label": ", ".join(f"{name} {first.get(name) or 'unknown'}" for name in labelled_by),
        "firstNight": first["night"],
        "gaps": [later - earlier for earlier, later in pairwise([days[0], *days])],
        "runs": _by_character(series.runs.column("run_id")),
        "times": as_words(series.times_s, "%.4g"),
        "mfus": as_words(series.runs.column("mfu"), "%.3f"),
        "changes": [[c.at, rounded(c.before), rounded(c.after), c.is_drift] for c in changes],
    }


def _by_character(run_ids: Sequence[str]) -> list[str]:
    """Give the first character of every id, then the second, and so on. Their dates then compress to almost nothing."""
    width = max(map(len, run_ids))
    joined = "".join([run_id.ljust(width) for run_id in run_ids])
    return [joined[at::width] for at in range(width)]
