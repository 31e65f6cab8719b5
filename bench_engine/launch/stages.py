"""Run a cell's stages: which image they run, what each needs first, and when earlier work can be reused."""

from itertools import islice

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Verdict
from bench_core.config.environment import expand
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_engine.launch.launcher import Launcher
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.supervision import Observer
from bench_engine.records.ledger import Ledger
from resources.storage import keys
from resources.storage.checkpoints import Checkpoint

_RECENT = 5


class Stages:
    """Runs the stages of one launch. Each returns only when its attempt is closed."""

    def __init__(self, ledger: Ledger, request: LaunchRequest, observer: Observer) -> None:
        self.ledger = ledger
        self.services = ledger.services
        self.observer = observer
        self.request = request
        self.cell = request.cell
        self.night = request.night
        self.image_digest = request.image_digest
        self.own_checkpoint_uri: str | None = None  # one that this side of an experiment has trained from, and keeps

    def convert(self) -> Attempt | Checkpoint:
        """Convert the checkpoint and give that attempt, or give the checkpoint if it is already there."""
        draft, missing = self._draft("convert")
        draft.checkpoint_address = self._address(draft)
        draft.fingerprint = short_hash([draft.checkpoint_address, self._is_identified(draft) or self.night])
        launcher = Launcher(self.ledger, draft, self.observer)
        if missing:
            return launcher.refuse(missing)
        if checkpoint := self._unspoiled(draft):
            return checkpoint
        with launcher.turn() as adopted:
            own = adopted or self.observer.own_outcome("convert")
            if own and own.status == "succeeded" and self._is_spoiled(own.checkpoint_uri or ""):
                own = adopted = None
            return adopted or self._unspoiled(draft) or own or launcher.launch()

    def compile(self) -> Attempt:
        """Run the `compile` stage, and give its attempt."""
        return self._run(*self._draft("compile"))

    def train(self, own_conversion: Attempt | None = None, own_compilation: Attempt | None = None) -> Attempt:
        """Run the `train` stage, and give its attempt.

        Dagster lets any asset be launched alone, so this raises `BadInput` unless the stages before it have succeeded.
        `own_conversion` is the attempt that converted in this launch, if one did. Without `own_compilation`, the
        cell's history must have one.
        """
        draft, missing = self._draft("train")
        if "convert" in self.cell.stages and not missing:
            draft.checkpoint_uri = self.own_checkpoint_uri or self._checkpoint_uri(own_conversion)
        if "compile" in self.cell.stages and not missing:
            draft.compile_run_id = (own_compilation or self._successful_compile(draft)).run_id
        return self._run(draft, missing)

    def pin(self) -> str | None:
        """Resolve the image's tag now, for all later stages, and give its digest. Refuses an image that is missing."""
        if missing := self._draft(self.cell.measured_stage)[1]:
            raise BadInput(missing.message or "")
        return self.image_digest

    def _run(self, draft: Attempt, missing: Verdict | None) -> Attempt:
        launcher = Launcher(self.ledger, draft, self.observer)
        if missing:
            return launcher.refuse(missing)
        with launcher.turn() as adopted:
            if made := adopted or self.observer.own_outcome(draft.stage) or self._made_meanwhile(draft):
                return made
            if draft.checkpoint_uri and not self.own_checkpoint_uri and self._is_spoiled(draft.checkpoint_uri):
                draft.checkpoint_uri = self._convert_afresh()  # only now, since we may have waited for that run
            return launcher.launch()

    def _is_spoiled(self, checkpoint_uri: str) -> bool:
        cluster = self.services.project.cluster_name(self.cell, "convert")
        return self.services.artifacts.checkpoints(cluster).is_spoiled(checkpoint_uri)

    def _unspoiled(self, conversion: Attempt) -> Checkpoint | None:
        checkpoint = self._reusable(conversion)
        return checkpoint if checkpoint and not self._is_spoiled(checkpoint.uri) else None

    def _convert_afresh(self) -> str:
        self.observer.say("an experiment has written into the checkpoint, so another is used")
        made = self.convert()
        if isinstance(made, Checkpoint):
            return made.uri
        if made.status != "succeeded" or not made.checkpoint_uri:
            raise BadInput(f"The conversion {made.run_id} ended as {made.outcome}. {made.message}")
        return made.checkpoint_uri

    def _made_meanwhile(self, draft: Attempt) -> Attempt | None:
        """Find a success for the same night, by a launch that was still under way when this one was asked for."""
        if not self.request.only_if_missing:
            return None
        excluded = self.ledger.corrections().exclusions
        recent = (
            a for a in islice(self.services.attempts.newest_first(draft.cell), _RECENT) if a.run_id not in excluded
        )
        return next((a for a in recent if a.gives_rows and (a.stage, a.night) == (draft.stage, draft.night)), None)

    def _draft(self, stage: StageName) -> tuple[Attempt, Verdict | None]:
        """Describe the attempt that a stage would make. It comes with a verdict if the registry has no such image."""
        kind = self.services.clusters.kind_for(self.cell, stage)
        draft = Attempt.of(self.cell, stage, self.night)
        draft.environment = self.services.project.settings.environment
        draft.cluster = kind.name
        draft.image_ref = self.services.project.image_ref(self.cell, self.night)
        missing = None
        if not kind.runs_images:
            draft.image_digest = self.image_digest  # if a sensor has seen it
        elif "@sha256:" in draft.image_ref or kind.takes_digest(self.cell, stage):
            missing = self._pin(draft, kind.unpinned_warning)
        draft.trigger = self.request.trigger
        draft.purpose = self.request.purpose
        draft.experiment = self.request.experiment
        draft.arm = self.request.arm
        draft.fingerprint = short_hash([draft.cell, stage, self.night, draft.recipe_hash, draft.image_ref])
        return draft, missing

    def _pin(self, draft: Attempt, unpinned_warning: str) -> Verdict | None:
        """Give the draft its image's digest, asking the registry once. Returns a verdict if there is no such image."""
        if not self.image_digest:
            found = self.services.registry.look_up(draft.image_ref or "")
            if found.missing:
                return Verdict("image_pull", found.problem)
            if not found.digest:
                draft.warnings.append(f"{found.problem} {unpinned_warning}")
                self.observer.say(draft.warnings[-1])
                return None
            self.image_digest = found.digest
            self.observer.pinned(found.digest)
        draft.image_digest = self.image_digest
        return None

    def _checkpoint_uri(self, own: Attempt | None) -> str:
        conversion = self._draft("convert")[0]
        if checkpoint := self._reusable(conversion):
            return checkpoint.uri
        if own and own.status == "succeeded" and own.recipe_hash == conversion.recipe_hash and own.checkpoint_uri:
            return own.checkpoint_uri
        raise BadInput(
            f"{self.cell.key} has no converted checkpoint. Materialise converted_checkpoint first, or with it."
        )

    def _reusable(self, conversion: Attempt) -> Checkpoint | None:
        if not self._is_identified(conversion):
            return None
        return self.services.artifacts.checkpoints(conversion.cluster or "").use(self._address(conversion))

    def _is_identified(self, conversion: Attempt) -> bool:
        """Say whether we know which software makes the checkpoint. Where images are run, a tag alone does not tell."""
        return bool(conversion.image_digest) or self.services.clusters.repeats_without_digest(self.cell, "convert")

    def _address(self, conversion: Attempt) -> str:
        """Give the address of the checkpoint that a conversion makes, which is a hash of all that goes into it."""
        cell = self.cell
        stage = self.cell.benchmark.convert
        assert stage
        variables = {name: expand(value) for name, value in stage.env.items()}
        image: object = [cell.image, conversion.image_ref]
        if conversion.image_digest and self.services.clusters.kind_for(cell, "convert").runs_images:
            image = conversion.image_digest
        inputs = [image, cell.recipe["convert"], variables, stage.reuse or self.night]
        if stage.helm:
            inputs += [
                cell.charts["convert"].files,
                [expand(v) for v in (stage.helm.set | stage.helm.set_string).values()],
            ]
        return keys.checkpoint_address(cell.model, short_hash(inputs))

    def _successful_compile(self, draft: Attempt) -> Attempt:
        for attempt in self.services.attempts.newest_first(draft.cell):
            same = (
                attempt.stage == "compile"
                and attempt.recipe_hash == draft.recipe_hash
                and attempt.image_ref == draft.image_ref
            )
            if same and attempt.may_share_image(draft) and attempt.status in ("succeeded", "failed"):
                if attempt.status == "succeeded":
                    return attempt
                break
        raise BadInput(f"{draft.cell} has not compiled with this recipe and image. Materialise compile_report first.")
