"""Read stored rows by selector and night, as the commands and the DataFrames do."""

from collections.abc import Sequence

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import ANY_RUN_ID, is_investigation_id
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.nights import FutureNights, parse_night
from bench_core.project import may_name_a_suite, selects
from bench_core.rows import ResultRow, RowT
from bench_engine.records.correct import apply_corrections
from bench_engine.records.ledger import Ledger
from bench_engine.records.witness import LACKING, Witness
from resources.services import Services
from resources.warehouse import Nights
from resources.warehouse.schema import ATTEMPTS, EXPERIMENT_RESULTS, RESULTS, AnyTable, Table


def prepare_to_read(services: Services) -> list[str]:
    """Apply any edit of the corrections, and give a note for each way in which the stored rows may be incomplete."""
    ledger = Ledger(services)
    apply_corrections(ledger, Corrections.read(services.project.root))
    notes = [LACKING] if Witness.consult(services).state == "lacking" else []
    if pending := ledger.pending():
        notes.append(f"the rows of {len(pending)} attempts are not stored yet. `bench recompute` stores them.")
    return notes


def results_of_runs(services: Services, names: Sequence[str]) -> list[ResultRow]:
    """Give the results of those names that are run ids, also of experiments. Refuse the id of an excluded run."""
    corrections = Corrections.read(services.project.root)
    for name in names:
        if reason := corrections.reason_to_exclude(name):
            raise BadInput(f"{name} is excluded: {reason}. Remove it from excluded.yaml to count it again.")
    run_ids = _possible_run_ids(services, names)
    rows = services.warehouse.rows(RESULTS, run_id=run_ids) if run_ids else []
    if others := [name for name in names if ANY_RUN_ID.fullmatch(name) and name not in {row["run_id"] for row in rows}]:
        rows += services.warehouse.rows(EXPERIMENT_RESULTS, run_id=others)
    return rows


def latest_results(services: Services, rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Keep the results of each cell's latest run, from rows that are oldest first. A future night is never that."""
    future = FutureNights(services.project.cells)
    past = [row for row in rows if not future.includes(row["cell"], row["night"], row["created_at"])]
    latest = {row["cell"]: row["run_id"] for row in past}
    return [row for row in past if latest[row["cell"]] == row["run_id"]]


def selected_rows(
    services: Services, table: Table[RowT], selectors: Sequence[str], nights: Nights | None
) -> list[RowT]:
    """Give the rows of the cells that any selector names, oldest first. No selector means all.

    A cell keeps its history after it leaves its suite, and a suite's name finds the history of its present cells.
    """
    if not selectors:
        return services.warehouse.rows(table, nights=nights)
    project = services.project
    if all(selector in project.cells for selector in selectors):
        return services.warehouse.rows(table, nights=nights, cell=selectors)
    # An imported run has a result and no attempt.
    with_suites: AnyTable = RESULTS if table.name == RESULTS.name else ATTEMPTS
    known = set(project.cells)
    if not all(map(may_name_a_suite, selectors)):
        known |= services.warehouse.distinct(with_suites, "cell", nights=nights)
    chosen: set[str] = set()
    for selector in selectors:
        if may_name_a_suite(selector):
            found = {key for key, cell in project.cells.items() if cell.suite_name == selector}
            found |= services.warehouse.distinct(with_suites, "cell", nights=nights, suite=selector)
        else:
            found = {selector} if selector in known else {key for key in known if selects(selector, key, None)}
        if not found:
            raise project.no_match(selector)
        chosen |= found
    return services.warehouse.rows(table, nights=nights, cell=sorted(chosen))


def named_rows(services: Services, table: Table[RowT], names: Sequence[str], nights: Nights | None) -> list[RowT]:
    """Give what `selected_rows` does, for names that may also be run ids, or all be investigations' ids."""
    if names and all(map(is_investigation_id, names)) and table.name != RESULTS.name:
        return services.warehouse.rows(table, nights=nights, experiment=names)
    unknown = [name for name in _possible_run_ids(services, names) if "*" not in name]
    named = services.warehouse.rows(table, nights=nights, run_id=unknown) if unknown else []
    run_ids = {row["run_id"] for row in named}
    for run_id in filter(ANY_RUN_ID.fullmatch, set(unknown) - run_ids):
        run_ids.add(require_attempt(services, run_id).run_id)
    selectors = [name for name in names if name not in run_ids]
    if not run_ids:
        return selected_rows(services, table, selectors, nights)
    if not selectors:
        return named
    selected = [row for row in selected_rows(services, table, selectors, nights) if row["run_id"] not in run_ids]
    return sorted([*selected, *named], key=lambda row: (row["night"], row["created_at"] or ""))


def require_attempt(services: Services, run_id: str) -> Attempt:
    """Read the attempt with a run id. Its row names its cell, and only without one is every cell searched."""
    for row in services.warehouse.rows(ATTEMPTS, columns=["cell"], run_id=run_id):
        if attempt := services.attempts.get(row["cell"], run_id):
            return attempt
    return services.attempts.require(run_id)


def _possible_run_ids(services: Services, names: Sequence[str]) -> list[str]:
    """Leave out the project's cells and suites. An imported run's id may be any other text."""
    return [name for name in names if name not in services.project.cells and name not in services.project.suites]


def parse_nights(text: str) -> Nights:
    """Read `DATE` or `DATE..DATE` as a first and a last night."""
    start, is_range, end = text.partition("..")
    first, last = parse_night(start), parse_night(end if is_range else start)
    if last < first:
        raise BadInput(f"The nights {text} must give the earlier night first.")
    return first.isoformat(), last.isoformat()
