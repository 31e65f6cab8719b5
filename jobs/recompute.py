"""`bench recompute` as a Dagster job."""

import dagster as dg
from pydantic import Field

from bench_engine.records.ledger import Ledger
from bench_engine.records.recompute import recompute
from resources.services import Services

_LOGGED_CHANGES = 200


class RecomputeConfig(dg.Config):
    selectors: list[str] = Field(default=[], description="Suites, or globs over cells. None means all.")


@dg.op(name="recompute_rows")
def _recompute_rows(
    context: dg.OpExecutionContext, config: RecomputeConfig, services: dg.ResourceParam[Services]
) -> None:
    report = recompute(Ledger(services), config.selectors)
    for change in report.changes[:_LOGGED_CHANGES]:
        context.log.info(change.describe())
    context.log.info(report.summary())
    if report.problems:
        raise dg.Failure("\n".join(report.problems), allow_retries=False)


@dg.job(
    name="recompute",
    executor_def=dg.in_process_executor,
    description="Rebuild the warehouse's rows from the stored logs. It touches no cluster.",
)
def recompute_job() -> None:
    _recompute_rows()
