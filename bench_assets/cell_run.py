"""One step of a Dagster run of one cell: it makes the launch request, and is the observer of the stages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache

import dagster as dg

from bench_assets import tags
from bench_assets.asked import Asked
from bench_assets.dagster_internals import has_a_retry, has_own_pod, has_retries_left, is_submitted
from bench_assets.handover import Handover
from bench_assets.scope import Scope
from bench_core.attempts.attempt import Attempt
from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.secrecy import Hide, hide_named, hider, secrets_of_a_stage
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.reuse import attempt_with_row, latest_success, left_by_an_outage
from bench_engine.launch.search import expected_end, is_expected, out_of_memory, reason_to_skip
from bench_engine.launch.stages import Stages
from bench_engine.launch.tidying import finish_tidying
from bench_engine.launch.unreported import clear_unreported, mark_unreported
from bench_engine.maintenance.hosting import require_hosted
from bench_engine.records.derive import Derived
from bench_engine.records.ledger import Ledger
from resources.errors import LeaseLost, ServiceError, WarehouseError
from resources.full_disk import full_disk_message, written_folders
from resources.services import Services

STEP_RETRY_WAITS_S = (2, 8, 32)  # short, since nothing watches the workload meanwhile


@lru_cache(maxsize=1)
def _ledger_of(services: Services) -> Ledger:
    """The steps in one process share a ledger, so that they wait out an outage and store the rows only once."""
    return Ledger(services)


class CellRun:
    """What an asset's body is given: its cell, the clients, and what the steps before it have done."""

    def __init__(self, scope: Scope, context: dg.AssetExecutionContext, stage: StageName | None) -> None:
        """`stage` is the one that this step may launch."""
        self._scope, self._stage = scope, stage
        self._context, self._instance = context, context.instance
        self.dagster_run_id: str | None = context.run.run_id
        self.services, config = scope.begin(context)
        self.ledger = _ledger_of(self.services)
        project = self.services.project
        if not context.has_partition_key:
            raise BadInput("The run has no cell. Choose one as its partition.")
        if context.partition_key not in project.cells:
            raise BadInput(f"{context.partition_key} is no longer in any suite. Reload the definitions.")
        self.cell = project.cells[context.partition_key]
        if has_own_pod(self._instance, context.run):
            require_hosted(project, self.cell)
        self.asked = Asked.read(config, self._stored_run().tags)
        self._handover = Handover.read(self._scope, self._instance, context.run)
        if config.image_digest:
            self._require_use_for_a_digest()

    @property
    def resolved(self) -> Cell:
        """The cell with its Helm recipes. A log can be ingested where they cannot be read."""
        if self.asked.ingested_run_id:
            return self.services.recipes.resolve_if_possible(self.cell)
        return self.services.recipes.resolve(self.cell)

    @cached_property
    def request(self) -> LaunchRequest:
        """What the stages are asked to do."""
        return LaunchRequest(
            cell=self.resolved,
            night=self._night,
            image_digest=self.asked.image_digest or self._lineage.image_digests.get(self._night),
            trigger=self.asked.trigger,
            only_if_missing=self.asked.only_if_missing,
        )

    @property
    def stages(self) -> Stages:
        """The stages, for that request."""
        return Stages(self.ledger, self.request, self)

    @property
    def has_its_own_attempt(self) -> bool:
        """Whether an earlier step of this run has launched the measured stage, or found its attempt."""
        return self.cell.measured_stage in self._handover.run_ids

    def made_by_another(self) -> Attempt | None:
        """If the run is only for a missing night, give the attempt of another launch that gave the night its row."""
        if not self.asked.only_if_missing or self.has_its_own_attempt:
            return None
        if made := attempt_with_row(self.ledger, self.cell, self._night, self.say):
            self.say(f"{made.night} already has its row, from {made.run_id}, so nothing runs.")
        return made

    def needs_no_row(self) -> str | None:
        """Say why a point of a search ends without a row and without a failure: it is skipped, or does not fit."""
        if not self.cell.search or self.asked.ingested_run_id:
            return None
        own = [attempt for stage in ("compile", "train") if (attempt := self._attempt(self._handover, stage))]
        if own:
            return out_of_memory(own[-1]) if is_expected(self.services, self.cell, own[-1]) else None
        if self.asked.only_if_missing:
            return expected_end(self.ledger, self.cell, self._night)
        return reason_to_skip(self.ledger, self.cell, self._night)

    def already_made(self, stage: StageName) -> Attempt | None:
        """Give the attempt that makes running a stage needless, if there is one.

        In this order: the run ingests it; this launch ended it before a crash; or a launch with
        the same inputs ended it during an outage of the warehouse.
        """
        if run_id := self.asked.ingested_run_id:
            ingested = self.services.attempts.get(self.cell.key, run_id)
            if stage != self.cell.measured_stage or not ingested:
                raise BadInput(f"A run with the tag {tags.INGESTED} launches nothing. Remove the tag to run the cell.")
            return ingested
        if stage in self._handover.run_ids:
            if own := self.own_outcome(stage):
                finish_tidying(self.ledger, own, self.say)
            return own
        if found := left_by_an_outage(self.services, self.request, stage):
            self.say(f"{found.run_id} has already run, and only its rows were not stored.")
        return found

    def own_attempt(self, stage: StageName) -> Attempt | None:
        """Give the attempt that an earlier step made, in this run or in one that it re-executes."""
        return self._attempt(self._lineage, stage)

    def hand_over(self, attempt: Attempt) -> None:
        """Make this the attempt that later steps and retries find."""
        self._handover.give_attempt(self._context, attempt)

    def measured_attempt(self) -> Attempt:
        """Give this launch's attempt of the measured stage, else the cell's latest success for what was asked."""
        own = self.own_attempt(self.cell.measured_stage)
        if own and not own.gives_rows:
            raise BadInput(f"{own.run_id} did not succeed, so it has no rows. Materialise the assets before this one.")
        return own or latest_success(self.services, self.cell, self.asked.night, self.asked.image_digest)

    def store_rows(self) -> Derived:
        """Store the rows of that attempt.

        If the warehouse fails, the next launch with the same inputs takes up this attempt, and runs nothing.
        """
        attempt = self.measured_attempt()
        try:
            derived = self.ledger.store(attempt)
        except WarehouseError:
            if self.own_attempt(self.cell.measured_stage):
                mark_unreported(self.services, attempt)
            raise
        clear_unreported(self.services, attempt)
        return derived

    @cached_property
    def _hide_secrets(self) -> Hide:
        secrets = set(self.services.project.settings.secrets)
        for stage in self.cell.stages.values():
            secrets |= secrets_of_a_stage(stage.env)
        return hider(secrets)

    # The rest of the public methods are those of `Observer`.

    def say(self, message: str) -> None:
        self._context.log.info(self._hide_secrets(message))

    def output(self, data: bytes) -> None:
        # Dagster captures standard output, and shows it live on the run's page.
        sys.stdout.write(hide_named(self._hide_secrets(data.decode(errors="replace"))))
        sys.stdout.flush()

    def own_outcome(self, stage: StageName) -> Attempt | None:
        # A step can outlive its run's own process, and a run that was failed for a slow start can still start.
        # Either then works beside that run's retry.
        run = self._stored_run()
        if run.is_finished or has_a_retry(self._instance, run):
            raise BadInput("The run has already ended, so this step starts nothing.")
        self._handover = Handover.read(self._scope, self._instance, self._context.run)
        own = self._attempt(self._handover, stage)
        return own if own and own.is_conclusive and own.night == self._night else None

    def pinned(self, image_digest: str) -> None:
        self._handover.give_image_digest(self._context, self._night, image_digest)

    def owns(self, attempt: Attempt, previous_owner: str | None, wanted: bool) -> None:
        self._handover.give_attempt(self._context, attempt, wanted)
        if not previous_owner or previous_owner == self.dagster_run_id:
            return
        # Dagster's monitor sees to the runs that it launched, and nothing sees to those of `bench run`.
        dead = self._instance.get_run_by_id(previous_owner)
        if dead and not dead.is_finished and not is_submitted(dead):
            self._instance.report_run_failed(dead, f"Its process died. Run {self.dagster_run_id} adopted its workload.")

    def will_be_retried(self, error: BaseException) -> bool:
        run = self._stored_run()
        if run.status == dg.DagsterRunStatus.CANCELING:
            return False
        if not isinstance(error, Exception):  # an interrupt fails the whole run, which the daemon retries
            return has_retries_left(self._instance, run)
        # The daemon retries no run whose step failed, so the step is retried, if it has an attempt to go back to.
        return (
            is_submitted(run)
            and self._stage in self._handover.stages_begun
            and self._context.retry_number < len(STEP_RETRY_WAITS_S)
            and not isinstance(error, BadInput | LeaseLost | dg.Failure)
        )

    def raise_if_stopped(self) -> None:
        return  # Dagster interrupts the step itself

    def _require_use_for_a_digest(self) -> None:
        """Only the config's is refused. A sensor tags a confirmation with the digest that its pod reported."""
        if not any(self.services.clusters.digest_decides(self.resolved, stage) for stage in self.cell.stages):
            raise BadInput(
                f"{self.cell.key} runs an image that no digest decides: it is `local`, or never pulled. "
                "Remove image_digest."
            )

    @cached_property
    def _night(self) -> str:
        """The run is tagged with it, so that one which crosses midnight, and its retries, keep one night."""
        night = self.asked.night or self.cell.night_at()
        if tags.NIGHT not in self._stored_run().tags:
            self._instance.add_run_tags(self._context.run.run_id, {tags.NIGHT: night})
        return night

    @cached_property
    def _lineage(self) -> Handover:
        """Also what the runs that a person re-executed have said. Their attempts are inputs, never our outcome."""
        return Handover.read(self._scope, self._instance, self._context.run, re_executed=True)

    def _stored_run(self) -> dg.DagsterRun:
        """The context's copy has the status and the tags that the run started with."""
        return self._instance.get_run_by_id(self._context.run.run_id) or self._context.run

    def _attempt(self, handover: Handover, stage: StageName) -> Attempt | None:
        run_id = handover.run_ids.get(stage)
        return self.services.attempts.get(self.cell.key, run_id) if run_id else None


@contextmanager
def cell_run(scope: Scope, context: dg.AssetExecutionContext, stage: StageName | None) -> Iterator[CellRun]:
    """Begin a step, and turn what it raises into a retry, or into a failure with only the message for the user."""
    run = None
    try:
        yield (run := CellRun(scope, context, stage))
    except Exception as error:
        shown = error
        if isinstance(error, BadInput | ServiceError):
            shown = dg.Failure(scope.project.hide_secrets(str(error)), allow_retries=False)
        elif full_disk := full_disk_message(error, *written_folders(scope.project)):
            shown = dg.Failure(full_disk, allow_retries=False)
        if run and run.will_be_retried(error):
            raise dg.RetryRequested(len(STEP_RETRY_WAITS_S), STEP_RETRY_WAITS_S[context.retry_number]) from shown
        if shown is error:
            raise
        raise shown from None


def failure_reason(step_failure: dg.DagsterEvent) -> str:
    """Give the message of a failed step."""
    failure = step_failure.step_failure_data
    return (failure.user_failure_data and failure.user_failure_data.description) or failure.error_display_string
