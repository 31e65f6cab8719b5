"""The report, as the graph's one unpartitioned asset."""

import os
from urllib.parse import quote

import dagster as dg

from bench_assets.dagster_internals import offer_for_download
from bench_assets.io_manager import IO_MANAGER
from bench_assets.metadata import of_the_report
from bench_assets.scope import Scope
from bench_core.report.page import SERVED_AT
from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import Report, report_key

SERVED_VARIABLE = "BENCH_UI"  # `bench ui` sets it for the Dagster that it starts

_DESCRIPTION = "One HTML page that works offline: what needs attention, and every cell's MFU and history."


def is_served() -> bool:
    """Say whether this Dagster stands behind `bench ui`, which serves the report."""
    return bool(os.environ.get(SERVED_VARIABLE))


def report_asset(scope: Scope) -> dg.AssetsDefinition:
    """Define the asset `report`."""

    @dg.asset(
        key=scope.asset_key("report"),
        description=f"[Open the report]({SERVED_AT}). {_DESCRIPTION}" if is_served() else _DESCRIPTION,
        deps=[scope.asset_key("mfu_row"), scope.asset_key("training_profile")],
        group_name=scope.name("benchmarks"),
        kinds={"plotly"},
        op_tags=scope.step_tags,
        required_resource_keys=scope.resource_keys,
        io_manager_key=scope.name(IO_MANAGER),
        config_schema={},
    )
    def report(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        services = scope.begin_without_a_cell(context)
        history = History.up_to_date(services, context.log.warning, forgiving=True)
        made = Report(history)
        html = made.html().encode()
        key = report_key(services)
        services.artifacts.store.write(key, [html])
        for problem in history.problems:
            context.log.warning(problem)
        uri = services.artifacts.store.uri(key)
        link = _link(context.instance, scope, uri, html)
        return dg.MaterializeResult(metadata=of_the_report(made, link, uri, len(html)))

    return report


def _link(instance: dg.DagsterInstance, scope: Scope, uri: str, html: bytes) -> str | None:
    """Give an address that a browser on any machine can follow from Dagster's UI, if there is one."""
    if is_served():
        return SERVED_AT
    if uri.startswith("gs://"):
        return f"https://storage.cloud.google.com/{quote(uri.removeprefix('gs://'))}"
    return offer_for_download(instance, scope.name("report"), "html", html)
