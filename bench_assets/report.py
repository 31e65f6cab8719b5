"""The report, as the graph's one unpartitioned asset."""

import dagster as dg

from bench_assets.metadata import Metadata
from bench_assets.run_process import mark_worker
from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import report_html
from resources.services import Services
from resources.storage.store import REPORT_KEY


@dg.asset(deps=["mfu_row"], group_name="benchmarks")
def report(context: dg.AssetExecutionContext, services: dg.ResourceParam[Services]) -> dg.MaterializeResult[None]:
    """One HTML page that works offline: what needs attention, and every cell's MFU and history."""
    mark_worker(context.instance, context.run.run_id)
    history, store = History(services, forgiving=True), services.artifacts.store
    store.write(REPORT_KEY, [html := report_html(history).encode()])
    for problem in history.problems:
        context.log.warning(problem)
    open_incidents = sum(each.status == "open" for each in history.incidents)
    shown: Metadata = {
        "path": dg.MetadataValue.path(store.uri(REPORT_KEY)),
        "open_incidents": open_incidents,
        "megabytes": round(len(html) / 1e6, 1),
    }
    return dg.MaterializeResult(metadata=shown)
