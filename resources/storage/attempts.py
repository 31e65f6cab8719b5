"""Attempt records and their logs in the artifact store, which holds the truth. A closed attempt never changes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_core.logs.files import read_stream
from bench_core.logs.model import Log
from bench_core.logs.reader import LogReader
from bench_core.logs.stream import agree
from resources.storage import keys
from resources.storage.pointers import Pointers
from resources.storage.store import Store

_TAIL_BYTES = 16_000


class Attempts:
    """Saves and reads the attempts of one project, with their logs and the pointers to those that are open."""

    def __init__(self, store: Store, environment: str, hide_secrets: Callable[[str], str]) -> None:
        self.store = store
        self.environment = environment  # the project's. Projects of other environments may share its store
        self._hide_secrets = hide_secrets
        self._last_read: tuple[str, Log] | None = None

    @staticmethod
    def key(attempt: Attempt, name: str = "") -> str:
        """Give the key of a file in an attempt's folder, or with no name, of the folder."""
        return keys.in_attempt(attempt, name)

    def log_uri(self, attempt: Attempt) -> str | None:
        """Give the address of an attempt's log.

        For a run that was ingested from several files, that is their folder. A missed night has none.
        """
        name = attempt.logs[0] if len(attempt.logs) == 1 else "logs"
        return self.store.uri(self.key(attempt, name)) if attempt.logs else None

    def live_log(self, attempt: Attempt) -> Path:
        """Give the file that a cluster appends the workload's output to, making it if need be."""
        path = self.store.path(self.key(attempt, attempt.logs[0]))
        path.touch()
        return path

    def keep_log(self, attempt: Attempt) -> None:
        """Put the log in the store, once its workload has ended."""
        self.live_log(attempt)
        self.store.push(self.key(attempt, attempt.logs[0]))

    @cached_property
    def pointers(self) -> Pointers:
        """The pointers to the open attempts."""
        return Pointers(self)

    def open_attempts(self) -> list[Attempt]:
        """List the attempts that are running or still to be tidied up, of every project that uses the store.

        Those whose records cannot be read are left out. `pointers` tells of them.
        """
        return [pointer.attempt for pointer in self.pointers.read() if pointer.attempt]

    def find(self, run_id: str) -> Attempt | None:
        """Read an attempt whose cell is not known. This costs a request for each cell."""
        folders = map(keys.listed_cell_folder, self.store.names(keys.ATTEMPTS))
        return next(filter(None, (self.read(folder, run_id) for folder in folders)), None)

    def save(self, attempt: Attempt) -> None:
        """Write an attempt's record. Secrets are first hidden in its message and warnings, which may quote its log."""
        attempt.message = attempt.message and self._hide_secrets(attempt.message)
        attempt.warnings = [self._hide_secrets(warning) for warning in attempt.warnings]
        self.store.write(self.key(attempt, keys.RECORD_NAME), [attempt.to_json()])

    def get(self, cell: str, run_id: str) -> Attempt | None:
        """Read one attempt of a cell, or give None if there is no such attempt."""
        return self.read(keys.cell_folder(cell), run_id)

    def run_ids(self, cell: str) -> list[str]:
        """List the ids of a cell's attempts, oldest first."""
        return self.store.names(keys.cell_folder(cell))

    def newest_first(self, cell: str) -> Iterator[Attempt]:
        """Read a cell's attempts in this environment one at a time, from the newest."""
        found = (self.get(cell, run_id) for run_id in reversed(self.run_ids(cell)))
        return (attempt for attempt in found if attempt and attempt.belongs_to(self.environment))

    def stored(self) -> Iterator[tuple[str, str]]:
        """List the folder and run id of every attempt, whether or not its cell is still in a suite."""
        for folder in map(keys.listed_cell_folder, self.store.names(keys.ATTEMPTS)):
            for run_id in self.store.names(folder):
                yield folder, run_id

    def read(self, folder: str, run_id: str) -> Attempt | None:
        """Read an attempt that `stored` has listed, or give None if it has no record."""
        key = keys.record(folder, run_id)
        data = self.store.read(key)
        return None if data is None else Attempt.from_json(data, self.store.uri(key))

    def log(self, attempt: Attempt, again: bool = False) -> Log:
        """Parse the log and metrics files of an attempt whose workload has ended.

        The last result is kept, so that the verdict, the checks and the rows share one reading. `again` reads afresh.
        """
        if again or not self._last_read or self._last_read[0] != attempt.run_id:
            self._last_read = attempt.run_id, self._read_log(attempt)
        return self._last_read[1]

    def printed(self, attempt: Attempt) -> Log:
        """Parse only what the workload printed, without its metrics files."""
        return self._parse(attempt, attempt.logs)

    def tail(self, attempt: Attempt, lines: int) -> list[str]:
        """Give the last lines of an attempt's log, with secrets hidden."""
        try:
            with self.store.open(self.key(attempt, attempt.logs[-1])) as file:
                file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                return self._hide_secrets(file.read().decode(errors="replace")).rstrip().splitlines()[-lines:]
        except FileNotFoundError:
            return []

    def _read_log(self, attempt: Attempt) -> Log:
        """Parse the log. Where the stage names `metrics`, the steps come from those files alone."""
        output = self.printed(attempt)
        if not attempt.cluster or not attempt.recipe[attempt.stage].get("metrics"):
            return output
        metrics = self._parse(attempt, attempt.metrics_files)
        for training, printed in zip(metrics.trainings, output.trainings, strict=False):
            if agree(training.setup, printed.setup):
                training.setup = training.setup.filled_from(printed.setup)
                training.startup_s = printed.startup_s or training.startup_s
                training.failure = training.failure or printed.failure
                training.config = printed.config | training.config
        if not output.trainings and len(metrics.trainings) == 1:
            metrics.trainings[0].setup = metrics.trainings[0].setup.filled_from(output.setup)
        versions = output.versions | metrics.versions
        return replace(output, trainings=metrics.trainings, failure=output.first_failure, versions=versions)

    def _parse(self, attempt: Attempt, names: list[str]) -> Log:
        declared = attempt.declared
        reader = LogReader(declared.steps, declared.trainings, attempt.pods or None, keeps_scalars=True)
        for name in names:
            key = self.key(attempt, name)
            try:
                with self.store.open(key) as file:
                    read_stream(file, name, reader)
            except FileNotFoundError:
                raise BadInput(f"The log {self.store.uri(key)} is missing. Restore it.") from None
        return reader.log()
