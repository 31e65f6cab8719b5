"""Assemble the definitions. The UI, `bench run` and the tests all call this."""

import os
from pathlib import Path

import dagster as dg

from bench_assets.assets import build_assets
from bench_assets.report import report
from bench_core.config.locate import require_project
from bench_engine.maintenance import hosting
from jobs.benchmark import suite_sensors
from jobs.confirm import confirm_sensor
from jobs.incidents import REPORT_JOB, incidents_job, incidents_sensor, report_sensor
from jobs.janitor import janitor_sensor, tidy_job
from jobs.last_valid import load_project
from jobs.recompute import recompute_job
from resources.services import Services

BENCHMARK_JOB = "benchmark"


def project_definitions(project: str | Path | None = None) -> dg.Definitions:
    """The assets, jobs and sensors of the project in this folder, to merge into your own definitions.

    With no folder, that of `BENCH_PROJECT`, else the nearest one.
    """
    loaded = load_project(require_project(Path(project) if project else None))
    if os.environ.get(hosting.VARIABLE):
        hosting.require_lasting_storage(loaded)
    return build_definitions(Services.of(loaded))


def build_definitions(services: Services) -> dg.Definitions:
    assets = build_assets(project := services.project)
    executor = dg.in_process_executor  # a process for each step costs five times as much
    description = "Run a cell, from its recipe to its MFU row."
    benchmark = dg.define_asset_job(BENCHMARK_JOB, assets, description=description, executor_def=executor)
    write_report = dg.define_asset_job(REPORT_JOB, [report], executor_def=executor)
    sensors = [*suite_sensors(project, BENCHMARK_JOB), confirm_sensor(project, BENCHMARK_JOB)]
    return dg.Definitions(
        assets=[*assets, report],
        jobs=[benchmark, write_report, recompute_job, incidents_job, tidy_job],
        sensors=[*sensors, incidents_sensor(project), report_sensor(project), janitor_sensor(project)],
        resources={"services": services},
    )
