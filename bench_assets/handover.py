"""How a step hands its attempt to later steps and to retries: as an observation in Dagster's event log.

A step's output would come too late, since a retry needs the attempt of a step that never ended.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import dagster as dg

from bench_assets import tags
from bench_assets.dagster_internals import is_automatic_retry
from bench_assets.scope import Scope
from bench_core.attempts.attempt import Attempt
from bench_core.config.suite_file import STAGES, StageName


@dataclass
class Handover:
    """What the steps of a launch have said so far."""

    run_ids: dict[StageName, str] = field(default_factory=dict)  # of each stage's latest attempt for this launch
    supervised: dict[str, str] = field(default_factory=dict)  # the cell of each attempt, with others' that it adopted
    stages_begun: set[str] = field(default_factory=set)  # of all those attempts
    image_digests: dict[str, str] = field(default_factory=dict)  # by night

    @classmethod
    def read(
        cls, scope: Scope, instance: dg.DagsterInstance, run: dg.DagsterRun, re_executed: bool = False
    ) -> "Handover":
        """Read it from a run and those that it retries. With `re_executed`, also those that a person re-executed."""
        handover = cls()
        if re_executed or is_automatic_retry(run):
            for stage in STAGES:
                if run_id := run.tags.get(tags.inherited_attempt(stage)):
                    handover.run_ids[stage] = run_id
        for each in reversed(list(ancestry(instance, run, re_executed))):
            for entry in instance.all_logs(each.run_id, dg.DagsterEventType.ASSET_OBSERVATION):
                observation = entry.get_dagster_event().asset_observation_data.asset_observation
                if observation.asset_key == scope.asset_key(observation.asset_key.path[-1]):  # not another project's
                    handover._note({name: str(value.value) for name, value in observation.metadata.items()})
        return handover

    def give_attempt(self, context: dg.AssetExecutionContext, attempt: Attempt, wanted: bool = True) -> None:
        """Say that this is the launch's attempt at its stage, or if not `wanted`, another's that it has adopted."""
        if self.run_ids.get(attempt.stage) != attempt.run_id:
            name = "attempt" if wanted else "attempt_of_another_launch"
            self._give(context, {name: attempt.run_id, "stage": attempt.stage, "cell": attempt.cell})

    def give_image_digest(self, context: dg.AssetExecutionContext, night: str, digest: str) -> None:
        """Say what the night's tag stood for, so that a tag which moves between two stages changes neither."""
        self._give(context, {"night": night, "pinned_digest": digest})

    def _give(self, context: dg.AssetExecutionContext, facts: dict[str, str]) -> None:
        self._note(facts)
        context.log_event(dg.AssetObservation(context.asset_key, partition=context.partition_key, metadata=facts))

    def _note(self, facts: dict[str, str]) -> None:
        if facts.keys() == {"night", "pinned_digest"}:
            self.image_digests[facts["night"]] = facts["pinned_digest"]
        run_id = facts.get("attempt") or facts.get("attempt_of_another_launch")
        stage = next((stage for stage in STAGES if stage == facts.get("stage")), None)
        if run_id and stage and "cell" in facts:
            self.supervised[run_id] = facts["cell"]
            self.stages_begun.add(stage)
            if "attempt" in facts:
                self.run_ids[stage] = run_id


def ancestry(instance: dg.DagsterInstance, run: dg.DagsterRun, re_executed: bool = False) -> Iterator[dg.DagsterRun]:
    """Give a run and those that it retries, newest first. With `re_executed`, also those that a person re-executed."""
    yield run
    while run.parent_run_id and (re_executed or is_automatic_retry(run)):
        if not (parent := instance.get_run_by_id(run.parent_run_id)):
            return
        yield (run := parent)
