"""Define a job of one step that works on the whole project, and runs no cell."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from bench_assets.scope import Scope
from bench_core.errors import BadInput
from resources.errors import ServiceError
from resources.services import Services

Work = Callable[[dg.OpExecutionContext, Services], None]


def one_step_job(
    scope: Scope, name: str, step: str, work: Work, config: type[dg.Config] | None = None
) -> dg.JobDefinition:
    """Define the job. Its description is `work`'s docstring, and it takes no run config but `config`."""
    schema: Any = config.to_fields_dict() if config else {}

    @dg.op(
        name=scope.name(step),
        tags=scope.step_tags,
        required_resource_keys=scope.resource_keys,
        config_schema=schema,
        out=dg.Out(dg.Nothing),
    )
    def only_step(context: dg.OpExecutionContext) -> None:
        try:
            work(context, scope.begin_without_a_cell(context))
        except (BadInput, ServiceError) as error:
            raise dg.Failure(scope.project.hide_secrets(str(error))) from None

    @dg.job(name=scope.name(name), description=work.__doc__, executor_def=dg.in_process_executor, tags=scope.pod_tags)
    def job() -> None:
        only_step()

    return job
