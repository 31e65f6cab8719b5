"""Run a cell's stages: what each needs first, and when an earlier one's work can be reused."""

from bench_core.attempt import Attempt
from bench_core.cell import Cell, digest
from bench_core.config.environment import expand
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from resources.checkpoints import Checkpoint
from resources.launcher import Launcher
from resources.services import Services
from resources.supervision import Observer


class Stages:
    def __init__(self, services: Services, cell: Cell, night: str, observer: Observer) -> None:
        self._services, self._project = services, services.project
        self._cell, self._night, self._observer = cell, night, observer

    def convert(self) -> Attempt | Checkpoint:
        """The attempt that converted, or the checkpoint that was already there."""
        if checkpoint := self._checkpoint():
            return checkpoint
        draft = self._draft("convert")
        draft.checkpoint_address = draft.fingerprint = self._address()
        launcher = Launcher(self._services, draft, self._observer)
        with launcher.turn() as adopted:
            return adopted or self._checkpoint() or launcher.launch()

    def compile(self) -> Attempt:
        return self._run(self._draft("compile"))

    def train(self) -> Attempt:
        """Dagster lets any asset be launched alone, so the stages before it are checked here."""
        draft = self._draft("train")
        if "convert" in self._cell.stages:
            if not (checkpoint := self._checkpoint()):
                raise BadInput(f"{self._cell.key} has no converted checkpoint. Materialise converted_checkpoint first.")
            draft.checkpoint_uri = checkpoint.uri
        if "compile" in self._cell.stages:
            draft.compile_run_id = self._gate(draft).run_id
        return self._run(draft)

    def _run(self, draft: Attempt) -> Attempt:
        launcher = Launcher(self._services, draft, self._observer)
        with launcher.turn() as adopted:
            return adopted or launcher.launch()

    def _gate(self, draft: Attempt) -> Attempt:
        for attempt in self._services.attempts.newest_first(draft.cell):
            if (
                attempt.stage == "compile"
                and attempt.status in ("succeeded", "failed")
                and _inputs(attempt) == _inputs(draft)
            ):
                if attempt.status == "succeeded":
                    return attempt
                break
        raise BadInput(f"{draft.cell} has not compiled with this recipe and image. Materialise compile_report first.")

    def _draft(self, stage: StageName) -> Attempt:
        draft = Attempt.of(self._cell, stage, self._night)
        draft.cluster = self._project.cluster_name(self._cell, stage)
        draft.image_ref = self._project.image_ref(self._cell, self._night)
        draft.fingerprint = digest([draft.cell, stage, draft.night, *_inputs(draft)])
        return draft

    def _checkpoint(self) -> Checkpoint | None:
        return self._services.checkpoints(self._project.cluster_name(self._cell, "convert")).find(self._address())

    def _address(self) -> str:
        cell, stage = self._cell, self._cell.benchmark.convert
        assert stage
        variables = {name: expand(value) for name, value in stage.env.items()}
        image = [cell.image, self._project.image_ref(cell, self._night)]
        return f"{cell.model}/{digest([image, cell.recipe['convert'], variables, stage.reuse or self._night])}"


def _inputs(attempt: Attempt) -> list[str | None]:
    return [attempt.recipe_hash, attempt.image_digest or attempt.image_ref]
