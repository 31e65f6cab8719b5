"""One Dagster run of one cell, as the stages see it. What its steps tell each other travels in the run's tags."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from bench_assets.run_process import MAX_RETRIES_TAG, mark_worker
from bench_core.attempts.attempt import Attempt, parse_night
from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.stages import Stages
from bench_engine.launch.unreported import clear_unreported, find_unreported, mark_unreported
from bench_engine.maintenance.hosting import require_hosted
from bench_engine.records.derive import Derived
from bench_engine.records.ledger import Ledger
from resources.errors import ServiceError, WarehouseError
from resources.services import Services

NIGHT_TAG, SUITE_TAG = "bench/night", "bench/suite"
TRIGGER_TAG = "bench/trigger"  # what a sensor launched it for
MISSING_TAG = "bench/only_if_missing"
INGESTED_TAG = "bench/ingested"  # the stored attempt that this run brings into the lineage, launching nothing
DIGEST_TAG = "bench/image_digest"  # so that a tag which moves between two stages changes neither
_RETRY_NUMBER_TAG = "dagster/retry_number"


class Launch:
    def __init__(self, context: dg.AssetExecutionContext, services: Services) -> None:
        self._context, self._instance, self.services = context, context.instance, services
        self.ledger = Ledger(services)
        self.dagster_run_id: str | None = context.run.run_id
        if context.partition_key not in services.project.cells:
            raise BadInput(f"{context.partition_key} is no longer in any suite. Reload the definitions.")
        mark_worker(self._instance, context.run.run_id)
        self.cell = services.project.cells[context.partition_key]
        if type(self._instance.run_launcher).__module__.startswith("dagster_k8s") and context.run.remote_job_origin:
            require_hosted(services.project, self.cell)

    @property
    def resolved(self) -> Cell:
        """The cell with its Helm recipes. A log can be ingested where they cannot be read."""
        return (
            self.services.recipes.resolve_if_possible(self.cell)
            if self.is_ingest
            else self.services.recipes.resolve(self.cell)
        )

    @property
    def night(self) -> str:
        """Fixed when first asked for, so that a run which crosses midnight, and its retries, keep one night."""
        if not (night := self._run.tags.get(NIGHT_TAG)):
            self._tag(NIGHT_TAG, night := self.cell.night_at())
        return parse_night(night).isoformat()

    @property
    def stages(self) -> Stages:
        return Stages(self.ledger, self.request, self)

    @property
    def request(self) -> LaunchRequest:
        tags = self._run.tags
        return LaunchRequest(
            cell=self.resolved,
            night=self.night,
            image_digest=tags.get(DIGEST_TAG),
            trigger=tags.get(TRIGGER_TAG),
            only_if_missing=MISSING_TAG in tags,
        )

    @property
    def is_ingest(self) -> bool:
        return INGESTED_TAG in self._run.tags

    def already_made(self, stage: StageName) -> Attempt | None:
        """An ingested attempt, or one that succeeded just before the crash or the outage that failed its launch."""
        tags = self._run.tags
        if self.is_ingest:
            if stage != self.cell.measured_stage or not (attempt := self._attempt(INGESTED_TAG)):
                raise BadInput(f"A run with the tag {INGESTED_TAG} launches nothing. Remove the tag to run the cell.")
            return attempt
        attempt = self._attempt(attempt_tag(stage)) if _RETRY_NUMBER_TAG in tags else None
        if attempt is None and (unreported := find_unreported(self.services, self.request)):
            run_id = {unreported.stage: unreported.run_id, "compile": unreported.compile_run_id or unreported.run_id}
            attempt = self.services.attempts.get(self.cell.key, run_id[stage]) if stage in run_id else None
            if attempt:
                self.say(f"{attempt.run_id} has already run, and only its rows were not stored.")
        return attempt if attempt and attempt.status == "succeeded" and attempt.night == self.night else None

    def store_rows(self) -> Derived:
        """If the warehouse fails, the next launch with the same inputs takes up this attempt, and runs nothing."""
        attempt = self._measured()
        try:
            derived = self.ledger.store(attempt)
        except WarehouseError:
            if self._run.tags.get(attempt_tag(attempt.stage)) == attempt.run_id:
                mark_unreported(self.services, attempt)
            raise
        clear_unreported(self.services, attempt)
        return derived

    def _measured(self) -> Attempt:
        """The attempt whose log gives the rows: this run's own, else the cell's latest success."""
        own = self._attempt(INGESTED_TAG) or self._attempt(attempt_tag(self.cell.measured_stage))
        candidates = [own] if own else self.services.attempts.newest_first(self.cell.key)
        if attempt := next((attempt for attempt in candidates if attempt.gives_rows), None):
            return attempt
        raise BadInput(f"{self.cell.key} has no attempt that succeeded. Materialise the assets before this one.")

    def remember(self, attempt: Attempt) -> None:
        self._tag(attempt_tag(attempt.stage), attempt.run_id)

    def pinned(self, image_digest: str) -> None:
        self._tag(DIGEST_TAG, image_digest)

    def say(self, message: str) -> None:
        self._context.log.info(message)

    def output(self, data: bytes) -> None:
        """Dagster captures standard output, and shows it live on the run's page."""
        sys.stdout.write(self.services.project.hide_secrets(data.decode(errors="replace")))
        sys.stdout.flush()

    def owns(self, attempt: Attempt, previous_owner: str | None) -> None:
        self.remember(attempt)
        dead = self._instance.get_run_by_id(previous_owner) if previous_owner else None
        # Dagster's monitor sees to the runs that it launched, and nothing sees to those of `bench run`.
        if dead and not dead.is_finished and not dead.remote_job_origin:
            self._instance.report_run_failed(dead, f"Its process died. Run {self.dagster_run_id} adopted its workload.")

    def will_be_retried(self, error: BaseException) -> bool:
        run = self._run
        if run.status == dg.DagsterRunStatus.CANCELING or not run.remote_job_origin:
            return False
        allowed = int(run.tags.get(MAX_RETRIES_TAG, self._instance.run_retries_max_retries))
        return self._instance.run_retries_enabled and int(run.tags.get(_RETRY_NUMBER_TAG, 0)) < allowed

    @property
    def _run(self) -> dg.DagsterRun:
        """Read again each time, since the context's copy has only the tags that the run started with."""
        return self._instance.get_run_by_id(self._context.run.run_id) or self._context.run

    def _tag(self, name: str, value: str) -> None:
        self._instance.add_run_tags(self._context.run.run_id, {name: value})

    def _attempt(self, tag: str) -> Attempt | None:
        run_id = self._run.tags.get(tag)
        return self.services.attempts.get(self.cell.key, run_id) if run_id else None


@contextmanager
def launch_of(context: dg.AssetExecutionContext, services: Services) -> Iterator[Launch]:
    """A fault that the user can mend fails the step with its message alone."""
    try:
        yield Launch(context, services)
    except (BadInput, ServiceError) as error:
        raise dg.Failure(
            services.project.hide_secrets(str(error)), allow_retries=isinstance(error, ServiceError)
        ) from None


def attempt_tag(stage: StageName) -> str:
    return f"bench/{stage}_attempt"


def reason_of(step_failure: dg.DagsterEvent) -> str:
    failure = step_failure.step_failure_data
    return (failure.user_failure_data and failure.user_failure_data.description) or failure.error_display_string
