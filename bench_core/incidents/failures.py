"""Failure incidents: one for each unbroken run of a cell's failures, and one for each of a suite's missed nights."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

import numpy as np

from bench_core.cell import Cell
from bench_core.columnar import Mask, Rows
from bench_core.hashing import short_hash
from bench_core.incidents import Incident
from bench_core.incidents.series import left_its_suite
from bench_core.rows import AttemptRow

COLUMNS = (
    *("run_id", "cell", "night", "created_at", "suite", "cluster", "stage", "status", "failure", "retried"),
    *("trigger", "dagster_run_id", "excluded", "recorded_cell", "purpose"),
)

Streak = list[AttemptRow]


def outcomes_by_cell(
    attempts: Rows[AttemptRow],
    are_future: Mask,
    with_results: Container[str],
    below_expectation: Container[str],
    cells: Mapping[str, Cell],
) -> dict[str, Rows[AttemptRow]]:
    """Pick the attempts that passed, failed or missed each cell, oldest first.

    Only a stored result shows a pass: `with_results` has the ids of those runs. A success whose MFU is impossible,
    or whose id is in `below_expectation`, is given as failed. An out-of-memory that `until_oom` expects is given as
    succeeded, with its failure. An attempt that is excluded, or was tried again, decides nothing. Nor does a success
    in whose log only a later release found a failure: it has no result, and an upgrade should page nobody.
    `are_future` says of each attempt whether its night has yet to come.
    """
    searches = {key: cell for key, cell in cells.items() if cell.benchmark.until_oom}
    # Most attempts are plain passes, which need no closer look.
    decides = (
        attempts.test("status", lambda status: status == "succeeded")
        & attempts.test("run_id", with_results.__contains__)
        & ~attempts.test("failure")
        & ~attempts.test("run_id", below_expectation.__contains__)
        & ~attempts.test("cell", searches.__contains__)
        & ~are_future
    )
    statuses = {}
    failures = {}
    to_reorder = set()
    fitted: dict[object, int] = {}  # the largest point of each search that has had a result
    for at in np.flatnonzero(~decides).tolist():
        row = attempts[at]
        cell = searches.get(row["cell"])
        if cell and row["run_id"] in with_results:
            fitted[cell.search] = max(cell.point, fitted.get(cell.search, 0))
        if row["status"] == "succeeded" and row["failure"] == "impossible_mfu":
            row["status"] = "failed"
        elif row["run_id"] in below_expectation:
            row["status"] = "failed"
            row["failure"] = "below_expectation"
        if cell and ends_a_search(cell, row["stage"], row["failure"]) and cell.point > fitted.get(cell.search, -1):
            row["status"] = "succeeded"
            decides[at] = not are_future[at]
        elif row["status"] == "succeeded":
            decides[at] = row["run_id"] in with_results
        else:
            decides[at] = row["status"] in ("failed", "missed") and not row["retried"]
        if decides[at] and row["status"] != "missed" and are_future[at]:
            # Whatever its night says, a workload that we launched did fail when it was recorded.
            decides[at] = row["status"] == "failed" and bool(row["cluster"])
            to_reorder.add(row["cell"])
        statuses[at] = row["status"]
        failures[at] = row["failure"]
    judged = attempts.with_values("status", statuses).with_values("failure", failures)
    outcomes = judged.where(decides & ~attempts.test("excluded")).by("cell")
    for key in to_reorder & outcomes.keys():
        times = [(min(night, made[:10]), made) for night, made in outcomes[key].values("night", "created_at")]
        outcomes[key] = outcomes[key].at(sorted(range(len(times)), key=times.__getitem__))
    return outcomes


def ends_a_search(cell: Cell | None, stage: str, failure: str | None) -> bool:
    """Say whether a failure is the one that `until_oom` looks for. It is expected above the points that fitted."""
    return failure == "oom" and stage != "convert" and cell is not None and bool(cell.benchmark.until_oom)


def failure_incidents(
    outcomes: Mapping[str, Rows[AttemptRow]], cells: Mapping[str, Cell]
) -> Iterator[tuple[Incident, Streak]]:
    """Make an incident of each streak of a cell's failures, and of a suite's missed nights. Give each with its rows."""
    gaps: dict[tuple[str, str], list[Streak]] = defaultdict(list)
    for key, rows in outcomes.items():
        ran = rows.having("status", lambda status: status != "missed")
        for streak in _streaks(ran, "failed"):
            last = streak[-1]
            summary = f"{key} fails in {last['stage']}: {last['failure']}"
            if last["failure"] == "below_expectation":
                summary = f"{key} is below its expectation"
            elif ends_a_search(cells.get(key), last["stage"], last["failure"]):
                summary = f"{key} fails in {last['stage']}: oom, though it or a larger point used to fit"
            incident = _incident(streak[0]["recorded_cell"] or key, [key], streak, last["failure"], summary)
            _settle(incident, [last] if _ends(ran, last) else [], cells)
            yield incident, streak
        if len(ran) < len(rows):
            for streak in _streaks(rows, "missed"):
                gaps[streak[0]["suite"], streak[0]["night"]].append(streak)
    for (suite, _), streaks in gaps.items():
        missed = sorted((row for streak in streaks for row in streak), key=lambda row: row["night"])
        keys = sorted({row["cell"] for row in missed})
        what = keys[0] if len(keys) == 1 else f"{len(keys)} cells of {suite}"
        incident = _incident(suite, keys, missed, "missed", f"{what} did not run")
        _settle(incident, [each[-1] for each in streaks if _ends(outcomes[each[-1]["cell"]], each[-1])], cells)
        yield incident, missed


def _settle(incident: Incident, unrecovered: list[AttemptRow], cells: Mapping[str, Cell]) -> None:
    """Set an incident's status, from the last row of each of its cells that has not recovered."""
    reasons = [_reason_to_retire(row, cells.get(row["cell"])) for row in unrecovered]
    if not reasons:
        incident.status = "resolved"
    elif all(reasons):
        incident.status = "retired"
        incident.message = f"Retired with no recovery: {reasons[0]}"


def _reason_to_retire(last: AttemptRow, cell: Cell | None) -> str | None:
    if cell is None:
        return left_its_suite(last["cell"])
    if last["status"] == "missed" and last["trigger"] and not (cell.suite.schedule or cell.suite.on_new_digest):
        return f"The suite {cell.suite_name} no longer has a schedule."
    return None


def _streaks(rows: Rows[AttemptRow], status: str) -> list[Streak]:
    streaks: list[Streak] = []
    previous = None
    for at in np.flatnonzero(rows.test("status", lambda its_status: its_status == status)).tolist():
        if previous != at - 1:
            streaks.append([])
        streaks[-1].append(rows[at])
        previous = at
    return streaks


def _ends(rows: Rows[AttemptRow], row: AttemptRow) -> bool:
    return rows[-1:].column("run_id") == [row["run_id"]]


def _incident(subject: str, keys: list[str], rows: Streak, failure: str | None, summary: str) -> Incident:
    return Incident(
        id=f"f-{short_hash([subject, min(row['run_id'] for row in rows if row['night'] == rows[0]['night'])])[:8]}",
        kind="failure",
        status="open",
        cells=keys,
        onset=rows[0]["night"],
        summary=summary,
        failure=failure,
        nights=len({row["night"] for row in rows}),
        last_night=rows[-1]["night"],
        run_id=rows[-1]["run_id"],
        dagster_run_id=rows[-1]["dagster_run_id"],
    )
