"""Converted checkpoints, addressed by what made them. Only one that a marker names is ever used."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.errors import BadInput
from resources.storage import keys
from resources.storage.store import ClusterStore

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """A converted checkpoint that a training can start from."""

    uri: str
    run_id: str
    cell: str  # whose attempt converted it


class Checkpoints:
    """The checkpoints in one store. An address may hold several conversions, and its marker names the one to use."""

    def __init__(self, store: ClusterStore) -> None:
        self._store = store

    def uri(self, address: str, run_id: str) -> str:
        """Give the folder of one conversion, as a path or a `gs://` address."""
        return self._store.uri(keys.checkpoint(address, run_id))

    def prepare(self, address: str, run_id: str) -> None:
        """Make a conversion's folder. Each gets its own, so it never meets the remains of one that died."""
        self._store.make_folder(keys.checkpoint(address, run_id))

    def push(self, address: str, run_id: str) -> None:
        """Store what a conversion wrote into this machine's copy of its folder."""
        self._store.push(keys.checkpoint(address, run_id))

    def is_written(self, address: str, run_id: str) -> bool:
        """Say whether a conversion wrote anything."""
        return self._store.has_data(keys.checkpoint(address, run_id))

    def mark(self, address: str, attempt: Attempt) -> None:
        """Make a successful conversion the one to use for its address."""
        made_at = attempt.ended_at or timestamp()
        marker = {"format": _FORMAT_VERSION, "run_id": attempt.run_id, "cell": attempt.cell, "made_at": made_at}
        self._store.write(keys.checkpoint_marker(address), [json.dumps(marker).encode()])

    def use(self, address: str) -> Checkpoint | None:
        """Give an address's marked checkpoint, if it is still there, and start its retention again."""
        try:
            marker = self._marker(address)
        except BadInput:
            return None  # the next conversion writes it again
        if not marker or not self.is_written(address, marker["run_id"]):
            return None
        self._store.write(keys.checkpoint_used_at(address), [timestamp().encode()])
        return Checkpoint(self.uri(address, marker["run_id"]), marker["run_id"], marker["cell"])

    def note_any_writing(self, training: Attempt) -> None:
        """Mark the checkpoint of a changed cell's training as spoiled, if it has been written to since that began."""
        address, run_id = keys.parse_checkpoint(training.checkpoint_uri or "")
        written_at = self._store.last_modified(keys.checkpoint(address, run_id))
        if written_at and written_at > _moment(training.created_at).timestamp():
            self._store.write(keys.checkpoint_spoiled(address, run_id), [training.run_id.encode()])

    def is_spoiled(self, uri: str) -> bool:
        """Say whether an experiment has written into a checkpoint, so that it could change any other run."""
        return self._store.read(keys.checkpoint_spoiled(*keys.parse_checkpoint(uri))) is not None

    def models(self) -> list[str]:
        """List the models that have checkpoints."""
        return self._store.names(keys.CHECKPOINTS)

    def folders(self, model: str) -> Iterator[tuple[str, str]]:
        """List the address and run id of every conversion of a model, marked or not."""
        for inputs_hash in self._store.names(keys.model_checkpoints(model)):
            address = keys.checkpoint_address(model, inputs_hash)
            for name in self._store.names(keys.conversions(address)):
                if name not in (keys.MARKER_NAME, keys.USED_AT_NAME):
                    yield address, name

    def converting_cell(self, address: str, run_id: str) -> str | None:
        """Give the cell whose attempt a conversion was. Gives None unless a marker that can be read names it."""
        try:
            marker = self._marker(address)
        except BadInput:
            return None
        return marker["cell"] if marker and marker["run_id"] == run_id else None

    def last_used(self, address: str, run_id: str) -> datetime | None:
        """Say when a conversion was last used or made. Gives None unless the marker names it.

        Raises `BadInput` if a file that would tell is damaged.
        """
        marker = self._marker(address)
        if not marker or marker["run_id"] != run_id:
            return None
        made_at = _moment(marker["made_at"])
        key = keys.checkpoint_used_at(address)
        if (used_at := self._store.read(key)) is None:
            return made_at
        try:
            return max(made_at, _moment(used_at.decode().strip()))
        except ValueError:
            raise self._damaged(key) from None

    def delete(self, address: str, run_id: str) -> None:
        """Delete a conversion, and the marker if that names it."""
        if self.last_used(address, run_id):  # the marker goes first, so a half-deleted checkpoint is never used
            self._store.delete(keys.checkpoint_marker(address))
            self._store.delete(keys.checkpoint_used_at(address))
        self._store.delete(keys.checkpoint(address, run_id))

    def _marker(self, address: str) -> dict[str, str] | None:
        key = keys.checkpoint_marker(address)
        if (data := self._store.read(key)) is None:
            return None
        try:
            marker: dict[str, str] = json.loads(data)
            _moment(marker["made_at"])
            if isinstance(marker["run_id"], str) and marker["run_id"] and isinstance(marker["cell"], str):
                return marker
        except (ValueError, KeyError, TypeError):
            pass
        raise self._damaged(key)

    def _damaged(self, key: str) -> BadInput:
        return BadInput(
            f"{self._store.uri(key)} is damaged, so the checkpoints beside it are kept. "
            "The next launch that needs one writes it again."
        )


def _moment(text: str) -> datetime:
    """Read a `timestamp()`, or raise `ValueError`. One that was cut short may still parse, but lacks its zone."""
    moment = datetime.fromisoformat(text)
    if not moment.tzinfo:
        raise ValueError(text)
    return moment
