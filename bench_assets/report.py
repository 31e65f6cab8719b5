"""The report, as the graph's one unpartitioned asset."""

import dagster as dg

from bench_assets.io_manager import IO_MANAGER
from bench_assets.metadata import Metadata
from bench_assets.scope import Scope
from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import report_html, report_key


def report_asset(scope: Scope) -> dg.AssetsDefinition:
    """Define the asset `report`."""

    @dg.asset(
        key=scope.asset_key("report"),
        deps=[scope.asset_key("mfu_row"), scope.asset_key("training_profile")],
        group_name=scope.name("benchmarks"),
        kinds={"plotly"},
        op_tags=scope.step_tags,
        required_resource_keys=scope.resource_keys,
        io_manager_key=scope.name(IO_MANAGER),
        config_schema={},
    )
    def report(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """One HTML page that works offline: what needs attention, and every cell's MFU and history."""
        services = scope.begin_without_a_cell(context)
        history = History.up_to_date(services, context.log.warning, forgiving=True)
        html = report_html(history).encode()
        key = report_key(services)
        services.artifacts.store.write(key, [html])
        for problem in history.problems:
            context.log.warning(problem)
        shown: Metadata = {
            "path": dg.MetadataValue.path(services.artifacts.store.uri(key)),
            "open_incidents": sum(each.status == "open" for each in history.incidents),
            "megabytes": round(len(html) / 1e6, 1),
        }
        return dg.MaterializeResult(metadata=shown)

    return report
