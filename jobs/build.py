"""Assemble the definitions. The UI, `bench run` and the tests all call this."""

import os
from pathlib import Path

import dagster as dg

from bench_assets.assets import cell_assets
from bench_assets.report import report_asset
from bench_assets.scope import Scope
from bench_core.config.locate import require_project
from bench_engine.maintenance import hosting
from jobs.benchmark import benchmark_job, suite_sensors
from jobs.bisect import bisect_job, bisect_sensor
from jobs.confirm import confirm_sensor, plan_job
from jobs.experiment import experiment_job
from jobs.incidents import incidents_job, incidents_sensor
from jobs.janitor import janitor_sensor, orphan_job, tidy_job
from jobs.last_valid import load_project
from jobs.project_resources import project_resources
from jobs.recompute import recompute_job
from jobs.report import backfill_sensor, report_job, report_sensor
from resources.services import Services


def project_definitions(project: str | Path | None = None, prefix: str | None = None) -> dg.Definitions:
    """Give the assets, jobs, sensors and resources of the project in this folder, to merge into your own definitions.

    With no folder, it is that of `BENCH_PROJECT`, else the nearest one. With a prefix, every name starts with it.
    """
    loaded = load_project(require_project(Path(project) if project else None))
    if os.environ.get(hosting.VARIABLE):
        hosting.require_lasting_storage(loaded)
    return build_definitions(Services.of(loaded), prefix)


def build_definitions(services: Services, prefix: str | None = None) -> dg.Definitions:
    """Give the definitions of a project that is already loaded."""
    scope = Scope(services.project, prefix)
    assets, report = cell_assets(scope), report_asset(scope)
    benchmark, plan = benchmark_job(scope, assets), plan_job(scope)
    tidy, orphan = tidy_job(scope), orphan_job(scope)
    return dg.Definitions(
        assets=[*assets, report],
        jobs=[
            benchmark,
            report_job(scope, report),
            recompute_job(scope),
            incidents_job(scope),
            plan,
            tidy,
            orphan,
            experiment_job(scope),
            bisect_job(scope),
        ],
        sensors=[
            *suite_sensors(scope),
            confirm_sensor(scope, plan, benchmark),
            incidents_sensor(scope),
            bisect_sensor(scope),
            report_sensor(scope),
            backfill_sensor(scope),
            janitor_sensor(scope, tidy, orphan),
        ],
        resources=project_resources(scope, services),
    )
