"""Find the stored work that makes a launch needless."""

from collections.abc import Callable

from bench_core.attempts.attempt import Attempt
from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.corrections import Corrections
from bench_core.errors import BadInput
from bench_core.nights import FutureNights
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.unreported import find_unreported
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import AROUND_A_LAUNCH_S, bring_up_to_date
from resources.services import Services
from resources.warehouse.schema import RESULTS


def attempt_with_row(ledger: Ledger, cell: Cell, night: str, say: Callable[[str], None]) -> Attempt | None:
    """Give a cell's latest attempt that has a result for a night. Raises if the warehouse cannot tell."""
    bring_up_to_date(ledger, say, AROUND_A_LAUNCH_S, cells=[cell.key])
    rows = ledger.warehouse.rows(RESULTS, nights=(night, night), columns=["run_id"], cell=cell.key)
    if not rows:
        return None
    if attempt := ledger.attempts.get(cell.key, rows[-1]["run_id"]):
        return attempt
    raise BadInput(f"{cell.key} has a row for {night}, but the artifact store has no attempt {rows[-1]['run_id']}.")


def left_by_an_outage(services: Services, request: LaunchRequest, stage: StageName) -> Attempt | None:
    """Give a stage's attempt from a launch with the same inputs, which failed only for want of the warehouse."""
    measured = find_unreported(services, request)
    if not measured or (request.image_digest and measured.image_digest not in (None, request.image_digest)):
        return None
    if stage == measured.stage:
        return measured
    if stage == "compile" and measured.compile_run_id:
        return services.attempts.get(measured.cell, measured.compile_run_id)
    return None


def latest_success(services: Services, cell: Cell, night: str | None, image_digest: str | None) -> Attempt:
    """Give a cell's newest attempt that has rows, of this night and this digest where they are given."""
    excluded = Corrections.read(services.project.root).exclusions
    future = FutureNights(services.project.cells)
    for attempt in services.attempts.newest_first(cell.key):
        if attempt.run_id in excluded or (not night and future.includes(cell.key, attempt.night, attempt.created_at)):
            continue
        if attempt.gives_rows and night in (None, attempt.night) and image_digest in (None, attempt.image_digest):
            return attempt
    wanted = f" for {' and '.join(filter(None, (night, image_digest)))}" if night or image_digest else ""
    raise BadInput(f"{cell.key} has no attempt that succeeded{wanted}. Materialise the assets before this one.")
