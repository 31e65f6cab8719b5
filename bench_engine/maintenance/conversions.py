"""Find the attempts that made and used a checkpoint, among the records of its model's cells alone."""

from collections.abc import Callable
from datetime import date, timedelta
from functools import cached_property

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.errors import BadInput
from resources.storage import keys
from resources.storage.attempts import Attempts

_CLOCK_ERROR = timedelta(days=2)  # between the machines that gave a conversion and a training their run ids


class Conversions:
    """The records behind one model's checkpoints. Each is read only when a question needs it.

    Pointers and the warehouse may have lost a run, so only the records can show that nothing needs a checkpoint.
    """

    def __init__(self, attempts: Attempts, model: str, warn: Callable[[str], None]) -> None:
        """`warn` is told of each damaged record that is met."""
        self._attempts = attempts
        self._model = model
        self._warn = warn
        self._searched: set[str] = set()
        self._needed: set[str] = set()

    def find(self, run_id: str, cell: str | None) -> Attempt | None:
        """Read a conversion's attempt, if the store has it. Without its `cell`, that costs a request for each."""
        folder = keys.cell_folder(cell) if cell else self._folder_of_run.get(run_id)
        attempt = self._read(folder, run_id) if folder else None
        return attempt if attempt and attempt.checkpoint_address else None

    def is_needed(self, conversion: Attempt) -> bool:
        """Say whether an open attempt, or any of another environment, has made or used a conversion's checkpoint."""
        if not conversion.belongs_to(self._attempts.environment):
            return True
        for run_id in self._runs_since(conversion):
            if conversion.run_id in self._needed:
                break
            if run_id not in self._searched:
                self._searched.add(run_id)
                self._note_any_need(self._read(self._folder_of_run[run_id], run_id))
        return conversion.run_id in self._needed

    @cached_property
    def _folder_of_run(self) -> dict[str, str]:
        return {run_id: folder for folder, run_id in self._attempts.stored_of_model(self._model)}

    def _runs_since(self, conversion: Attempt) -> list[str]:
        """List the runs that may have begun after a conversion did, oldest first. A run id starts with its date."""
        earliest = ""
        if RUN_ID.fullmatch(conversion.run_id):
            earliest = f"{date.fromisoformat(f'20{conversion.run_id[:6]}') - _CLOCK_ERROR:%y%m%d}"
        return sorted(run_id for run_id in self._folder_of_run if run_id >= earliest)

    def _note_any_need(self, attempt: Attempt | None) -> None:
        if not attempt or not attempt.checkpoint_uri:
            return
        if attempt.status == "running" or not attempt.belongs_to(self._attempts.environment):
            # By the conversion's run id, since an address in a record is out of date once the project has moved.
            self._needed.add(attempt.checkpoint_uri.rpartition("/")[2])

    def _read(self, folder: str, run_id: str) -> Attempt | None:
        try:
            return self._attempts.read(folder, run_id)
        except BadInput as error:
            self._warn(str(error))
            return None
