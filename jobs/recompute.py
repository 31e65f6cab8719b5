"""`bench recompute` as a Dagster job."""

import dagster as dg
from pydantic import Field

from bench_assets.scope import Scope
from bench_engine.records.ledger import Ledger
from bench_engine.records.recompute import recompute
from jobs.one_step import one_step_job
from resources.services import Services

_LOGGED_CHANGES = 200


class RecomputeConfig(dg.Config):
    """Which cells' rows to rebuild."""

    selectors: list[str] = Field(default=[], description="Suites, or globs over cells. None means all.")


def recompute_job(scope: Scope) -> dg.JobDefinition:
    """Define the job `recompute`."""
    return one_step_job(scope, "recompute", "recompute_rows", _recompute, RecomputeConfig)


def _recompute(context: dg.OpExecutionContext, services: Services) -> None:
    """Rebuild the warehouse's rows from the stored logs. It touches no cluster."""
    selectors = RecomputeConfig(**context.op_config).selectors
    report = recompute(Ledger(services), selectors)
    for change in report.changes[:_LOGGED_CHANGES]:
        context.log.info(change.describe())
    context.log.info(report.summary())
    if report.problems:
        raise dg.Failure("\n".join(report.problems))
