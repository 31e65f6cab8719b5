"""Attempt records and their logs in the artifact store, which holds the truth. A closed attempt never changes.

The readers of logs are imported on first use, since most commands read only records and rows.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_core.logs.model import Log
from bench_core.profiles.kept import KeptProfiles
from bench_core.secrecy import LogSecrets, hide_named, hider, secrets_of_a_stage
from resources.storage import keys
from resources.storage.pointers import Pointers
from resources.storage.store import Store

if TYPE_CHECKING:
    from bench_core.logs.reader import LogReader

_TAIL_BYTES = 20_000
_LONGEST_SECRET = 4_000


class Attempts:
    """Saves and reads the attempts of one project, with their logs and the pointers to those that are open."""

    def __init__(
        self,
        store: Store,
        environment: str,
        secrets: Collection[str],
        former_keys: Callable[[str], list[str]],
    ) -> None:
        self._former_keys = former_keys
        self.store = store
        self.environment = environment  # the project's. Projects of other environments may share its store
        self._secrets = secrets
        self._last_read: tuple[str, Log, LogSecrets] | None = None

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
        return next(filter(None, (self.read(folder, run_id) for folder in self.folders())), None)

    def require(self, run_id: str) -> Attempt:
        """Do as `find` does, but raise `BadInput` if there is no such attempt."""
        if attempt := self.find(run_id):
            return attempt
        raise BadInput(f"There is no attempt {run_id}. `bench runs` lists them.")

    def save(self, attempt: Attempt) -> None:
        """Write an attempt's record. Secrets are first hidden in its message and warnings, which may quote its log."""
        hide = hider(self._secrets_of(attempt))
        attempt.message = attempt.message and hide(attempt.message)
        attempt.warnings = [hide(warning) for warning in attempt.warnings]
        self.store.write(self.key(attempt, keys.RECORD_NAME), [attempt.to_json()])

    def get(self, cell: str, run_id: str) -> Attempt | None:
        """Read one attempt of a cell, also from before a rename. Give None if there is no such attempt."""
        if attempt := self.read(keys.cell_folder(cell), run_id):
            return attempt
        return next(filter(None, (self.read(keys.cell_folder(key), run_id) for key in self._former_keys(cell))), None)

    def run_ids(self, cell: str) -> list[str]:
        """List the ids of a cell's attempts, oldest first."""
        return self.store.names(keys.cell_folder(cell))

    def newest_first(self, cell: str, of_any_purpose: bool = False) -> Iterator[Attempt]:
        """Read a cell's baseline attempts in this environment one at a time, from the newest."""
        found = filter(None, (self.get(cell, run_id) for run_id in reversed(self.run_ids(cell))))
        return (each for each in found if each.belongs_to(self.environment) and (each.is_baseline or of_any_purpose))

    def folders(self) -> list[str]:
        """List the folder of each key under which attempts were recorded."""
        return [keys.listed_cell_folder(name) for name in self.store.names(keys.ATTEMPTS)]

    def stored(self, cells: Collection[str] | None = None) -> Iterator[tuple[str, str]]:
        """List the folder and run id of the attempts that were recorded under these keys, or of every attempt."""
        return self.stored_in(self.folders() if cells is None else map(keys.cell_folder, cells))

    def stored_of_model(self, model: str) -> Iterator[tuple[str, str]]:
        """List the same for a model's cells, present or past. Those of a model with a like name may be among them."""
        start = keys.cell_folder_start(f"{model}/")
        return self.stored_in(folder for folder in self.folders() if folder.startswith(start))

    def stored_in(self, folders: Iterable[str]) -> Iterator[tuple[str, str]]:
        """List the same for some cells' folders."""
        for folder in folders:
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
        if again:
            self.forget_log()
        return self._reading(attempt)[0]

    def read_ahead(self, attempt: Attempt, files: Iterable[Path]) -> tuple[Log, LogSecrets]:
        """Parse files as `log` would, if they were this attempt's stored logs. `remember_log` takes the result."""
        from bench_core.logs.files import read_stream

        self.forget_log()
        secrets = self._log_secrets(attempt)
        reader = _reader(attempt, secrets)
        for path in files:
            with path.open("rb") as file:
                read_stream(file, path.name, reader)
        return reader.log(), secrets

    def remember_log(self, attempt: Attempt, log: Log, secrets: LogSecrets) -> None:
        """Keep what was read ahead as the last result of `log`, now that those files are stored."""
        self._last_read = attempt.run_id, log, secrets

    def forget_log(self) -> None:
        """Free the last result of `log`, which is large for a long run."""
        self._last_read = None

    def profiles(self, attempt: Attempt) -> KeptProfiles | None:
        """Read what is kept of an attempt's profiles, if anything is."""
        may_have_any = not attempt.cluster or attempt.recipe[attempt.stage].get("profile")
        return self.profiles_of(attempt.cell, attempt.run_id) if may_have_any else None

    def profiles_of(self, recorded_cell: str, run_id: str) -> KeptProfiles | None:
        """Read the same without the attempt's record. A summary that cannot be read has that as its problem."""
        key = keys.profiles(recorded_cell, run_id)
        try:
            data = self.store.read(key)
            return None if data is None else KeptProfiles.from_json(data, self.store.uri(key))
        except BadInput as error:
            return KeptProfiles(problems=[str(error)])

    def keep_profiles(self, attempt: Attempt, kept: KeptProfiles) -> None:
        """Write the summary of an attempt's profiles."""
        self.store.write(keys.profiles(attempt.cell, attempt.run_id), [kept.to_json()])

    def secret_fingerprints(self, attempt: Attempt) -> list[str]:
        """Give a fingerprint of each secret in its rows or its `tail`, by which any later reading can hide it too."""
        secrets = self._reading(attempt)[1] if attempt.gives_rows else self._log_secrets(attempt)
        self._end_of_log(attempt, secrets)
        return secrets.fingerprints

    def printed(self, attempt: Attempt, ignores_signals: bool = False) -> Log:
        """Parse only what the workload printed, without its metrics files."""
        return self._parse(attempt, attempt.logs, self._log_secrets(attempt), ignores_signals)

    def tail(self, attempt: Attempt, lines: int) -> list[str]:
        """Give the last lines of an attempt's log, with secrets hidden."""
        return self._end_of_log(attempt, self._log_secrets(attempt)).rstrip().splitlines()[-lines:]

    def hider(self, attempt: Attempt) -> Callable[[bytes], str]:
        """Make the function that turns whole lines of an attempt's log into text, with secrets hidden."""
        return partial(_without_secrets, self._log_secrets(attempt))

    def _end_of_log(self, attempt: Attempt, secrets: LogSecrets) -> str:
        try:
            with self.store.open(self.key(attempt, attempt.logs[-1])) as file:
                start = file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                data = file.read()
        except FileNotFoundError:
            return ""
        text = _without_secrets(secrets, data)
        if start:
            text = text[_LONGEST_SECRET:]  # the seek may have landed inside one
        return text

    def _secrets_of(self, attempt: Attempt) -> set[str]:
        return {*self._secrets, *secrets_of_a_stage(attempt.recipe.get(attempt.stage, {}).get("env", {}))}

    def _log_secrets(self, attempt: Attempt) -> LogSecrets:
        return LogSecrets(self._secrets_of(attempt), attempt.secret_fingerprints)

    def _reading(self, attempt: Attempt) -> tuple[Log, LogSecrets]:
        if not self._last_read or self._last_read[0] != attempt.run_id:
            self.forget_log()  # so that two long logs are never held at once
            secrets = self._log_secrets(attempt)
            self._last_read = attempt.run_id, self._read_log(attempt, secrets), secrets
        return self._last_read[1:]

    def _read_log(self, attempt: Attempt, secrets: LogSecrets) -> Log:
        """Parse the log. Where the stage names `metrics`, the steps come from those files alone."""
        from bench_core.logs.merging import with_metrics

        output = self._parse(attempt, attempt.logs, secrets)
        if not attempt.cluster or not attempt.recipe[attempt.stage].get("metrics"):
            return output
        return with_metrics(output, self._parse(attempt, attempt.metrics_files, secrets))

    def _parse(self, attempt: Attempt, names: list[str], secrets: LogSecrets, ignores_signals: bool = False) -> Log:
        from bench_core.logs.files import read_stream

        reader = _reader(attempt, secrets, ignores_signals)
        for name in names:
            key = self.key(attempt, name)
            try:
                with self.store.open(key) as file:
                    read_stream(file, name, reader)
            except FileNotFoundError:
                raise BadInput(f"The log {self.store.uri(key)} is missing. Restore it.") from None
        return reader.log()


def _reader(attempt: Attempt, secrets: LogSecrets, ignores_signals: bool = False) -> "LogReader":
    from bench_core.logs.reader import LogReader

    return LogReader(
        attempt.declared.steps,
        attempt.declared.trainings,
        attempt.pods or None,
        keeps_scalars=True,
        hide=secrets.hide,
        step_pattern=attempt.step_pattern,
        ignores_signals=ignores_signals,
    )


def _without_secrets(secrets: LogSecrets, data: bytes) -> str:
    from bench_core.logs.plain_text import COLOUR

    data = COLOUR.sub(b"", data.replace(b"\0", b""))  # a colour, or UTF-16's zeros, would disguise a secret
    return hide_named(secrets.hide(data.decode(errors="replace")))
