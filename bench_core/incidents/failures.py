"""Failure incidents: one for each unbroken run of a cell's failures, and one for each of a suite's missed nights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from bench_core.cell import Cell
from bench_core.hashing import short_hash
from bench_core.incidents import Incident
from bench_core.rows import AttemptRow

COLUMNS = ("run_id", "cell", "night", "created_at", "suite", "stage", "status", "failure", "retried", "dagster_run_id")


def outcomes_by_cell(attempts: Iterable[AttemptRow], cells: Mapping[str, Cell]) -> dict[str, list[AttemptRow]]:
    """Pick the attempts that passed, failed or missed each cell, oldest first.

    An attempt that was tried again decides nothing.
    """
    outcomes = defaultdict(list)
    for row in attempts:
        if row["status"] == "succeeded":
            decides = row["stage"] == (cells[row["cell"]].measured_stage if row["cell"] in cells else "train")
        else:
            decides = row["status"] in ("failed", "missed") and not row["retried"]
        if decides:
            outcomes[row["cell"]].append(row)
    for rows in outcomes.values():
        if rows[-1]["night"] > rows[-1]["created_at"]:  # a night that was yet to come must not hide the runs after it
            rows.sort(key=lambda row: (min(row["night"], row["created_at"][:10]), row["created_at"]))
    return outcomes


def failure_incidents(outcomes: Mapping[str, list[AttemptRow]], cells: Mapping[str, Cell]) -> Iterator[Incident]:
    """Make an incident of each streak of a cell's failures, and of each streak of a suite's missed nights."""
    gaps: dict[tuple[str, str], list[tuple[list[AttemptRow], bool]]] = defaultdict(list)
    for key, rows in outcomes.items():
        ran = [row for row in rows if row["status"] != "missed"]
        for streak in _streaks(ran, "failed"):
            last = streak[-1]
            summary = f"{key} fails in {last['stage']}: {last['failure']}"
            yield _incident(key, [key], streak, last is ran[-1] and key in cells, last["failure"], summary)
        for streak in _streaks(rows, "missed"):
            gaps[streak[0]["suite"], streak[0]["night"]].append((streak, streak[-1] is rows[-1] and key in cells))
    for (suite, _), streaks in gaps.items():
        rows = sorted((row for streak, _ in streaks for row in streak), key=lambda row: row["night"])
        keys = sorted({row["cell"] for row in rows})
        is_open = any(is_open for _, is_open in streaks)
        what = keys[0] if len(keys) == 1 else f"{len(keys)} cells of {suite}"
        yield _incident(suite, keys, rows, is_open, "missed", f"{what} did not run")


def _streaks(rows: list[AttemptRow], status: str) -> list[list[AttemptRow]]:
    return [list(streak) for matches, streak in groupby(rows, lambda row: row["status"] == status) if matches]


def _incident(
    subject: str, keys: list[str], rows: list[AttemptRow], is_open: bool, failure: str | None, summary: str
) -> Incident:
    return Incident(
        id=f"f-{short_hash([subject, min(row['run_id'] for row in rows if row['night'] == rows[0]['night'])])[:8]}",
        kind="failure",
        status="open" if is_open else "resolved",
        cells=keys,
        onset=rows[0]["night"],
        summary=summary,
        failure=failure,
        nights=len({row["night"] for row in rows}),
        last_night=rows[-1]["night"],
        run_id=rows[-1]["run_id"],
        dagster_run_id=rows[-1]["dagster_run_id"],
    )
