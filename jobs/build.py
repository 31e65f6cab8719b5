"""Assemble the definitions. The UI, `bench run` and the tests all call this."""

import dagster as dg

from bench_assets.assets import build_assets
from jobs.recompute import recompute_job
from resources.services import Services

BENCHMARK_JOB = "benchmark"


def build_definitions(services: Services) -> dg.Definitions:
    assets = build_assets(services.project)
    benchmark = dg.define_asset_job(BENCHMARK_JOB, assets, description="Run a cell, from its recipe to its MFU row.")
    return dg.Definitions(
        assets=assets,
        jobs=[benchmark, recompute_job],
        resources={"services": services},
        executor=dg.in_process_executor,  # a process for each step costs five times as much
    )
